package wire

import (
	"encoding/binary"

	"culvert/internal/buffer"
)

// produceByID is the first version of Produce that names topics by id.
const produceByID = 13

// ProduceRequest is the outline of a Produce request. Its spans point into the
// body's frame.
type ProduceRequest struct {
	Body
	Acks          int16
	TimeoutMillis int32
	Batches       []Batch

	transaction Span // the encoded transactional id
	topics      Span // the array of topics and the request's tags
}

// Batch is what a Produce request holds for one partition.
type Batch struct {
	TopicPartition
	// Idempotent tells that the records carry a producer id, so that a broker
	// recognises them if they come again.
	Idempotent bool

	entry Span
}

// Scan reads the outline of body, reusing the memory of Batches.
func (r *ProduceRequest) Scan(body Body) error {
	s := body.scanner()
	*r = ProduceRequest{Body: body, Batches: r.Batches[:0]}
	if body.Version >= 3 {
		s.string()
	}
	r.transaction = Span{body.Offset, s.offset}
	r.Acks, r.TimeoutMillis = s.int16(), s.int32()
	r.topics.From = s.offset
	s.partitions(body.Version >= produceByID, func(topic Topic) {
		from := s.offset
		partition, records := s.int32(), s.bytes()
		s.tags(nil)
		r.Batches = append(r.Batches, Batch{
			TopicPartition: TopicPartition{topic, partition},
			Idempotent:     hasProducerID(body.Frame, records),
			entry:          Span{from, s.offset},
		})
	})
	s.tags(nil)
	r.topics.To = s.offset
	return s.err()
}

// hasProducerID looks at two fields in the header of the record batch.
func hasProducerID(f *buffer.Frame, records Span) bool {
	const magicAt, producerIDAt, headerBytes = 16, 43, 61
	if records.Len() < headerBytes {
		return false
	}
	magic, id := f.At(records.From + magicAt)[0], records.From+producerIDAt
	return magic >= 2 && int64(binary.BigEndian.Uint64(f.Bytes(id, id+8))) >= 0
}

// AppendWhole appends the request with all of its topics as they came.
func (r *ProduceRequest) AppendWhole(m *buffer.Message) {
	r.appendSettings(m).splice(r.Frame, r.topics)
}

// AppendSome appends the request with only the batches at the given indexes.
func (r *ProduceRequest) AppendSome(m *buffer.Message, indexes []int) {
	e := r.appendSettings(m)
	e.partitions(r.Version >= produceByID, len(indexes),
		func(i int) *Topic { return &r.Batches[indexes[i]].Topic },
		func(i int) { e.splice(r.Frame, r.Batches[indexes[i]].entry) })
	e.noTags()
}

func (r *ProduceRequest) appendSettings(m *buffer.Message) encoder {
	e := encoder{m, r.flexible()}
	e.B = append(e.B, r.Frame.Bytes(r.transaction.From, r.transaction.To)...)
	e.int16(r.Acks)
	e.int32(r.TimeoutMillis)
	return e
}

// Produced is a broker's answer for one partition of a Produce.
type Produced struct {
	TopicPartition
	Code int16
	// Leader is the broker's hint (KIP-951). It is never written out again.
	Leader Leader
	// Details is the encoded offsets, times and messages. Nil stands for none.
	Details []byte
}

// ScanProduceResponse calls visit for each partition, with Details pointing
// into the frame, and returns the throttle.
func ScanProduceResponse(body Body, visit func(Produced)) (throttleMillis int32, err error) {
	s, version := body.scanner(), body.Version
	s.partitions(version >= produceByID, func(topic Topic) {
		p := Produced{TopicPartition: TopicPartition{topic, s.int32()}, Code: s.int16(), Leader: NoLeader}
		from := s.offset
		s.skip(8 * produceNumbers(version))
		unread := false // tags among the details, which could name a broker
		if version >= 8 {
			for n := s.count(); n > 0 && !s.bad; n-- {
				s.int32()
				s.string()
				s.tags(func(int) { unread = true })
			}
			s.string()
		}
		if !unread {
			p.Details = body.Frame.Bytes(from, s.offset)
		}
		s.tags(func(tag int) {
			if tag == 0 {
				p.Leader = s.leader()
			}
		})
		if !s.bad {
			visit(p)
		}
	})
	if version >= 1 {
		throttleMillis = s.int32()
	}
	s.tags(nil)
	return throttleMillis, s.err()
}

// produceNumbers counts base offset, append time and log start offset, as far
// as the version has them.
func produceNumbers(version int16) int {
	switch {
	case version >= 5:
		return 3
	case version >= 2:
		return 2
	}
	return 1
}

// AppendProduceResponse appends a response that has no tagged fields.
func AppendProduceResponse(m *buffer.Message, api API, results []Produced, throttleMillis int32) {
	e := encoder{m, api.flexible()}
	e.partitions(api.Version >= produceByID, len(results), func(i int) *Topic { return &results[i].Topic }, func(i int) {
		p := &results[i]
		e.int32(p.Partition)
		e.int16(p.Code)
		if e.B = append(e.B, p.Details...); p.Details == nil {
			for range produceNumbers(api.Version) {
				e.int64(-1)
			}
			if api.Version >= 8 {
				e.count(0)
				e.stringLen(-1)
			}
		}
		e.noTags()
	})
	if api.Version >= 1 {
		e.int32(throttleMillis)
	}
	e.noTags()
}
