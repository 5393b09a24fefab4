package sim

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka/kafkatest"
)

const (
	// maxInFlight is the most batches that a broker can recognise as repeats.
	maxInFlight = 5
	// requestTimeout is how long a client would wait before it reconnects.
	requestTimeout = 30 * time.Second
	// padding separates a record's identity from bytes that only make it large.
	padding = " "
)

// writer is a client that pipelines writes, commits and small reads. It connects
// again when it has to, and repeats nothing.
type writer struct {
	*world
	id     int
	conn   *connection
	random *rand.Rand
	// leaveAt is when it hangs up, with whatever is in flight. Zero means never.
	leaveAt time.Time

	serial   int
	version  int16 // of Produce
	producer *kafkatest.Producer
	gap      atomic.Bool // a batch failed, so the producer's sequences have a hole
}

// connection is a writer's, until Culvert closes it or a request takes too long.
type connection struct {
	*kafkatest.Client
	closed, timedOut atomic.Bool
	unacknowledged   []*write
	// excused is set once it has carried a request that can fail only by a close.
	excused atomic.Bool
}

// exchange is a request in flight, and what to do with its answer.
type exchange struct {
	request kmsg.Request
	judge   func(kmsg.Response)
	sent    time.Time
}

func (w *writer) connect() *connection {
	if w.realIDs {
		return &connection{Client: w.proxy.ConnectJava()}
	}
	return &connection{Client: w.proxy.Connect()}
}

func (w *writer) run() {
	for w.conn = w.connect(); time.Now().Before(w.end) && !w.left(); {
		w.pipeline()
		if w.conn.closed.Load() {
			w.reconnect()
		}
	}
}

func (w *writer) reconnect() {
	w.conn.Close()
	if !w.left() && !w.conn.timedOut.Load() && (w.climate == slow || !w.conn.excused.Load()) {
		w.model.violate("disconnected: client %d", w.id)
	}
	w.conn, w.producer = w.connect(), nil
}

// wantServed checks that all is well again. A client that has just been told to
// go may connect once more.
func (w *writer) wantServed() {
	if w.conn.ClosedWithin(time.Millisecond) {
		w.reconnect()
	}
	for _, record := range w.conn.unacknowledged {
		record.unwarned = true
	}
	w.serial++
	for _, e := range []exchange{w.write(w.topic.Partitions, false, -1), w.commit()} {
		began := time.Now()
		response, err := w.conn.TryDo(e.request)
		if err == nil {
			e.judge(response)
		}
		if err != nil || time.Since(began) > 5*time.Second || slices.Max(slices.Collect(maps.Values(kafkatest.Codes(response)))) != 0 {
			w.model.violate("unhealed: %v after the last fault, a %T of client %d took %v: %v %+v", healTime, e.request, w.id, time.Since(began), err, response)
		}
	}
}

// pipeline sends until the load or the connection ends.
func (w *writer) pipeline() {
	inFlight, window := make(chan exchange, maxInFlight), make(chan struct{}, maxInFlight)
	var receiving sync.WaitGroup
	receiving.Go(func() {
		for e := range inFlight {
			w.receive(e)
			<-window
		}
	})
	for time.Now().Before(w.end) && !w.left() && !w.conn.closed.Load() {
		time.Sleep(w.pause())
		e := w.next()
		if e.judge != nil {
			window <- struct{}{}
			e.sent = time.Now()
			inFlight <- e
		}
		if err := w.conn.TrySend(e.request); err != nil {
			w.conn.closed.Store(true)
		}
	}
	if w.left() {
		w.conn.Close()
	}
	close(inFlight)
	receiving.Wait()
}

func (w *writer) left() bool { return !w.leaveAt.IsZero() && time.Now().After(w.leaveAt) }

func (w *writer) receive(e exchange) {
	timeout := time.AfterFunc(requestTimeout-time.Since(e.sent), func() {
		if !w.dropped.Load() {
			w.model.violate("late: a %T of client %d took %v", e.request, w.id, requestTimeout)
		}
		w.conn.timedOut.Store(true)
		w.conn.Close()
	})
	defer timeout.Stop()
	if response, err := w.conn.TryReceive(); err == nil {
		e.judge(response)
	} else {
		w.conn.closed.Store(true)
	}
}

// pause is mostly next to nothing, and now and then meets the brokers' idle timer.
func (w *writer) pause() time.Duration {
	switch n := w.random.IntN(100); {
	case n < 3:
		return min(w.cluster.IdleLimit(), 5*time.Second) - upTo(w.random, 3*w.latency)
	case n < 50:
		return 0
	default:
		return upTo(w.random, 100*time.Millisecond)
	}
}

func (w *writer) next() exchange {
	w.serial++
	switch n := w.random.IntN(100); {
	case n < 70:
		return w.produce()
	case n < 85:
		return w.commit()
	case n < 95:
		partitions := w.somePartitions()
		return exchange{request: w.topic.ListOffsets(partitions...), judge: func(response kmsg.Response) {
			w.checkCodes(response, len(partitions), kerr.NotLeaderForPartition)
		}}
	default:
		if w.climate == stormy {
			w.conn.excused.Store(true)
		}
		return exchange{request: w.topic.Metadata(), judge: func(response kmsg.Response) {
			if got := response.(*kmsg.MetadataResponse); len(got.Topics[0].Partitions) != len(w.topic.Partitions) || *got.ClusterID != kafkatest.ClusterID {
				w.model.violate("made up: %+v", got)
			}
		}}
	}
}

func (w *writer) produce() exchange {
	idempotent := w.random.IntN(2) == 0
	if w.climate == slow { // An early error for an idempotent batch fails those behind it too.
		idempotent = w.id == 0
	}
	if idempotent {
		return w.write(w.somePartitions(), true, -1)
	}
	return w.write(w.somePartitions(), false, pick[int16](w.random, -1, -1, 1, 1, 0))
}

func (w *writer) write(partitions []int32, idempotent bool, acks int16) exchange {
	if w.gap.Swap(false) || w.producer == nil {
		w.producer = &kafkatest.Producer{ID: int64(w.id)<<32 | int64(w.serial)}
	}
	batches, writes := kafkatest.Batches{}, map[int32]*write{}
	for _, p := range partitions {
		record := &write{client: w.id, serial: w.serial, partition: p}
		writes[p] = record
		w.model.update(func() { w.model.writes[record.value()] = record })
		value := record.value() + strings.Repeat(padding, pick(w.random, 0, 0, 0, 200, 3*socketBytes))
		if batches[p] = kafkatest.Batch(value); idempotent {
			batches[p] = w.producer.Batch(p, value)
		}
	}
	if w.version == 0 || w.random.IntN(30) == 0 {
		w.version = pick[int16](w.random, 7, 11, 13)
	}
	request := kafkatest.V(w.version, w.topic.Produce(batches))
	request.Acks = acks
	if acks == 0 {
		w.conn.excused.Store(true)
		w.conn.unacknowledged = slices.AppendSeq(w.conn.unacknowledged, maps.Values(writes))
		return exchange{request: request}
	}
	return exchange{request: request, judge: func(response kmsg.Response) {
		if listed := len(kafkatest.Codes(response)); listed != len(writes) {
			w.model.violate("incomplete: %d of %d partitions in the answer to client %d", listed, len(writes), w.id)
			return
		}
		for _, p := range response.(*kmsg.ProduceResponse).Topics[0].Partitions {
			if w.model.told(writes[p.Partition], p.ErrorCode, p.BaseOffset); p.ErrorCode != 0 && idempotent {
				w.gap.Store(true)
			} else if p.ErrorCode != 0 && w.climate == slow {
				w.model.violate("impatient: %s got code %d", writes[p.Partition].value(), p.ErrorCode)
			}
		}
	}}
}

func (w *writer) commit() exchange {
	group, offset := groupOf(w.id), int64(w.serial)
	return exchange{request: w.topic.Commit(group, kafkatest.Offsets{0: offset}), judge: func(response kmsg.Response) {
		if w.checkCodes(response, 1, kerr.NotCoordinator) {
			w.model.update(func() { w.model.commits[group] = append(w.model.commits[group], offset) })
		} else if w.climate == slow {
			w.model.violate("impatient: commit %d of %s failed", offset, group)
		}
	}}
}

func (w *writer) somePartitions() (partitions []int32) {
	for _, p := range w.random.Perm(len(w.topic.Partitions))[:pick(w.random, 1, 1, 2, 4)] {
		partitions = append(partitions, int32(p))
	}
	return partitions
}

func groupOf(client int) string { return fmt.Sprint("group-", client) }

// checkCodes checks that an answer is complete and has no error but the one
// allowed, and reports whether it has none at all.
func (w *world) checkCodes(response kmsg.Response, partitions int, allowed *kerr.Error) (clean bool) {
	codes := kafkatest.Codes(response)
	if clean = len(codes) == partitions; !clean {
		w.model.violate("incomplete: a %T lists %d of %d partitions", response, len(codes), partitions)
	}
	for _, code := range codes {
		if clean = clean && code == 0; code != 0 && code != allowed.Code {
			w.model.violate("surprise: a %T has code %d", response, code)
		}
	}
	return clean
}
