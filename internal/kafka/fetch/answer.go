package fetch

import (
	"cmp"
	"slices"
	"time"

	"culvert/internal/clock"
	"culvert/internal/kafka/api"
	"culvert/internal/kafka/route"
	"culvert/internal/kafka/wire"
)

const (
	// maxAnswerBytes bounds the records in one answer, apart from a first batch
	// that is larger by itself.
	maxAnswerBytes = 256 << 20
	// grace is how long past its time an answer waits for a broker that owes one.
	grace = time.Second
	// primeGather is how long records wait for the first word on other partitions.
	primeGather = 50 * time.Millisecond
	// maxGather bounds how long a large answer waits for other brokers with a
	// backlog. Without that, a distant client gets one broker's worth per round trip.
	maxGather = 20 * time.Millisecond
	// lateStart is how far past the deadline a sub-fetch may be due and still be
	// waited for, because it had to wait for a route or a lane first.
	lateStart = 250 * time.Millisecond
)

// answerAt returns when the client is answered if nothing more happens.
func (f *Fetcher) answerAt() clock.Instant {
	p := &f.poll
	ready, bytes, unprimed := false, 0, false
	for _, s := range f.wanted {
		ready, bytes = ready || s.isReady(), bytes+s.result.Records.Len()
		unprimed = unprimed || s.state == locating && !s.outage.Begun() && !s.primed
	}
	if bytes > 0 && bytes >= p.maxBytes {
		return p.arrived
	}

	// owed is until when brokers that should answer about now are waited for.
	var owed clock.Instant
	backlog := false
	if unprimed {
		owed = p.arrived.Add(grace)
	}
	for _, fl := range f.flights {
		ours := fl.poll == p.number
		inTime := !fl.due().After(p.deadline) || ours && !fl.repeat && fl.due().Before(p.deadline.Add(lateStart))
		if fl.Wait == 0 || inTime && !ready && !p.cutShort {
			owed = max(owed, fl.due().Add(grace))
		}
		unprimed = unprimed || ours && fl.priming
		backlog = backlog || ours && fl.backlog
	}
	if !ready || p.wait == 0 {
		return p.deadline.Add(min(max(p.deadline, owed).Sub(p.deadline), grace))
	}

	switch {
	case unprimed:
		return p.arrived.Add(min(primeGather, p.wait))
	case backlog && bytes >= backlogBytes:
		return p.useful.Add(min(p.turnaround/4, maxGather))
	}
	return p.useful
}

// answer serves the ready slots that fit, and placeholders for the rest.
func (f *Fetcher) answer() {
	chosenUpTo := f.choose()
	entries := f.fetched[:0]
	for _, s := range f.wanted {
		entry, listed := f.placeholder(s)
		switch {
		case s.isReady() && s.ticket <= chosenUpTo:
			entry = s.result
		case s.outage.Due(f.now()):
			entry = wire.Nothing(s.want.TopicPartition, route.DownCode, wire.NoWatermarks)
			s.outage.Reported(f.now())
		case !listed:
			continue
		}
		s.told, entries = entry.Watermarks, append(entries, entry)
	}
	f.fetched = entries
	f.finish(wire.FetchHeader{SessionID: f.session.id, ThrottleMillis: f.throttleMillis()}, entries)

	ahead := f.worthReadingAhead()
	for _, s := range f.ready {
		if ahead {
			s.guess()
		}
		if s.result.Frame != nil {
			s.served = f.now()
			if !s.isRecent {
				s.isRecent, f.recent = true, append(f.recent, s)
			}
		}
		s.empty()
	}
	if ahead {
		f.poll.aheadAt = f.now().Add(min(f.poll.turnaround/4, headStart))
		f.stepper.RunAt(f.poll.aheadAt)
	}
}

// choose puts the slots to serve into f.ready and returns the last ticket
// that goes. Whole partitions go, longest waiting first, and the first goes even
// if it is too large, so that no partition starves.
func (f *Fetcher) choose() (ticket uint64) {
	bytes := 0
	f.ready = f.ready[:0]
	for _, s := range f.wanted {
		if s.isReady() {
			f.ready, bytes = append(f.ready, s), bytes+s.result.Records.Len()
		}
	}
	if bytes <= f.poll.maxBytes {
		return f.ticket
	}
	slices.SortFunc(f.ready, func(a, b *slot) int { return cmp.Compare(a.ticket, b.ticket) })
	bytes = 0
	for i, s := range f.ready {
		size := s.result.Records.Len()
		if bytes > 0 && size > 0 && bytes+size > f.poll.maxBytes {
			f.ready = f.ready[:i]
			break
		}
		bytes, ticket = bytes+size, s.ticket
	}
	return ticket
}

// throttleMillis is zero unless every broker in use throttles us, because the
// client pauses its whole node for it, and that node is the cluster.
func (f *Fetcher) throttleMillis() int32 {
	shortest := time.Duration(0)
	for i, s := range f.wanted {
		left := f.mutedUntil(s.source).Sub(f.now())
		if left <= 0 {
			return 0
		}
		if i == 0 || left < shortest {
			shortest = left
		}
	}
	return int32(shortest / time.Millisecond)
}

// finish answers the poll. It names no replica, since Culvert follows those itself.
func (f *Fetcher) finish(header wire.FetchHeader, entries []wire.Fetched) {
	for i := range entries {
		entries[i].Preferred = -1
	}
	r := f.poll.request
	if f.isPressed() {
		header.SessionID = 0
		f.handOver(r)
	}
	f.poll.request, f.answered = nil, f.now()
	r.Done(Write(r, header, entries))
}

// Write gives a Fetch its answer, with each leader hint as the client's view has
// it, and returns the first error code.
func Write(r *api.Request, header wire.FetchHeader, entries []wire.Fetched) (code int16) {
	var endpoints []wire.Endpoint
	code = header.Code
	for i := range entries {
		entry := &entries[i]
		if code == 0 && entry.Code != 0 {
			code, r.Topic = entry.Code, entry.Topic
		}
		r.CountRecords(entry.Topic, entry.Records.Len())
		if entry.Leader.ID < 0 || entry.Code == 0 {
			entry.Leader = wire.NoLeader
			continue
		}
		endpoint := r.Client.View.Leader(entry.TopicPartition, entry.Leader.ID)
		entry.Leader.ID, endpoints = endpoint.ID, wire.WithEndpoint(endpoints, endpoint)
	}
	r.Message = wire.NewResponse(r.API, r.Correlation)
	wire.AppendFetchResponse(r.Message, r.API, header, entries, endpoints)
	return code
}
