//go:build linux && (amd64 || arm64)

package kafka_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka"
	"culvert/internal/kafka/kafkatest"
	"culvert/internal/socket/sockettest"
	"culvert/internal/transport"
)

// overLoopback returns three brokers with a topic of six partitions, and a client
// of Culvert that never retries. Only real sockets are spliced.
func overLoopback(t *testing.T) (*kfake.Cluster, *kafkatest.Topic, func(kmsg.Request) kmsg.Response) {
	fake, err := kfake.NewCluster(kfake.NumBrokers(3), kfake.SeedTopics(6, "orders"))
	must(t, err)
	t.Cleanup(fake.Close)
	proxy, err := kafka.New(kafka.Options{Seeds: fake.ListenAddrs()})
	must(t, err)
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() {
		if left := sockettest.PipesInUse(); left > 0 {
			t.Errorf("%d pipes are still held", left)
		}
	})
	t.Cleanup(transport.Start(listener, transport.Options{Service: proxy}).Close)
	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", listener.Addr().String())
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })

	answer := make([]byte, 16<<20)
	return fake, &kafkatest.Topic{Name: "orders"}, func(request kmsg.Request) kmsg.Response {
		_, err := conn.Write(kmsg.NewRequestFormatter().AppendRequest(nil, request, 0))
		must(t, err)
		response, header := request.ResponseKind(), 4
		if request.IsFlexible() {
			header++
		}
		must(t, response.ReadFrom(slices.Clone(readFrame(conn, answer)[header:])))
		return response
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestSplicedRecordsAreSplitResentAndFetchedIntact(t *testing.T) {
	for _, version := range []int16{7, 12} {
		t.Run(fmt.Sprint("v", version), func(t *testing.T) { spliceRecords(t, version) })
	}
}

func spliceRecords(t *testing.T, version int16) {
	fake, topic, do := overLoopback(t)
	var produces, mostPipes atomic.Int32
	fake.ControlKey(kmsg.Produce.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		fake.KeepControl()
		mostPipes.Store(max(mostPipes.Load(), int32(sockettest.PipesInUse())))
		n := produces.Add(1)
		if n%5 == 0 {
			return nil, errors.New("the connection breaks"), true
		}
		return nil, nil, false
	})

	source := rand.NewChaCha8([32]byte{byte(version)})
	random, producer, written := rand.New(source), &kafkatest.Producer{ID: 1}, map[int32][]string{}
	for range 20 {
		batches := kafkatest.Batches{}
		for _, p := range random.Perm(6)[:1+random.IntN(6)] {
			value := make([]byte, random.IntN(300<<10))
			_, _ = source.Read(value)
			batches[int32(p)] = producer.Batch(int32(p), string(value))
			written[int32(p)] = append(written[int32(p)], string(value))
		}
		for p, code := range kafkatest.Codes(do(kafkatest.V(version, topic.Produce(batches)))) {
			if code != 0 {
				t.Fatalf("partition %d got %d", p, code)
			}
		}
	}
	if mostPipes.Load() == 0 {
		t.Error("no records waited in a pipe")
	}

	position, read := offsets{0: 0, 1: 0, 2: 0, 3: 0, 4: 0, 5: 0}, map[int32][]string{}
	for p := range position {
		for polls := 0; len(read[p]) < len(written[p]) && polls < 100; polls++ {
			for q, values := range position.Advance(do(kafkatest.V(version, topic.Fetch(position)))) {
				read[q] = append(read[q], values...)
			}
		}
		if !slices.Equal(read[p], written[p]) {
			t.Errorf("partition %d gave %d records that are not the %d written", p, len(read[p]), len(written[p]))
		}
	}
}
