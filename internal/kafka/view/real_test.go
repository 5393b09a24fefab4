package view_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka"
	"culvert/internal/kafka/kafkatest"
	"culvert/internal/kafka/view"
)

func TestWhoGetsWhichView(t *testing.T) {
	realIDs, one, three := []int32{101, 102, 103}, []int32{0, 0, 0}, []int32{0, 1, 2}
	for _, row := range []struct {
		options           view.Options
		software, version string
		leaders           []int32
	}{
		{view.Options{}, "apache-kafka-java", "3.9.0", realIDs},
		{view.Options{}, "librdkafka", "2.14.2", realIDs},
		{view.Options{}, "librdkafka", "2.8.0", one},
		{view.Options{}, "unheard-of", "9.9.9", one},
		{view.Options{IDs: view.Real}, "unheard-of", "9.9.9", realIDs},
		{view.Options{IDs: view.One}, "apache-kafka-java", "3.9.0", one},
		{view.Options{Brokers: 1}, "apache-kafka-java", "3.9.0", one},
		{view.Options{Brokers: 3}, "apache-kafka-java", "3.9.0", three},
		{view.Options{Brokers: 3}, "librdkafka", "2.0.2", one},
	} {
		kafkatest.Run(t, func(t *testing.T, c *kafkatest.Cluster) {
			_, leaders := layout(c.Proxy(kafka.Options{View: row.options}).ConnectAs(row.software, row.version), c.CreateTopic("t", 3))
			equal(t, fmt.Sprintf("%+v", row), leaders, row.leaders)
		})
	}
}

func TestOnlyAddressesAreRewritten(t *testing.T) {
	kafkatest.Run(t, func(t *testing.T, c *kafkatest.Cluster) {
		topic := c.CreateTopic("t", 6)
		proxied, direct := c.Proxy(kafka.Options{Advertise: "one:1"}).ConnectJava(), c.Brokers[0].Connect()
		got, want := kafkatest.Ask[*kmsg.MetadataResponse](proxied, topic.Metadata()), kafkatest.Ask[*kmsg.MetadataResponse](direct, topic.Metadata())
		for _, m := range []*kmsg.MetadataResponse{got, want} {
			slices.SortFunc(m.Topics[0].Partitions, func(a, b kmsg.MetadataResponseTopicPartition) int { return int(a.Partition - b.Partition) })
		}
		for i := range want.Brokers {
			want.Brokers[i].Host, want.Brokers[i].Port = "one", 1
		}
		equal(t, "metadata", got, want)

		found := kafkatest.Ask[*kmsg.FindCoordinatorResponse](proxied, &kmsg.FindCoordinatorRequest{CoordinatorKey: "g"})
		equal(t, "coordinator", fmt.Sprint(found.NodeID, " ", found.Host, ":", found.Port), fmt.Sprint(c.Coordinator("g").ID, " one:1"))
	})
}

func TestOneBrokersSettingsComeFromThatBroker(t *testing.T) {
	kafkatest.Run(t, func(t *testing.T, c *kafkatest.Cluster) {
		c.Intercept(kmsg.DescribeConfigs, func(call *kafkatest.Call) kmsg.Response {
			return &kmsg.DescribeConfigsResponse{Version: call.Request.GetVersion(), Resources: []kmsg.DescribeConfigsResponseResource{{
				ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: fmt.Sprint(call.Broker.ID),
				Configs: []kmsg.DescribeConfigsResponseResourceConfig{{Name: "advertised.listeners", Value: new("A://" + call.Broker.Address())}},
			}}}
		})
		client := c.Proxy(kafka.Options{Advertise: "one:1"}).ConnectJava()
		for _, b := range c.Brokers {
			got := kafkatest.Ask[*kmsg.DescribeConfigsResponse](client, &kmsg.DescribeConfigsRequest{Version: 4, Resources: []kmsg.DescribeConfigsRequestResource{
				{ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: fmt.Sprint(b.ID)},
			}}).Resources[0]
			equal(t, "settings", got.ResourceName+" "+*got.Configs[0].Value, fmt.Sprint(b.ID, " A://one:1"))
		}
	})
}

func TestListingsWithRealIDs(t *testing.T) {
	kafkatest.Run(t, func(t *testing.T, c *kafkatest.Cluster) {
		groups, proxy := createGroups(c, c.CreateTopic("t", 3)), c.Proxy(kafka.Options{})
		var clients []*kafkatest.Client
		for _, b := range c.Brokers {
			clients = append(clients, proxy.ConnectFor(b.ID))
		}
		equal(t, "the groups of connections that name their brokers", listGroups(clients...), groups)
		equal(t, "the groups of one that does not", listGroups(proxy.ConnectJava()), groups)

		allDirs := &kmsg.DescribeLogDirsRequest{Version: 4}
		c.ForgetCalls()
		equal(t, "code", kafkatest.Ask[*kmsg.DescribeLogDirsResponse](clients[1], allDirs).ErrorCode, 0)
		equal(t, "the directories of an unnamed broker", kafkatest.Ask[*kmsg.DescribeLogDirsResponse](proxy.ConnectJava(), allDirs).ErrorCode, kerr.InvalidRequest.Code)
		equal(t, "requests", []int{len(c.Calls(kmsg.DescribeLogDirs)), len(c.Brokers[1].Calls(kmsg.DescribeLogDirs))}, []int{1, 1})
		equal(t, "a remedy in the log", strings.Contains(strings.Join(proxy.Log(), ""), "--broker-ids one"), true)
	})
}

func TestAnUnnamedBrokersDirectoriesShowOnlyWhatAllAgreeOn(t *testing.T) {
	kafkatest.Run(t, func(t *testing.T, c *kafkatest.Cluster) {
		type partitions = []kmsg.DescribeLogDirsResponseDirTopicPartition
		c.Intercept(kmsg.DescribeLogDirs, func(call *kafkatest.Call) kmsg.Response {
			return &kmsg.DescribeLogDirsResponse{Version: 4, Dirs: []kmsg.DescribeLogDirsResponseDir{
				{Dir: "/data", Topics: []kmsg.DescribeLogDirsResponseDirTopic{{Topic: "t", Partitions: partitions{{Size: int64(call.Broker.ID)}}}}},
				{Dir: fmt.Sprint("/disk", call.Broker.ID), Topics: []kmsg.DescribeLogDirsResponseDirTopic{{Topic: "t", Partitions: partitions{{Partition: 1}}}}},
			}}
		})
		dirs := kafkatest.Ask[*kmsg.DescribeLogDirsResponse](c.Proxy(kafka.Options{}).ConnectJava(),
			&kmsg.DescribeLogDirsRequest{Version: 4, Topics: []kmsg.DescribeLogDirsRequestTopic{{Topic: "t", Partitions: []int32{0, 1}}}}).Dirs
		equal(t, "directories", len(dirs), 1)
		equal(t, "replicas", dirs[0].Topics[0].Partitions, partitions{{Size: -1}})
	})
}
