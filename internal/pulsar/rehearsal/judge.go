package rehearsal

import (
	"cmp"
	"log/slog"
	"slices"

	"culvert/internal/observe"
	"culvert/internal/pulsar/wire"
	"culvert/internal/rule"
)

// Commands returns the names of the commands that a client sends.
func Commands() (names []string) {
	unanswered := []wire.Type{wire.Connect, wire.Send, wire.Ack, wire.Flow, wire.Ping, wire.Pong}
	for t := range wire.Type(100) {
		if t.RequestField() != 0 || slices.Contains(unanswered, t) {
			names = append(names, t.String())
		}
	}
	return names
}

// judge holds one connection's commands against the rules.
type judge struct {
	rules    *rule.Live
	observer *observe.Client
	log      *slog.Logger
}

// strikeCommand returns the rules whose faults a client's command gets.
func (j *judge) strikeCommand(cmd wire.Command) rule.Docket {
	if cmd.Type == 0 {
		return nil
	}
	var role observe.Role
	switch subject := cmd.Subject(); {
	case cmd.Type == wire.Lookup || cmd.Type == wire.PartitionedMetadata:
		role.Topic = wire.FullTopic(cmd.Body.Text(wire.LookupTopic))
	case cmd.Type == wire.Subscribe:
		role.Topic, role.Subscription = cmd.Topic(), cmd.Body.Text(wire.SubscribeSubscription)
	case cmd.Topic() != "":
		role.Topic = cmd.Topic()
	case subject.Role != wire.NoRole:
		role = j.observer.Role(observe.Handle{Consumer: subject.Role == wire.OfConsumer, ID: subject.ID})
	}
	return j.strike(cmd.Type.String(), role, false)
}

// strikeAnswer returns the rules that lose a command on its way to the client.
func (j *judge) strikeAnswer(cmd wire.Command) rule.Docket {
	if cmd.Type != wire.SendReceipt {
		return nil
	}
	const producerID wire.Varint = 1
	return j.strike(wire.Send.String(), j.observer.Role(observe.Handle{ID: cmd.Body.Uint(producerID)}), true)
}

func (j *judge) strike(api string, role observe.Role, losesAnswer bool) rule.Docket {
	docket := j.rules.Load().Docket(j.observer.Subject(), api)
	docket = slices.DeleteFunc(docket, func(r *rule.RequestRule) bool { return r.Fault.LoseAnswer != losesAnswer })
	struck := docket.Strike(rule.Part{Topic: role.Topic, Group: role.Subscription, Broker: cmp.Or(role.Broker, j.observer.Broker())})
	for _, by := range struck {
		j.observer.LastingFault(observe.Fault{Kind: observe.Rehearsed, Topic: role.Topic, Role: role.Name, Detail: api + " met the rule " + by.Text}, j.rules.Harm(by))
		j.log.Warn("a rule acted on a request", "kind", observe.Rehearsed.String(), "rule", by.Text, "client", j.observer.Identity().Source, "api", api)
	}
	return struck
}
