package share

import (
	"crypto/rand"
	"encoding/base64"
	"time"

	"culvert/internal/kafka/route"
	"culvert/internal/kafka/upstream"
	"culvert/internal/kafka/wire"
)

// session is the client's share session.
type session struct {
	member // as the brokers know it
	epoch  int32

	wanted    map[wire.TopicPartition]*want
	links     map[int32]*link
	delivered map[wire.TopicPartition]*link // the latest to have given records

	lastRecords time.Time
	lockMillis  int32
	turn        int // rotates the brokers when the limits do not divide evenly
}

// want is a partition in the client's session.
type want struct {
	route.Backoff
	finding, found bool // a lookup is under way; one has ended
	code           int16
}

// newSession returns an empty session. A broker keeps one session for a member,
// and connections to several virtual brokers can lead to the same real one, so
// each of those takes an id of its own. Brokers use the id only to tell who has
// acquired a record.
func newSession(m member, alias bool, now time.Time) *session {
	if alias {
		var id [16]byte
		_, _ = rand.Read(id[:])
		m.id = base64.RawURLEncoding.EncodeToString(id[:])
	}
	return &session{
		member: m, lastRecords: now,
		wanted: map[wire.TopicPartition]*want{}, links: map[int32]*link{}, delivered: map[wire.TopicPartition]*link{},
	}
}

func (s *session) update(added, forgotten []wire.TopicPartition) {
	for _, p := range added {
		if s.wanted[p] == nil {
			s.wanted[p] = new(want)
		}
	}
	for _, p := range forgotten {
		delete(s.wanted, p)
	}
}

// link is the session with one broker. It ends with its lane.
type link struct {
	route.Backoff
	broker     int32
	lane       *upstream.Lane
	epoch      int32 // of the next request
	partitions map[wire.TopicPartition]bool
}

func (l *link) isOpen(pool *upstream.Pool) bool {
	return l.epoch != opening && l.lane == pool.Existing(l.broker, upstream.Share)
}

// advance returns the epoch for a request.
func (l *link) advance() int32 {
	epoch := l.epoch
	l.epoch = nextEpoch(epoch)
	return epoch
}
