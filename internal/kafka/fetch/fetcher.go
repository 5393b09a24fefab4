// Package fetch serves one client's Fetch requests as a long poll over all leaders.
//
// Each partition has a slot. A Fetch sends one sub-fetch to each broker that
// leads idle slots, and is answered as soon as some slot holds something
// useful. The other sub-fetches stay parked at their brokers and fill slots for
// the next Fetch, so brokers see the load of a direct client and nothing polls.
//
// Everything here runs under the client's serial.Lock.
package fetch

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"culvert/internal/buffer"
	"culvert/internal/kafka/route"
	"culvert/internal/kafka/serial"
	"culvert/internal/kafka/upstream"
	"culvert/internal/kafka/virtual"
	"culvert/internal/kafka/wire"
)

const (
	// maxWait bounds the wait that a client may ask for.
	maxWait = 5 * time.Minute
	// sharedWait bounds it on a connection that also carries heartbeats or
	// writes, since some clients send nothing else until the Fetch is answered.
	sharedWait = 100 * time.Millisecond
)

// Fetcher serves the Fetch requests of one client, one at a time.
type Fetcher struct {
	// Shared tells that the connection carries group or Produce requests too.
	Shared bool

	pool   *upstream.Pool
	engine *route.Engine
	view   *virtual.View
	rack   string

	terms   terms
	slots   map[wire.TopicPartition]*slot
	wanted  []*slot // those of the latest Fetch, each topic in one run
	recent  []*slot // those that have lately given the client records
	flights []*flight
	session session
	ticket  uint64 // orders slots by when they were filled or served

	poll          poll
	answered      time.Time // the previous poll
	noRackBefore  time.Time
	noGuessBefore time.Time

	stepper, sweeper *serial.Task

	// Memory that is reused from one request to the next.
	incoming, outgoing wire.FetchRequest
	fetched            []wire.Fetched
	ready              []*slot
}

// terms are what all slots were filled under. A change empties them.
type terms struct {
	api       wire.API
	minBytes  int32
	maxBytes  int32
	isolation int8
}

// poll is the client's latest Fetch.
type poll struct {
	number   uint64
	response *buffer.Message // nil once it is answered
	done     func(code int16)

	incremental bool
	maxBytes    int
	wait        time.Duration // as the brokers get it
	arrived     time.Time
	deadline    time.Time
	cutShort    bool          // the deadline is not the client's
	turnaround  time.Duration // from the previous answer to this Fetch
	useful      time.Time     // when it first had something to give
	aheadAt     time.Time     // when the next one's sub-fetches leave, if they go early
}

// New returns a Fetcher. With a rack, it reads from replicas there where the
// brokers allow it (KIP-392).
func New(pool *upstream.Pool, engine *route.Engine, view *virtual.View, rack string) *Fetcher {
	f := &Fetcher{pool: pool, engine: engine, view: view, rack: rack, slots: map[wire.TopicPartition]*slot{}}
	f.stepper, f.sweeper = pool.Lock.NewTask(f.step), pool.Lock.NewTask(f.sweep)
	return f
}

func (f *Fetcher) now() time.Time { return f.pool.Lock.Now() }

// Serve starts on a Fetch. Once the answer has been appended to response, done
// gets its first error code. The previous Fetch must be done.
func (f *Fetcher) Serve(body wire.Body, response *buffer.Message, done func(code int16)) error {
	req := &f.incoming
	if err := req.Scan(body); err != nil {
		return err
	}
	if asked := (terms{body.API, req.MinBytes, req.MaxBytes, req.Isolation}); asked != f.terms {
		f.changeTerms(asked)
	}
	now, wait := f.now(), min(time.Duration(req.MaxWaitMillis)*time.Millisecond, maxWait)
	if wait < 0 || req.MinBytes <= 0 {
		wait = 0
	}
	f.poll = poll{
		number: f.poll.number + 1, response: response, done: done,
		maxBytes: min(int(req.MaxBytes), maxAnswerBytes), wait: wait, arrived: now, deadline: now.Add(wait),
		turnaround: now.Sub(f.answered),
	}
	if req.ReplicaID >= 0 {
		f.refuseReplica(req)
		return nil
	}
	if code := f.enrol(req); code != 0 {
		f.finish(wire.FetchHeader{Code: code}, nil)
		return nil
	}
	if f.Shared {
		f.cutShort(sharedWait)
	}
	if len(f.wanted) == 0 {
		f.cutShort(0)
	}
	f.expectReturn()
	f.stepper.Soon()
	f.sweeper.By(now.Add(sweepEvery))
	return nil
}

// refuseReplica answers a follower, whose id and progress mean nothing here.
func (f *Fetcher) refuseReplica(req *wire.FetchRequest) {
	var refused []wire.Fetched
	for _, p := range req.Partitions {
		refused = append(refused, wire.Nothing(p.TopicPartition, kerr.ClusterAuthorizationFailed.Code, wire.NoWatermarks))
	}
	f.finish(wire.FetchHeader{}, refused)
}

// Hurry ends the wait of the current Fetch, because another request is behind
// it. That costs nothing, as the sub-fetches stay parked.
func (f *Fetcher) Hurry() {
	if f.poll.response != nil {
		f.cutShort(0)
		f.stepper.Soon()
	}
}

func (f *Fetcher) cutShort(after time.Duration) {
	if at := f.now().Add(after); at.Before(f.poll.deadline) {
		f.poll.deadline, f.poll.cutShort = at, true
	}
}

// expectReturn shortens the wait while a busy partition is left out. Java omits
// the partitions that it still has records of, and sends no second Fetch until
// this one is answered, so a full wait on idle partitions would starve the busy one.
func (f *Fetcher) expectReturn() {
	kept := f.recent[:0]
	for _, s := range f.recent {
		absent := f.now().Sub(s.served)
		if s.isRecent = absent < keepFor; !s.isRecent {
			continue
		}
		if kept = append(kept, s); s.poll != f.poll.number {
			f.cutShort(max(absent/8, time.Millisecond))
		}
	}
	clear(f.recent[len(kept):])
	f.recent = kept
}

// step sends the sub-fetches that are due, and answers the client if it is time.
func (f *Fetcher) step() {
	if f.poll.response == nil {
		f.readAhead()
		return
	}
	f.launch()
	if f.stepper.Reached(f.answerAt()) {
		f.answer()
	}
}

// Close answers a waiting Fetch and drops all records.
func (f *Fetcher) Close() {
	if f.noGuessBefore = f.now().Add(afterAMiss); f.poll.response != nil {
		f.answer()
	}
	f.poll.aheadAt = time.Time{}
	f.changeTerms(terms{})
}
