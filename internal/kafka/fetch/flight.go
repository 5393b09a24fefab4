package fetch

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"culvert/internal/clock"
	"culvert/internal/kafka/route"
	"culvert/internal/kafka/upstream"
	"culvert/internal/kafka/wire"
	"culvert/internal/observe"
)

const (
	// backlogBytes is the size from which an answer suggests that more is waiting.
	backlogBytes = 64 << 10
	// replicaLease is how long a replica is read before the leader is asked
	// again. After one has failed, leaders are read for noRackFor.
	replicaLease = 5 * time.Minute
	noRackFor    = 30 * time.Second
	// throttleFirstVersion is the first Fetch that a broker answers before the
	// throttle, and not after it (KIP-219).
	throttleFirstVersion = 8
)

// flight is one sub-fetch. A slot belongs to it for as long as slot.flight says so.
type flight struct {
	upstream.Request
	fetcher *Fetcher
	broker  int32
	session *brokerSession // It is nil outside a session.
	slots   []*slot
	poll    uint64
	sent    clock.Instant

	priming bool // It does not wait, because some slot is not primed.
	backlog bool // It probably comes back at once, and large.
	repeat  bool // It follows one that came back empty during the same poll.
}

func (fl *flight) due() clock.Instant { return fl.sent.Add(fl.Wait) }

// Answered implements upstream.Handler.
func (fl *flight) Answered(body wire.Body) (time.Duration, error) {
	f := fl.fetcher
	header, partitions, err := wire.ScanFetchResponse(f.fetched[:0], body)
	f.fetched = partitions
	if err != nil {
		return 0, err
	}
	fl.session.noteAnswer(header, partitions)
	report, bytes := fl.report(header.Code), 0
	for i := range partitions {
		bytes, report.Code = bytes+partitions[i].Records.Len(), cmp.Or(report.Code, partitions[i].Code)
	}
	moved := false
	for i := range partitions {
		if s := f.lookup(&partitions[i].TopicPartition, fl.slots, i); s != nil && s.flight == fl {
			moved = fl.take(s, &partitions[i], bytes) || moved
		}
	}
	// A throttled answer is empty whatever the partitions hold.
	throttled := header.ThrottleMillis > 0 && len(partitions) == 0
	// An empty answer long before its time must not make us spin.
	early := bytes == 0 && report.Code == 0 && !throttled && report.Duration < fl.Wait/2
	for _, s := range fl.land() {
		switch {
		case header.Code != 0:
			f.noteFailure(s)
			continue
		case early:
			s.search.Failed(f.now())
			s.search.Forgive()
		default:
			s.search.Backoff = route.Backoff{}
		}
		s.outage, s.primed = route.Outage{}, true
		if !fl.priming || f.poll.wait == 0 {
			s.dry = f.poll.number
		}
		// In a session, a partition is left out if it is unchanged, and by some
		// brokers also if the answer is full.
		if s.listed || fl.session != nil && bytes == 0 && !throttled {
			f.hear(s, fl.session.marksOf(s))
		}
	}

	if report.Duration < fl.Wait+flightSilence {
		f.stalls = 0
	}
	f.Observer.Part(report)
	if moved {
		fl.fault(observe.LeaderMoved)
	}
	if fl.API.Version < throttleFirstVersion {
		return 0, nil
	}
	return wire.Millis(header.ThrottleMillis), nil
}

// take acts on one partition of an answer with so many bytes of records, and
// returns whether its leader has moved. A slot that has nothing stays in the flight.
func (fl *flight) take(s *slot, p *wire.Fetched, bytes int) (moved bool) {
	f := fl.fetcher
	// Only priming brings fewer bytes than the client asked to wait for.
	tooFew := fl.priming && f.poll.wait > 0 && bytes < int(f.terms.minBytes)
	switch {
	case p.Code != 0:
		s.empty()
		return fl.takeError(s, p)
	case p.Preferred >= 0 && p.Preferred != fl.broker && p.Frame == nil:
		s.empty()
		s.replica, s.replicaLease, s.primed = p.Preferred, f.now().Add(replicaLease), false
		s.search.Failed(f.now())
	default:
		s.marks, s.listed, s.primed, s.backlog = p.Watermarks, true, true, p.Frame != nil && bytes >= backlogBytes
		if p.Frame != nil && !tooFew || p.Diverging != nil {
			f.fill(s, *p)
		}
	}
	return false
}

// takeError acts on a partition's error, and returns whether its leader has moved.
func (fl *flight) takeError(s *slot, p *wire.Fetched) (moved bool) {
	f := fl.fetcher
	if s.replica == fl.broker && f.now().Before(s.replicaLease) {
		// A follower's word is not final, not even that the offset is out of range.
		s.replicaLease, s.primed = 0, false
		if !route.WrongEpoch(p.Code) {
			f.leaveReplica(s)
		}
		f.noteFailure(s)
		return false
	}
	if route.DeniesRoute(p.Code) {
		f.locator.Denied(s.target(), fl.broker, p.Leader, &s.search, f.stepper)
	}
	// A client that states an epoch needs these errors for its truncation check.
	moved = route.WrongLeader(p.Code) || route.WrongEpoch(p.Code) && s.want.CurrentEpoch < 0
	if moved {
		f.noteFailure(s)
	} else {
		f.fill(s, *p)
	}
	return moved
}

// leaveReplica goes back to the leader, which would send us straight to the
// same replica if we named our rack.
func (f *Fetcher) leaveReplica(s *slot) {
	s.replicaLease, f.noRackBefore = 0, f.now().Add(noRackFor)
}

// Lost implements upstream.Handler. A read is always safe to repeat.
func (fl *flight) Lost(loss upstream.Loss) {
	f := fl.fetcher
	fl.session.restart()
	if loss.Silence && f.now().Sub(fl.sent) >= fl.Limit {
		f.stalls++
	}
	slots := fl.land()
	for _, s := range slots {
		if f.now().Sub(fl.sent) >= time.Second {
			s.search.Backoff = route.Backoff{} // A long wait was cut, which is no run of failures.
		}
		f.noteFailure(s)
	}
	if len(slots) > 0 && loss.Sent && f.poll.request != nil {
		f.Observer.Part(fl.report(kerr.NetworkException.Code))
		fl.fault(observe.Resent)
	}
}

func (fl *flight) report(code int16) observe.Request {
	return observe.Request{API: fl.API.Name(), Version: fl.API.Version, Broker: fl.broker, Duration: fl.fetcher.now().Sub(fl.sent), Code: code}
}

// land ends the flight, and returns the slots that were still part of it.
func (fl *flight) land() []*slot {
	f := fl.fetcher
	slots := slices.DeleteFunc(fl.slots, func(s *slot) bool { return s.flight != fl })
	for _, s := range slots {
		s.empty()
	}
	fl.slots, f.flights = nil, slices.DeleteFunc(f.flights, func(other *flight) bool { return other == fl })
	f.stepper.RunSoon()
	return slots
}

func (fl *flight) fault(kind observe.FaultKind) {
	fl.fetcher.Observer.Fault(observe.Fault{Kind: kind, Broker: strconv.Itoa(int(fl.broker)), Detail: fl.API.Name()})
}
