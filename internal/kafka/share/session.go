package share

import (
	"crypto/rand"
	"encoding/base64"
	"slices"
	"time"

	"culvert/internal/clock"
	"culvert/internal/kafka/route"
	"culvert/internal/kafka/topology"
	"culvert/internal/kafka/upstream"
	"culvert/internal/kafka/wire"
)

// session is the client's share session.
type session struct {
	member // This is its name at the brokers.
	epoch  int32

	wanted    map[wire.TopicPartition]*want
	widest    int // It has had so many, and a map does not shrink.
	links     map[int32]*link
	delivered map[wire.TopicPartition]*link // This one last gave the client records.
	held      []*haul                       // There is at most one from each link.

	lockMillis int32
	turns      uint64 // This counts the fetches.
}

// want is a partition in the client's session.
type want struct {
	search route.Search
	outage route.Outage
	leader int32 // It was last found at this broker.
}

// newSession returns an empty session. A broker keeps one session for a member,
// and a client's connections for several ids can lead to the same broker, so
// each of those takes a member id of its own. Brokers use that only to tell who
// has acquired a record.
func newSession(m member, alias bool) *session {
	if alias {
		var id [16]byte
		_, _ = rand.Read(id[:])
		m.id = base64.RawURLEncoding.EncodeToString(id[:])
	}
	return &session{member: m, wanted: map[wire.TopicPartition]*want{}, links: map[int32]*link{}, delivered: map[wire.TopicPartition]*link{}}
}

func (s *session) update(added, forgotten []wire.TopicPartition) {
	for _, p := range added {
		if s.wanted[p] == nil {
			s.wanted[p] = &want{leader: topology.NoBroker}
		}
	}
	for _, p := range forgotten {
		delete(s.wanted, p)
	}
}

func (s *session) linkTo(broker int32) *link {
	if s.links[broker] == nil {
		s.links[broker] = &link{broker: broker, unsettled: map[wire.TopicPartition]int64{}}
	}
	return s.links[broker]
}

// link is the session with one broker. It ends with its lane.
type link struct {
	route.Backoff
	broker     int32
	lane       *upstream.Lane
	epoch      int32 // The next request has this.
	partitions map[wire.TopicPartition]bool

	fetching *flight
	turn     uint64 // Its latest fetch was the session's turn of this number.

	// unsettled is the last offset that the client has been given of each partition,
	// until it acknowledges that. It was last given any at deliveredAt.
	unsettled   map[wire.TopicPartition]int64
	deliveredAt clock.Instant
}

// longestWait bounds a fetch of these partitions while the client owes the broker an acknowledgement. That
// would queue behind the fetch, and the other leaders' records behind its outcome.
func (l *link) longestWait(partitions []wire.TopicPartition, now clock.Instant) time.Duration {
	if !slices.ContainsFunc(partitions, l.isUnsettled) {
		return maxWait
	}
	return max(now.Sub(l.deliveredAt)/4, time.Millisecond)
}

func (l *link) isUnsettled(p wire.TopicPartition) bool {
	_, found := l.unsettled[p]
	return found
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

// restart makes the link open a new session, after a pause if it keeps failing.
func (l *link) restart(now clock.Instant) {
	l.epoch = opening
	l.Failed(now)
}

func (l *link) mutedUntil() clock.Instant {
	if l.lane == nil {
		return 0
	}
	return l.lane.MutedUntil()
}

func (l *link) pausedUntil() clock.Instant { return max(l.NotBefore, l.mutedUntil()) }
