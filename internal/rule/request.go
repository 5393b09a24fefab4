package rule

import (
	"math/rand/v2"
	"slices"
	"sync"
	"time"
)

// Part is something that a request names: a partition, a topic, a group, or
// nothing but the cluster. What it does not have is empty.
type Part struct{ Topic, Group, Broker string }

// NamesRequests reports whether m tells a client's requests apart.
func (m *Match) NamesRequests() bool { return len(m.API) > 0 || m.NamesParts() }

// NamesParts reports whether m tells the parts of a request apart.
func (m *Match) NamesParts() bool { return len(m.Topic)+len(m.Group)+len(m.Broker) > 0 }

// SelectsPart reports whether the part is among those that m describes.
func (m *Match) SelectsPart(p Part) bool {
	return m.Topic.AllowAny(p.Topic) && m.Group.AllowAny(p.Group) && m.Broker.AllowAny(p.Broker)
}

// AllowAny reports whether there is no pattern, or one that fits one of the
// names. An empty name is no name, so not even * fits it.
func (p Patterns) AllowAny(names ...string) bool {
	return len(p) == 0 || slices.ContainsFunc(names, func(name string) bool { return name != "" && p.Allow(name) })
}

// Fault is what a rehearsal does to a request. The zero value is nothing.
type Fault struct {
	// Delay holds the request back, and Throttle the one after it.
	Delay, Throttle time.Duration
	// Error names the error that matching parts get, and Code is its number.
	Error string
	Code  int16
	// Down fails matching parts as the loss of their broker would.
	Down bool
	// LoseAnswer closes the connection after the request has had its effect, and
	// Close before. Silence leaves it open, and drops all that comes.
	LoseAnswer, Close, Silence bool
}

// Occasion says which of the matching requests get a Fault. The zero value is all.
type Occasion struct {
	Probability float64
	Seed        int
	// Times bounds how often the fault strikes.
	Times int
	// After and For count from the start or the reload that brought the rule.
	After, For time.Duration
}

// RequestRule is a Rule that acts on single requests, with its history.
type RequestRule struct {
	Rule
	since time.Time

	mu   sync.Mutex // It guards the fields below.
	dice *rand.Rand
	hits uint64
}

func (r *Rule) actsOnRequests() bool { return r.NamesRequests() || r.Fault != Fault{} }

// requestRules keeps the history of each rule that is among the earlier ones.
func requestRules(rules []Rule, earlier []*RequestRule) (next []*RequestRule) {
	for _, r := range rules {
		hasText := func(other *RequestRule) bool { return other.Text == r.Text }
		switch i := slices.IndexFunc(earlier, hasText); {
		case !r.actsOnRequests() || slices.ContainsFunc(next, hasText):
		case i >= 0:
			next = append(next, earlier[i])
		default:
			next = append(next, &RequestRule{Rule: r, since: time.Now(), dice: rand.New(rand.NewPCG(uint64(r.Occasion.Seed), 0))})
		}
	}
	return next
}

// InForce reports whether the rule's time has come and is not over.
func (r *RequestRule) InForce() bool {
	age := time.Since(r.since) - r.Occasion.After
	return age >= 0 && (r.Occasion.For == 0 || age < r.Occasion.For)
}

// Steady reports whether the rule acts on every request that it matches while it is in force.
func (r *RequestRule) Steady() bool { return r.Occasion.Probability == 0 && r.Occasion.Times == 0 }

// Hits returns how many requests the rule has acted on.
func (r *RequestRule) Hits() uint64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.hits
}

// Spent reports whether the rule will never act again.
func (r *RequestRule) Spent() bool {
	o := r.Occasion
	return o.Times > 0 && r.Hits() >= uint64(o.Times) || o.For > 0 && time.Since(r.since) >= o.After+o.For
}

// Strike is called once for each request that the rule matches. It decides
// whether the rule acts, and counts that.
func (r *RequestRule) Strike() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	o := r.Occasion
	if o.Times > 0 && r.hits >= uint64(o.Times) || o.Probability > 0 && r.dice.Float64() >= o.Probability {
		return false
	}
	r.hits++
	return true
}

// Docket is the rules that apply to one request, whatever its parts.
type Docket []*RequestRule

// Docket returns the rules in force for a client's use of an API. Without any,
// it allocates nothing.
func (s *Set) Docket(client Subject, api string) (docket Docket) {
	for _, r := range s.ForRequests {
		if r.API.Allow(api) && r.Selects(client) && r.InForce() {
			docket = append(docket, r)
		}
	}
	return docket
}

// Denial returns the rule that denies a part, or nil. The first verdict decides.
func (d Docket) Denial(p Part) *RequestRule {
	for _, r := range d {
		switch {
		case r.Verdict == NoVerdict || !r.SelectsPart(p):
		case r.Verdict == Deny:
			return r
		default:
			return nil
		}
	}
	return nil
}

// Strike returns the rules whose faults a request with these parts gets.
func (d Docket) Strike(parts ...Part) (struck Docket) {
	for _, r := range d {
		if r.Fault == (Fault{}) || !slices.ContainsFunc(parts, r.SelectsPart) {
			continue
		}
		acts := r.Strike()
		if acts {
			struck = append(struck, r)
		}
	}
	return struck
}

// Holds reports whether a rule is still among those in force.
func (l *Live) Holds(r *RequestRule) bool {
	return slices.Contains(l.Load().ForRequests, r) && r.InForce()
}

// Harm returns a function that reports whether the fault that r has just injected
// still holds its client up, or nil for a fault that is over at once.
func (l *Live) Harm(r *RequestRule) func() bool {
	switch until := time.Now().Add(r.Fault.Delay + r.Fault.Throttle); {
	case r.Fault.Silence, r.Fault.Down && r.Steady():
		return func() bool { return l.Holds(r) }
	case r.Fault.Delay+r.Fault.Throttle > 0:
		return func() bool { return time.Now().Before(until) }
	default:
		return nil
	}
}
