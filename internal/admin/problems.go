package admin

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"culvert/internal/observe"
)

// lately is how long a fault that reached a client counts as a present problem.
const lately = time.Minute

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
	// Whom names the clients that it has lately reached: by id, or else by address.
	Whom []string `json:"whom"`
	// More is set when it may have reached clients that are no longer remembered.
	More bool `json:"more,omitempty"`
}

// problems lists what is wrong now, worst first. Events are newest first.
func problems(state observe.State, events []observe.Event) []problem {
	events = slices.DeleteFunc(slices.Clone(events), func(e observe.Event) bool {
		return !e.Kind.ReachesClient() || !recent(e.Last)
	})
	var remembered [observe.FaultKinds]int
	for _, e := range events {
		remembered[e.Kind]++
	}
	// claim takes the matching events, so that each is told under one problem.
	claim := func(p problem, matches func(observe.Event) bool) problem {
		p.Whom = []string{}
		for _, e := range events {
			if name := cmp.Or(e.Client.ID, e.Client.Source); name != "" && matches(e) {
				p.Whom = append(p.Whom, name)
				p.More = p.More || remembered[e.Kind] == observe.EventsPerKind
			}
		}
		slices.Sort(p.Whom)
		p.Whom = slices.Compact(p.Whom)
		events = slices.DeleteFunc(events, matches)
		return p
	}

	found := []problem{}
	if !state.Ready {
		outage := problem{Outage: true, What: "No broker answers", Why: "culvert doctor shows the step that fails"}
		found = append(found, claim(outage, func(e observe.Event) bool { return e.Kind == observe.Surfaced }))
	}
	for _, broker := range state.Brokers {
		if broker.Up || !state.Ready {
			continue
		}
		down := problem{What: downSentence(broker), Why: broker.Problem, Since: broker.Since}
		found = append(found, claim(down, func(e observe.Event) bool {
			return e.Kind == observe.Surfaced && e.Broker == broker.ID
		}))
	}
	for len(events) > 0 {
		latest := events[0]
		recurring := problem{What: wording[latest.Kind].lately, Why: latest.Detail, Last: latest.Last}
		found = append(found, claim(recurring, func(e observe.Event) bool { return e.Kind == latest.Kind }))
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
