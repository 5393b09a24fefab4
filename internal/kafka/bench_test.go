package kafka_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/buffer"
	"culvert/internal/kafka"
	"culvert/internal/kafka/wire"
	"culvert/internal/observe"
	"culvert/internal/transport"
)

// These benchmarks run over loopback between a client and three brokers that
// replay prepared bytes, so that every allocation counted is the proxy's.

const cannedBrokers = 3

var recordSizes = []int{100, 8 << 10, 1 << 20}

func BenchmarkProduce(b *testing.B) { benchmarkSizes(b, cannedProduce) }
func BenchmarkFetch(b *testing.B)   { benchmarkSizes(b, cannedFetch) }

func benchmarkSizes(b *testing.B, request func(recordBytes int) kmsg.Request) {
	for _, size := range recordSizes {
		b.Run(fmt.Sprint(size, "B"), func(b *testing.B) {
			roundTrip := cannedRoundTrip(b, request(size), size, nil)
			b.SetBytes(int64(size * cannedBrokers))
			b.ReportAllocs()
			for b.Loop() {
				roundTrip()
			}
		})
	}
}

// BenchmarkWide has the requests whose lists are long, and which are decoded.
func BenchmarkWide(b *testing.B) {
	const entries = 100_000
	groups, coordinators := &kmsg.FindCoordinatorRequest{Version: 4}, &kmsg.FindCoordinatorResponse{Version: 4}
	for i := range entries {
		key := fmt.Sprint("group-", i)
		groups.CoordinatorKeys = append(groups.CoordinatorKeys, key)
		coordinators.Coordinators = append(coordinators.Coordinators, kmsg.FindCoordinatorResponseCoordinator{Key: key})
	}
	names := &kmsg.MetadataRequest{Version: 12, Topics: slices.Repeat([]kmsg.MetadataRequestTopic{{Topic: new("")}}, entries)}
	offsets := &kmsg.ListOffsetsRequest{Version: 8, ReplicaID: -1}
	for i := range entries / 30 {
		offsets.Topics = append(offsets.Topics, kmsg.ListOffsetsRequestTopic{
			Topic: wideName(i), Partitions: []kmsg.ListOffsetsRequestTopicPartition{{Partition: 0}, {Partition: 1}, {Partition: 2}},
		})
	}
	for _, row := range []struct {
		name    string
		request kmsg.Request
		widen   widening
	}{
		{"groups", groups, func(_ int32, m *kmsg.MetadataResponse) []kmsg.Response {
			for i := range coordinators.Coordinators {
				coordinators.Coordinators[i].Host, coordinators.Coordinators[i].Port = m.Brokers[0].Host, m.Brokers[0].Port
			}
			return []kmsg.Response{coordinators}
		}},
		{"names", names, nil},
		{"topics", &kmsg.MetadataRequest{Version: 12}, withTopics(len(offsets.Topics))},
		{"offsets", offsets, withTopics(len(offsets.Topics))},
	} {
		b.Run(row.name, func(b *testing.B) {
			roundTrip := cannedRoundTrip(b, row.request, 0, row.widen)
			b.ReportAllocs()
			for b.Loop() {
				roundTrip()
			}
		})
	}
}

// A widening edits a broker's Metadata, and returns its answers to further APIs.
type widening func(id int32, metadata *kmsg.MetadataResponse) []kmsg.Response

func wideName(i int) string { return fmt.Sprint("topic-", i) }

func withTopics(count int) widening {
	return func(id int32, metadata *kmsg.MetadataResponse) []kmsg.Response {
		offsets := &kmsg.ListOffsetsResponse{Version: 8}
		for i := range count {
			metadata.Topics = append(metadata.Topics, kmsg.MetadataResponseTopic{Topic: new(wideName(i)), Partitions: metadata.Topics[0].Partitions})
			offsets.Topics = append(offsets.Topics, kmsg.ListOffsetsResponseTopic{Topic: wideName(i), Partitions: []kmsg.ListOffsetsResponseTopicPartition{{Partition: id}}})
		}
		return []kmsg.Response{offsets}
	}
}

func cannedProduce(recordBytes int) kmsg.Request {
	topic := kmsg.ProduceRequestTopic{Topic: "t"}
	for p := range int32(cannedBrokers) {
		topic.Partitions = append(topic.Partitions, kmsg.ProduceRequestTopicPartition{Partition: p, Records: make([]byte, recordBytes)})
	}
	return &kmsg.ProduceRequest{Version: 12, Acks: 1, TimeoutMillis: 30_000, Topics: []kmsg.ProduceRequestTopic{topic}}
}

func cannedFetch(int) kmsg.Request {
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.Topics = 12, []kmsg.FetchRequestTopic{{Topic: "t"}}
	for p := range int32(cannedBrokers) {
		partition := kmsg.NewFetchRequestTopicPartition()
		partition.Partition = p
		req.Topics[0].Partitions = append(req.Topics[0].Partitions, partition)
	}
	return req
}

// cannedRoundTrip returns a function that sends req through a warm proxy and
// reads the answer.
func cannedRoundTrip(tb testing.TB, req kmsg.Request, recordBytes int, widen widening) func() {
	tb.Helper()
	listen := func() net.Listener {
		l, err := new(net.ListenConfig).Listen(tb.Context(), "tcp", "127.0.0.1:0")
		if err != nil {
			tb.Fatal(err)
		}
		context.AfterFunc(tb.Context(), func() { _ = l.Close() })
		return l
	}
	var brokers sync.WaitGroup
	tb.Cleanup(brokers.Wait)
	listeners := []net.Listener{listen(), listen(), listen()}
	for id, l := range listeners {
		answers := cannedAnswers(listeners, int32(id), recordBytes, widen)
		brokers.Go(func() {
			for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
				brokers.Go(func() { replay(conn, answers) })
			}
		})
	}
	proxy, err := kafka.New(kafka.Options{Seeds: []string{listeners[0].Addr().String()}, Observer: observe.NewListener(observe.Info{}, nil)})
	if err != nil {
		tb.Fatal(err)
	}
	front := listen()
	tb.Cleanup(transport.Start(front, transport.Options{Service: proxy}).Close)
	conn, err := new(net.Dialer).DialContext(tb.Context(), "tcp", front.Addr().String())
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = conn.Close() })

	encoded, answer := kmsg.NewRequestFormatter().AppendRequest(nil, req, 0), make([]byte, cannedBrokers*recordBytes+4<<20)
	roundTrip := func() {
		_, _ = conn.Write(encoded)
		if answer = readFrame(conn, answer); len(answer) == 0 {
			tb.Fatal("the proxy closed the connection")
		}
	}
	for range 20 {
		roundTrip()
	}
	if req.Key() == kmsg.Fetch.Int16() && len(answer) < cannedBrokers*recordBytes {
		tb.Fatalf("an answer of %d bytes lacks records", len(answer))
	}
	return roundTrip
}

// readFrame reads into buf, and returns nothing on an error.
func readFrame(conn net.Conn, buf []byte) []byte {
	if _, err := io.ReadFull(conn, buf[:buffer.PrefixBytes]); err != nil {
		return nil
	}
	buf = buf[:binary.BigEndian.Uint32(buf[:buffer.PrefixBytes])]
	if _, err := io.ReadFull(conn, buf); err != nil {
		return nil
	}
	return buf
}

func replay(conn net.Conn, answers map[int16][]byte) {
	defer conn.Close()
	var answer []byte
	for request := readFrame(conn, make([]byte, 2<<20)); len(request) > 0; request = readFrame(conn, request) {
		answer = append(answer[:0], answers[int16(binary.BigEndian.Uint16(request))]...)
		copy(answer[4:8], request[4:8])
		_, _ = conn.Write(answer)
	}
}

// cannedAnswers returns the frames of the broker that leads partition id, by API key.
func cannedAnswers(listeners []net.Listener, id int32, recordBytes int, widen widening) map[int16][]byte {
	versions := &kmsg.ApiVersionsResponse{Version: 4}
	metadata := &kmsg.MetadataResponse{Version: 12, Topics: []kmsg.MetadataResponseTopic{{Topic: new("t")}}}
	for i, l := range listeners {
		node, port := int32(i), int32(l.Addr().(*net.TCPAddr).Port)
		metadata.Brokers = append(metadata.Brokers, kmsg.MetadataResponseBroker{NodeID: node, Host: "127.0.0.1", Port: port})
		metadata.Topics[0].Partitions = append(metadata.Topics[0].Partitions, kmsg.MetadataResponseTopicPartition{Partition: node, Leader: node})
	}
	produced, fetched := kmsg.NewProduceResponseTopicPartition(), kmsg.NewFetchResponseTopicPartition()
	produced.Partition, fetched.Partition, fetched.RecordBatches = id, id, make([]byte, recordBytes)

	var further []kmsg.Response
	if widen != nil {
		further = widen(id, metadata)
	}
	answers := map[int16][]byte{}
	for _, resp := range append(further,
		metadata,
		&kmsg.ProduceResponse{Version: 12, Topics: []kmsg.ProduceResponseTopic{{Topic: "t", Partitions: []kmsg.ProduceResponseTopicPartition{produced}}}},
		&kmsg.FetchResponse{Version: 12, Topics: []kmsg.FetchResponseTopic{{Topic: "t", Partitions: []kmsg.FetchResponseTopicPartition{fetched}}}},
		versions,
	) {
		versions.ApiKeys = append(versions.ApiKeys, kmsg.ApiVersionsResponseApiKey{ApiKey: resp.Key(), MaxVersion: resp.GetVersion()})
		m := wire.NewResponse(wire.APIOf(resp), 0)
		m.B = resp.AppendTo(m.B)
		wire.Seal(m)
		answers[resp.Key()] = m.B
	}
	return answers
}
