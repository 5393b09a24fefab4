package fetch

import (
	"cmp"
	"slices"
	"time"

	"culvert/internal/clock"
	"culvert/internal/kafka/api"
	"culvert/internal/kafka/route"
	"culvert/internal/kafka/topology"
	"culvert/internal/kafka/upstream"
	"culvert/internal/kafka/wire"
)

const (
	// maxFlightBytes is the most that one sub-fetch asks for.
	maxFlightBytes = 16 << 20
	// flightSilence is how long beyond its wait a sub-fetch is given, as by most
	// clients. It doubles up to maxDoublings times for a broker that needs more.
	flightSilence = 30 * time.Second
	maxDoublings  = 2
	// worthADial is how long a slot may wait for a free lane.
	worthADial = 500 * time.Millisecond
	// rackVersion is the first version of Fetch that a follower serves.
	rackVersion = 11
)

// launch sends a sub-fetch to each broker that has idle slots.
func (f *Fetcher) launch() {
	// A poll that is about to be answered leaves it to the next to ask again.
	over := f.poll.wait == 0 || !f.now().Before(f.poll.deadline) && len(f.flights) == 0
	drafts := f.farewells()
	for _, s := range f.wanted {
		if !s.needsFlight() || s.dry == f.poll.number && over {
			continue
		}
		broker := f.place(s)
		if broker == topology.NoBroker {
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
		broker := f.Topology.Snapshot().Broker(draft.broker)
		if holding || broker == nil {
			continue
		}
		lane := f.claimLane(broker)
		if lane != nil {
			f.send(draft, lane)
		}
	}
}

func (s *slot) target() api.Target {
	return api.Target{Route: api.Leader, TopicPartition: s.want.TopicPartition}
}

// place returns the broker that a slot is read from now. Otherwise it sees to it
// that the slot gets further, and returns NoBroker.
func (f *Fetcher) place(s *slot) int32 {
	s.state = idle
	if f.now().Before(s.replicaLease) && !f.now().Before(s.search.NotBefore) {
		if f.Topology.Snapshot().Usable(s.replica) {
			return s.replica
		}
		f.leaveReplica(s)
	}
	at := f.locator.Locate(s.target(), upstream.Fetch, &s.search, f.stepper)
	switch {
	case at.Outcome == route.Found && at.Epoch < s.want.CurrentEpoch && !s.search.Confirmed():
		f.locator.Ask(s.target(), &s.search, f.stepper) // The client knows of a later leader.
		s.state = locating
	case at.Outcome == route.Found:
		s.epoch = at.Epoch
		return at.Broker.ID
	case at.Outcome == route.Pending:
		s.state = locating
	case at.Outcome == route.Down:
		f.noteOutage(s, at)
	case at.Outcome == route.Refused:
		f.fill(s, wire.Nothing(s.want.TopicPartition, at.Code, wire.NoWatermarks))
	}
	return topology.NoBroker
}

// noteFailure paces a slot's next attempt. The client hears of it only if it lasts.
func (f *Fetcher) noteFailure(s *slot) {
	s.search.Failed(f.now())
	if s.search.Exhausted(f.now()) {
		f.noteOutage(s, route.Location{Outcome: route.Down})
	}
}

func (f *Fetcher) noteOutage(s *slot, at route.Location) {
	f.locator.NoteOutage(&s.outage, at, s.want.Topic, f.terms.api)
	s.primed = false // That ends the reports as soon as a broker answers again.
}

// claimLane returns a lane to the broker on which nothing is parked. Otherwise it
// returns nil, and retires the overflow lane if none would come free soon.
func (f *Fetcher) claimLane(broker *topology.Broker) *upstream.Lane {
	if until := f.mutedUntil(broker.ID); f.now().Before(until) {
		f.stepper.RunAt(until)
		return nil
	}
	for _, purpose := range []upstream.Purpose{upstream.Fetch, upstream.Overflow} {
		lane := f.Pool.Lane(broker, purpose)
		if lane.Load() == 0 {
			return lane
		}
		if broker.Health.Down() {
			return nil // It serves the lane that it has, and would take no other.
		}
	}
	soon := f.now().Add(worthADial)
	if !slices.ContainsFunc(f.flights, func(fl *flight) bool { return fl.broker == broker.ID && !fl.due().After(soon) }) {
		f.Pool.Lane(broker, upstream.Overflow).Retire()
	}
	return nil
}

// mutedUntil returns the end of a broker's throttle, which holds for both lanes.
func (f *Fetcher) mutedUntil(broker int32) (until clock.Instant) {
	for _, purpose := range []upstream.Purpose{upstream.Fetch, upstream.Overflow} {
		if lane := f.Pool.Existing(broker, purpose); lane != nil {
			until = max(until, lane.MutedUntil())
		}
	}
	return until
}

func (f *Fetcher) send(fl *flight, lane *upstream.Lane) {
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
	if !fl.priming && len(fl.slots) > 0 {
		// A parked request counts as idle at the broker.
		fl.Wait = min(f.poll.wait, f.Topology.IdleLimit(now)/2)
	}
	fl.API, fl.Repeatable, fl.Need, fl.Handler = f.upstreamAPI(), true, upstream.Expendable, fl
	fl.Limit = fl.Wait + flightSilence<<min(f.stalls, maxDoublings)

	// A broker fills its answer in request order, so those served last go last.
	slices.SortStableFunc(fl.slots, func(a, b *slot) int { return cmp.Compare(a.ticket, b.ticket) })
	req := &f.outgoing
	*req = wire.FetchRequest{
		MaxWaitMillis: int32(fl.Wait / time.Millisecond), MinBytes: f.terms.minBytes, Isolation: f.terms.isolation,
		MaxBytes: f.flightBytes(), SessionEpoch: finalEpoch,
		Partitions: req.Partitions[:0], Forgotten: req.Forgotten[:0],
	}
	if !now.Before(f.noRackBefore) {
		req.Rack = f.poll.rack
	}
	for _, s := range fl.slots {
		want := s.want
		if want.CurrentEpoch < 0 {
			// Without an epoch, a broker that has lost the leadership keeps answering.
			want.CurrentEpoch = s.epoch
		}
		s.state, s.flight, s.source, s.listed = flying, fl, fl.broker, false
		s.search.Attempted()
		req.Partitions = append(req.Partitions, want)
	}
	fl.session = f.enterSession(fl, lane)
	fl.session.shorten(req, f.session.id != 0)
	fl.Message = wire.NewRequest(fl.API, f.Client.ClientID)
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
func (f *Fetcher) upstreamAPI() wire.API {
	lifted := f.terms.api
	if f.options.Rack == "" || lifted.Version < 4 || lifted.Version >= rackVersion {
		return lifted
	}
	for _, versions := range f.Topology.Snapshot().Versions() {
		if _, newest, _ := wire.Range(versions, lifted.Key); newest < rackVersion {
			return lifted
		}
	}
	lifted.Version = rackVersion
	return lifted
}
