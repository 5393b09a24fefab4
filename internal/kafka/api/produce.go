package api

import (
	"cmp"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/buffer"
	"culvert/internal/kafka/wire"
)

var _ = register(Descriptor{
	Key: kmsg.Produce.Int16(), Min: 0, Max: 13, Route: Leader,
	Down: Down{Unsent: kerr.NotLeaderForPartition.Code, Ambiguous: kerr.RequestTimedOut.Code},
	Plan: planProduce, Batches: batchesOf, Unanswered: wantsNoAcks,

	Scanned: true, Urgent: true, OrderedByIDFrom: wire.ProduceByID,
	Light:          true, // Some clients send one for each partition.
	ListedFromZero: true, // Otherwise librdkafka before 2.11.1 does not compress (KAFKA-18659).

	ReadOnly:   refused(kerr.TopicAuthorizationFailed),
	Repeatable: Condition{Text: "if the batch is idempotent"},
	Split:      "partition",
	Note:       "acks=0 goes on as acks=1, and an error in the answer closes the connection.",
})

const (
	// shortestTimeout is the least that a client is taken to wait, since some
	// state a timeout that is meant for the broker alone.
	shortestTimeout = 2 * time.Second
	// wideBatches is the room from which a plan is pooled only while it is used,
	// since clearing it costs a narrow request as much as a wide one.
	wideBatches = 64
	// hintsFrom is the first version whose answer can name a leader (KIP-951).
	hintsFrom = 10
)

func batchesOf(body wire.Body) ([]wire.Batch, error) {
	var produce wire.ProduceRequest
	err := produce.Scan(body)
	return produce.Batches, err
}

func wantsNoAcks(body wire.Body) bool {
	var produce wire.ProduceRequest
	err := produce.Scan(body)
	return err == nil && produce.Acks == 0
}

var errIncomplete = errors.New("the broker's answer lacks a partition")

// producePlan has one item per partition. The client's frame stays intact
// until the answer is final, since any part may have to go again.
type producePlan struct {
	view     View
	outline  Outline
	request  wire.ProduceRequest
	whole    bool                 // Batches is still what the client sent
	indexed  bool                 // The two maps are filled. Most requests never need them.
	topics   map[wire.Topic]int32 // where each first stands in Batches
	index    map[batchKey]int32
	results  []wire.Produced
	details  []byte
	throttle int32
}

// batchKey is small, so that a wide request's index stays in the processor's cache.
type batchKey struct{ topic, partition int32 }

var producePlans = sync.Pool{New: func() any {
	return &producePlan{topics: map[wire.Topic]int32{}, index: map[batchKey]int32{}}
}}

func planProduce(req *Request) (Plan, error) {
	p := producePlans.Get().(*producePlan)
	p.view = req.Client.View
	req.Frame.Retain()
	r := &p.request
	err := r.Scan(req.Body)
	if err != nil {
		p.Release()
		return nil, err
	}
	p.indexed, p.whole = false, isAscending(r.Batches)
	if !p.whole {
		p.whole = p.indexBatches()
	}
	if !p.whole {
		p.normalise()
	}

	p.outline.Unanswered = r.Acks == 0
	if r.Acks == 0 {
		r.Acks = 1 // The answer tells us about moved leaders, and paces the client.
	} else if r.TimeoutMillis > 0 {
		p.outline.Timeout = max(wire.Millis(r.TimeoutMillis), shortestTimeout)
	}
	if req.Client.Library.Patient {
		p.outline.Timeout *= 2
	}
	p.results, p.outline.Items = slices.Grow(p.results, len(r.Batches)), slices.Grow(p.outline.Items, len(r.Batches))
	for i := range r.Batches {
		// Only a broker's word makes a success.
		code := cmp.Or(req.Refusal.Code, kerr.RequestTimedOut.Code)
		p.results = append(p.results, wire.Produced{TopicPartition: r.Batches[i].TopicPartition, Code: code, Leader: wire.NoLeader})
		if req.Refusal.Code == 0 {
			p.outline.Items = append(p.outline.Items, p.itemOf(&r.Batches[i]))
			p.outline.Items[i].Code = req.Refused[r.Batches[i].TopicPartition]
		}
	}
	return p, nil
}

func (p *producePlan) itemOf(batch *wire.Batch) Item {
	item := Item{
		Target: Target{Route: Leader, TopicPartition: batch.TopicPartition},
		Effect: PlainBatch, RefusalProvesNothing: p.request.Acks == -1,
	}
	switch batch.Producer {
	case wire.Idempotent:
		item.Effect, item.Repeatable = IdempotentBatch, true
	case wire.KafkaJS:
		// After an error KafkaJS repeats the whole request, and so the batches that
		// other brokers have stored. To repeat just this one is what it does directly.
		item.Repeatable = len(p.request.Batches) > 1 && !p.outline.Unanswered
	case wire.Plain:
	}
	return item
}

// isAscending reports whether the batches are of one topic, in the order of their partitions and without a repeat.
func isAscending(batches []wire.Batch) bool {
	for i := 1; i < len(batches); i++ {
		if batches[i].Partition <= batches[i-1].Partition || batches[i].Topic != batches[0].Topic {
			return false
		}
	}
	return true
}

// indexBatches reports whether each topic and each partition stands once.
func (p *producePlan) indexBatches() bool {
	p.indexed = true
	clear(p.topics)
	clear(p.index)
	batches, runs, topic := p.request.Batches, 0, int32(0)
	for i, batch := range batches {
		if i == 0 || batch.Topic != batches[i-1].Topic {
			var known bool
			topic, known = p.topics[batch.Topic]
			if !known {
				topic, p.topics[batch.Topic] = int32(i), int32(i)
			}
			runs++
		}
		p.index[batchKey{topic, batch.Partition}] = int32(i)
	}
	return len(p.topics) == runs && len(p.index) == len(batches)
}

// find returns the place in Batches of a partition's last batch.
func (p *producePlan) find(partition wire.TopicPartition) (int, bool) {
	topic, named := p.topics[partition.Topic]
	i, known := p.index[batchKey{topic, partition.Partition}]
	return int(i), named && known
}

// placeOf returns which of a part's items the nth entry of its answer is about.
func (p *producePlan) placeOf(partition wire.TopicPartition, items []int, n int) (item int, asked bool) {
	if n < len(items) && p.request.Batches[items[n]].TopicPartition == partition {
		return items[n], true
	}
	if !p.indexed {
		p.indexBatches()
	}
	item, known := p.find(partition)
	_, asked = slices.BinarySearch(items, item)
	return item, known && asked
}

// normalise does what a broker does with repeats: the last batch of a partition
// counts, and a topic is answered once.
func (p *producePlan) normalise() {
	var kept []wire.Batch
	for i, batch := range p.request.Batches {
		if last, _ := p.find(batch.TopicPartition); last == i {
			kept = append(kept, batch)
		}
	}
	slices.SortStableFunc(kept, func(a, b wire.Batch) int {
		return cmp.Compare(p.topics[a.Topic], p.topics[b.Topic])
	})
	p.request.Batches = kept
	p.indexBatches()
}

func (p *producePlan) Outline() *Outline { return &p.outline }

func (p *producePlan) AppendPart(m *buffer.Message, items []int) {
	if p.whole && len(items) == len(p.request.Batches) {
		p.request.AppendWhole(m)
	} else {
		p.request.AppendSome(m, items)
	}
}

func (p *producePlan) Read(body wire.Body, broker int32, _ []int) (Answer, error) {
	return Answer{Broker: broker, Body: body}, nil
}

func (p *producePlan) Take(answer Answer, items []int) (time.Duration, error) {
	answered := 0
	throttle, err := wire.ScanProduceResponse(answer.Body, func(result wire.Produced) {
		i, asked := p.placeOf(result.TopicPartition, items, answered)
		if !asked {
			return
		}
		answered++
		p.outline.Items[i].Code, p.outline.Items[i].Hint = result.Code, result.Leader
		p.Fail(i, result.Code)
		if result.Details != nil && (!namesBrokers(result.Code) || p.view.Real()) {
			from := len(p.details)
			p.details = append(p.details, result.Details...)
			p.results[i].Details = p.details[from:]
		}
	})
	if err == nil && answered != len(items) {
		err = errIncomplete
	}
	p.throttle = max(p.throttle, throttle)
	return wire.Millis(throttle), err
}

// namesBrokers tells the errors whose message can hold real brokers' ids.
func namesBrokers(code int16) bool {
	return code == kerr.NotLeaderForPartition.Code || code == kerr.KafkaStorageError.Code ||
		code == kerr.NotEnoughReplicas.Code || code == kerr.NotEnoughReplicasAfterAppend.Code
}

func (p *producePlan) Fail(item int, code int16) {
	p.results[item].Code, p.results[item].Details, p.results[item].Leader = code, nil, wire.NoLeader
	if hint := p.outline.Items[item].Hint; hint.Epoch > 0 && code == kerr.NotLeaderForPartition.Code {
		p.results[item].Leader = hint
	}
}

// Merge frees the client's frame, which is not needed while the answer waits for its turn.
func (p *producePlan) Merge() (Response, error) {
	p.releaseFrame()
	return p, nil
}

func (p *producePlan) releaseFrame() {
	if p.request.Frame != nil {
		p.request.Frame.Release()
		p.request.Frame = nil
	}
}

// AppendTo implements Response. Leader hints mean something only with real ids.
func (p *producePlan) AppendTo(dst []byte) []byte {
	var endpoints []wire.Endpoint
	for i := range p.results {
		if r := &p.results[i]; r.Code != 0 && r.Leader.ID >= 0 && p.request.Version >= hintsFrom && p.view.Real() {
			endpoints = wire.WithEndpoint(endpoints, p.view.Leader(r.TopicPartition, r.Leader.ID))
		}
	}
	return wire.AppendProduceResponse(dst, p.request.API, p.results, p.throttle, endpoints)
}

// Throttle and SetThrottle are those of kmsg's responses.
func (p *producePlan) Throttle() (millis int32, afterAnswer bool) { return p.throttle, true }
func (p *producePlan) SetThrottle(millis int32)                   { p.throttle = millis }

func (p *producePlan) Release() {
	p.releaseFrame()
	p.view = nil
	if batches := p.request.Batches; cap(batches) > max(wideBatches, 4*len(batches)) {
		return
	}
	p.outline, p.results, p.details, p.throttle = Outline{Items: p.outline.Items[:0]}, p.results[:0], p.details[:0], 0
	producePlans.Put(p)
}
