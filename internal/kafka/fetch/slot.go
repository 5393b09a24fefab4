package fetch

import (
	"time"

	"culvert/internal/clock"
	"culvert/internal/kafka/route"
	"culvert/internal/kafka/wire"
)

const (
	// keepFor is how long a slot's records and watermarks are kept for a client
	// that does not ask for them, and keepUnderPressure the same for records
	// while the memory budget is exhausted. Dropping them costs one more fetch.
	keepFor           = 5 * time.Second
	keepUnderPressure = 250 * time.Millisecond
	sweepEvery        = time.Second
)

// A slot goes from idle, through locating if need be, to flying and ready. It is
// idle again once it is served, or when its sub-fetch has brought nothing.
type slotState uint8

const (
	idle     slotState = iota // It needs a sub-fetch.
	locating                  // It needs one, and waits for its route.
	flying                    // It is part of a sub-fetch.
	ready                     // It holds records or an error for the client.
	dropped                   // It has left the Fetcher's slots.
)

// slot is one partition. A step passes over all of them several times, so what
// those passes look at stands first, and shares a line of the processor's cache.
type slot struct {
	state   slotState
	listed  bool         // The answer to its latest sub-fetch has named it.
	primed  bool         // It may be parked. Otherwise its next sub-fetch does not wait.
	backlog bool         // Its last answer was part of a large one.
	source  int32        // This broker was asked last.
	poll    uint64       // This is the latest poll that wanted it.
	dry     uint64       // During this poll a broker last had nothing for it.
	ticket  uint64       // While it is ready, this is its turn to be served, and otherwise to be filled.
	flight  *flight      // It is set while the slot is flying.
	result  wire.Fetched // It is set while the slot is ready, and holds its frame.
	filled  clock.Instant

	// Its way to a broker.
	search       route.Search
	outage       route.Outage
	epoch        int32 // This is its leader's, as the route has it.
	replica      int32 // It is read in place of the leader until the lease ends.
	replicaLease clock.Instant

	// What its broker has said lately.
	news

	// What its client has asked and been given.
	want     wire.FetchPartition
	asked    clock.Instant // It last did so then.
	stated   int64         // This is the client's offset while the one in want is guessed.
	served   clock.Instant
	member   bool // It is in the client's fetch session.
	guessed  bool // The offset in want is ours, for reading ahead.
	isRecent bool // It is in the Fetcher's recent.
	bytes    int  // It counts for so many in the footprint.
}

func (s *slot) isReady() bool { return s.state == ready }

func (s *slot) needsFlight() bool { return s.state == idle || s.state == locating }

// lookup returns a partition's slot, or nil. Lists mostly repeat an earlier
// order, so trying likely[i] first spares a wide request the map's cache misses.
func (f *Fetcher) lookup(p *wire.TopicPartition, likely []*slot, i int) *slot {
	if i < len(likely) && likely[i].state != dropped && likely[i].want.TopicPartition == *p {
		return likely[i]
	}
	return f.slots[*p]
}

// slotFor returns the slot of a request's partition, emptied if it was for another position.
func (f *Fetcher) slotFor(want wire.FetchPartition, previous []*slot, i int) *slot {
	s := f.lookup(&want.TopicPartition, previous, i)
	if s == nil {
		s = &slot{want: want, news: noNews, bytes: SlotBytes}
		if i == 0 || want.Topic != f.incoming.Partitions[i-1].Topic {
			s.bytes += len(want.Topic.Name)
		}
		f.footprint.slots += s.bytes
		f.slots[want.TopicPartition] = s
		f.locator.NoteTopic(want.Topic)
	} else if s.want != want {
		s.empty()
		if s.guessed {
			f.withdrawGuess(s)
		}
		s.want = want
	}
	s.guessed = false
	return s
}

// fill makes the slot ready.
func (f *Fetcher) fill(s *slot, result wire.Fetched) {
	if result.Frame != nil {
		result.Frame.Retain()
	}
	f.ticket++
	s.state, s.flight, s.result, s.filled, s.ticket = ready, nil, result, f.now(), f.ticket
	s.outage, s.search.Backoff = route.Outage{}, route.Backoff{}
	f.sweeper.RunAt(f.now().Add(keepUnderPressure))
}

// empty drops what the slot holds or waits for.
func (s *slot) empty() {
	if s.result.Frame != nil {
		s.result.Frame.Release()
	}
	s.state, s.result, s.flight = idle, wire.Fetched{}, nil
}

func (f *Fetcher) changeTerms(to terms) {
	if to.api != f.terms.api {
		f.endSession()
		clear(f.upstream)
	}
	f.terms = to
	for _, s := range f.slots {
		s.empty()
	}
}

// sweep drops what the client has stopped asking for.
func (f *Fetcher) sweep() {
	now, keepRecords := f.now(), keepFor
	if f.options.Responses.Exhausted() {
		keepRecords = keepUnderPressure
	}
	for key, s := range f.slots {
		if s.poll == f.poll.number && f.poll.request != nil {
			s.asked = now
		}
		if s.isReady() && now.Sub(s.filled) >= keepRecords && s.asked != now {
			s.empty()
		}
		switch {
		case s.isReady():
			f.sweeper.RunAt(now.Add(keepUnderPressure))
		case now.Sub(s.asked) < keepFor:
			f.sweeper.RunAt(now.Add(sweepEvery))
		case s.member:
			s.empty()
			s.marks, s.primed = wire.NoWatermarks, false
		default:
			s.state, s.flight = dropped, nil
			f.footprint.slots -= s.bytes
			delete(f.slots, key)
		}
	}
	f.reviewFootprint()
}
