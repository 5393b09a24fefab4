package kafkatest

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestOnlyTheLeaderStoresAndDeduplicates(t *testing.T) {
	Run(t, func(t *testing.T, c *Cluster) {
		topic := c.CreateTopic("t", 2)
		client := c.Brokers[0].Connect()
		request := new(Producer).Write(topic, "a", 0, 1)
		for range 2 {
			if got := Codes(client.Do(request)); !maps.Equal(got, map[int32]int16{0: 0, 1: kerr.NotLeaderForPartition.Code}) {
				t.Errorf("got codes %v", got)
			}
		}
		topic.Append(0, "b", "c")
		if got := topic.Values(0); !slices.Equal(got, []string{"a", "b", "c"}) {
			t.Errorf("stored %q", got)
		}
		if calls := c.Calls(); len(calls) != 2 || calls[0].Broker != c.Brokers[0] || !slices.Equal(calls[0].Partitions(), topic.Partitions) {
			t.Errorf("recorded %v", calls)
		}
	})
}

func TestIdleLimitCutsAParkedFetch(t *testing.T) {
	Run(t, func(t *testing.T, c *Cluster) {
		c.SetIdleLimit(2 * time.Second)
		topic := c.CreateTopic("t", 1)
		client := c.Brokers[0].Connect()
		for range 5 {
			time.Sleep(time.Second)
			client.Versions()
		}
		fetch := topic.Fetch(topic.Start())
		fetch.MaxWaitMillis = 5000
		client.Send(fetch, kmsg.NewPtrApiVersionsRequest())
		if client.ClosedWithin(1999*time.Millisecond) || !client.ClosedWithin(2*time.Millisecond) {
			t.Error("the connection did not close at the limit")
		}
	})
}

func TestBrokersMove(t *testing.T) {
	Run(t, func(t *testing.T, c *Cluster) {
		old := c.Brokers[0].Connect()
		c.Brokers[0].Relocate()
		c.RemoveBroker(c.Brokers[1])
		added := c.AddBroker()
		if !old.ClosedWithin(time.Second) {
			t.Error("a connection outlived its broker")
		}
		listed := Ask[*kmsg.MetadataResponse](added.Connect(), kmsg.NewPtrMetadataRequest()).Brokers
		for _, b := range listed {
			if want := c.Broker(b.NodeID).door.host(); b.Host != want {
				t.Errorf("listed %s, want %s", b.Host, want)
			}
		}
		if len(listed) != 3 {
			t.Errorf("listed %v", listed)
		}
	})
}

func TestRealBrokersAreRecognised(t *testing.T) {
	hint := kmsg.NewFetchResponseTopicPartition()
	hint.CurrentLeader.LeaderID = FirstBrokerID
	for _, response := range []kmsg.Response{
		&kmsg.MetadataResponse{Brokers: []kmsg.MetadataResponseBroker{{Host: newDoor(FirstBrokerID).host()}}},
		&kmsg.MetadataResponse{ControllerID: FirstBrokerID},
		&kmsg.MetadataResponse{Topics: []kmsg.MetadataResponseTopic{{Partitions: []kmsg.MetadataResponseTopicPartition{{ISR: []int32{0, FirstBrokerID}}}}}},
		&kmsg.FindCoordinatorResponse{Port: brokerPort},
		&kmsg.FetchResponse{Topics: []kmsg.FetchResponseTopic{{Partitions: []kmsg.FetchResponseTopicPartition{hint}}}},
		&kmsg.DescribeConfigsResponse{Resources: []kmsg.DescribeConfigsResponseResource{{ResourceName: "102"}}},
	} {
		if findRealBroker(response.AppendTo(nil), response, true) == nil {
			t.Errorf("found nothing in %+v", response)
		}
	}
}

func TestMalformedAnswersAreRefused(t *testing.T) {
	request := V(12, kmsg.NewPtrMetadataRequest())
	frame := encodeResponse(1, request.ResponseKind())[4:]
	for name, frame := range map[string][]byte{
		"short":        frame[:len(frame)-1],
		"long":         append(slices.Clone(frame), 0),
		"out of order": encodeResponse(2, request.ResponseKind())[4:],
	} {
		if _, err := decodeExactly(frame, 1, request); err == nil {
			t.Errorf("accepted an answer that is %s", name)
		}
	}
}
