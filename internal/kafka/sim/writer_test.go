package sim

import (
	"fmt"
	"math/rand/v2"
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

// writer is a client that pipelines writes, commits and small reads.
type writer struct {
	*world
	id     int
	client *kafkatest.Client
	random *rand.Rand
	// leaveAt is when it hangs up, with whatever is in flight. Zero means never.
	leaveAt time.Time

	serial   int
	version  int16 // of Produce
	producer *kafkatest.Producer
	gap      atomic.Bool // a batch failed, so the producer's sequences have a hole
}

// exchange is a request in flight, and what to do with its answer.
type exchange struct {
	request kmsg.Request
	judge   func(kmsg.Response)
	sent    time.Time
}

func (w *writer) run() {
	inFlight, window := make(chan exchange, maxInFlight), make(chan struct{}, maxInFlight)
	var receiving sync.WaitGroup
	receiving.Go(func() {
		for e := range inFlight {
			w.receive(e)
			<-window
		}
	})
	for time.Now().Before(w.end) && !w.left() {
		time.Sleep(w.pause())
		e := w.next()
		if e.judge != nil {
			window <- struct{}{}
			e.sent = time.Now()
			inFlight <- e
		}
		if err := w.client.TrySend(e.request); err != nil {
			w.model.violate("disconnected: client %d: %v", w.id, err)
			break
		}
	}
	if w.left() {
		w.client.Close()
	}
	close(inFlight)
	receiving.Wait()
}

func (w *writer) left() bool { return !w.leaveAt.IsZero() && time.Now().After(w.leaveAt) }

func (w *writer) receive(e exchange) {
	response, err := w.client.TryReceive()
	switch {
	case err == nil:
		e.judge(response)
	case !w.left():
		w.model.violate("unanswered: a %T of client %d: %v", e.request, w.id, err)
	}
	if took := time.Since(e.sent); took > requestTimeout {
		w.model.violate("late: a %T of client %d took %v", e.request, w.id, took)
	}
}

// pause is mostly next to nothing, and now and then meets the brokers' idle timer.
func (w *writer) pause() time.Duration {
	switch n := w.random.IntN(100); {
	case n < 3:
		return w.cluster.IdleLimit() - upTo(w.random, 3*w.latency)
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
		return exchange{request: w.topic.Metadata(), judge: func(kmsg.Response) {}}
	}
}

func (w *writer) produce() exchange {
	if w.gap.Swap(false) || w.producer == nil {
		w.producer = &kafkatest.Producer{ID: int64(w.id)<<32 | int64(w.serial)}
	}
	idempotent, batches, writes := w.random.IntN(2) == 0, kafkatest.Batches{}, map[int32]*write{}
	for _, p := range w.somePartitions() {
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
	if !idempotent {
		request.Acks = pick[int16](w.random, -1, -1, 1, 1, 0)
	}
	if request.Acks == 0 {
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
			}
		}
	}}
}

func (w *writer) commit() exchange {
	group, offset := groupOf(w.id), int64(w.serial)
	return exchange{request: w.topic.Commit(group, kafkatest.Offsets{0: offset}), judge: func(response kmsg.Response) {
		if w.checkCodes(response, 1, kerr.NotCoordinator) {
			w.model.update(func() { w.model.commits[group] = append(w.model.commits[group], offset) })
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
