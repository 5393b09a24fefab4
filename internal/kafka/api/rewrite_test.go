package api_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka"
	"culvert/internal/kafka/filter"
	"culvert/internal/kafka/kafkatest"
	"culvert/internal/kafka/view"
)

func TestMetadataKeepsWhatIsTrue(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.Intercept(kmsg.Metadata, func(call *kafkatest.Call) kmsg.Response {
			resp := call.Execute().(*kmsg.MetadataResponse)
			for _, topic := range resp.Topics {
				p := &topic.Partitions[0]
				p.Leader, p.LeaderEpoch, p.ErrorCode = -1, 7, kerr.LeaderNotAvailable.Code
				p.Replicas, p.ISR, p.OfflineReplicas = []int32{101, 102, 103}, []int32{102, 103}, []int32{101}
			}
			return resp
		})
		resp := kafkatest.Ask[*kmsg.MetadataResponse](f.Proxy(kafka.Options{Advertise: "kafka.example:1"}).Connect(), f.topic.Metadata())
		equal(t, "brokers", resp.Brokers, []kmsg.MetadataResponseBroker{{NodeID: 0, Host: "kafka.example", Port: 1}})
		equal(t, "controller", resp.ControllerID, 0)
		equal(t, "leaders", values(resp, "Leader"), []string{"-1", "0", "0"})
		p := resp.Topics[0].Partitions[0]
		equal(t, "partition", fmt.Sprint(p.ErrorCode, p.LeaderEpoch, p.Replicas, p.ISR, p.OfflineReplicas), "5 7 [0 0 0] [0 0] []")
	})
}

func TestRebootstrapIsNotForTheClient(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		client := f.Proxy(kafka.Options{}).Connect()
		client.Do(f.topic.Metadata())
		f.Intercept(kmsg.Metadata, kafkatest.Once(func(*kafkatest.Call) kmsg.Response {
			return &kmsg.MetadataResponse{Version: 13, ErrorCode: kerr.RebootstrapRequired.Code}
		}))
		resp := client.Do(kafkatest.V(13, f.topic.Metadata()))
		equal(t, "codes", errorCodes(resp), nil)
		equal(t, "partitions", len(values(resp, "Partition")), 3)
	})
}

func TestErrorMessagesNameNoBroker(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		client, standard := f.Proxy(kafka.Options{}).Connect(), kerr.PolicyViolation.Description
		for message, passes := range map[string]bool{
			"Topic 'orders-101' already exists.":                    true,
			"cannot be reached because only 3 broker(s) are there.": true,
			"Broker 101 is not registered":                          false,
			"brokerId=101":                                          false,
			"The size of the current ISR Set(101) is insufficient":  false,
			"Replicas [101, 102] are offline":                       false,
			"cannot reach " + f.Brokers[2].Address():                false,
		} {
			remove := f.Intercept(kmsg.DescribeACLs, func(*kafkatest.Call) kmsg.Response {
				return &kmsg.DescribeACLsResponse{Version: 3, ErrorCode: kerr.PolicyViolation.Code, ErrorMessage: &message}
			})
			want := standard
			if passes {
				want = message
			}
			equal(t, "message", values(client.Do(f.sample(kmsg.DescribeACLs, 3)), "ErrorMessage"), []string{want})
			remove()
		}

		f.Intercept(kmsg.Produce, func(call *kafkatest.Call) kmsg.Response {
			resp := call.Execute().(*kmsg.ProduceResponse)
			p := &resp.Topics[0].Partitions[0]
			p.ErrorCode, p.ErrorMessage = kerr.NotEnoughReplicas.Code, new("The size of the current ISR Set(101) is insufficient")
			return resp
		})
		equal(t, "code and message of a Produce", values(client.Do(f.topic.Write("v", 0)), "ErrorCode", "ErrorMessage"), []string{"19"})
	})
}

func TestBrokerSettings(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.Intercept(kmsg.DescribeConfigs, func(call *kafkatest.Call) kmsg.Response {
			resp := call.Request.ResponseKind().(*kmsg.DescribeConfigsResponse)
			for _, asked := range call.Request.(*kmsg.DescribeConfigsRequest).Resources {
				resource := kmsg.DescribeConfigsResponseResource{ResourceType: asked.ResourceType, ResourceName: asked.ResourceName}
				settings := []string{"leader.replication.throttled.replicas=0:101", "retention.ms=5"}
				if asked.ResourceType == kmsg.ConfigResourceTypeBroker {
					equal(t, "the broker's own id", asked.ResourceName, fmt.Sprint(call.Broker.ID))
					settings = []string{"node.id=" + asked.ResourceName, "listeners=A://:1", "plugin.url=" + call.Broker.Address(), "num.io.threads=8"}
				}
				for _, setting := range settings {
					name, value, _ := strings.Cut(setting, "=")
					resource.Configs = append(resource.Configs, kmsg.DescribeConfigsResponseResourceConfig{
						Name: name, Value: &value, ConfigSynonyms: []kmsg.DescribeConfigsResponseResourceConfigConfigSynonym{{Name: name, Value: &value}},
					})
				}
				resp.Resources = append(resp.Resources, resource)
			}
			return resp
		})
		client := f.Proxy(kafka.Options{View: view.Options{Brokers: 2}}).ConnectJava()
		resp := kafkatest.Ask[*kmsg.DescribeConfigsResponse](client, &kmsg.DescribeConfigsRequest{Version: 4, Resources: []kmsg.DescribeConfigsRequestResource{
			{ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: "1"},
			{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: f.topic.Name},
			{ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: "2"},
			{ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: "0"},
		}})
		var got []string
		for _, resource := range resp.Resources {
			got = append(got, fmt.Sprint(values(resource, "ErrorCode", "ResourceName", "Value")))
		}
		equal(t, "resources", got, []string{"[0 1 1 8 8]", "[0 orders 5 5]", "[42 2]", "[0 0 0 8 8]"})
	})
}

func TestConfigResourcesAreVirtual(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		req := &kmsg.ListConfigResourcesRequest{Version: 1, ResourceTypes: []int8{int8(kmsg.ConfigResourceTypeBroker)}}
		equal(t, "names", values(f.Proxy(kafka.Options{}).Connect().Do(req), "Name"), []string{"0"})
	})
}

func TestEntriesThatNameBrokersAreRefusedAlone(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		client := f.Proxy(kafka.Options{}).Connect()
		resp := client.Do(&kmsg.CreateTopicsRequest{Version: 7, TimeoutMillis: 1000, Topics: []kmsg.CreateTopicsRequestTopic{
			{Topic: "placed", NumPartitions: -1, ReplicationFactor: -1, ReplicaAssignment: []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: []int32{0}}}},
			{Topic: "free", NumPartitions: 1, ReplicationFactor: 3},
		}})
		equal(t, "CreateTopics", values(resp, "Topic", "ErrorCode"), []string{"placed", "39", "free", "0"})
		equal(t, "sent on", values(f.Calls(kmsg.CreateTopics)[0].Request, "Topic"), []string{"free"})

		resp = client.Do(&kmsg.CreatePartitionsRequest{Version: 3, Topics: []kmsg.CreatePartitionsRequestTopic{
			{Topic: "free", Count: 2, Assignment: []kmsg.CreatePartitionsRequestTopicAssignment{{Replicas: []int32{0}}}},
		}})
		equal(t, "CreatePartitions", errorCodes(resp), []int16{39})

		set := func(name, value string) []kmsg.IncrementalAlterConfigsRequestResourceConfig {
			return []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: name, Value: &value}}
		}
		resp = client.Do(&kmsg.IncrementalAlterConfigsRequest{Version: 1, Resources: []kmsg.IncrementalAlterConfigsRequestResource{
			{ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: "0", Configs: set("log.retention.ms", "1")},
			{ResourceType: kmsg.ConfigResourceTypeBroker, Configs: set("log.retention.ms", "1")},
			{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: "free", Configs: set("leader.replication.throttled.replicas", "0:0")},
		}})
		equal(t, "IncrementalAlterConfigs", values(resp, "ErrorCode"), []string{"42", "0", "42"})
	})
}

func TestReadOnlyJudgesTheRequest(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		client := f.Proxy(kafka.Options{Filters: filter.Options{ReadOnly: true}}).Connect()
		for _, version := range versions(kmsg.Metadata) {
			f.ForgetCalls()
			topics := []kmsg.MetadataRequestTopic{{Topic: &f.topic.Name}, {Topic: new("new")}}
			resp := kafkatest.Ask[*kmsg.MetadataResponse](client, &kmsg.MetadataRequest{Version: version, Topics: topics, AllowAutoTopicCreation: true})
			equal(t, "topics", values(resp, "Topic"), []string{f.topic.Name, "new"})
			equal(t, "codes", errorCodes(resp), []int16{kerr.UnknownTopicOrPartition.Code})
			sent := f.arrivals(&kmsg.MetadataRequest{})[0].Request.(*kmsg.MetadataRequest)
			equal(t, "may create topics", sent.AllowAutoTopicCreation || version < 4 && len(sent.Topics) > 0, false)
		}

		equal(t, "an idempotent producer", errorCodes(client.Do(&kmsg.InitProducerIDRequest{Version: 4, ProducerID: -1, ProducerEpoch: -1})), nil)
		equal(t, "its records", errorCodes(client.Do(f.topic.Write("v", 0, 1))), []int16{kerr.TopicAuthorizationFailed.Code})
		validate := &kmsg.CreateTopicsRequest{Version: 7, ValidateOnly: true, Topics: []kmsg.CreateTopicsRequestTopic{{Topic: "new", NumPartitions: 1, ReplicationFactor: 1}}}
		equal(t, "a validation", errorCodes(client.Do(validate)), nil)

		joined := kafkatest.Ask[*kmsg.JoinGroupResponse](client, &kmsg.JoinGroupRequest{
			Version: 3, Group: "g", SessionTimeoutMillis: 10_000, RebalanceTimeoutMillis: 10_000,
			ProtocolType: "consumer", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range"}},
		})
		client.Do(&kmsg.SyncGroupRequest{Version: 3, Group: "g", Generation: joined.Generation, MemberID: joined.MemberID})
		commit := f.topic.Commit("g", kafkatest.Offsets{0: 0})
		commit.Generation, commit.MemberID = joined.Generation, joined.MemberID
		equal(t, "a member's commit", errorCodes(client.Do(commit)), nil)
		leave := &kmsg.LeaveGroupRequest{Version: 5, Group: "g", Members: []kmsg.LeaveGroupRequestMember{{MemberID: joined.MemberID}}}
		equal(t, "its leaving", errorCodes(client.Do(leave)), nil)

		streams := &kmsg.StreamsGroupHeartbeatRequest{Group: "s", Topology: &kmsg.StreamsGroupHeartbeatRequestTopology{
			Subtopologies: []kmsg.StreamsGroupHeartbeatRequestTopologySubtopology{{StateChangelogTopics: []kmsg.TopicInfo{{Topic: "log"}}}},
		}}
		equal(t, "a topology with a changelog", errorCodes(client.Do(streams)), []int16{kerr.TopicAuthorizationFailed.Code})
		shutdown := &kmsg.StreamsGroupHeartbeatRequest{Group: "s", ShutdownApplication: true}
		equal(t, "stopping the application", errorCodes(client.Do(shutdown)), []int16{kerr.TopicAuthorizationFailed.Code})
	})
}
