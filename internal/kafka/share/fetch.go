package share

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/clock"
	"culvert/internal/kafka/api"
	"culvert/internal/kafka/route"
	"culvert/internal/kafka/topology"
	"culvert/internal/kafka/upstream"
	"culvert/internal/kafka/wire"
)

const (
	// maxWait bounds the wait that a client may ask for.
	maxWait = 5 * time.Minute
	// turnWait bounds it while leaders take turns, because the client allows
	// fewer records than it has leaders.
	turnWait = 100 * time.Millisecond
	// maxFetchBytes bounds the records of one broker's answer, but for a first batch.
	maxFetchBytes = 8 << 20
	// recordLimit is the mode in which a consumer must never hold more than its
	// MaxRecords (KIP-1206).
	recordLimit = 1
)

func leaderOf(p wire.TopicPartition) api.Target {
	return api.Target{Route: api.Leader, TopicPartition: p}
}

// assign returns the wanted partitions by their leader's link. It puts the
// errors of the others into the answer.
func (s *Server) assign(c *call) map[*link][]wire.TopicPartition {
	assigned := map[*link][]wire.TopicPartition{}
	c.locating = false
	for p, w := range c.session.wanted {
		at := s.locator.Locate(leaderOf(p), upstream.Share, &w.search, s.stepper)
		switch at.Outcome {
		case route.Found:
			if s.Client.View.Real() && w.leader != topology.NoBroker && w.leader != at.Broker.ID {
				// The client acknowledges records at the broker that it fetched them
				// from, and drops them once it learns that this one leads no more.
				c.redirect(p, s.Client.View.Leader(p, at.Broker.ID), at.Epoch)
			} else {
				l := c.session.linkTo(at.Broker.ID)
				assigned[l] = append(assigned[l], p)
			}
			w.leader = at.Broker.ID
		case route.Refused:
			c.fail(p, at.Code)
		case route.Down:
			s.locator.NoteOutage(&w.outage, at, p.Topic, c.api)
		case route.Pending:
			c.locating = c.locating || !w.outage.Begun()
		}
		if w.outage.Due(s.now()) {
			// This waits for the answer's time, since the other leaders go on.
			c.result(p).ErrorCode = route.DownCode
			w.outage.Reported(s.now())
		}
	}
	return assigned
}

// launch sends a fetch to each leader that has none.
func (s *Server) launch(c *call) {
	assigned := s.assign(c)
	if c.hasErrors {
		return
	}
	var idle []*link
	allowed := c.fetch.MaxRecords
	for l := range assigned {
		switch resume := l.pausedUntil(); {
		case l.fetching != nil:
			allowed -= l.fetching.maxRecords
		case s.now().Before(resume):
			s.stepper.RunAt(resume)
		case l.turn <= c.firstTurn || s.now().Before(c.deadline):
			idle = append(idle, l)
		}
	}
	slices.SortFunc(idle, func(a, b *link) int { return cmp.Or(cmp.Compare(a.turn, b.turn), cmp.Compare(a.broker, b.broker)) })
	for i, l := range idle {
		req, wait := *c.fetch, max(c.deadline.Sub(s.now()), 0)
		if len(assigned) > 1 {
			wait = min(wait, l.longestWait(assigned[l], s.now()))
		}
		if req.ShareAcquireMode == recordLimit && req.MaxRecords > 0 {
			if int(req.MaxRecords) < len(assigned) {
				wait = min(wait, turnWait)
			}
			// No leader gets more than its part, since it keeps that while it waits.
			req.MaxRecords = min(portion(req.MaxRecords, i, len(assigned)), allowed)
			allowed -= req.MaxRecords
			if req.MaxRecords <= 0 {
				return
			}
		}
		req.MaxBytes = min(req.MaxBytes, s.fetchBytes())
		req.MinBytes, req.BatchSize = min(req.MinBytes, req.MaxBytes), min(req.BatchSize, req.MaxRecords)
		req.MaxWaitMillis = int32((wait + time.Millisecond - 1) / time.Millisecond)
		s.fetchFrom(l, c, &req, assigned[l])
	}
}

// portion returns the i-th of n parts of total, which differ by at most one.
func portion(total int32, i, n int) int32 {
	if int32(i) < total%int32(n) {
		return total/int32(n) + 1
	}
	return total / int32(n)
}

// fetchFrom sends req as the next one in a link's session, opening it if need
// be, with the changes that give the session these partitions.
func (s *Server) fetchFrom(l *link, c *call, req *kmsg.ShareFetchRequest, partitions []wire.TopicPartition) {
	session, broker := c.session, s.Topology.Snapshot().Broker(l.broker)
	if broker == nil {
		return
	}
	if !l.isOpen(s.Pool) {
		l.lane = s.Pool.Lane(broker, upstream.Share)
		l.epoch, l.partitions = opening, nil
	}
	stale := l.partitions
	l.partitions = make(map[wire.TopicPartition]bool, len(partitions))
	var added []wire.TopicPartition
	for _, p := range partitions {
		if !stale[p] {
			added = append(added, p)
			s.locator.NoteTopic(p.Topic)
		}
		l.partitions[p] = true
		delete(stale, p)
		session.wanted[p].search.Attempted()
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
	session.turns++
	l.turn = session.turns
	l.fetching = s.send(l, req, wire.Millis(req.MaxWaitMillis), func(resp kmsg.Response) int16 {
		return s.takeFetched(session, l, resp.(*kmsg.ShareFetchResponse))
	})
	l.fetching.maxRecords = req.MaxRecords
}

// haul is what one broker's answer has brought for the client.
type haul struct {
	link    *link
	at      clock.Instant
	refusal int16
	results map[wire.TopicPartition]*result
	records int64
	bytes   int // The answer was so long.
}

// takeFetched takes a broker's answer, and returns its first error code.
func (s *Server) takeFetched(session *session, l *link, resp *kmsg.ShareFetchResponse) (firstCode int16) {
	h := &haul{link: l, bytes: l.fetching.answerBytes, at: s.now(), results: map[wire.TopicPartition]*result{}}
	if resp.ErrorCode != 0 {
		l.restart(s.now())
		if !lostSession(resp.ErrorCode) {
			h.refusal, session.held = resp.ErrorCode, append(session.held, h)
		}
		return resp.ErrorCode
	}
	session.lockMillis = resp.AcquisitionLockTimeoutMillis
	denied := map[wire.TopicPartition]bool{}
	for _, topic := range resp.Topics {
		for i := range topic.Partitions {
			got, p := &topic.Partitions[i], partition(topic.TopicID, topic.Partitions[i].Partition)
			firstCode = cmp.Or(firstCode, got.ErrorCode)
			denied[p] = route.WrongLeader(got.ErrorCode) || route.WrongEpoch(got.ErrorCode)
			if !denied[p] && (got.ErrorCode != 0 || len(got.AcquiredRecords) > 0) {
				h.results[p] = got
			}
			for _, acquired := range got.AcquiredRecords {
				h.records += acquired.LastOffset - acquired.FirstOffset + 1
			}
		}
	}
	for p := range l.partitions {
		s.noteRoute(session.wanted[p], p, l, denied[p])
	}
	if len(h.results) > 0 {
		session.held = append(session.held, h)
	}
	if len(h.results) == 0 && s.now().Sub(l.fetching.sent) < l.fetching.Wait/2 {
		l.Failed(s.now()) // An empty answer long before its time must not make us spin.
	} else {
		l.Backoff = route.Backoff{}
	}
	return firstCode
}

// noteRoute records whether a broker has served a partition as its leader.
func (s *Server) noteRoute(w *want, p wire.TopicPartition, l *link, denied bool) {
	switch {
	case w == nil:
	case denied:
		s.locator.Denied(leaderOf(p), l.broker, wire.NoLeader, &w.search, s.stepper)
		w.search.Failed(s.now())
		if w.search.Exhausted(s.now()) {
			s.locator.NoteOutage(&w.outage, route.Location{Outcome: route.Down}, p.Topic, l.fetching.API)
		}
	default:
		w.search.Backoff, w.outage = route.Backoff{}, route.Outage{}
	}
}

// collect moves what is held into the answer, oldest first, as far as the
// client's limit allows.
func (s *Server) collect(c *call) {
	session := c.session
	for len(session.held) > 0 && (!c.hasRecords || c.records+session.held[0].records <= int64(c.fetch.MaxRecords)) {
		h := session.held[0]
		session.held = slices.Delete(session.held, 0, 1)
		c.refusal = cmp.Or(c.refusal, h.refusal)
		// Records that have lost their lock, or their session, may be another member's by now.
		locked := h.link.isOpen(s.Pool) && (session.lockMillis <= 0 || s.now().Sub(h.at) < wire.Millis(session.lockMillis))
		unwanted := map[wire.TopicPartition][]batch{}
		for p, got := range h.results {
			switch {
			case !locked:
			case session.wanted[p] == nil, c.results[p] != nil && len(c.results[p].AcquiredRecords) > 0:
				unwanted[p] = releaseOf(got)
			case len(got.AcquiredRecords) > 0:
				r := c.result(p)
				r.ErrorCode, r.Records, r.AcquiredRecords = got.ErrorCode, got.Records, got.AcquiredRecords
				session.delivered[p], c.hasRecords = h.link, true
				h.link.unsettled[p], h.link.deliveredAt = got.AcquiredRecords[len(got.AcquiredRecords)-1].LastOffset, s.now()
			default:
				c.fail(p, got.ErrorCode)
				c.result(p).ErrorMessage = got.ErrorMessage
			}
		}
		c.records, c.bytes = c.records+h.records, c.bytes+h.bytes
		s.release(c, h.link, unwanted)
	}
}
