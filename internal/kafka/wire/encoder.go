package wire

import (
	"github.com/twmb/franz-go/pkg/kbin"

	"culvert/internal/buffer"
)

// encoder appends Kafka's primitives to a message.
type encoder struct {
	*buffer.Message
	flexible bool
}

func (e encoder) int8(v int8)   { e.B = kbin.AppendInt8(e.B, v) }
func (e encoder) int16(v int16) { e.B = kbin.AppendInt16(e.B, v) }
func (e encoder) int32(v int32) { e.B = kbin.AppendInt32(e.B, v) }
func (e encoder) int64(v int64) { e.B = kbin.AppendInt64(e.B, v) }
func (e encoder) uvarint(v int) { e.B = kbin.AppendUvarint(e.B, uint32(v)) }

// count appends the length of an array or of bytes; -1 is null.
func (e encoder) count(n int) {
	if e.flexible {
		e.uvarint(n + 1)
	} else {
		e.int32(int32(n))
	}
}

func (e encoder) stringLen(n int) {
	if e.flexible {
		e.uvarint(n + 1)
	} else {
		e.int16(int16(n))
	}
}

func (e encoder) string(s string) {
	e.stringLen(len(s))
	e.B = append(e.B, s...)
}

// tag starts a tagged field of so many bytes.
func (e encoder) tag(tag, size int) {
	e.uvarint(tag)
	e.uvarint(size)
}

func (e encoder) noTags() {
	if e.flexible {
		e.uvarint(0)
	}
}

func (e encoder) span(f *buffer.Frame, s Span) { e.AppendSpan(f, s.From, s.To) }

// leader appends a leader hint (KIP-951) as a tagged field.
func (e encoder) leader(tag int, leader Leader) {
	e.tag(tag, 4+4+1)
	e.int32(leader.ID)
	e.int32(leader.Epoch)
	e.noTags()
}

// endpoints appends a response's last tags, which say where its hints lead.
func (e encoder) endpoints(endpoints []Endpoint) {
	if len(endpoints) == 0 {
		e.noTags()
		return
	}
	field := kbin.AppendCompactArrayLen(nil, len(endpoints))
	for _, endpoint := range endpoints {
		field = kbin.AppendCompactString(kbin.AppendInt32(field, endpoint.ID), endpoint.Host)
		field = kbin.AppendCompactNullableString(kbin.AppendInt32(field, endpoint.Port), Optional(endpoint.Rack))
		field = append(field, 0) // It has no tags.
	}
	e.uvarint(1)
	e.tag(0, len(field))
	e.B = append(e.B, field...)
}

// partitions appends n partitions as an array of topics, starting a new topic
// wherever topicOf changes. put appends one partition, tags included.
func (e encoder) partitions(byID bool, n int, topicOf func(int) *Topic, put func(int)) {
	runEnd := func(start int) int {
		end := start + 1
		for end < n && *topicOf(end) == *topicOf(start) {
			end++
		}
		return end
	}
	topics := 0
	for i := 0; i < n; i = runEnd(i) {
		topics++
	}
	e.count(topics)
	for i := 0; i < n; {
		if topic := topicOf(i); byID {
			e.B = append(e.B, topic.ID[:]...)
		} else {
			e.string(topic.Name)
		}
		end := runEnd(i)
		for e.count(end - i); i < end; i++ {
			put(i)
		}
		e.noTags()
	}
}
