package api

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

var eachResource = each("Resources", "ResourceType", "ResourceName")

// The view sends a resource that is one broker to that broker.
var (
	_ = define(kmsg.DescribeConfigs, rules{
		Max: 4, Route: Named, Layout: splitBy("resource", eachResource), Down: noAnswer, Repeatable: always, ReadOnly: allowed,
	})
	_ = define(kmsg.AlterConfigs, rules{
		Max: 2, Route: Named, Layout: splitBy("resource", eachResource), Down: noAnswer, Write: true, Barrier: true,
		Repeatable: always, ReadOnly: Policy{takesEffect, kerr.ClusterAuthorizationFailed.Code}, Refine: refuseByResource,
	})
	_ = define(kmsg.IncrementalAlterConfigs, rules{
		Max: 1, Route: Named, Layout: splitBy("resource", eachResource), Down: noAnswer, Write: true, Barrier: true,
		Repeatable: when("if it only sets and deletes", setsAndDeletes), ReadOnly: Policy{takesEffect, kerr.ClusterAuthorizationFailed.Code},
		Refine: refuseByResource,
	})
	_ = define(kmsg.ListConfigResources, rules{Max: 1, Route: Any, Down: noAnswer, Repeatable: always, ReadOnly: allowed})
)

// refuseByResource gives topics and groups the refusal that a broker would.
func refuseByResource(a Answer, code int16) error {
	if code != kerr.ClusterAuthorizationFailed.Code {
		return nil
	}
	for _, resource := range fields(a.Response).FieldByName("Resources").Seq2() {
		switch resource.FieldByName("ResourceType").Interface() {
		case kmsg.ConfigResourceTypeTopic:
			Failure{Code: kerr.TopicAuthorizationFailed.Code}.mark(resource)
		case kmsg.ConfigResourceTypeGroupConfig:
			Failure{Code: kerr.GroupAuthorizationFailed.Code}.mark(resource)
		}
	}
	return nil
}

func setsAndDeletes(r *kmsg.IncrementalAlterConfigsRequest) bool {
	for _, resource := range r.Resources {
		for _, config := range resource.Configs {
			if config.Op != kmsg.IncrementalAlterConfigOpSet && config.Op != kmsg.IncrementalAlterConfigOpDelete {
				return false
			}
		}
	}
	return true
}
