package api

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

var (
	validatesOnly = Condition{"if it only validates", func(req kmsg.Request) bool { return fields(req).FieldByName("ValidateOnly").Bool() }}
	takesEffect   = Condition{"unless it only validates", func(req kmsg.Request) bool { return !validatesOnly.Holds(req) }}
)

var (
	_ = define(kmsg.CreateTopics, rules{
		Max: 7, Route: Controller, Layout: whole(eachTopic), Down: noController, Write: true, Barrier: true,
		Repeatable: validatesOnly, ReadOnly: Policy{takesEffect, kerr.TopicAuthorizationFailed.Code},
	})
	_ = define(kmsg.CreatePartitions, rules{
		Max: 3, Route: Controller, Layout: whole(eachTopic), Down: noController, Write: true, Barrier: true,
		Repeatable: validatesOnly, ReadOnly: Policy{takesEffect, kerr.TopicAuthorizationFailed.Code},
	})
	_ = define(kmsg.DeleteTopics, rules{
		Max: 6, Route: Controller, Layout: whole(eachTopicOrID).below(6, whole(each("TopicNames>Topics", "Topic"))), Down: noController,
		Write: true, Barrier: true, Repeatable: never, ReadOnly: refused(kerr.TopicAuthorizationFailed),
	})
)
