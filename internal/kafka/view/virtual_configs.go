package view

import (
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka/api"
	"culvert/internal/kafka/wire"
)

// Virtual ids stand for no particular machine, so nothing can be placed or set on one.
const useRealIDs = " through this connection to Culvert, whose broker ids are virtual. Culvert's --broker-ids real shows the real ones."

var (
	noSuchBroker   = api.Failure{Code: kerr.InvalidRequest.Code, Message: "This is not the id of one of Culvert's virtual brokers."}
	noBrokerEdits  = api.Failure{Code: kerr.InvalidRequest.Code, Message: "One broker cannot be configured" + useRealIDs}
	noReplicaLists = api.Failure{Code: kerr.InvalidRequest.Code, Message: "Throttled replicas cannot be listed" + useRealIDs}
	noAssignments  = api.Failure{Code: kerr.InvalidReplicaAssignment.Code, Message: "Replicas cannot be assigned" + useRealIDs}
)

func (v *virtualView) Judge(key int16) func(entry any) (api.Target, api.Failure) {
	switch kmsg.Key(key) {
	case kmsg.DescribeConfigs:
		return v.judgeDescribed
	case kmsg.AlterConfigs, kmsg.IncrementalAlterConfigs:
		return judgeAltered
	case kmsg.CreateTopics, kmsg.CreatePartitions:
		return judgePlacement
	default:
		return nil
	}
}

// judgeDescribed shows for a virtual broker the settings of the first real one that is not down.
func (v *virtualView) judgeDescribed(entry any) (api.Target, api.Failure) {
	name, isBroker := brokerOf(entry)
	if !isBroker {
		return api.Target{Route: api.Any}, api.Failure{}
	}
	if id, err := strconv.ParseInt(name, 10, 32); err != nil || !hasID(v.brokers(), int32(id)) {
		return api.Target{}, noSuchBroker
	}
	cluster := v.cluster.topology.Snapshot()
	listed := cluster.Listed()
	if len(listed) == 0 {
		return api.Target{}, api.Failure{Code: kerr.RequestTimedOut.Code}
	}
	return api.Target{Route: api.Named, Broker: listed[max(slices.IndexFunc(listed, cluster.Usable), 0)]}, api.Failure{}
}

func judgeAltered(entry any) (api.Target, api.Failure) {
	if _, isBroker := brokerOf(entry); isBroker {
		return api.Target{}, noBrokerEdits
	}
	if setsReplicas(entry) {
		return api.Target{}, noReplicaLists
	}
	return api.Target{Route: api.Any}, api.Failure{}
}

func judgePlacement(entry any) (api.Target, api.Failure) {
	switch topic := entry.(type) {
	case *kmsg.CreateTopicsRequestTopic:
		if len(topic.ReplicaAssignment) > 0 {
			return api.Target{}, noAssignments
		}
		if setsReplicas(topic) {
			return api.Target{}, noReplicaLists
		}
	case *kmsg.CreatePartitionsRequestTopic:
		if len(topic.Assignment) > 0 {
			return api.Target{}, noAssignments
		}
	}
	return api.Target{Route: api.Controller}, api.Failure{}
}

func setsReplicas(entry any) bool {
	for _, config := range fields(entry).FieldByName("Configs").Seq2() {
		if namesReplicas(config.FieldByName("Name").String(), config.FieldByName("Value").Interface().(*string)) {
			return true
		}
	}
	return false
}

// namesReplicas tells a list of partition:broker pairs.
func namesReplicas(name string, value *string) bool {
	return strings.HasSuffix(name, ".replication.throttled.replicas") && strings.Contains(wire.Text(value), ":")
}

// Prepare asks a real broker for its own settings, in place of a virtual one's.
func (*virtualView) Prepare(request kmsg.Request, to api.Target) kmsg.Request {
	described, ok := request.(*kmsg.DescribeConfigsRequest)
	if !ok {
		return request
	}
	req := *described
	req.Resources = slices.Clone(req.Resources)
	for i, resource := range req.Resources {
		if isOneBroker(resource.ResourceType, resource.ResourceName) {
			req.Resources[i].ResourceName = strconv.Itoa(int(to.Broker))
		}
	}
	return &req
}

func (v *virtualView) maskConfigs(a api.Answer) {
	// Several virtual brokers may have become one real one. Within a type,
	// resources are answered in order.
	names := map[kmsg.ConfigResourceType][]string{}
	for _, resource := range a.Request.(*kmsg.DescribeConfigsRequest).Resources {
		if isOneBroker(resource.ResourceType, resource.ResourceName) {
			names[resource.ResourceType] = append(names[resource.ResourceType], resource.ResourceName)
		}
	}
	resources := a.Response.(*kmsg.DescribeConfigsResponse).Resources
	for i := range resources {
		resource, id := &resources[i], ""
		if waiting := names[resource.ResourceType]; len(waiting) > 0 && resource.ResourceName != "" {
			id, names[resource.ResourceType] = waiting[0], waiting[1:]
			resource.ResourceName = id
		}
		for j := range resource.Configs {
			v.maskConfig(&resource.Configs[j], id)
		}
	}
}

func (v *virtualView) maskConfig(config *kmsg.DescribeConfigsResponseResourceConfig, brokerID string) {
	if config.Name == "broker.id" || config.Name == "node.id" {
		config.Value, config.ConfigSynonyms = wire.Optional(brokerID), nil
	} else if v.masks(config.Name, config.Value) {
		config.Value, config.IsSensitive = nil, true
	}
	for i := range config.ConfigSynonyms {
		if synonym := &config.ConfigSynonyms[i]; v.masks(synonym.Name, synonym.Value) {
			synonym.Value = nil
		}
	}
}

// masks tells the settings whose value a client must not see.
func (v *virtualView) masks(name string, value *string) bool {
	return wire.Text(value) != "" &&
		(name == "broker.rack" || placement.MatchString(name) || namesReplicas(name, value) || v.cluster.namesHost(*value))
}

func (v *virtualView) maskNewTopics(resp *kmsg.CreateTopicsResponse) {
	for _, topic := range resp.Topics {
		for i := range topic.Configs {
			if config := &topic.Configs[i]; v.masks(config.Name, config.Value) {
				config.Value, config.IsSensitive = nil, true
			}
		}
	}
}

func (v *virtualView) listResources(resp *kmsg.ListConfigResourcesResponse) {
	var resources []kmsg.ListConfigResourcesResponseConfigResource
	replaced := map[int8]bool{}
	for _, resource := range resp.ConfigResources {
		if !isOneBroker(kmsg.ConfigResourceType(resource.Type), resource.Name) {
			resources = append(resources, resource)
		} else if !replaced[resource.Type] {
			replaced[resource.Type] = true
			for _, b := range v.brokers() {
				resource.Name = strconv.Itoa(int(b.ID))
				resources = append(resources, resource)
			}
		}
	}
	resp.ConfigResources = resources
}
