package api

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Virtual ids stand for no particular broker, so nothing can be placed on one.
var noAssignments = failure{kerr.InvalidReplicaAssignment.Code, "Replicas cannot be assigned through Culvert, whose broker ids are virtual. Leave their placement to the cluster."}

var (
	validatesOnly = Condition{"if it only validates", func(req kmsg.Request) bool { return fields(req).FieldByName("ValidateOnly").Bool() }}
	takesEffect   = Condition{"unless it only validates", func(req kmsg.Request) bool { return !validatesOnly.holds(req) }}
)

var (
	_ = define(kmsg.CreateTopics, rules{
		Max: 7, Route: Controller, Layout: whole(eachTopic), Down: noController, Write: true, Barrier: true,
		Repeatable: validatesOnly, ReadOnly: Policy{takesEffect, kerr.TopicAuthorizationFailed.Code},
		Judge: judgeNewTopic, Rewrite: maskNewTopics,
		Note: "A topic with a replica assignment is refused with 39.",
	})
	_ = define(kmsg.CreatePartitions, rules{
		Max: 3, Route: Controller, Layout: whole(eachTopic), Down: noController, Write: true, Barrier: true,
		Repeatable: validatesOnly, ReadOnly: Policy{takesEffect, kerr.TopicAuthorizationFailed.Code},
		Judge: func(_ *Env, entry any) (Target, failure) {
			if len(entry.(*kmsg.CreatePartitionsRequestTopic).Assignment) > 0 {
				return Target{}, noAssignments
			}
			return Target{Route: Controller}, failure{}
		},
		Note: "A topic with a replica assignment is refused with 39.",
	})
	_ = define(kmsg.DeleteTopics, rules{
		Max: 6, Route: Controller, Layout: whole(eachTopicOrID).below(6, whole(each("TopicNames>Topics", "Topic"))), Down: noController,
		Write: true, Barrier: true, Repeatable: never, ReadOnly: refused(kerr.TopicAuthorizationFailed),
	})
)

func judgeNewTopic(_ *Env, entry any) (Target, failure) {
	topic := entry.(*kmsg.CreateTopicsRequestTopic)
	if len(topic.ReplicaAssignment) > 0 {
		return Target{}, noAssignments
	}
	for _, config := range topic.Configs {
		if namesReplicas(config.Name, config.Value) {
			return Target{}, noReplicaLists
		}
	}
	return Target{Route: Controller}, failure{}
}

func maskNewTopics(x exchange) error {
	for _, topic := range x.response.(*kmsg.CreateTopicsResponse).Topics {
		for i := range topic.Configs {
			if config := &topic.Configs[i]; masked(x.Env, config.Name, config.Value) {
				config.Value, config.IsSensitive = nil, true
			}
		}
	}
	return nil
}
