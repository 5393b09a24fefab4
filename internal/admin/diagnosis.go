package admin

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"culvert/internal/observe"
)

const (
	// present is how long a client's trouble counts as a problem, and not as history.
	present = 10 * time.Second

	maxProblems = 20   // of one listener, and as many of the past
	maxNamed    = 1000 // clients or topics of one problem
)

// health is a client's state in a word.
type health string

// The healths that are a present harm, and then the others.
const (
	healthAffected health = "affected" // it cannot reach what it needs
	healthErrors   health = "errors"   // brokers answer it with errors
	healthSlowed   health = "slowed"

	healthLeft      health = "left"     // it went away after a trouble
	healthUnproven  health = "unproven" // no write was seen to succeed since one was refused
	healthRecovered health = "recovered"
	healthFine      health = "fine"
)

var worstFirst = []health{healthAffected, healthErrors, healthSlowed, healthLeft, healthUnproven, healthRecovered, healthFine}

func (h health) rank() int { return slices.Index(worstFirst, h) }

// problem is one answer to "what is wrong, and for whom?".
type problem struct {
	// Outage is set when no client can be served.
	Outage bool   `json:"outage"`
	What   string `json:"what"`
	Why    string `json:"why,omitempty"`
	// Command is what to run next, as it stands.
	Command string `json:"command,omitempty"`
	// Since is set for a problem that lasts, and Last for one that comes and goes.
	Since time.Time `json:"since,omitzero"`
	Last  time.Time `json:"last,omitzero"`
	// Whom names the clients that it touches: by id, or else by host.
	Whom   []string `json:"whom"`
	Topics []string `json:"topics"`
	// More is set when one of those lists was cut.
	More bool `json:"more,omitempty"`

	health health // of the clients that it touches
}

// diagnosis judges the clients, and builds the problems from the same
// judgements, so that the verdict and the rows cannot disagree.
type diagnosis struct {
	state  observe.State
	doctor string

	problems, past   []*problem
	outage, shortage *problem
	// ailing holds the brokers that are down or slow, by id.
	ailing map[string]*problem
	// stranded holds those problems again, by the topics that they hold up.
	stranded map[string][]*problem
	grouped  map[troubleGroup]*problem
}

type troubleGroup struct {
	what, why string
	past      bool
}

// diagnose sets each client's health. Loads are the brokers' current ones, by id.
func diagnose(state observe.State, loads map[string]load, doctor string, clients []*client) (problems, past []*problem) {
	d := &diagnosis{
		state: state, doctor: doctor,
		ailing: map[string]*problem{}, stranded: map[string][]*problem{}, grouped: map[troubleGroup]*problem{},
	}
	d.examineBrokers(loads)
	for _, c := range clients {
		d.examine(c)
	}
	slices.SortStableFunc(d.problems, func(a, b *problem) int { return a.health.rank() - b.health.rank() })
	slices.SortStableFunc(d.past, func(a, b *problem) int { return b.Last.Compare(a.Last) })
	return finish(d.problems), finish(d.past)
}

func finish(problems []*problem) []*problem {
	problems = append([]*problem{}, first(problems, maxProblems)...)
	for _, p := range problems {
		p.Whom, p.Topics = union(p.Whom, nil), union(p.Topics, nil)
		p.More = len(p.Whom) > maxNamed || len(p.Topics) > maxNamed
		p.Whom, p.Topics = first(p.Whom, maxNamed), first(p.Topics, maxNamed)
	}
	return problems
}

func (d *diagnosis) examineBrokers(loads map[string]load) {
	if !d.state.Ready {
		d.outage = outage(d.state.Brokers)
		d.outage.Command = d.doctor
		d.problems = append(d.problems, d.outage)
		return
	}
	if d.state.Obstacle != "" {
		d.problems = append(d.problems, &problem{What: "Clients cannot log in", Why: d.state.Obstacle, Command: d.doctor, health: healthAffected})
	}
	for _, broker := range d.state.Brokers {
		var p *problem
		switch median := loads[broker.ID].P50Seconds; {
		case !broker.Up:
			p = &problem{What: downSentence(broker), Why: broker.Problem, Command: d.doctor, Since: broker.Since, health: healthAffected}
			// A partition that has lost its last replica no longer names a broker.
			p.Topics = union(broker.Topics, d.state.Leaderless)
		case median > observe.Slow.Seconds():
			p = &problem{What: slowSentence(broker.ID), Why: fmt.Sprintf("its median request takes %.2f s", median), health: healthSlowed}
			p.Topics = union(broker.Topics, nil)
		default:
			continue
		}
		d.problems, d.ailing[broker.ID] = append(d.problems, p), p
		for _, topic := range p.Topics {
			d.stranded[topic] = append(d.stranded[topic], p)
		}
	}
}

func (d *diagnosis) examine(c *client) {
	c.Health = healthFine
	if c.Connections == 0 {
		c.Health = healthLeft
	}
	if c.Connections > 0 || c.trying {
		d.examineNeeds(c)
	}
	slices.SortStableFunc(c.Troubles, func(a, b observe.Trouble) int { return b.Last.Compare(a.Last) })
	for _, t := range c.Troubles {
		if time.Since(t.Last) < present {
			d.touch(c, d.explain(c, t), t.Topic, t.Role, describeTrouble(t), t.Last)
		}
	}
	if c.Affected = c.Health.rank() < healthLeft.rank(); !c.Affected {
		d.recall(c)
	}
}

// examineNeeds finds the harms that last although nothing is said, as when a
// consumer waits for records that cannot come.
func (d *diagnosis) examineNeeds(c *client) {
	if d.outage != nil {
		d.touch(c, d.outage, "", "", d.outage.What, time.Time{})
	}
	if c.WaitsForMemory {
		d.touch(c, d.memoryShortage(), "", "", "It is paused until there is memory for it", time.Time{})
	}
	for _, topic := range c.Topics {
		for _, p := range d.stranded[topic] {
			d.touch(c, p, topic, "", p.What, time.Time{})
		}
	}
	for _, broker := range c.Brokers {
		p := d.ailing[broker]
		if p == nil {
			continue
		}
		for _, role := range c.Roles {
			if role.Broker == broker {
				d.touch(c, p, role.Topic, role.Name, p.What, time.Time{})
			}
		}
	}
}

func (d *diagnosis) memoryShortage() *problem {
	if d.shortage == nil {
		d.shortage = &problem{What: "Clients wait for memory", Why: "those that hold most are paused first", health: healthSlowed}
		d.problems = append(d.problems, d.shortage)
	}
	return d.shortage
}

// explain returns the problem that a present trouble belongs to.
func (d *diagnosis) explain(c *client, t observe.Trouble) *problem {
	lost := t.Kind == observe.FaultTrouble && t.Fault == observe.Surfaced
	ofBroker := d.ailing[t.Broker]
	down := slices.IndexFunc(d.stranded[t.Topic], func(p *problem) bool { return p.health == healthAffected })
	switch {
	case d.outage != nil && (lost || t.Kind != observe.FaultTrouble):
		return d.outage
	case ofBroker != nil && (ofBroker.health == healthAffected || t.Kind == observe.SlowTrouble):
		return ofBroker
	case down >= 0 && (lost || t.Retriable):
		return d.stranded[t.Topic][down]
	case t.Topic == "" && (lost || t.Retriable) && c.harm != nil && c.harm.health == healthAffected:
		return c.harm
	}
	return d.group(t, false)
}

// group returns the problem that holds all troubles of one cause.
func (d *diagnosis) group(t observe.Trouble, past bool) *problem {
	key := troubleGroup{what: headline(t), past: past}
	if t.Kind == observe.FaultTrouble && (t.Fault == observe.LoginRefused || t.Fault == observe.ConnectionRefused) {
		key.why = t.Detail
	}
	p := d.grouped[key]
	if p == nil {
		p = &problem{What: key.what, health: healthOf(t)}
		if d.grouped[key] = p; past {
			d.past = append(d.past, p)
		} else {
			d.problems = append(d.problems, p)
		}
	}
	if t.Last.After(p.Last) {
		p.Why, p.Last = t.Detail, t.Last
	}
	return p
}

func healthOf(t observe.Trouble) health {
	switch t.Kind {
	case observe.ErrorTrouble:
		return healthErrors
	case observe.SlowTrouble:
		return healthSlowed
	default:
		return healthAffected
	}
}

// touch records that a problem harms a client. The first of its gravest harms gives the reason.
func (d *diagnosis) touch(c *client, p *problem, topic, role, reason string, at time.Time) {
	p.name(c, topic, role)
	if topic != "" && !slices.Contains(c.AffectedTopics, topic) {
		c.AffectedTopics = append(c.AffectedTopics, topic)
	}
	if p.health.rank() < c.Health.rank() {
		c.Health, c.Reason, c.ReasonAt, c.harm = p.health, reason, at, p
	}
}

func (p *problem) name(c *client, topic, role string) {
	p.Topics = append(p.Topics, topic)
	if role != "" || len(c.Roles) == 0 {
		p.Whom = append(p.Whom, cmp.Or(role, c.name()))
		return
	}
	for _, r := range c.Roles {
		if topic == "" || topic == r.Topic {
			p.Whom = append(p.Whom, cmp.Or(r.Name, c.name()))
		}
	}
}

// recall puts a client's earlier troubles among the past problems. They are newest first.
func (d *diagnosis) recall(c *client) {
	for _, t := range c.Troubles {
		if t.Kind == observe.SlowTrouble {
			continue // Everybody meets a slow answer now and then.
		}
		d.group(t, true).name(c, t.Topic, t.Role)
		if c.Reason == "" {
			c.Reason, c.ReasonAt = describeTrouble(t), t.Last
		}
		if c.Health == healthFine {
			c.Health = healthRecovered
		}
	}
	if c.Health == healthRecovered && c.WriteRefused {
		c.Health = healthUnproven
	}
}
