package fetch

import (
	"math"

	"culvert/internal/kafka/upstream"
	"culvert/internal/kafka/wire"
)

// brokerSession is our fetch session with one broker, which spares it the
// partitions that have not changed. There is one only while the client has a
// session itself. A nil brokerSession leaves requests as they are.
type brokerSession struct {
	id      int32 // It is zero until the broker has granted one.
	epoch   int32 // The next request has this.
	members map[wire.TopicPartition]*member
	request uint64 // This counts the requests.
}

// member is a partition as the broker remembers it.
type member struct {
	want    wire.FetchPartition
	marks   wire.Watermarks
	request uint64 // This is the latest request that was for it.
}

// enterSession returns the session in which a sub-fetch travels, and opens or
// forgets it as the client has. Requests of one session must not overlap, so the
// overflow lane has none.
func (f *Fetcher) enterSession(fl *flight, lane *upstream.Lane) *brokerSession {
	session := f.upstream[fl.broker]
	switch {
	case f.session.id == 0:
		delete(f.upstream, fl.broker)
	case lane != f.Pool.Existing(fl.broker, upstream.Fetch):
		return nil
	case session == nil:
		session = &brokerSession{members: map[wire.TopicPartition]*member{}}
		f.upstream[fl.broker] = session
	}
	return session
}

// farewells returns a sub-fetch for each session that has outlived the
// client's. Brokers keep few, and would hold on to these.
func (f *Fetcher) farewells() (drafts []*flight) {
	if f.session.id != 0 {
		return nil
	}
	for broker := range f.upstream {
		if f.Topology.Snapshot().Usable(broker) {
			drafts = append(drafts, &flight{fetcher: f, broker: broker})
		}
	}
	return drafts
}

// shorten turns a full request into the session's next, or into its last.
func (b *brokerSession) shorten(req *wire.FetchRequest, goOn bool) {
	if b == nil {
		return
	}
	req.SessionID = b.id
	if !goOn {
		return
	}
	req.SessionEpoch = b.epoch
	b.request++
	changed := req.Partitions[:0]
	for _, want := range req.Partitions {
		m := b.members[want.TopicPartition]
		if m == nil {
			m = &member{marks: wire.NoWatermarks}
			b.members[want.TopicPartition] = m
		}
		if m.request == 0 || m.want != want {
			changed = append(changed, want)
		}
		m.want, m.request = want, b.request
	}
	if len(b.members) > len(req.Partitions) {
		for partition, m := range b.members {
			if m.request != b.request {
				req.Forgotten = append(req.Forgotten, partition)
				delete(b.members, partition)
			}
		}
	}
	req.Partitions = changed
}

// noteAnswer follows the broker's side of the session.
func (b *brokerSession) noteAnswer(header wire.FetchHeader, partitions []wire.Fetched) {
	if b == nil {
		return
	}
	b.id, b.epoch = header.SessionID, b.epoch%math.MaxInt32+1
	if header.Code != 0 || header.SessionID == 0 {
		b.restart()
	}
	for i := range partitions {
		if m := b.members[partitions[i].TopicPartition]; m != nil {
			m.marks = partitions[i].Watermarks
		}
	}
}

// restart makes the next request a full one, which replaces the session.
func (b *brokerSession) restart() {
	if b != nil {
		b.epoch = openingEpoch
		clear(b.members)
	}
}

// marksOf returns a slot's watermarks after an answer. One that leaves the
// partition out says that they are what the broker last gave in this session.
func (b *brokerSession) marksOf(s *slot) wire.Watermarks {
	if b != nil && b.members[s.want.TopicPartition] != nil {
		return b.members[s.want.TopicPartition].marks
	}
	return s.marks
}
