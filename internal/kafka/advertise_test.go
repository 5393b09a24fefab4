package kafka_test

import (
	"fmt"
	"io"
	"net"
	"reflect"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka"
	"culvert/internal/kafka/kafkatest"
)

const relayAddress = "10.4.0.1:15000"

// relay forwards relayAddress to Culvert, as a port mapping does.
func (s *stage) relay() {
	listener, err := s.Net.Listen(relayAddress)
	if err != nil {
		s.Fatal(err)
	}
	s.Cleanup(func() { _ = listener.Close() })
	pump := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_, _ = to.Close(), from.Close()
	}
	go func() {
		for {
			outer, err := listener.Accept()
			if err != nil {
				return
			}
			inner, err := s.Net.Dial(s.Context(), s.proxy.Address)
			if err != nil {
				_ = outer.Close()
				continue
			}
			go pump(inner, outer)
			go pump(outer, inner)
		}
	}()
}

func (s *stage) wantAdvertised(client *kafkatest.Client, want string) {
	s.Helper()
	join := func(host string, port int32) string { return net.JoinHostPort(host, fmt.Sprint(port)) }
	brokers := kafkatest.Ask[*kmsg.MetadataResponse](client, s.topic.Metadata()).Brokers
	if len(brokers) != 1 || join(brokers[0].Host, brokers[0].Port) != want {
		s.Errorf("Metadata lists %v, want only %s", brokers, want)
	}
	found := kafkatest.Ask[*kmsg.FindCoordinatorResponse](client, &kmsg.FindCoordinatorRequest{Version: 3, CoordinatorKey: "readers"})
	if got := join(found.Host, found.Port); got != want {
		s.Errorf("the coordinator is at %s, want %s", got, want)
	}
}

// wantServedThroughRelay runs a client that follows what it is told and may dial only the relay.
func (s *stage) wantServedThroughRelay(options ...kgo.Opt) {
	s.Helper()
	s.relay()
	client := s.proxy.Franz(relayAddress, append(options, kgo.RecordPartitioner(kgo.ManualPartitioner()))...)
	for _, p := range s.topic.Partitions {
		if err := client.ProduceSync(s.Context(), &kgo.Record{Topic: s.topic.Name, Partition: p}).FirstErr(); err != nil {
			s.Fatal(err)
		}
	}
}

func TestTheAddressConnectedToIsAdvertisedByDefault(t *testing.T) {
	play(t, func(s *stage) { s.wantAdvertised(s.client, s.proxy.Address) })
}

func TestAdvertiseWorksThroughARelay(t *testing.T) {
	prepare(t, func(s *stage) {
		s.start(kafka.Options{Advertise: relayAddress})
		s.wantAdvertised(s.client, relayAddress)
		s.wantServedThroughRelay()
	})
}

func TestHostOverrideWorksThroughARelay(t *testing.T) {
	play(t, func(s *stage) { s.wantServedThroughRelay(kgo.ClientID("host_override=" + relayAddress)) })
}

func TestHostOverrideAffectsItsOwnConnection(t *testing.T) {
	const configured = "culvert.example:9092"
	prepare(t, func(s *stage) {
		s.start(kafka.Options{Advertise: configured})
		for id, want := range map[string]string{
			"host_override=tunnel:1234":                "tunnel:1234",
			"billing,host_override=tunnel:1234":        "tunnel:1234",
			"host_override=tunnel:1234,zone=a":         "tunnel:1234",
			"billing host_override=[2001:db8::1]:1234": "[2001:db8::1]:1234",
			"host_override=tunnel:1234-StreamThread-1": "tunnel:1234",
			"host_override=tunnel:99999":               configured,
			"host_override=":                           configured,
		} {
			client := s.proxy.Connect()
			client.ID = id
			s.wantAdvertised(client, want)
			s.wantAdvertised(s.client, configured)
		}
	})
}

func TestALeaderHintNamesTheVirtualBroker(t *testing.T) {
	play(t, func(s *stage) {
		s.warm()
		s.topic.Move(0, s.Brokers[1])
		response := kafkatest.Ask[*kmsg.ProduceResponse](s.client, s.topic.Write("a", 0))
		s.wantCodes(response, codes{0: notLeader})
		for _, b := range response.Brokers {
			if got := net.JoinHostPort(b.Host, fmt.Sprint(b.Port)); got != s.proxy.Address {
				s.Errorf("the hint names %s", got)
			}
		}
	})
}

func TestUnknownResponseTagsAreDropped(t *testing.T) {
	play(t, func(s *stage) {
		// The client looks for real host names in every answer.
		address := []byte(s.Brokers[0].Address())
		s.Intercept(kafkatest.AnyKey, func(call *call) kmsg.Response {
			response := call.Execute()
			tagEveryStruct(reflect.ValueOf(response), address)
			return response
		})
		s.client.Do(s.topic.Metadata())
		for _, partitions := range [][]int32{{0}, {0, 1}} {
			s.wantOK(s.client.Do(s.topic.Write("a", partitions...)), partitions...)
			s.wantOK(s.client.Do(s.topic.ListOffsets(partitions...)), partitions...)
			s.wantOK(s.client.Do(s.topic.Commit("readers", offsets{0: 1})), 0)
		}
		s.consume(offsets{0: 0}, 2)
		s.consume(offsets{0: 0, 1: 0}, 3)
	})
}

// tagEveryStruct gives a message, and every entry of its lists, a tag that Kafka does not define.
func tagEveryStruct(v reflect.Value, data []byte) {
	switch v = reflect.Indirect(v); v.Kind() {
	case reflect.Slice:
		for _, entry := range v.Seq2() {
			tagEveryStruct(entry, data)
		}
	case reflect.Struct:
		v.FieldByName("UnknownTags").Addr().Interface().(*kmsg.Tags).Set(77, data)
		for _, field := range v.Fields() {
			if field.Kind() == reflect.Slice {
				tagEveryStruct(field, data)
			}
		}
	default:
	}
}
