package api_test

import (
	"fmt"
	"net"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka"
	"culvert/internal/kafka/api"
	"culvert/internal/kafka/kafkatest"
)

// harmless are the int32 and string fields of responses that cannot name a
// broker, as Field or as Type.Field. Any other is taken to name one, so a field
// that a new kmsg brings fails the test until it has a rule or stands here.
// Produce's messages go by their code, which has a test of its own.
var harmless = strings.Fields(`
	Topic Partition Partitions NumPartitions Group GroupID Key TransactionalID ClusterID Feature
	ThrottleMillis TimeoutMillis HeartbeatIntervalMillis PushIntervalMillis TaskOffsetIntervalMillis AcquisitionLockTimeoutMillis
	Epoch LeaderEpoch MemberEpoch GroupEpoch AssignmentEpoch ProducerEpoch CoordinatorEpoch TopologyEpoch EndpointInformationEpoch
	Generation LastSequence DeliveryCount SessionID AuthorizedOperations ClusterAuthorizedOperations
	Metadata Protocol ProtocolType State GroupState GroupType TransactionState UnknownStateFilters Assignor AssignorName
	MemberID InstanceID ClientID ClientHost RackID ProcessID SubscribedTopics SubscribedTopicNames SubscribedTopicRegex
	SubtopologyID SourceTopics SinkTopic RepartitionSinkTopics Stores Successors StatusDetail AcceptableRecoveryLagLegacy
	Principal PrincipalType PrincipalName TokenID TokenRequesterPrincipalType TokenRequesterPrincipalName User Iterations
	SubscriptionID TelemetryMaxBytes RequestedMetrics Documentation Dir Type

	JoinGroupResponse.LeaderID
	DescribeACLsResponseResourceACL.Host DeleteACLsResponseResultMatchingACL.Host
	Endpoint.Host TopicInfoConfig.Value StreamsGroupDescribeResponseGroupMemberClientTag.Value
	StreamsGroupDescribeResponseGroupMemberUserEndpoint.Host
	ProduceResponseTopicPartition.ErrorMessage
`)

// numbered are strings that hold a broker's id only beside a resource type that
// says so. The tests of settings cover them.
var numbered = []string{"Name", "ResourceName"}

// poison fills a response: a real broker wherever one could stand, and a tag of
// the future in every struct.
func (f *fixture) poison(v reflect.Value, owner reflect.Type, name string) {
	broker := f.Brokers[0]
	host, port, _ := net.SplitHostPort(broker.Address())
	switch {
	case name == "ErrorRecords": // they are about the client's own records, and pass as they are
	case v.Type() == reflect.TypeFor[kmsg.Tags]():
		v.Addr().Interface().(*kmsg.Tags).Set(99, []byte(host))
	case v.Kind() == reflect.Struct:
		for field, value := range v.Fields() {
			f.poison(value, v.Type(), field.Name)
		}
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		f.poison(v.Elem(), owner, name)
	case v.Kind() == reflect.Slice && v.Type().Elem().Kind() != reflect.Uint8:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		f.poison(v.Index(0), owner, name)
	case slices.Contains(harmless, name) || slices.Contains(harmless, owner.Name()+"."+name) || slices.Contains(numbered, name) ||
		name == "TopicID" || name == "ResourceType":
		f.fill(v, name, 0)
	case v.Kind() == reflect.Int32 && name == "Port":
		number, _ := strconv.Atoi(port)
		v.SetInt(int64(number))
	case v.Kind() == reflect.Int32:
		v.SetInt(int64(broker.ID))
	case v.Kind() == reflect.String:
		v.SetString(host)
	}
}

func TestNoFieldGivesABrokerAway(t *testing.T) {
	t.Run("one id", func(t *testing.T) { checkLeaks(t, false) })
	t.Run("real ids", func(t *testing.T) { checkLeaks(t, true) })
}

// checkLeaks allows a broker's id with real ids, and its address never.
func checkLeaks(t *testing.T, realIDs bool) {
	for _, d := range api.Descriptors() {
		if d.Route == api.Proxy || d.Physical && !realIDs {
			continue
		}
		key := kmsg.Key(d.Key)
		t.Run(key.Name(), func(t *testing.T) {
			t.Parallel()
			run(t, func(t *testing.T, f *fixture) {
				var poisoned atomic.Int32
				f.Intercept(key, func(call *kafkatest.Call) kmsg.Response {
					resp := call.Request.ResponseKind()
					if call.ClientID != kafkatest.DefaultClientID {
						return call.Execute()
					}
					f.poison(reflect.ValueOf(resp).Elem(), nil, "")
					if realIDs {
						clearNames(resp)
					}
					if metadata, ok := resp.(*kmsg.MetadataResponse); ok {
						metadata.ClusterID = nil
					}
					poisoned.Add(1)
					return resp
				})
				proxy := f.Proxy(kafka.Options{})
				for _, version := range versions(key) {
					before := poisoned.Load()
					client := proxy.Connect()
					if realIDs {
						client = proxy.ConnectFor(f.Brokers[0].ID)
					}
					if key == kmsg.ShareAcknowledge {
						client.Do(f.leakSample(kmsg.ShareFetch, version))
					}
					resp, _ := client.TryDo(f.leakSample(key, version))
					if resp == nil || poisoned.Load() == before || errorCodes(resp) != nil {
						t.Fatalf("version %d: the broker's answer did not come through: %+v", version, resp)
					}
					host, _, _ := net.SplitHostPort(f.Brokers[0].Address())
					leaves(reflect.ValueOf(resp), "", func(name string, v reflect.Value) {
						if value := fmt.Sprint(v); value == host || v.Kind() == reflect.Int32 && v.Int() == kafkatest.FirstBrokerID && !realIDs {
							t.Errorf("version %d: %s holds %s", version, name, value)
						}
					})
				}
			})
		})
	}
}

// clearNames takes the poison out of the racks, and of the values that users have
// set. With real ids both are shown as they are.
func clearNames(resp kmsg.Response) {
	leaves(reflect.ValueOf(resp), "", func(name string, v reflect.Value) {
		if name == "Rack" || name == "Value" && v.Kind() == reflect.String {
			v.SetString("")
		}
	})
}

func (f *fixture) leakSample(key kmsg.Key, version int16) kmsg.Request {
	switch key {
	case kmsg.Produce:
		return kafkatest.V(version, f.topic.Write("v", 0))
	case kmsg.Fetch:
		return kafkatest.V(version, f.topic.Fetch(kafkatest.Offsets{0: 0}))
	case kmsg.ShareFetch:
		topics := []kmsg.ShareFetchRequestTopic{{TopicID: f.topic.ID, Partitions: []kmsg.ShareFetchRequestTopicPartition{{Partition: 0}}}}
		return &kmsg.ShareFetchRequest{Version: version, GroupID: new("g"), MemberID: new("m"), MaxRecords: 1, Topics: topics}
	case kmsg.ShareAcknowledge:
		topics := []kmsg.ShareAcknowledgeRequestTopic{{TopicID: f.topic.ID, Partitions: []kmsg.ShareAcknowledgeRequestTopicPartition{{Partition: 0}}}}
		return &kmsg.ShareAcknowledgeRequest{Version: version, GroupID: new("g"), MemberID: new("m"), ShareSessionEpoch: 1, Topics: topics}
	default:
		return f.sample(key, version)
	}
}
