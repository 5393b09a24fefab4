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
	Plan: planProduce,

	ReadOnly:   refused(kerr.TopicAuthorizationFailed),
	Repeatable: Condition{Text: "if the batch is idempotent"},
	Split:      "partition",
	Note:       "Leader hints are dropped. acks=0 goes on as acks=1, and the timeout is shortened.",
})

const (
	// Java's timeout is also how long it waits for the answer before it drops
	// the connection and sends everything again. So brokers get 70% of it and
	// the client is answered at 80%, but not before minProduceDeadline.
	minProduceDeadline = 2 * time.Second
	// wideBatches is the room from which a plan is pooled only while it is used,
	// since clearing it costs a narrow request as much as a wide one.
	wideBatches = 64
)

var errIncomplete = errors.New("the broker's answer lacks a partition")

// producePlan has one item per partition. The client's frame stays intact
// until the answer is final, since any part may have to go again.
type producePlan struct {
	outline  Outline
	request  wire.ProduceRequest
	whole    bool                 // Batches is still what the client sent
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

func planProduce(env *Env, body wire.Body) (Plan, error) {
	p := producePlans.Get().(*producePlan)
	body.Frame.Retain()
	r := &p.request
	if err := r.Scan(body); err != nil {
		p.Release()
		return nil, err
	}
	if p.whole = p.indexBatches(); !p.whole {
		p.normalise()
	}

	timeout := time.Duration(r.TimeoutMillis) * time.Millisecond
	p.outline.Unanswered, p.outline.Refused = r.Acks == 0, env.ReadOnly
	if r.Acks == 0 {
		r.Acks = 1 // the answer tells us about moved leaders, and paces the client
	} else if timeout > 0 {
		p.outline.Deadline = max(timeout/10*8, minProduceDeadline)
		r.TimeoutMillis = int32(min(timeout, p.outline.Deadline/8*7) / time.Millisecond)
	}
	for _, batch := range r.Batches {
		// Only a broker's word makes a success.
		result := wire.Produced{TopicPartition: batch.TopicPartition, Code: kerr.RequestTimedOut.Code}
		if env.ReadOnly {
			result.Code = kerr.TopicAuthorizationFailed.Code
		} else {
			p.outline.Items = append(p.outline.Items, Item{
				Target: Target{Route: Leader, TopicPartition: batch.TopicPartition},
				Write:  true, Repeatable: batch.Idempotent, RefusalProvesNothing: r.Acks == -1,
			})
		}
		p.results = append(p.results, result)
	}
	return p, nil
}

// indexBatches reports whether each topic and each partition stands once.
func (p *producePlan) indexBatches() bool {
	clear(p.topics)
	clear(p.index)
	batches, runs, topic := p.request.Batches, 0, int32(0)
	for i, batch := range batches {
		if i == 0 || batch.Topic != batches[i-1].Topic {
			var known bool
			if topic, known = p.topics[batch.Topic]; !known {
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

func (p *producePlan) Request(m *buffer.Message, items []int) {
	if p.whole && len(items) == len(p.request.Batches) {
		p.request.AppendWhole(m)
	} else {
		p.request.AppendSome(m, items)
	}
}

func (p *producePlan) Response(body wire.Body, _ int32, items []int) (time.Duration, error) {
	answered := 0
	throttle, err := wire.ScanProduceResponse(body, func(result wire.Produced) {
		i, known := p.find(result.TopicPartition)
		if _, asked := slices.BinarySearch(items, i); !known || !asked {
			return
		}
		answered++
		p.outline.Items[i].Code, p.outline.Items[i].Hint = result.Code, result.Leader
		if namesBrokers(result.Code) || result.Details == nil {
			p.Fail(i, result.Code)
			return
		}
		from := len(p.details)
		p.details = append(p.details, result.Details...)
		p.results[i].Code, p.results[i].Details = result.Code, p.details[from:]
	})
	if err == nil && answered != len(items) {
		err = errIncomplete
	}
	p.throttle = max(p.throttle, throttle)
	return time.Duration(throttle) * time.Millisecond, err
}

// namesBrokers tells the errors whose message can hold real brokers' ids.
func namesBrokers(code int16) bool {
	return code == kerr.NotLeaderForPartition.Code || code == kerr.KafkaStorageError.Code ||
		code == kerr.NotEnoughReplicas.Code || code == kerr.NotEnoughReplicasAfterAppend.Code
}

func (p *producePlan) Fail(item int, code int16) {
	p.results[item].Code, p.results[item].Details = code, nil
}

func (p *producePlan) Answer(m *buffer.Message) error {
	wire.AppendProduceResponse(m, p.request.API, p.results, p.throttle)
	return nil
}

func (p *producePlan) Release() {
	p.request.Frame.Release()
	if batches := p.request.Batches; cap(batches) > max(wideBatches, 4*len(batches)) {
		return
	}
	p.outline, p.results, p.details, p.throttle = Outline{Items: p.outline.Items[:0]}, p.results[:0], p.details[:0], 0
	producePlans.Put(p)
}
