package share

import (
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka/api"
	"culvert/internal/kafka/route"
	"culvert/internal/kafka/topology"
	"culvert/internal/kafka/upstream"
	"culvert/internal/kafka/wire"
)

const (
	// maxWait bounds the wait that a client may ask for.
	maxWait = 5 * time.Minute
	// A record at one broker waits for the round to end at the others. So a
	// round waits half as long as the session has had no records, within these
	// bounds. A lone broker answers as soon as it has some, and may wait longer.
	minRoundWait  = 2 * time.Millisecond
	maxRoundWait  = 100 * time.Millisecond
	loneRoundWait = 500 * time.Millisecond
	// maxAnswerBytes bounds the records of one answer, but for a first batch
	// from each broker. They are copies, which the memory budget does not count.
	maxAnswerBytes = 8 << 20
)

// locate looks up the partitions that have no usable leader, and reports whether
// every partition has either a leader or a first answer.
func (s *Server) locate(c *call) (settled bool) {
	brokers := s.pool.Topology.Snapshot()
	settled = true
	for p, w := range c.session.wanted {
		if leader, known := s.pool.Topology.Leader(p); known && brokers.Usable(leader.ID) {
			continue
		}
		if settled = settled && w.found; w.finding || w.code != 0 || s.now().Before(w.NotBefore) {
			continue
		}
		w.finding = true
		s.engine.Find(api.Target{Route: api.Leader, TopicPartition: p}, func(code int16) {
			w.finding, w.found, w.code = false, true, max(code, 0)
			w.Failed(s.now())
			s.stepper.Soon()
		})
	}
	return settled
}

// assign returns the wanted partitions by the link that can fetch them now, and
// whether that is all of them. It puts the errors of lookups into the answer.
func (s *Server) assign(c *call, brokers *topology.Snapshot) (assigned map[*link][]wire.TopicPartition, all bool) {
	now := s.now()
	assigned, all = map[*link][]wire.TopicPartition{}, true
	for p, w := range c.session.wanted {
		if w.code != 0 {
			c.result(p).ErrorCode, c.useful, w.code = w.code, true, 0
			continue
		}
		leader, known := s.pool.Topology.Leader(p)
		if !known || !brokers.Usable(leader.ID) {
			all = false
			continue
		}
		l := c.session.links[leader.ID]
		if l == nil {
			l = &link{broker: leader.ID}
			c.session.links[leader.ID] = l
		}
		if now.Before(l.NotBefore) || l.lane != nil && now.Before(l.lane.MutedUntil()) {
			all = false
			continue
		}
		assigned[l] = append(assigned[l], p)
	}
	return assigned, all
}

// startRound asks each leader for its part of the client's limits.
func (s *Server) startRound(c *call) {
	brokers := s.pool.Topology.Snapshot()
	assigned, all := s.assign(c, brokers)
	now := s.now()
	wait := min(max(now.Sub(c.session.lastRecords)/2, minRoundWait), maxRoundWait)
	c.nextRound = now.Add(wait) // so that brokers which answer at once are not polled
	if all && len(assigned) == 1 {
		wait = loneRoundWait
	}
	if wait = max(min(wait, c.deadline.Sub(now)), 0); c.useful {
		wait = 0
	}

	links := slices.SortedFunc(maps.Keys(assigned), func(a, b *link) int { return int(a.broker - b.broker) })
	c.session.turn++
	for i, l := range links {
		req := *c.fetch
		req.MaxRecords = portion(req.MaxRecords, (i+c.session.turn)%len(links), len(links))
		if req.MaxRecords == 0 && c.fetch.MaxRecords > 0 {
			c.nextRound = now // it has its turn in the next one
			continue
		}
		req.MaxBytes = max(min(req.MaxBytes, maxAnswerBytes)/int32(len(links)), min(req.MaxBytes, 1))
		req.MinBytes, req.BatchSize = min(req.MinBytes, req.MaxBytes), min(req.BatchSize, req.MaxRecords)
		req.MaxWaitMillis = int32((wait + time.Millisecond - 1) / time.Millisecond)
		s.address(&req, c.session, l, brokers.Broker(l.broker), assigned[l])
		s.send(c, l, &req, wait, func(resp kmsg.Response) {
			if resp != nil {
				s.fetched(c, l, resp.(*kmsg.ShareFetchResponse))
			}
		})
	}
}

// portion returns the i-th of n parts of total, which differ by at most one.
func portion(total int32, i, n int) int32 {
	if int32(i) < total%int32(n) {
		return total/int32(n) + 1
	}
	return total / int32(n)
}

// address makes req the next one in a link's session, opening it if need be, and
// lists the changes that give the session these partitions.
func (s *Server) address(req *kmsg.ShareFetchRequest, session *session, l *link, broker *topology.Broker, partitions []wire.TopicPartition) {
	if !l.isOpen(s.pool) {
		l.lane = s.pool.Lane(broker, upstream.Share)
		l.epoch, l.partitions = opening, nil
	}
	stale := l.partitions
	l.partitions = make(map[wire.TopicPartition]bool, len(partitions))
	var added []wire.TopicPartition
	for _, p := range partitions {
		if l.partitions[p] = true; !stale[p] {
			added = append(added, p)
			s.engine.NoteTopic(p.Topic)
		}
		delete(stale, p)
	}

	req.GroupID, req.MemberID, req.ShareSessionEpoch = &session.group, &session.id, l.advance()
	req.Topics, req.ForgottenTopicsData = nil, nil
	byTopic(added, func(id [16]byte, numbers []int32) {
		topic := kmsg.ShareFetchRequestTopic{TopicID: id}
		for _, number := range numbers {
			topic.Partitions = append(topic.Partitions, kmsg.ShareFetchRequestTopicPartition{Partition: number})
		}
		req.Topics = append(req.Topics, topic)
	})
	byTopic(slices.Collect(maps.Keys(stale)), func(id [16]byte, numbers []int32) {
		req.ForgottenTopicsData = append(req.ForgottenTopicsData, kmsg.ShareFetchRequestForgottenTopicsData{TopicID: id, Partitions: numbers})
	})
}

// fetched takes a broker's answer in a round.
func (s *Server) fetched(c *call, l *link, resp *kmsg.ShareFetchResponse) {
	if resp.ErrorCode != 0 {
		if s.broken(l); !lostSession(resp.ErrorCode) {
			c.refusal = resp.ErrorCode
		}
		return
	}
	l.Backoff, c.session.lockMillis = route.Backoff{}, resp.AcquisitionLockTimeoutMillis
	for _, topic := range resp.Topics {
		for _, got := range topic.Partitions {
			p := partition(topic.TopicID, got.Partition)
			w := c.session.wanted[p]
			switch {
			case w == nil:
			case route.WrongLeader(got.ErrorCode) || route.WrongEpoch(got.ErrorCode):
				s.pool.Topology.LeaderRefused(p, l.broker, wire.NoLeader)
			case got.ErrorCode != 0 || len(got.AcquiredRecords) > 0:
				r := c.result(p)
				r.ErrorCode, r.ErrorMessage, c.useful = got.ErrorCode, got.ErrorMessage, true
				if len(got.AcquiredRecords) > 0 {
					r.Records, r.AcquiredRecords = got.Records, got.AcquiredRecords
					c.session.delivered[p], c.session.lastRecords, w.Backoff = l, s.now(), route.Backoff{}
				}
			}
		}
	}
}
