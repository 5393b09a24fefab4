package api

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka/topology"
	"culvert/internal/kafka/wire"
)

var (
	eachResource = each("Resources", "ResourceType", "ResourceName")

	noSuchBroker   = failure{kerr.InvalidRequest.Code, "This is not the id of one of Culvert's virtual brokers."}
	noBrokerEdits  = failure{kerr.InvalidRequest.Code, "One broker cannot be configured through Culvert, whose broker ids are virtual. The cluster's default can."}
	noReplicaLists = failure{kerr.InvalidRequest.Code, "Throttled replicas cannot be listed through Culvert, whose broker ids are virtual."}
)

const editNote = "One broker's settings, and lists of throttled replicas, are refused with 42. The cluster's default passes."

var (
	_ = define(kmsg.DescribeConfigs, rules{
		Max: 4, Route: Named, Layout: splitBy("resource", eachResource), Down: noAnswer, Repeatable: always, ReadOnly: allowed,
		Judge: judgeDescribed, Prepare: nameRealBroker, Rewrite: maskConfigs,
		Note: "A virtual broker shows the settings of the real one with the lowest id. Values that name brokers are hidden as if sensitive.",
	})
	_ = define(kmsg.AlterConfigs, rules{
		Max: 2, Route: Any, Layout: whole(eachResource), Down: noAnswer, Write: true, Barrier: true,
		Repeatable: always, ReadOnly: Policy{takesEffect, kerr.ClusterAuthorizationFailed.Code},
		Judge: judgeAltered, Refine: refuseByResource, Note: editNote,
	})
	_ = define(kmsg.IncrementalAlterConfigs, rules{
		Max: 1, Route: Any, Layout: whole(eachResource), Down: noAnswer, Write: true, Barrier: true,
		Repeatable: when("if it only sets and deletes", setsAndDeletes), ReadOnly: Policy{takesEffect, kerr.ClusterAuthorizationFailed.Code},
		Judge: judgeAltered, Refine: refuseByResource, Note: editNote,
	})
	_ = define(kmsg.ListConfigResources, rules{
		Max: 1, Route: Any, Down: noAnswer, Repeatable: always, ReadOnly: allowed,
		Rewrite: listVirtualResources,
		Note:    "Brokers and their loggers become virtual.",
	})
)

// isOneBroker is false for the empty name, which is the default of all brokers.
func isOneBroker(kind kmsg.ConfigResourceType, name string) bool {
	return name != "" && (kind == kmsg.ConfigResourceTypeBroker || kind == kmsg.ConfigResourceTypeBrokerLogger)
}

func judgeDescribed(env *Env, entry any) (Target, failure) {
	resource := entry.(*kmsg.DescribeConfigsRequestResource)
	if !isOneBroker(resource.ResourceType, resource.ResourceName) {
		return Target{Route: Any}, failure{}
	}
	if id, err := strconv.ParseInt(resource.ResourceName, 10, 32); err != nil || !env.View.Has(int32(id)) {
		return Target{}, noSuchBroker
	}
	cluster := env.Topology.Snapshot()
	for _, id := range cluster.Listed() {
		if cluster.Broker(id).Health != topology.Down {
			return Target{Route: Named, Broker: id}, failure{}
		}
	}
	return Target{}, failure{code: noAnswer.Unsent}
}

func nameRealBroker(_ *Env, to Target, request kmsg.Request) kmsg.Request {
	req := *request.(*kmsg.DescribeConfigsRequest)
	req.Resources = slices.Clone(req.Resources)
	for i, resource := range req.Resources {
		if isOneBroker(resource.ResourceType, resource.ResourceName) {
			req.Resources[i].ResourceName = strconv.Itoa(int(to.Broker))
		}
	}
	return &req
}

func maskConfigs(x exchange) error {
	// Several virtual brokers may have become one real one. Within a type,
	// resources are answered in order.
	names := map[kmsg.ConfigResourceType][]string{}
	for _, resource := range x.request.(*kmsg.DescribeConfigsRequest).Resources {
		if isOneBroker(resource.ResourceType, resource.ResourceName) {
			names[resource.ResourceType] = append(names[resource.ResourceType], resource.ResourceName)
		}
	}
	resources := x.response.(*kmsg.DescribeConfigsResponse).Resources
	for i := range resources {
		resource, id := &resources[i], ""
		if waiting := names[resource.ResourceType]; len(waiting) > 0 && resource.ResourceName != "" {
			id, names[resource.ResourceType] = waiting[0], waiting[1:]
			resource.ResourceName = id
		}
		for j := range resource.Configs {
			maskConfig(x.Env, &resource.Configs[j], id)
		}
	}
	return nil
}

func maskConfig(env *Env, config *kmsg.DescribeConfigsResponseResourceConfig, brokerID string) {
	if config.Name == "broker.id" || config.Name == "node.id" {
		config.Value, config.ConfigSynonyms = optional(brokerID), nil
	} else if masked(env, config.Name, config.Value) {
		config.Value, config.IsSensitive = nil, true
	}
	for i := range config.ConfigSynonyms {
		if synonym := &config.ConfigSynonyms[i]; masked(env, synonym.Name, synonym.Value) {
			synonym.Value = nil
		}
	}
}

// placement matches the settings that say where brokers or controllers are.
var placement = regexp.MustCompile(`^(broker\.rack|(advertised\.)?(listeners|host\.name|port)|controller\.quorum\.(voters|bootstrap\.servers)|zookeeper\.connect)$`)

// masked tells the settings whose value a client must not see.
func masked(env *Env, name string, value *string) bool {
	return wire.Text(value) != "" && (placement.MatchString(name) || namesReplicas(name, value) || namesHost(env, *value))
}

// namesReplicas tells a list of partition:broker pairs.
func namesReplicas(name string, value *string) bool {
	return strings.HasSuffix(name, ".replication.throttled.replicas") && strings.Contains(wire.Text(value), ":")
}

func judgeAltered(_ *Env, entry any) (Target, failure) {
	resource := fields(entry)
	if isOneBroker(resource.FieldByName("ResourceType").Interface().(kmsg.ConfigResourceType), resource.FieldByName("ResourceName").String()) {
		return Target{}, noBrokerEdits
	}
	for _, config := range resource.FieldByName("Configs").Seq2() {
		if namesReplicas(config.FieldByName("Name").String(), config.FieldByName("Value").Interface().(*string)) {
			return Target{}, noReplicaLists
		}
	}
	return Target{Route: Any}, failure{}
}

// refuseByResource gives topics and groups the refusal that a broker would.
func refuseByResource(x exchange, code int16) error {
	if code != kerr.ClusterAuthorizationFailed.Code {
		return nil
	}
	for _, resource := range fields(x.response).FieldByName("Resources").Seq2() {
		switch resource.FieldByName("ResourceType").Interface() {
		case kmsg.ConfigResourceTypeTopic:
			failure{code: kerr.TopicAuthorizationFailed.Code}.mark(resource)
		case kmsg.ConfigResourceTypeGroupConfig:
			failure{code: kerr.GroupAuthorizationFailed.Code}.mark(resource)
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

func listVirtualResources(x exchange) error {
	resp := x.response.(*kmsg.ListConfigResourcesResponse)
	var resources []kmsg.ListConfigResourcesResponseConfigResource
	replaced := map[int8]bool{}
	for _, resource := range resp.ConfigResources {
		if !isOneBroker(kmsg.ConfigResourceType(resource.Type), resource.Name) {
			resources = append(resources, resource)
		} else if !replaced[resource.Type] {
			replaced[resource.Type] = true
			for _, b := range x.View.Brokers() {
				resource.Name = strconv.Itoa(int(b.ID))
				resources = append(resources, resource)
			}
		}
	}
	resp.ConfigResources = resources
	return nil
}
