package main

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sys/unix"

	"culvert/test/harness"
)

var (
	produceTail = metric{name: "producer's p99", unit: "ms"}
	fetchTail   = metric{name: "consumer's p99", unit: "ms"}
)

const (
	// processCap is the limit on Culvert's data segment. It ends with a crash beyond that.
	processCap = 512 * miB
	// The brokers have a part each, and lead the partition of their number.
	slowBroker, neighboursBroker, quietBroker = 0, 1, 2
	// widePartitions make an answer to Metadata about 1 MB.
	widePartitions = 25_000
	// goodPause lies between the requests of a well-behaved client, and comeback
	// between the visits of a neighbour that leaves or is closed.
	goodPause, comeback = 10 * time.Millisecond, 10 * time.Second
)

// goodBatch is what the well-behaved clients write and read at a time: 100 kB.
var goodBatch = batchShape{records: 12, recordBytes: largeRecord}

// A neighbour is a way to misbehave, on one connection to one broker.
type neighbour struct {
	name, title string
	count       int
	broker      int
	visit       func(ctx context.Context, conn net.Conn)
}

func encode(times int, request kmsg.Request) []byte {
	return slices.Repeat(kmsg.NewRequestFormatter(kmsg.FormatterClientID(neighbourID)).AppendRequest(nil, request, 1), times)
}

func produceOf(partition int32, shape batchShape) *kmsg.ProduceRequest {
	batch := harness.Batch(slices.Repeat([]string{string(payload(shape.recordBytes))}, shape.records)...)
	return &kmsg.ProduceRequest{Version: 11, Acks: -1, TimeoutMillis: 30_000, Topics: []kmsg.ProduceRequestTopic{
		{Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: batch}}},
	}}
}

func fetchOf(partition int32, bytes int) *kmsg.FetchRequest {
	request, wanted := kmsg.NewPtrFetchRequest(), kmsg.NewFetchRequestTopicPartition()
	request.Version, request.MaxWaitMillis, request.MinBytes, request.MaxBytes = 12, 500, 1, 50*miB
	wanted.Partition, wanted.PartitionMaxBytes = partition, int32(bytes)
	request.Topics = []kmsg.FetchRequestTopic{{Topic: topic, Partitions: []kmsg.FetchRequestTopicPartition{wanted}}}
	return request
}

// pause reports whether the trial is still on afterwards.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// stays sends some bytes, and reads nothing for as long as the trial lasts.
func stays(raw []byte) func(context.Context, net.Conn) {
	return func(ctx context.Context, conn net.Conn) {
		_, _ = conn.Write(raw)
		<-ctx.Done()
	}
}

// leaves sends some bytes, and goes once an answer begins or a second has passed.
func leaves(raw []byte) func(context.Context, net.Conn) {
	return func(_ context.Context, conn net.Conn) {
		_, _ = conn.Write(raw)
		_ = conn.SetReadDeadline(time.Now().Add(time.Second))
		_, _ = io.ReadFull(conn, make([]byte, 1))
	}
}

// trickles sends a frame but for its end, which follows at a byte every 20 s.
func trickles(raw []byte) func(context.Context, net.Conn) {
	return func(ctx context.Context, conn net.Conn) {
		_, err := conn.Write(raw[:len(raw)-kiB])
		for err == nil {
			goesOn := pause(ctx, 20*time.Second)
			if !goesOn {
				return
			}
			_, err = conn.Write([]byte{0})
		}
	}
}

func allNeighbours() []neighbour {
	const mostNames = 100_000 // Culvert refuses more without decoding them, which costs it less.
	names := &kmsg.MetadataRequest{Version: 1, Topics: slices.Repeat([]kmsg.MetadataRequestTopic{{Topic: new("")}}, mostNames)}
	groups := &kmsg.FindCoordinatorRequest{Version: 4}
	for i := range mostNames {
		groups.CoordinatorKeys = append(groups.CoordinatorKeys, fmt.Sprint("group-", i))
	}
	waiting := fetchOf(neighboursBroker, 1)
	waiting.MaxWaitMillis, waiting.MinBytes = 300_000, giB
	megabyte := batchShape{records: 120, recordBytes: largeRecord}
	return []neighbour{
		{"slow-broker", "30 producers on a slow broker", 30, slowBroker, stays(encode(5, produceOf(slowBroker, megabyte)))},
		{"unread-records", "30 consumers that stop reading", 30, neighboursBroker, stays(encode(5, fetchOf(neighboursBroker, 4*miB)))},
		{"trickle", "30 uploads at a byte in 20 s", 30, neighboursBroker, trickles(encode(1, produceOf(neighboursBroker, megabyte)))},
		{"names", "4 that name 100,000 empty topics", 4, neighboursBroker, leaves(encode(1, names))},
		{"unread-metadata", "4 that leave Metadata unread", 4, neighboursBroker, stays(encode(32, &kmsg.MetadataRequest{Version: 12}))},
		{"groups", "4 that ask for 100,000 groups", 4, neighboursBroker, leaves(encode(1, groups))},
		{"two-fetches", "30 that leave two Fetches", 30, neighboursBroker, leaves(encode(2, waiting))},
	}
}

func neighboursGroup() group {
	g, kinds := group{name: "neighbours", repeats: 3}, allNeighbours()
	var mixed []neighbour
	g.rows = append(g.rows, neighboursRow("none", "No neighbour", nil, 10*options.duration))
	for _, kind := range kinds {
		g.rows = append(g.rows, neighboursRow(kind.name, kind.title, slices.Repeat([]neighbour{kind}, kind.count), 10*options.duration))
		mixed = append(mixed, slices.Repeat([]neighbour{kind}, kind.count)...)
	}
	mixed = slices.Repeat(mixed, 8)
	rand.New(rand.NewPCG(1, 0)).Shuffle(len(mixed), func(i, j int) { mixed[i], mixed[j] = mixed[j], mixed[i] })
	g.rows = append(g.rows, neighboursRow("mixed", "1,000 of them, mixed", mixed[:1000], 30*options.duration))
	return g
}

func neighboursRow(name, title string, neighbours []neighbour, d time.Duration) row {
	work := func(t *testing.T, e entrance) sample { return beside(t, e, neighbours, d) }
	twins := func(t *testing.T, p path) cluster { return startTwins(t, p.name == direct.name) }
	return row{
		name: name, title: title,
		columns: columns(append([]path{direct}, culverts()...), work, twins),
		metrics: []metric{produceTail, fetchTail, peakResident},
		bars: []bar{
			{metric: produceTail, subject: culvertName, baseline: direct.name, limit: 2},
			{metric: fetchTail, subject: culvertName, baseline: direct.name, limit: 2},
			{metric: peakResident, subject: culvertName, limit: processCap / miB},
		},
	}
}

// addressOf returns where a client that never looks anything up finds a broker.
func (e entrance) addressOf(broker int) string {
	if e.proxy.pid == 0 {
		return e.direct[broker]
	}
	return e.bootstrap
}

// beside times a producer and a consumer while the neighbours arrive and go on.
// Neither retries, so a closed connection or an error code fails the trial.
func beside(t *testing.T, e entrance, neighbours []neighbour, d time.Duration) sample {
	if e.proxy.pid != 0 {
		harness.Check(t, unix.Prlimit(e.proxy.pid, unix.RLIMIT_DATA, &unix.Rlimit{Cur: processCap, Max: processCap}, nil))
	}
	patience, produce, fetch := harness.Context(t), produceOf(quietBroker, goodBatch), fetchOf(quietBroker, 100*kiB)
	producer, consumer := harness.Dial(t, e.addressOf(quietBroker), "producer"), harness.Dial(t, e.addressOf(quietBroker), "consumer")
	steps := map[metric]func() error{
		produceTail: func() error { return stored(produce.RequestWith(patience, producer)) },
		fetchTail: func() (err error) {
			for got := false; !got && err == nil; {
				got, err = gotRecords(fetch.RequestWith(patience, consumer))
			}
			fetch.Topics[0].Partitions[0].FetchOffset += int64(goodBatch.records)
			return err
		},
	}
	for _, step := range steps {
		harness.Check(t, step())
	}

	l := newLoad(t)
	defer e.proxy.profile(t, d)()
	for i, n := range neighbours {
		wait := time.Second * time.Duration(i) / time.Duration(len(neighbours))
		l.repeat(func() error {
			goesOn := pause(l.ctx, wait)
			wait = comeback
			if !goesOn {
				return nil
			}
			return n.visitOnce(l.ctx, e)
		})
	}
	delays, end := map[metric]chan []float64{}, time.Now().Add(d)
	for m, step := range steps {
		result := make(chan []float64, 1)
		delays[m] = result
		go func() { result <- timeUntil(end, l, step) }()
	}
	s := sample{}
	for m, result := range delays {
		s[m] = quantile(<-result, 0.99)
	}
	return e.proxy.withMemory(t, s)
}

// timeUntil returns the sorted delays of step, in milliseconds. A step that is slow
// counts once more for each that it has kept from starting, or a stall would be one sample.
func timeUntil(end time.Time, l *load, step func() error) (delays []float64) {
	for failed := false; !failed && time.Now().Before(end); time.Sleep(goodPause) {
		start := time.Now()
		failed = l.failed(step())
		for took := time.Since(start); took > 0; took -= goodPause {
			delays = append(delays, 1000*took.Seconds())
		}
	}
	slices.Sort(delays)
	return delays
}

func (n neighbour) visitOnce(ctx context.Context, e entrance) error {
	conn, err := e.dial(ctx, "tcp", e.addressOf(n.broker))
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	shrinkBuffers(conn)
	n.visit(ctx, conn)
	return nil
}

// shrinkBuffers keeps the kernel from holding whole frames in a peer's place.
func shrinkBuffers(conn net.Conn) {
	_ = conn.(*net.TCPConn).SetReadBuffer(64 * kiB)
	_ = conn.(*net.TCPConn).SetWriteBuffer(64 * kiB)
}
