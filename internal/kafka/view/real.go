package view

import (
	"regexp"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka/api"
	"culvert/internal/kafka/topology"
	"culvert/internal/kafka/wire"
)

// realView shows the cluster as it is, but for the brokers' addresses.
type realView struct {
	cluster   *Cluster
	at        wire.Endpoint // This is the listener's address.
	perBroker addressing    // It is nil if all brokers are there.
	meant     int32
}

func (*realView) Real() bool     { return true }
func (*realView) Several() bool  { return true }
func (v *realView) Meant() int32 { return v.meant }

// Serves also takes an id that it has not heard of, since another instance may
// have told the client of a new broker.
func (*realView) Serves(id int32) bool { return id >= 0 }

func (v *realView) Leader(_ wire.TopicPartition, id int32) wire.Endpoint { return v.broker(id) }

func (v *realView) broker(id int32) wire.Endpoint {
	at := wire.Endpoint{ID: id, Host: v.at.Host, Port: v.at.Port, Rack: v.cluster.rackOf(id)}
	if v.perBroker != nil && id >= 0 {
		return v.perBroker.place(at)
	}
	return at
}

// place overwrites a broker's address.
func (v *realView) place(id int32, host *string, port *int32) {
	at := v.broker(id)
	*host, *port = at.Host, at.Port
}

func (*realView) Prepare(req kmsg.Request, _ api.Target) kmsg.Request { return req }

func (*realView) Judge(key int16) func(entry any) (api.Target, api.Failure) {
	switch kmsg.Key(key) {
	case kmsg.DescribeConfigs, kmsg.AlterConfigs, kmsg.IncrementalAlterConfigs:
		return toItsBroker
	default:
		return nil
	}
}

// toItsBroker leaves a name that is no id for any broker to refuse.
func toItsBroker(resource any) (api.Target, api.Failure) {
	name, isBroker := brokerOf(resource)
	if id, err := strconv.ParseInt(name, 10, 32); isBroker && err == nil && id >= 0 {
		return api.Target{Route: api.Named, Broker: int32(id)}, api.Failure{}
	}
	return api.Target{Route: api.Any}, api.Failure{}
}

func (v *realView) Addressees(req kmsg.Request) api.Addressees {
	switch listed := v.cluster.topology.Snapshot().Listed(); {
	case v.meant != topology.NoBroker:
		return api.Addressees{Brokers: []int32{v.meant}}
	case len(listed) == 0:
		return noneListed(req)
	case len(listed) == 1:
		return api.Addressees{Brokers: listed}
	default:
		return v.cluster.forUnknownBroker(req, listed)
	}
}

func (v *realView) Present(a api.Answer) {
	switch resp := a.Response.(type) {
	case *kmsg.MetadataResponse:
		for i, b := range resp.Brokers {
			v.place(b.NodeID, &resp.Brokers[i].Host, &resp.Brokers[i].Port)
		}
	case *kmsg.DescribeClusterResponse:
		for i, b := range resp.Brokers {
			v.place(b.NodeID, &resp.Brokers[i].Host, &resp.Brokers[i].Port)
		}
	case *kmsg.ShareFetchResponse:
		for i, b := range resp.NodeEndpoints {
			v.place(b.NodeID, &resp.NodeEndpoints[i].Host, &resp.NodeEndpoints[i].Port)
		}
	case *kmsg.ShareAcknowledgeResponse:
		for i, b := range resp.NodeEndpoints {
			v.place(b.NodeID, &resp.NodeEndpoints[i].Host, &resp.NodeEndpoints[i].Port)
		}
	case *kmsg.DescribeQuorumResponse:
		for _, node := range resp.Nodes {
			for i := range node.Listeners {
				node.Listeners[i].Host, node.Listeners[i].Port = v.at.Host, uint16(v.at.Port)
			}
		}
	case *kmsg.FindCoordinatorResponse:
		presentCoordinators(a, func(_ string, id int32) wire.Endpoint { return v.broker(id) })
	case *kmsg.DescribeConfigsResponse:
		for _, resource := range resp.Resources {
			for i := range resource.Configs {
				v.presentConfig(&resource.Configs[i], resource.ResourceType)
			}
		}
	}
	scrub(a.Response, func(message string, _ int16) *string { return new(v.readdress(message)) })
}

// presentConfig rewrites the addresses in a broker's setting. A tool may write
// the dynamic settings back, so there it hides them as a broker does a password.
func (v *realView) presentConfig(config *kmsg.DescribeConfigsResponseResourceConfig, of kmsg.ConfigResourceType) {
	if of != kmsg.ConfigResourceTypeBroker {
		return
	}
	value := v.setting(config.Name, config.Value)
	isDynamic := config.Source == kmsg.ConfigSourceDynamicBrokerConfig || config.Source == kmsg.ConfigSourceDynamicDefaultBrokerConfig
	if isDynamic && wire.Text(value) != wire.Text(config.Value) {
		value, config.IsSensitive = nil, true
	}
	config.Value = value
	for i := range config.ConfigSynonyms {
		synonym := &config.ConfigSynonyms[i]
		synonym.Value = v.setting(synonym.Name, synonym.Value)
	}
}

// listedAddress matches the host and port in an item of a list of listeners or voters.
var listedAddress = regexp.MustCompile(`(\[[^\]]*\]|[\w.-]*):\d+`)

func (v *realView) setting(name string, value *string) *string {
	switch {
	case value == nil:
		return nil
	case placement.MatchString(name):
		return new(listedAddress.ReplaceAllLiteralString(*value, addressOf(v.at)))
	}
	return new(v.readdress(*value))
}

// readdress puts Culvert's address in the place of each broker's in a text.
func (v *realView) readdress(text string) string {
	if !v.cluster.namesHost(text) {
		return text
	}
	var addresses, hosts []string
	for _, b := range v.cluster.topology.Snapshot().Brokers {
		shown := v.broker(b.ID)
		addresses = append(addresses, b.Address, addressOf(shown))
		if host, telling := bareHost(&b); telling {
			hosts = append(hosts, host, shown.Host)
		}
	}
	return strings.NewReplacer(append(addresses, hosts...)...).Replace(text)
}
