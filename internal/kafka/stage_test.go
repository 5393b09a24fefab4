package kafka_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka"
	"culvert/internal/kafka/kafkatest"
	"culvert/internal/memnet"
	"culvert/internal/observe"
)

// Error codes.
const (
	offsetOutOfRange    = 1
	unknownPartition    = 3
	notLeader           = 6
	timedOut            = 7
	notCoordinator      = 16
	notEnoughReplicas   = 19
	clusterAccessDenied = 31
	unsupportedVersion  = 35
	outOfOrder          = 45
	sessionNotFound     = 70
	invalidSessionEpoch = 71
	fencedEpoch         = 74
	unknownEpoch        = 75
	unknownTopicID      = 100
)

// atOnce is the most that may pass, on a network without latency, when nothing
// is waited for.
const atOnce = 20 * time.Millisecond

type (
	call    = kafkatest.Call
	offsets = kafkatest.Offsets
	codes   = map[int32]int16
)

// stage is what most tests start from: three brokers, a topic whose partitions
// 0 to 5 they lead in turn, Culvert, and a client that has sent nothing yet.
type stage struct {
	*testing.T
	*kafkatest.Cluster
	topic  *kafkatest.Topic
	proxy  *kafkatest.Proxy
	client *kafkatest.Client
}

// play runs a test on a stage whose Culvert has the default options.
func play(t *testing.T, test func(*stage)) {
	t.Helper()
	playAtDistance(t, 0, test)
}

// playAtDistance is play with a one-way delay between Culvert and the brokers.
func playAtDistance(t *testing.T, latency time.Duration, test func(*stage)) {
	t.Helper()
	prepare(t, func(s *stage) {
		s.SetLatency(latency)
		s.start(kafka.Options{})
		test(s)
	})
}

// eachView plays a test with a client that sees one id, and with one that sees the real ids.
func eachView(t *testing.T, test func(*stage)) {
	t.Helper()
	each(t, map[string]bool{"one id": false, "real ids": true}, func(t *testing.T, realIDs bool) {
		play(t, func(s *stage) {
			if realIDs {
				s.client = s.proxy.ConnectJava()
			}
			test(s)
		})
	})
}

// prepare runs a test that calls start itself.
func prepare(t *testing.T, test func(*stage)) {
	t.Helper()
	kafkatest.Run(t, func(t *testing.T, c *kafkatest.Cluster) {
		test(&stage{T: t, Cluster: c, topic: c.CreateTopic("orders", 6)})
	})
}

// each runs a subtest for every case, in the order of their names.
func each[C any](t *testing.T, cases map[string]C, test func(*testing.T, C)) {
	t.Helper()
	for _, name := range slices.Sorted(maps.Keys(cases)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, cases[name])
		})
	}
}

func (s *stage) start(options kafka.Options) {
	s.proxy = s.Proxy(options)
	synctest.Wait() // Otherwise a fault would meet the first probes in some runs and not in others.
	s.client = s.proxy.Connect()
}

// warm makes Culvert learn the topic's leaders and connect to them for the client.
func (s *stage) warm() {
	s.Helper()
	s.wantOK(s.client.Do(s.topic.ListOffsets(s.topic.Partitions...)), s.topic.Partitions...)
	synctest.Wait()
	s.ForgetCalls()
}

func (s *stage) wantCodes(response kmsg.Response, want codes) {
	s.Helper()
	if got := kafkatest.Codes(response); !maps.Equal(got, want) {
		s.Fatalf("%T: got codes %v, want %v", response, got, want)
	}
}

// wantOK checks that a response lists exactly these partitions, all without error.
func (s *stage) wantOK(response kmsg.Response, partitions ...int32) {
	s.Helper()
	want := codes{}
	for _, p := range partitions {
		want[p] = 0
	}
	s.wantCodes(response, want)
}

func (s *stage) wantStored(partition int32, want ...string) {
	s.Helper()
	if got := s.topic.Values(partition); !slices.Equal(got, want) {
		s.Fatalf("partition %d holds %.20q, want %.20q", partition, got, want)
	}
}

func (s *stage) wantNoBrokerDown() {
	s.Helper()
	if n := s.proxy.Options.Observer.FaultCounts()[observe.BrokerDown]; n > 0 {
		s.Errorf("a live broker was marked down %d times", n)
	}
}

func (s *stage) within(limit time.Duration, what string, do func()) {
	s.Helper()
	if took := timed(do); took > limit {
		s.Errorf("%s took %v, want at most %v", what, took, limit)
	}
}

// consume fetches from the given position until n records have come. Any error
// code fails the test.
func (s *stage) consume(position offsets, n int) map[int32][]string {
	s.Helper()
	values := map[int32][]string{}
	for deadline := time.Now().Add(time.Minute); n > 0; {
		if time.Now().After(deadline) {
			s.Fatalf("%d records never came", n)
		}
		response := s.client.Do(s.topic.Fetch(position))
		s.wantOK(response, slices.Collect(maps.Keys(position))...)
		for p, fresh := range position.Advance(response) {
			values[p], n = append(values[p], fresh...), n-len(fresh)
		}
	}
	return values
}

// idle fetches once from a position that has no records, which leaves Culvert
// with every partition's watermarks.
func (s *stage) idle(position offsets) {
	s.Helper()
	if got := position.Advance(s.client.Do(s.topic.Fetch(position))); len(got) > 0 {
		s.Fatalf("got records %v", got)
	}
}

// fill appends batches of one record of the given size.
func (s *stage) fill(partition int32, batches, bytes int) {
	for range batches {
		s.topic.Append(partition, strings.Repeat("x", bytes))
	}
}

func (s *stage) write(client *kafkatest.Client, raw []byte) {
	s.Helper()
	if _, err := client.Conn.Write(raw); err != nil {
		s.Fatal(err)
	}
}

// logged returns the lines of Culvert's log that hold the text.
func (s *stage) logged(text string) []string {
	synctest.Wait()
	return slices.DeleteFunc(s.proxy.Log(), func(line string) bool { return !strings.Contains(line, text) })
}

func timed(do func()) time.Duration {
	start := time.Now()
	do()
	return time.Since(start)
}

// connections counts those over which the calls came.
func connections(calls []*call) int {
	links := map[*memnet.Link]bool{}
	for _, call := range calls {
		links[call.Link] = true
	}
	return len(links)
}

// delay is an interceptor for a broker that is slow.
func delay(d time.Duration) func(*call) kmsg.Response {
	return func(call *call) kmsg.Response {
		time.Sleep(d)
		return call.Execute()
	}
}

func withAcks(acks int16, request *kmsg.ProduceRequest) *kmsg.ProduceRequest {
	request.Acks = acks
	return request
}

func withWait(wait time.Duration, request *kmsg.FetchRequest) *kmsg.FetchRequest {
	request.MaxWaitMillis = int32(wait.Milliseconds())
	return request
}

// numbers returns "0", "1" and so on.
func numbers(n int) []string {
	values := make([]string, n)
	for i := range values {
		values[i] = fmt.Sprint(i)
	}
	return values
}

// fetched returns the entries of a Fetch response for one topic, by partition.
func fetched(response kmsg.Response) map[int32]kmsg.FetchResponseTopicPartition {
	entries := map[int32]kmsg.FetchResponseTopicPartition{}
	for _, topic := range response.(*kmsg.FetchResponse).Topics {
		for _, partition := range topic.Partitions {
			entries[partition.Partition] = partition
		}
	}
	return entries
}

func joinGroup(group string, rebalanceTimeout time.Duration) *kmsg.JoinGroupRequest {
	return &kmsg.JoinGroupRequest{
		Version:                3,
		Group:                  group,
		SessionTimeoutMillis:   45_000,
		RebalanceTimeoutMillis: int32(rebalanceTimeout.Milliseconds()),
		ProtocolType:           "consumer",
		Protocols:              []kmsg.JoinGroupRequestProtocol{{Name: "range"}},
	}
}
