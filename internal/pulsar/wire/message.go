package wire

import (
	"errors"
	"fmt"
	"iter"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
)

// Message is an encoded protobuf message. It is read and edited in its wire
// form, so fields that Culvert does not know survive. Edits return a copy.
type Message []byte

// Field is a field number together with its wire type. Pulsar's codec tells
// fields apart by both, which lets CONNECT carry two fields numbered 11.
type Field interface{ tag() uint64 }

// Varint is an integer, boolean or enum field.
type Varint protowire.Number

// Bytes is a string, bytes or message field.
type Bytes protowire.Number

func (f Varint) tag() uint64 { return protowire.EncodeTag(protowire.Number(f), protowire.VarintType) }
func (f Bytes) tag() uint64  { return protowire.EncodeTag(protowire.Number(f), protowire.BytesType) }

var errProtobuf = errors.New("malformed protobuf")

// entry is one occurrence of a field.
type entry struct {
	tag    uint64
	number uint64
	bytes  []byte
}

// first decodes the leading field and returns its encoded length, or zero if
// it is malformed. Tags beyond 32 bits count as malformed, since a broker
// would truncate them into another field's.
func (m Message) first() (entry, int) {
	tag, n := protowire.ConsumeVarint(m)
	number, kind := protowire.DecodeTag(tag)
	if n < 0 || !number.IsValid() {
		return entry{}, 0
	}
	e, size := entry{tag: tag}, -1
	switch kind {
	case protowire.VarintType:
		e.number, size = protowire.ConsumeVarint(m[n:])
	case protowire.BytesType:
		e.bytes, size = protowire.ConsumeBytes(m[n:])
	case protowire.Fixed32Type, protowire.Fixed64Type:
		size = protowire.ConsumeFieldValue(number, kind, m[n:])
	default: // Pulsar has no groups.
	}
	if size < 0 {
		return entry{}, 0
	}
	return e, n + size
}

// entries yields each field with its encoding, up to the first malformed one.
func (m Message) entries(yield func(entry, []byte) bool) {
	for len(m) > 0 {
		e, n := m.first()
		if n == 0 || !yield(e, m[:n]) {
			return
		}
		m = m[n:]
	}
}

func (m Message) find(tag uint64) (entry, bool) {
	for e := range m.entries {
		if e.tag == tag {
			return e, true
		}
	}
	return entry{}, false
}

// check rejects a malformed message, and one that repeats any of the fields
// numbered up to last, other than the given lists. Culvert reads a field's
// first occurrence and a broker its last.
func (m Message) check(last protowire.Number, lists ...Bytes) error {
	var seen [protowire.Fixed32Type + 1]uint64
	for len(m) > 0 {
		e, n := m.first()
		if n == 0 {
			return errProtobuf
		}
		m = m[n:]
		number, kind := protowire.DecodeTag(e.tag)
		if number > last || slices.Contains(lists, Bytes(number)) {
			continue
		}
		if seen[kind]&(1<<number) != 0 {
			return fmt.Errorf("field %d occurs twice", number)
		}
		seen[kind] |= 1 << number
	}
	return nil
}

// Has reports whether the field is present.
func (m Message) Has(f Field) bool {
	_, ok := m.find(f.tag())
	return ok
}

// Uint returns the field's value, or zero if it is absent.
func (m Message) Uint(f Varint) uint64 {
	e, _ := m.find(f.tag())
	return e.number
}

// Bool returns the field's value, or absent if it is not there.
func (m Message) Bool(f Varint, absent bool) bool {
	if e, ok := m.find(f.tag()); ok {
		return e.number != 0
	}
	return absent
}

// Message returns the field's contents, which share m's memory.
func (m Message) Message(f Bytes) Message {
	e, _ := m.find(f.tag())
	return e.bytes
}

// Text returns a copy of the field's contents.
func (m Message) Text(f Bytes) string { return string(m.Message(f)) }

// List yields every element of a repeated field.
func (m Message) List(f Bytes) iter.Seq[Message] {
	return func(yield func(Message) bool) {
		for e := range m.entries {
			if e.tag == f.tag() && !yield(e.bytes) {
				return
			}
		}
	}
}

// Without returns m with the fields removed.
func (m Message) Without(fields ...Field) Message {
	out := make(Message, 0, len(m))
	for e, encoded := range m.entries {
		if !slices.ContainsFunc(fields, func(f Field) bool { return f.tag() == e.tag }) {
			out = append(out, encoded...)
		}
	}
	return out
}

// WithUint returns m with the field set.
func (m Message) WithUint(f Varint, v uint64) Message {
	return protowire.AppendVarint(protowire.AppendVarint(m.Without(f), f.tag()), v)
}

// WithBool returns m with the field set.
func (m Message) WithBool(f Varint, v bool) Message { return m.WithUint(f, protowire.EncodeBool(v)) }

// WithMessage returns m with the field set.
func (m Message) WithMessage(f Bytes, v Message) Message {
	return protowire.AppendBytes(protowire.AppendVarint(m.Without(f), f.tag()), v)
}

// WithText returns m with the field set.
func (m Message) WithText(f Bytes, v string) Message { return m.WithMessage(f, Message(v)) }
