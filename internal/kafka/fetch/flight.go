package fetch

import (
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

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
	slots   []*slot
	poll    uint64
	sent    time.Time

	priming bool // it does not wait, because some slot has no watermarks yet
	backlog bool // it probably comes back at once, and large
	repeat  bool // it follows one that came back empty during the same poll
}

func (fl *flight) due() time.Time { return fl.sent.Add(fl.Wait) }

// Answered implements upstream.Handler.
func (fl *flight) Answered(body wire.Body) (time.Duration, error) {
	f := fl.fetcher
	header, partitions, err := wire.ScanFetchResponse(f.fetched[:0], body)
	if f.fetched = partitions; err != nil {
		return 0, err
	}
	report := fl.report(header.Code)
	bytes, moved := 0, false
	for i := range partitions {
		if bytes += partitions[i].Records.Len(); report.Code == 0 {
			report.Code = partitions[i].Code
		}
	}
	// Only priming brings fewer bytes than the client asked to wait for.
	tooFew := fl.priming && f.poll.wait > 0 && bytes < int(f.terms.minBytes)
	// An empty answer long before its time must not make us spin.
	early := bytes == 0 && report.Code == 0 && header.ThrottleMillis == 0 && report.Duration < fl.Wait/2

	for i := range partitions {
		p := &partitions[i]
		s := f.lookup(&p.TopicPartition, fl.slots, i)
		if s == nil || s.flight != fl {
			continue
		}
		switch {
		case p.Code != 0:
			s.flight = nil
			moved = fl.refused(s, p) || moved
		case p.Preferred >= 0 && p.Preferred != fl.broker && p.Frame == nil:
			s.flight, s.replica, s.replicaLease, s.primed = nil, p.Preferred, f.now().Add(replicaLease), false
			s.Failed(f.now())
		default:
			s.marks, s.primed, s.down = p.Watermarks, true, false
			if s.backlog = p.Frame != nil && bytes >= backlogBytes; p.Frame != nil && !tooFew || p.Diverging != nil {
				s.flight = nil
				f.fill(s, *p)
			}
		}
	}
	fl.land(func(s *slot) {
		switch {
		case header.Code != 0:
			f.failed(s)
			return
		case early:
			s.Failed(f.now())
		default:
			s.Backoff = route.Backoff{}
		}
		if s.primed = true; !fl.priming || f.poll.wait == 0 {
			s.dry = f.poll.number
		}
	})

	if f.pool.Observer.Part(report); moved {
		fl.fault(observe.LeaderMoved)
	}
	if fl.API.Version < throttleFirstVersion {
		return 0, nil
	}
	return time.Duration(header.ThrottleMillis) * time.Millisecond, nil
}

// refused acts on a partition's error, and reports whether its leader has moved.
func (fl *flight) refused(s *slot, p *wire.Fetched) (moved bool) {
	f := fl.fetcher
	if s.replica == fl.broker && f.now().Before(s.replicaLease) {
		// A follower's word is not final, not even that the offset is out of range.
		s.replicaLease, s.primed = time.Time{}, false
		if !route.WrongEpoch(p.Code) {
			f.leaveReplica(s)
		}
		f.failed(s)
		return false
	}
	// A client that states an epoch needs these errors for its truncation check.
	moved = route.WrongLeader(p.Code) || route.WrongEpoch(p.Code) && s.want.CurrentEpoch < 0
	if moved || route.WrongEpoch(p.Code) || p.Code == kerr.KafkaStorageError.Code {
		f.pool.Topology.LeaderRefused(p.TopicPartition, fl.broker, p.Leader)
	}
	if moved {
		f.failed(s)
	} else {
		f.fill(s, *p)
	}
	return moved
}

// leaveReplica goes back to the leader, which would send us straight to the
// same replica if we named our rack.
func (f *Fetcher) leaveReplica(s *slot) {
	s.replicaLease, f.noRackBefore = time.Time{}, f.now().Add(noRackFor)
}

// Lost implements upstream.Handler. A read is always safe to repeat.
func (fl *flight) Lost(loss upstream.Loss) {
	f, needed := fl.fetcher, false
	fl.land(func(s *slot) {
		if needed = true; loss.Sent && !loss.Stalled && f.now().Sub(fl.sent) >= time.Second {
			s.Backoff = route.Backoff{} // a long wait was cut, which is no run of failures
		}
		f.failed(s)
	})
	if needed && loss.Sent && f.poll.response != nil {
		f.pool.Observer.Part(fl.report(kerr.NetworkException.Code))
		fl.fault(observe.Resent)
	}
}

func (fl *flight) report(code int16) observe.Request {
	return observe.Request{API: fl.API.Name(), Version: fl.API.Version, Broker: fl.broker, Duration: fl.fetcher.now().Sub(fl.sent), Code: code}
}

// land ends the flight, and calls rest for each slot that is still part of it.
func (fl *flight) land(rest func(*slot)) {
	f := fl.fetcher
	for _, s := range fl.slots {
		if s.flight == fl {
			s.flight = nil
			rest(s)
		}
	}
	f.flights = slices.DeleteFunc(f.flights, func(other *flight) bool { return other == fl })
	f.stepper.Soon()
}

func (fl *flight) fault(kind observe.FaultKind) {
	fl.fetcher.pool.Observer.Fault(observe.Fault{Kind: kind, Broker: strconv.Itoa(int(fl.broker)), Detail: fl.API.Name()})
}
