package wire

import (
	"encoding/binary"

	"culvert/internal/buffer"
)

// FetchHeader is the part of a Fetch response that is about no partition.
type FetchHeader struct {
	ThrottleMillis int32
	Code           int16
	SessionID      int32
}

// Watermarks are a partition's bounds. Each is -1 when unknown.
type Watermarks struct{ High, LastStable, LogStart int64 }

// NoWatermarks is what is known of a partition before a broker has answered.
var NoWatermarks = Watermarks{High: -1, LastStable: -1, LogStart: -1}

// Divergence tells a consumer where the log that it has read was truncated (KIP-320).
type Divergence struct {
	Epoch     int32
	EndOffset int64
}

// Fetched is one partition of a Fetch response.
type Fetched struct {
	// Frame holds Records and the aborted transactions that belong to them. It
	// is nil when there are none.
	Frame   *buffer.Frame
	Records Span
	aborted Span

	TopicPartition
	Code int16
	Watermarks
	// Preferred is the replica to read from instead, or -1 (KIP-392).
	Preferred int32
	Leader    Leader
	Diverging *Divergence
}

// Nothing returns the entry of a partition that has no records to give.
func Nothing(partition TopicPartition, code int16, marks Watermarks) Fetched {
	return Fetched{TopicPartition: partition, Code: code, Watermarks: marks, Preferred: -1, Leader: NoLeader}
}

// ScanFetchResponse appends the partitions of body to dst. They point into the
// body's frame, without holding it.
func ScanFetchResponse(dst []Fetched, body Body) (FetchHeader, []Fetched, error) {
	header, err := walkFetchResponse(body, 0, func(p Fetched) { dst = append(dst, p) })
	return header, dst, err
}

func walkFetchResponse(body Body, partitionBytes int, visit func(Fetched)) (FetchHeader, error) {
	var header FetchHeader
	s, version := body.scanner(), body.Version
	s.partitionBytes = partitionBytes
	if version >= 1 {
		header.ThrottleMillis = s.int32()
	}
	if version >= 7 {
		header.Code, header.SessionID = s.int16(), s.int32()
	}
	s.partitions(version >= fetchByID, func(topic Topic) {
		p := Nothing(TopicPartition{topic, s.int32()}, s.int16(), NoWatermarks)
		p.High = s.int64()
		if version >= 4 {
			p.LastStable = s.int64()
			if version >= 5 {
				p.LogStart = s.int64()
			}
			p.aborted.From = s.offset
			for n := s.count(); n > 0 && !s.bad; n-- {
				s.skip(16)
				s.tags(nil)
			}
			p.aborted.To = s.offset
		}
		if version >= 11 {
			p.Preferred = s.int32()
		}
		p.Records = s.bytes()
		if p.Records.Len() > 0 {
			p.Frame = body.Frame
		}
		s.tags(func(tag int) {
			switch tag {
			case 0:
				p.Diverging = &Divergence{Epoch: s.int32(), EndOffset: s.int64()}
			case 1:
				p.Leader = s.leader()
			}
		})
		visit(p)
	})
	s.tags(nil)
	return header, s.err()
}

// AppendFetchResponse appends a response. Partitions with records must have
// been scanned from a version with the same encoding, classic or flexible.
func AppendFetchResponse(m *buffer.Message, api API, header FetchHeader, partitions []Fetched, endpoints []Endpoint) {
	e, version := encoder{m, api.flexible()}, api.Version
	if version >= 1 {
		e.int32(header.ThrottleMillis)
	}
	if version >= 7 {
		e.int16(header.Code)
		e.int32(header.SessionID)
	}
	e.partitions(version >= fetchByID, len(partitions),
		func(i int) *Topic { return &partitions[i].Topic },
		func(i int) { e.fetched(version, &partitions[i]) })
	if version < 16 {
		endpoints = nil
	}
	e.endpoints(endpoints)
}

func (e encoder) fetched(version int16, p *Fetched) {
	e.int32(p.Partition)
	e.int16(p.Code)
	e.int64(p.High)
	if version >= 4 {
		e.int64(p.LastStable)
		if version >= 5 {
			e.int64(p.LogStart)
		}
		if p.Frame == nil {
			e.count(0)
		} else {
			e.B = append(e.B, p.Frame.Bytes(p.aborted.From, p.aborted.To)...)
		}
	}
	if version >= 11 {
		e.int32(p.Preferred)
	}
	e.count(p.Records.Len())
	e.span(p.Frame, p.Records)
	if !e.flexible {
		return
	}
	tags := len(e.B)
	e.uvarint(0)
	if p.Diverging != nil {
		e.B[tags]++
		e.tag(0, 4+8+1)
		e.int32(p.Diverging.Epoch)
		e.int64(p.Diverging.EndOffset)
		e.noTags()
	}
	if p.Leader != NoLeader {
		e.B[tags]++
		e.leader(1, p.Leader)
	}
}

// NextOffset returns the offset that follows the last whole batch, or -1 if
// there is none or the records are in a format older than batches.
func (p *Fetched) NextOffset() int64 {
	const lengthAt, lengthEnd, magicAt, lastDeltaAt, headerBytes = 8, 12, 16, 23, 27
	next := int64(-1)
	for at := p.Records.From; p.Records.To-at >= headerBytes; {
		header := p.Frame.Bytes(at, at+headerBytes)
		size := lengthEnd + int(int32(binary.BigEndian.Uint32(header[lengthAt:])))
		if int8(header[magicAt]) < 2 || size < headerBytes || size > p.Records.To-at {
			break
		}
		next = int64(binary.BigEndian.Uint64(header)) + int64(int32(binary.BigEndian.Uint32(header[lastDeltaAt:]))) + 1
		at += size
	}
	return next
}
