package admin

import (
	"fmt"
	"slices"
	"strings"

	"culvert/internal/observe"
)

func outage(brokers []observe.Broker) *problem {
	p := &problem{Outage: true, What: "No broker answers", health: healthAffected}
	if slices.ContainsFunc(brokers, func(b observe.Broker) bool { return b.Up }) {
		p.What = "No broker that the cluster advertises answers"
	}
	for _, broker := range brokers {
		if !broker.Up && !broker.Since.Before(p.Since) {
			p.Why, p.Since = broker.Problem, broker.Since
		}
	}
	return p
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

func slowSentence(broker string) string { return "Broker " + broker + " is slow" }

// headline names a trouble's cause, in words that suit both now and earlier.
func headline(t observe.Trouble) string {
	switch t.Kind {
	case observe.ErrorTrouble:
		return t.Error + " from the brokers"
	case observe.SlowTrouble:
		return "Slow answers from broker " + t.Broker
	default:
		return wording[t.Fault].headline
	}
}

func describeTrouble(t observe.Trouble) string {
	switch {
	case t.Detail == "":
		return headline(t)
	case t.Kind == observe.FaultTrouble && t.Fault != observe.Surfaced:
		return headline(t) + ": " + t.Detail
	}
	return t.Detail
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
var wording = [observe.FaultKinds]struct{ once, headline string }{
	observe.IdleClose:         {once: "An idle connection was closed by @"},
	observe.ConnectionLost:    {once: "A connection to @ broke"},
	observe.Resent:            {once: "A request for @ was sent again"},
	observe.LeaderMoved:       {once: "A partition's leader moved, and Culvert followed it"},
	observe.CoordinatorMoved:  {once: "A coordinator moved, and Culvert followed it"},
	observe.BrokerDown:        {once: "Culvert gets no answer from @"},
	observe.BrokerBack:        {once: "Culvert reaches @ again"},
	observe.GhostEvicted:      {once: "A dead connection was evicted to let its client back in"},
	observe.Surfaced:          {"A request for @ failed, and the client was told", "Failed requests"},
	observe.BadInput:          {"A connection sent bad input and was closed", "Bad input"},
	observe.LoginRefused:      {"A login was refused", "Refused logins"},
	observe.ReadOnlyRefused:   {"A write was refused, as the listener is read-only", "Writes to a read-only listener"},
	observe.KeepAliveExpired:  {"A client missed its keep-alive and was closed", "Missed keep-alives"},
	observe.Denied:            {"A rule denied a request", "Requests denied by a rule"},
	observe.Rehearsed:         {"A rule injected a fault", "Rehearsed faults"},
	observe.ConnectionRefused: {"A connection was turned away", "Refused connections"},
}

func sentence(fault observe.Fault) string {
	broker := "a broker"
	if fault.Broker != "" {
		broker = "broker " + fault.Broker
	}
	return strings.Replace(wording[fault.Kind].once, "@", broker, 1)
}
