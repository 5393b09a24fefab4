package wire

import (
	"encoding/binary"

	"culvert/internal/buffer"
)

// ProduceByID is the first version of Produce that names topics by id.
const ProduceByID = 13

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
	Producer    ProducerKind
	RecordBytes int32

	entry Span
}

// ProducerKind is what a batch's header tells about its producer.
type ProducerKind uint8

// The kinds of producer.
const (
	// Plain batches are stored again if they come again.
	Plain ProducerKind = iota
	// Idempotent batches carry a producer id, so a broker recognises a repeat.
	Idempotent
	// KafkaJS marks the plain batches of that library. It sends no name, but
	// it alone gives them the epoch 0 in place of -1.
	KafkaJS
)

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
	s.partitions(body.Version >= ProduceByID, func(topic Topic) {
		from := s.offset
		partition, records := s.int32(), s.bytes()
		s.tags(nil)
		r.Batches = append(r.Batches, Batch{
			TopicPartition: TopicPartition{topic, partition},
			Producer:       producerOf(body, records),
			RecordBytes:    int32(records.Len()),
			entry:          Span{from, s.offset},
		})
	})
	s.tags(nil)
	r.topics.To = s.offset
	return s.err()
}

// producerOf reads the header of a record batch.
func producerOf(body Body, records Span) ProducerKind {
	const magicAt, producerAt, headerBytes, newestOfKafkaJS = 16, 43, 61, 7
	if records.Len() < headerBytes || body.Frame.At(records.From + magicAt)[0] < 2 {
		return Plain
	}
	producer := body.Frame.Bytes(records.From+producerAt, records.From+producerAt+8+2)
	id, epoch := int64(binary.BigEndian.Uint64(producer)), binary.BigEndian.Uint16(producer[8:])
	switch {
	case id >= 0:
		return Idempotent
	case epoch == 0 && body.Version <= newestOfKafkaJS:
		return KafkaJS
	}
	return Plain
}

// AppendWhole appends the request with all of its topics as they came.
func (r *ProduceRequest) AppendWhole(m *buffer.Message) {
	r.appendSettings(m).span(r.Frame, r.topics)
}

// AppendSome appends the request with only the batches at the given indexes.
func (r *ProduceRequest) AppendSome(m *buffer.Message, indexes []int) {
	e := r.appendSettings(m)
	e.partitions(r.Version >= ProduceByID, len(indexes),
		func(i int) *Topic { return &r.Batches[indexes[i]].Topic },
		func(i int) { e.span(r.Frame, r.Batches[indexes[i]].entry) })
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
	// Leader is the broker's hint (KIP-951).
	Leader Leader
	// Details is the encoded offsets, times and messages. Nil stands for none.
	Details []byte
}

// ScanProduceResponse calls visit for each partition, with Details pointing
// into the frame, and returns the throttle.
func ScanProduceResponse(body Body, visit func(Produced)) (throttleMillis int32, err error) {
	s, version := body.scanner(), body.Version
	s.partitions(version >= ProduceByID, func(topic Topic) {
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

// AppendProduceResponse appends a response. It has leader hints only with the
// endpoints that they lead to.
func AppendProduceResponse(dst []byte, api API, results []Produced, throttleMillis int32, endpoints []Endpoint) []byte {
	e := encoder{&buffer.Message{B: dst}, api.flexible()}
	e.partitions(api.Version >= ProduceByID, len(results), func(i int) *Topic { return &results[i].Topic }, func(i int) {
		p := &results[i]
		e.int32(p.Partition)
		e.int16(p.Code)
		e.B = append(e.B, p.Details...)
		if p.Details == nil {
			for range produceNumbers(api.Version) {
				e.int64(-1)
			}
			if api.Version >= 8 {
				e.count(0)
				e.stringLen(-1)
			}
		}
		if len(endpoints) > 0 && p.Code != 0 && p.Leader.ID >= 0 {
			e.uvarint(1)
			e.leader(0, p.Leader)
		} else {
			e.noTags()
		}
	})
	if api.Version >= 1 {
		e.int32(throttleMillis)
	}
	e.endpoints(endpoints)
	return e.B
}
