package wire

import (
	"encoding/binary"
	"errors"

	"culvert/internal/buffer"
)

// ErrMalformed means that a length or count does not fit the frame.
var ErrMalformed = errors.New("a length or count exceeds the frame or its limit")

// Span is the stretch [From, To) of a frame.
type Span struct{ From, To int }

// Len returns the bytes in the span.
func (s Span) Len() int { return s.To - s.From }

// scanner reads Kafka's primitives from a frame. After the first fault it
// yields zeros, so callers check once, at the end.
type scanner struct {
	frame    *buffer.Frame
	offset   int
	window   []byte // the bytes from offset on that lie together
	flexible bool
	bad      bool
	// partitionBytes is how many bytes the frame must have for each partition.
	partitionBytes int
}

var zeros [16]byte

func (s *scanner) err() error {
	if s.bad {
		return ErrMalformed
	}
	return nil
}

func (s *scanner) fail() { s.bad, s.offset, s.window = true, s.frame.Len(), nil }

func (s *scanner) left() int { return s.frame.Len() - s.offset }

// skip passes over n bytes without touching them. In a frame that is being skimmed,
// that is what leaves them in the kernel.
func (s *scanner) skip(n int) Span {
	if n < 0 || n > s.left() {
		s.fail()
		return Span{s.offset, s.offset}
	}
	s.offset += n
	if n < len(s.window) {
		s.window = s.window[n:]
	} else {
		s.window = s.frame.At(s.offset)
	}
	return Span{s.offset - n, s.offset}
}

// fixed returns the next n bytes, where n is at most 16.
func (s *scanner) fixed(n int) []byte {
	if b := s.window; n < len(b) {
		s.offset, s.window = s.offset+n, b[n:]
		return b
	}
	span := s.skip(n)
	if !s.bad {
		return s.frame.Bytes(span.From, span.To)
	}
	return zeros[:]
}

func (s *scanner) int8() int8   { return int8(s.fixed(1)[0]) }
func (s *scanner) int16() int16 { return int16(binary.BigEndian.Uint16(s.fixed(2))) }
func (s *scanner) int32() int32 { return int32(binary.BigEndian.Uint32(s.fixed(4))) }
func (s *scanner) int64() int64 { return int64(binary.BigEndian.Uint64(s.fixed(8))) }

func (s *scanner) uvarint() int {
	var v uint64
	for shift := 0; shift < 35; shift += 7 {
		b := s.fixed(1)[0]
		v |= uint64(b&0x7f) << shift
		if b < 0x80 && v < 1<<31 {
			return int(v)
		}
	}
	s.fail()
	return 0
}

// count reads the length of an array or of bytes; null counts as empty. Every
// element takes a byte at least, so a count beyond the frame is impossible.
func (s *scanner) count() int {
	if s.flexible {
		return s.checked(s.uvarint() - 1)
	}
	return s.checked(int(s.int32()))
}

func (s *scanner) checked(n int) int {
	if n < -1 || n > s.left() {
		s.fail()
		return 0
	}
	return max(n, 0)
}

func (s *scanner) bytes() Span { return s.skip(s.count()) }

func (s *scanner) string() Span {
	if s.flexible {
		return s.bytes()
	}
	return s.skip(s.checked(int(s.int16())))
}

// topic reads a topic's id or name.
func (s *scanner) topic(byID bool) Topic {
	if byID {
		return Topic{ID: [16]byte(s.fixed(16))}
	}
	name := s.string()
	if name.Len() > maxStringBytes {
		s.fail()
		return Topic{}
	}
	return Topic{Name: string(s.frame.Bytes(name.From, name.To))}
}

// tags reads a struct's tagged fields. visit, if not nil, may read the start of
// each field.
func (s *scanner) tags(visit func(tag int)) {
	if !s.flexible {
		return
	}
	for n := s.checked(s.uvarint()); n > 0 && !s.bad; n-- {
		tag, size := s.uvarint(), s.uvarint()
		end := s.offset + size
		if visit != nil {
			visit(tag)
		}
		s.skip(end - s.offset)
	}
}

// partitions walks an array of topics with their arrays of partitions. visit
// reads one partition, tags included.
func (s *scanner) partitions(byID bool, visit func(Topic)) {
	seen, topics := 0, s.count()
	if topics > MaxNames {
		s.fail()
	}
	for ; topics > 0 && !s.bad; topics-- {
		topic := s.topic(byID)
		n := s.count()
		seen += n
		if seen > MaxPartitions || seen*s.partitionBytes > s.frame.Len() {
			s.fail()
		}
		for ; n > 0 && !s.bad; n-- {
			visit(topic)
		}
		s.tags(nil)
	}
}

func (s *scanner) leader() Leader { return Leader{ID: s.int32(), Epoch: s.int32()} }
