package api_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka"
	"culvert/internal/kafka/api"
	"culvert/internal/kafka/kafkatest"
	"culvert/internal/kafka/wire"
)

func versionsRequest(version int16) *kmsg.ApiVersionsRequest {
	return wire.Software{}.VersionsRequest(version)
}

func TestEveryVersionThatKmsgKnowsIsServed(t *testing.T) {
	for _, d := range api.Descriptors() {
		if newest := kmsg.RequestForKey(d.Key).MaxVersion(); d.Max != newest && d.Key != kmsg.AddPartitionsToTxn.Int16() {
			t.Errorf("%s is served up to version %d, and kmsg has %d: look for new fields, then raise it", kmsg.NameForKey(d.Key), d.Max, newest)
		}
	}
}

func TestVersionsAreWhatAllHaveInCommon(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.Intercept(kmsg.ApiVersions, func(call *kafkatest.Call) kmsg.Response {
			resp := call.Execute().(*kmsg.ApiVersionsResponse)
			resp.ApiKeys[kmsg.Metadata].MaxVersion = 99
			resp.SupportedFeatures = []kmsg.ApiVersionsResponseSupportedFeature{{Name: "a", MaxVersion: 2}, {Name: "b", MinVersion: 1, MaxVersion: 3}}
			resp.FinalizedFeaturesEpoch, resp.FinalizedFeatures = 1, nil
			if call.Broker == f.Brokers[1] {
				resp.ApiKeys[kmsg.Produce].MinVersion, resp.ApiKeys[kmsg.Produce].MaxVersion = 3, 11
				resp.ApiKeys[kmsg.Fetch].MinVersion = 4
				resp.ApiKeys = slices.Delete(resp.ApiKeys, int(kmsg.DescribeProducers), int(kmsg.DescribeProducers)+1)
				resp.SupportedFeatures[1].MaxVersion = 2
				resp.FinalizedFeaturesEpoch = 2
				resp.FinalizedFeatures = []kmsg.ApiVersionsResponseFinalizedFeature{{Name: "transaction.version", MinVersionLevel: 2, MaxVersionLevel: 2}}
			}
			return resp
		})
		client := f.Proxy(kafka.Options{}).Connect()
		time.Sleep(time.Second)
		resp := kafkatest.Ask[*kmsg.ApiVersionsResponse](client, versionsRequest(4))
		for key, want := range map[kmsg.Key]string{
			kmsg.Produce: "0 11 true", kmsg.Fetch: "4 18 true", kmsg.Metadata: "0 13 true", kmsg.AddPartitionsToTxn: "0 5 true",
			kmsg.DescribeProducers: "0 0 false", kmsg.DescribeQuorum: "0 0 false", kmsg.LeaderAndISR: "0 0 false",
		} {
			equal(t, key.Name(), fmt.Sprint(wire.Range(resp, key.Int16())), want)
		}
		features := []string{"Name", "MinVersion", "MaxVersion", "MaxVersionLevel"}
		equal(t, "supported", values(resp.SupportedFeatures, features...), []string{"a", "0", "2", "b", "1", "2"})
		equal(t, "in force, without Produce v12", values(resp.FinalizedFeatures, features...), []string{"transaction.version", "1"})
		resp = kafkatest.Ask[*kmsg.ApiVersionsResponse](client, versionsRequest(3))
		equal(t, "supported in version 3", values(resp.SupportedFeatures, "Name"), []string{"b"})
	})
}

func TestAClientCanNameItsBrokerBeforeBrokersThatKnowNoSuchVersion(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.Intercept(kmsg.ApiVersions, func(call *kafkatest.Call) kmsg.Response {
			resp := call.Execute().(*kmsg.ApiVersionsResponse)
			resp.ApiKeys[kmsg.ApiVersions].MaxVersion = 4
			return resp
		})
		client := f.Proxy(kafka.Options{}).ConnectJava()
		for _, version := range []int16{4, 5} {
			resp := kafkatest.Ask[*kmsg.ApiVersionsResponse](client, &kmsg.ApiVersionsRequest{
				Version: version, ClientSoftwareName: "kgo", ClientSoftwareVersion: "1.22.0", NodeID: -1,
			})
			if _, newest, _ := wire.Range(resp, resp.Key()); newest != version {
				t.Errorf("a greeting in version %d is offered %d", version, newest)
			}
		}
	})
}

func TestVersionsRefusals(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		client := f.Proxy(kafka.Options{}).Connect()
		cluster := kafkatest.Ask[*kmsg.MetadataResponse](client, f.topic.Metadata()).ClusterID

		resp := kafkatest.Ask[*kmsg.ApiVersionsResponse](client, versionsRequest(6))
		equal(t, "a version from the future", values(resp, "ErrorCode", "ApiKey", "MaxVersion"), []string{"35", "18", "5"})
		for _, c := range []struct {
			cluster *string
			node    int32
			want    []int16
		}{
			{nil, -1, nil},
			{cluster, 0, nil},
			{cluster, kafkatest.FirstBrokerID, []int16{kerr.RebootstrapRequired.Code}},
			{new("another"), 0, []int16{kerr.RebootstrapRequired.Code}},
			{nil, 0, []int16{kerr.InvalidRequest.Code}},
		} {
			req := versionsRequest(5)
			req.ClusterID, req.NodeID = c.cluster, c.node
			equal(t, fmt.Sprint("node ", c.node), errorCodes(client.Do(req)), c.want)
		}
		equal(t, "a name with a space", errorCodes(client.Do(wire.Software{Name: "a b", Version: "1"}.VersionsRequest(3))), []int16{kerr.InvalidRequest.Code})
	})
}
