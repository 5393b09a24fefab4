package admin

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"culvert/internal/observe"
)

const (
	// lately is how long a fault that reached a client counts as a present problem.
	lately = time.Minute
	// slow is the median latency beyond which a broker is a problem.
	slow = time.Second
)

func recent(t time.Time) bool { return time.Since(t) < lately }

// problem is one answer to "what is wrong, and for whom?".
type problem struct {
	// Outage is set when no client can be served.
	Outage bool   `json:"outage"`
	What   string `json:"what"`
	Why    string `json:"why,omitempty"`
	// Since is set for a problem that lasts, and Last for one that comes and goes.
	Since time.Time `json:"since,omitzero"`
	Last  time.Time `json:"last,omitzero"`
	// Whom names the clients that it has reached: by id, or else by address.
	Whom []string `json:"whom"`
	// More is set when it may have reached clients that are no longer remembered.
	More bool `json:"more,omitempty"`
}

// problems lists what is wrong now, worst first. Events are newest first.
func problems(state observe.State, events []observe.Event) []problem {
	found := []problem{}
	told := make([]bool, len(events))
	// tell adds a problem, and the clients of the matching events that no other has.
	tell := func(p problem, kind observe.FaultKind, matches func(observe.Event) bool) {
		p.Whom = []string{}
		seen := 0
		for i, e := range events {
			if e.Kind != kind {
				continue
			}
			if seen++; !told[i] && matches(e) {
				told[i], p.More = true, seen == observe.EventsPerKind
				p.Whom = append(p.Whom, cmp.Or(e.Client.ID, e.Client.Source, "unknown"))
			}
		}
		slices.Sort(p.Whom)
		p.Whom = slices.Compact(p.Whom)
		found = append(found, p)
	}
	isRecent := func(e observe.Event) bool { return recent(e.Last) }

	down := slices.DeleteFunc(slices.Clone(state.Brokers), func(b observe.Broker) bool { return b.Up })
	if !state.Ready {
		tell(problem{Outage: true, What: "No broker answers", Why: "culvert doctor shows the step that fails"}, observe.Surfaced, isRecent)
		down = nil
	}
	for _, broker := range down {
		tell(problem{What: downSentence(broker), Why: broker.Problem, Since: broker.Since}, observe.Surfaced, func(e observe.Event) bool {
			// A partition that has lost its only replica names no broker.
			blamed := e.Broker == broker.ID || e.Broker == "" && len(down) == 1
			// A consumer is told once, and starves until the broker returns.
			return blamed && (isRecent(e) || e.Last.After(broker.Since))
		})
	}
	for i, e := range events {
		if !told[i] && e.Kind.ReachesClient() && isRecent(e) {
			tell(problem{What: wording[e.Kind].lately, Why: e.Detail, Last: e.Last}, e.Kind, isRecent)
		}
	}
	return found
}

func downSentence(broker observe.Broker) string {
	switch broker.Leads {
	case 0:
		return fmt.Sprintf("Broker %s is not answering", broker.ID)
	case 1:
		return fmt.Sprintf("Broker %s is not answering, and leads 1 partition", broker.ID)
	}
	return fmt.Sprintf("Broker %s is not answering, and leads %d partitions", broker.ID, broker.Leads)
}

func slowness(broker observe.Broker, current load) problem {
	return problem{
		What: fmt.Sprintf("Broker %s is slow, and holds up every connection that uses it", broker.ID),
		Why:  fmt.Sprintf("half of its requests take over %.1f s", current.P50Seconds),
		Whom: []string{},
	}
}

// event is a run of faults, put into words.
type event struct {
	observe.Event
	Outcome string `json:"outcome"`
	Text    string `json:"text"`
}

// What became of a fault.
const (
	outcomeAbsorbed = "absorbed"
	outcomeSurfaced = "surfaced"
	outcomeDown     = "down"
	outcomeUp       = "up"
)

func outcomeOf(kind observe.FaultKind) string {
	switch {
	case kind.ReachesClient():
		return outcomeSurfaced
	case kind == observe.BrokerDown:
		return outcomeDown
	case kind == observe.BrokerBack:
		return outcomeUp
	}
	return outcomeAbsorbed
}

// wording has a sentence for one fault of each kind, where @ is the broker, and
// a headline for the kinds that reach clients.
var wording = [observe.FaultKinds]struct{ once, lately string }{
	observe.IdleClose:        {once: "An idle connection was closed by @"},
	observe.ConnectionLost:   {once: "A connection to @ broke"},
	observe.Resent:           {once: "A request for @ was sent again"},
	observe.LeaderMoved:      {once: "A partition's leader moved, and Culvert followed it"},
	observe.CoordinatorMoved: {once: "A coordinator moved, and Culvert followed it"},
	observe.BrokerDown:       {once: "Culvert gets no answer from @"},
	observe.BrokerBack:       {once: "Culvert reaches @ again"},
	observe.GhostEvicted:     {once: "A dead connection was evicted to let its client back in"},
	observe.Surfaced:         {"A request for @ failed, and the client was told", "Requests failed in the last minute"},
	observe.BadInput:         {"A connection sent bad input and was closed", "Connections sent bad input in the last minute"},
	observe.LoginRefused:     {"A login was refused", "Logins were refused in the last minute"},
	observe.ReadOnlyRefused:  {"A write was refused, as the listener is read-only", "Writes met a read-only listener in the last minute"},
	observe.KeepAliveExpired: {"A client missed its keep-alive and was closed", "Clients missed their keep-alive in the last minute"},
}

func sentence(fault observe.Fault) string {
	broker := "a broker"
	if fault.Broker != "" {
		broker = "broker " + fault.Broker
	}
	return strings.Replace(wording[fault.Kind].once, "@", broker, 1)
}
