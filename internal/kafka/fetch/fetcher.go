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
	"cmp"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"culvert/internal/clock"
	"culvert/internal/kafka/api"
	"culvert/internal/kafka/route"
	"culvert/internal/kafka/serial"
	"culvert/internal/kafka/wire"
	"culvert/internal/memory"
	"culvert/internal/observe"
)

const (
	// maxWait bounds the wait that a client may ask for.
	maxWait = 5 * time.Minute
	// crowdedWait bounds it on a connection that also carries heartbeats or
	// writes, since some clients send nothing else until the Fetch is answered.
	crowdedWait = 100 * time.Millisecond
)

// Options configures a Fetcher.
type Options struct {
	// Rack, if set, takes the place of the client's own (KIP-392).
	Rack string
	// Requests pays for the slots, and Responses for the records that wait in them.
	Requests, Responses *memory.Ledger
	// Quota returns the bytes a second that the client may read. An answer holds no more.
	Quota func() int
	// Crowded reports whether the connection carries urgent requests too.
	Crowded func() bool
}

// Fetcher is the api.Sender of one client's Fetch requests, one at a time.
type Fetcher struct {
	route.Config
	locator *route.Locator
	options Options

	terms    terms
	slots    map[wire.TopicPartition]*slot
	wanted   []*slot // These are the latest Fetch's, each topic in one run.
	recent   []*slot // These have lately given the client records.
	flights  []*flight
	session  session
	upstream map[int32]*brokerSession
	ticket   uint64 // It orders slots by when they were filled or served.
	stalls   int    // So many sub-fetches in a row have met silence.

	poll          poll
	answered      clock.Instant // The previous poll was answered then.
	noRackBefore  clock.Instant
	noGuessBefore clock.Instant

	stepper, sweeper *serial.Task
	footprint        footprint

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
	number  uint64
	request *api.Request // It is nil once it is answered.

	incremental bool
	maxBytes    int
	rack        string
	wait        time.Duration // The brokers get this wait.
	arrived     clock.Instant
	deadline    clock.Instant
	cutShort    bool          // The deadline is not the client's.
	turnaround  time.Duration // So long passed from the previous answer to this Fetch.
	useful      clock.Instant // It first had something to give then.
	aheadAt     clock.Instant // The next one's sub-fetches leave then, if they go early.
}

// New returns a Fetcher.
func New(config route.Config, locator *route.Locator, options Options) *Fetcher {
	f := &Fetcher{
		Config: config, locator: locator, options: options,
		slots: map[wire.TopicPartition]*slot{}, upstream: map[int32]*brokerSession{},
	}
	f.stepper, f.sweeper = config.Lock.NewTask(serial.Sending, f.step), config.Lock.NewTask(serial.Watching, f.sweep)
	return f
}

func (f *Fetcher) now() clock.Instant { return f.Lock.Now() }

// Start sends the sub-fetches that a Fetch needs, or answers it from what is
// ready. The previous Fetch must be done.
func (f *Fetcher) Start(r *api.Request) error {
	req := &f.incoming
	err := req.Scan(r.Body)
	if err != nil {
		return err
	}
	if asked := (terms{r.API, req.MinBytes, req.MaxBytes, req.Isolation}); asked != f.terms {
		f.changeTerms(asked)
	}
	now, wait := f.now(), min(wire.Millis(req.MaxWaitMillis), maxWait)
	if req.MinBytes <= 0 {
		wait = 0
	}
	r.Broker = observe.ManyBrokers
	f.poll = poll{
		number: f.poll.number + 1, request: r, rack: cmp.Or(f.options.Rack, req.Rack),
		maxBytes: min(int(req.MaxBytes), maxAnswerBytes, f.options.Quota()), wait: wait, arrived: now, deadline: now.Add(wait),
		turnaround: now.Sub(f.answered),
	}
	f.sweeper.RunAt(now.Add(sweepEvery))
	if req.ReplicaID >= 0 {
		f.pay(r)
		f.refuseReplica(req)
		return nil
	}
	code := f.enrol(req)
	f.pay(r)
	if code != 0 {
		f.finish(wire.FetchHeader{Code: code}, nil)
		return nil
	}
	if len(r.Refused) > 0 {
		f.refuse(r.Refused)
	}
	if f.options.Crowded() {
		f.cutShort(crowdedWait)
	}
	if f.isPressed() {
		f.cutShort(pressedWait)
	}
	if len(f.wanted) == 0 {
		f.cutShort(0)
	}
	f.expectReturn()
	f.step()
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

// Hurry ends the wait of the current Fetch within the given time, because
// another request is behind it. That costs nothing, as the sub-fetches stay parked.
func (f *Fetcher) Hurry(within time.Duration) {
	if f.poll.request != nil {
		f.cutShort(within)
		f.stepper.RunSoon()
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
		s.isRecent = absent < keepFor
		if !s.isRecent {
			continue
		}
		kept = append(kept, s)
		if s.poll != f.poll.number {
			f.cutShort(max(absent/8, time.Millisecond))
		}
	}
	clear(f.recent[len(kept):])
	f.recent = kept
}

// step sends the sub-fetches that are due, and answers the client if it is time.
func (f *Fetcher) step() {
	if f.poll.request == nil {
		f.readAhead()
		return
	}
	f.launch()
	if f.poll.useful.IsZero() && slices.ContainsFunc(f.wanted, (*slot).isReady) {
		f.poll.useful = f.now()
	}
	if at := f.answerAt(); f.now().Before(at) {
		f.stepper.RunAt(at)
	} else {
		f.answer()
	}
}

// Close answers a waiting Fetch and drops all records.
func (f *Fetcher) Close() {
	f.noGuessBefore = f.now().Add(afterAMiss)
	if f.poll.request != nil {
		f.answer()
	}
	f.shed()
}
