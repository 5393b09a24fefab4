package wire

import (
	"encoding/binary"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/buffer"
)

// InMillis is the inverse of Millis. It rounds up.
func InMillis(d time.Duration) int32 {
	return int32(min((d+time.Millisecond-1)/time.Millisecond, math.MaxInt32))
}

// RaiseLeadingThrottle changes an encoded response that begins with its throttle,
// as those to Fetch and ShareFetch do, unless that is longer already.
func RaiseLeadingThrottle(m *buffer.Message, api API, throttle time.Duration) {
	if api == (API{Key: kmsg.Fetch.Int16()}) {
		return // Version 0 has none.
	}
	field := m.B[buffer.PrefixBytes+4:] // It follows the correlation id.
	if api.taggedResponse() {
		field = field[1:]
	}
	binary.BigEndian.PutUint32(field, max(binary.BigEndian.Uint32(field), uint32(InMillis(throttle))))
}
