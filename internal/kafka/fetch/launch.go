package fetch

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	"culvert/internal/kafka/api"
	"culvert/internal/kafka/route"
	"culvert/internal/kafka/topology"
	"culvert/internal/kafka/upstream"
	"culvert/internal/kafka/wire"
	"culvert/internal/observe"
)

const (
	// maxFlightBytes is what one sub-fetch may ask for, and pressedFlightBytes
	// the same while the memory budget is exhausted.
	maxFlightBytes     = 16 << 20
	pressedFlightBytes = 1 << 20
	// flightSilence is how long beyond its wait a sub-fetch is given.
	flightSilence = 10 * time.Second
	// lookAgain is the pause between lookups for a partition whose broker is down.
	lookAgain = 500 * time.Millisecond
	// worthADial is how long a slot may wait for a free lane.
	worthADial = 500 * time.Millisecond
	// rackVersion is the first version of Fetch that a follower serves.
	rackVersion = 11
)

// launch sends a sub-fetch to each broker that has idle slots.
func (f *Fetcher) launch() {
	brokers := f.pool.Topology.Snapshot()
	var drafts []*flight
	for _, s := range f.wanted {
		if !s.idle() || s.dry == f.poll.number && f.poll.wait == 0 {
			continue
		}
		broker, ok := f.place(s, brokers)
		if !ok {
			continue
		}
		i := slices.IndexFunc(drafts, func(d *flight) bool { return d.broker == broker })
		if i < 0 {
			i, drafts = len(drafts), append(drafts, &flight{fetcher: f, broker: broker})
		}
		drafts[i].slots = append(drafts[i].slots, s)
	}
	for _, draft := range drafts {
		// A broker whose records we still hold is asked once they are served.
		// Otherwise its idle partitions would park without its busy ones.
		holding := slices.ContainsFunc(f.wanted, func(s *slot) bool { return s.result.Frame != nil && s.source == draft.broker })
		if holding {
			continue
		}
		if lane := f.freeLane(brokers.Broker(draft.broker)); lane != nil {
			f.send(draft, lane, brokers)
		}
	}
}

// place returns the broker that an idle slot is read from now. Otherwise it
// sees to it that the slot gets further.
func (f *Fetcher) place(s *slot, brokers *topology.Snapshot) (broker int32, ok bool) {
	if !f.stepper.Reached(s.NotBefore) {
		return 0, false
	}
	leader, known := f.pool.Topology.Leader(s.want.TopicPartition)
	s.epoch = leader.Epoch
	if known && f.now().Before(s.replicaLease) {
		if brokers.Usable(s.replica) {
			return s.replica, true
		}
		f.leaveReplica(s)
	}
	switch {
	case known && brokers.Usable(leader.ID) && (s.looked || s.want.CurrentEpoch <= leader.Epoch):
		return leader.ID, true
	case !s.looked && (!known || brokers.Ready()):
		f.find(s)
	case known:
		f.markDown(s, leader.ID)
		s.NotBefore = f.now().Add(lookAgain)
		f.stepper.By(s.NotBefore)
	default:
		f.failed(s)
	}
	return 0, false
}

func (f *Fetcher) find(s *slot) {
	s.finding = true
	f.engine.Find(api.Target{Route: api.Leader, TopicPartition: s.want.TopicPartition}, func(code int16) {
		s.finding, s.looked = false, code == 0
		if code == route.Inconclusive {
			f.failed(s)
		} else if code != 0 {
			f.fill(s, wire.Nothing(s.want.TopicPartition, code, wire.NoWatermarks))
		}
		f.stepper.Soon()
	})
}

// failed paces a slot's next attempt. The client hears of it only if it lasts.
func (f *Fetcher) failed(s *slot) {
	s.looked = false
	s.StartClock(f.now())
	s.Failed(f.now())
	if s.Exhausted(f.now()) {
		f.markDown(s, topology.NoBroker)
	}
	f.stepper.Soon()
}

func (f *Fetcher) markDown(s *slot, leader int32) {
	if !s.down {
		fault := observe.Fault{Kind: observe.Surfaced, Detail: "Fetch: a partition has no leader that answers"}
		if leader >= 0 {
			fault.Broker = strconv.Itoa(int(leader))
		}
		f.pool.Observer.Fault(fault)
	}
	// Priming ends the reports as soon as a broker answers again.
	s.down, s.looked, s.primed = true, false, false
}

// freeLane returns a lane to the broker on which nothing is parked, or nil.
func (f *Fetcher) freeLane(broker *topology.Broker) *upstream.Lane {
	if !f.stepper.Reached(f.mutedUntil(broker.ID)) {
		return nil
	}
	for _, purpose := range []upstream.Purpose{upstream.Fetch, upstream.Overflow} {
		if lane := f.pool.Lane(broker, purpose); lane.Load() == 0 {
			return lane
		}
	}
	soon := f.now().Add(worthADial)
	if !slices.ContainsFunc(f.flights, func(fl *flight) bool { return fl.broker == broker.ID && !fl.due().After(soon) }) {
		f.pool.Lane(broker, upstream.Overflow).Retire()
	}
	return nil
}

// mutedUntil returns the end of a broker's throttle, which holds for both lanes.
func (f *Fetcher) mutedUntil(broker int32) (until time.Time) {
	for _, purpose := range []upstream.Purpose{upstream.Fetch, upstream.Overflow} {
		if lane := f.pool.Existing(broker, purpose); lane != nil && lane.MutedUntil().After(until) {
			until = lane.MutedUntil()
		}
	}
	return until
}

func (f *Fetcher) send(fl *flight, lane *upstream.Lane, brokers *topology.Snapshot) {
	now := f.now()
	fl.poll, fl.sent = f.poll.number, now
	for _, s := range fl.slots {
		fl.priming = fl.priming || !s.primed
		fl.backlog = fl.backlog || s.backlog
		fl.repeat = fl.repeat || s.dry == f.poll.number
	}
	if fl.repeat {
		f.absorbParked(fl)
	}
	if !fl.priming {
		// A parked request counts as idle at the broker.
		fl.Wait = min(f.poll.wait, f.pool.Topology.IdleLimit(now)/2)
	}
	fl.API, fl.Repeatable, fl.Limit, fl.Handler = f.upstreamAPI(brokers), true, fl.Wait+flightSilence, fl

	// A broker fills its answer in request order, so those served last go last.
	slices.SortStableFunc(fl.slots, func(a, b *slot) int { return cmp.Compare(a.ticket, b.ticket) })
	req := &f.outgoing
	*req = wire.FetchRequest{
		MaxWaitMillis: int32(fl.Wait / time.Millisecond), MinBytes: f.terms.minBytes, Isolation: f.terms.isolation,
		MaxBytes: int32(min(f.poll.maxBytes, maxFlightBytes)), Partitions: req.Partitions[:0],
	}
	if f.pool.Responses.Exhausted() {
		req.MaxBytes = min(req.MaxBytes, pressedFlightBytes)
	}
	if !now.Before(f.noRackBefore) {
		req.Rack = f.rack
	}
	for _, s := range fl.slots {
		want := s.want
		if want.CurrentEpoch < 0 {
			// Without an epoch, a broker that has lost the leadership keeps answering.
			want.CurrentEpoch = s.epoch
		}
		s.flight, s.source, s.looked = fl, fl.broker, false
		req.Partitions = append(req.Partitions, want)
	}
	fl.Message = wire.NewRequest(fl.API, f.pool.ClientID)
	req.Append(fl.Message, fl.API)
	f.flights = append(f.flights, fl)
	lane.Send(&fl.Request)
}

// absorbParked takes over the slots that are parked on the broker's other lane,
// so that an idle consumer is back to one sub-fetch per broker.
func (f *Fetcher) absorbParked(fl *flight) {
	for _, other := range f.flights {
		if other.broker != fl.broker || other.Wait == 0 {
			continue
		}
		for _, s := range other.slots {
			if s.flight == other && s.poll == f.poll.number {
				fl.slots = append(fl.slots, s)
			}
		}
	}
}

// upstreamAPI is the client's version, except that reads from a rack need one
// that can name it. From version 4 on, the records are the same.
func (f *Fetcher) upstreamAPI(brokers *topology.Snapshot) wire.API {
	lifted := f.terms.api
	if f.rack == "" || lifted.Version < 4 || lifted.Version >= rackVersion {
		return lifted
	}
	for _, versions := range brokers.Versions() {
		if _, newest, _ := wire.Range(versions, lifted.Key); newest < rackVersion {
			return lifted
		}
	}
	lifted.Version = rackVersion
	return lifted
}
