package topology

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/clock"
	"culvert/internal/ending"
)

// NoBroker is the id of no broker. Seeds have the ids below it.
const NoBroker int32 = -1

// Health is what probes say about a broker.
type Health uint8

// From the best choice to the worst.
const (
	Up          Health = iota
	Unprobed           // It is not known to answer, nor known not to.
	Silent             // A probe timed out. It may only be slow or paused.
	Unreachable        // A probe was refused or cut off.
	Foreign            // It belongs to another cluster.
)

// Down reports whether the broker is known not to serve us.
func (h Health) Down() bool { return h >= Silent }

// Broker is a broker or a seed as one Snapshot sees it.
type Broker struct {
	ID      int32
	Address string
	Rack    string
	Health  Health
	// Since is when it last went down or came back, and Problem says why it is down.
	Since   time.Time
	Problem error
	// Versions is the broker's latest answer to ApiVersions, or nil.
	Versions *kmsg.ApiVersionsResponse
	// Alive ends when the broker moves or is forgotten, and with it its lanes. To
	// be down is not enough, since a paused broker still answers what it was asked.
	Alive *ending.Signal

	unlisted clock.Instant // It left the cluster's list then. It is zero while it is on it.
	foreign  clock.Instant // It last answered for another cluster then.
	former   formerAddress
	monitor  *monitor
}

// formerAddress is where a broker was, and until when.
type formerAddress struct {
	address string
	until   clock.Instant
}

func newBroker(id int32, address string) Broker {
	return Broker{ID: id, Address: address, Health: Unprobed, Alive: new(ending.Signal), monitor: newMonitor()}
}

// IsSeed reports whether this is an address from the settings, whose id is ours.
func (b *Broker) IsSeed() bool { return b.ID < NoBroker }

// Listed reports whether the cluster names this broker now.
func (b *Broker) Listed() bool { return !b.IsSeed() && b.unlisted.IsZero() }

// Name is the broker's id, or the address of a seed.
func (b *Broker) Name() string {
	if b.IsSeed() {
		return b.Address
	}
	return fmt.Sprint(b.ID)
}

// Snapshot is the brokers at one moment. It must not be changed.
type Snapshot struct {
	ClusterID string
	// Era ends when another cluster replaces this one.
	Era *ending.Signal
	// Brokers is sorted by id, so seeds come first.
	Brokers []Broker
	// Mechanisms lists the SASL mechanisms of a cluster that requires a login.
	// It stays empty when Culvert logs in with its own identity.
	Mechanisms []string

	changed chan struct{} // It is closed once a newer snapshot exists.
}

func (s *Snapshot) find(id int32) (int, bool) {
	i, j := 0, len(s.Brokers)
	for i < j { // by hand, since the library's search would copy each Broker
		if mid := (i + j) / 2; s.Brokers[mid].ID < id {
			i = mid + 1
		} else {
			j = mid
		}
	}
	return i, i < len(s.Brokers) && s.Brokers[i].ID == id
}

// Broker returns the broker with the given id, or nil.
func (s *Snapshot) Broker(id int32) *Broker {
	if i, ok := s.find(id); ok {
		return &s.Brokers[i]
	}
	return nil
}

// Identify returns the listed broker at a seed's address, and otherwise b.
func (s *Snapshot) Identify(b *Broker) *Broker {
	if !b.IsSeed() {
		return b
	}
	for i := range s.Brokers {
		if listed := &s.Brokers[i]; listed.Listed() && listed.Address == b.Address {
			return listed
		}
	}
	return b
}

// Usable reports whether a broker is known and not down.
func (s *Snapshot) Usable(id int32) bool {
	b := s.Broker(id)
	return b != nil && !b.Health.Down()
}

// Listed returns the ids of the brokers that the cluster names, in order.
func (s *Snapshot) Listed() []int32 {
	var ids []int32
	for i := range s.Brokers {
		if b := &s.Brokers[i]; b.Listed() {
			ids = append(ids, b.ID)
		}
	}
	return ids
}

// MayAnswer reports whether some broker is up, or may only be slow.
func (s *Snapshot) MayAnswer() bool {
	return slices.ContainsFunc(s.Brokers, func(b Broker) bool { return b.Health <= Silent })
}

// Ready reports whether some broker answers.
func (s *Snapshot) Ready() bool {
	return slices.ContainsFunc(s.Brokers, func(b Broker) bool { return b.Health == Up })
}

// AnyOutruns reports whether Broker.Outruns holds for some broker.
func (s *Snapshot) AnyOutruns(waited time.Duration) bool {
	return slices.ContainsFunc(s.Brokers, func(b Broker) bool { return b.Outruns(waited) })
}

// HasBetter is AnyOutruns, but only by probes since the verdict on a broker that is
// down. The others may have become as slow, and not have shown it yet.
func (s *Snapshot) HasBetter(than *Broker, waited time.Duration) bool {
	return slices.ContainsFunc(s.Brokers, func(b Broker) bool {
		return b.Outruns(waited) && b.monitor.probed.Load() >= clock.At(than.Since)
	})
}

// ListedUp reports whether a broker that the cluster names answers.
func (s *Snapshot) ListedUp() bool {
	return slices.ContainsFunc(s.Brokers, func(b Broker) bool { return b.Listed() && b.Health == Up })
}

// Candidates returns who could take a request that any broker can answer, best
// first. Among equals, spread decides who comes first.
func (s *Snapshot) Candidates(spread uint32) []*Broker { return s.ranked(Unprobed, spread) }

// Hopefuls is Candidates, or without any the silent brokers, which may only be slow.
func (s *Snapshot) Hopefuls(spread uint32) []*Broker {
	if candidates := s.Candidates(spread); len(candidates) > 0 {
		return candidates
	}
	return s.ranked(Silent, spread)
}

func (s *Snapshot) ranked(worst Health, spread uint32) []*Broker {
	var candidates []*Broker
	for i := range s.Brokers {
		if b := &s.Brokers[i]; b.Health <= worst && (b.Listed() || b.IsSeed()) {
			candidates = append(candidates, b)
		}
	}
	rank := func(b *Broker) uint64 {
		class := uint64(b.Health) << 2
		if b.monitor.suspected.Load() {
			class = uint64(Silent) << 2
		}
		if b.IsSeed() {
			class |= 1
		}
		const golden = 0x9e3779b1 // scatters consecutive numbers
		return class<<32 | uint64((uint32(b.ID)*golden^spread)*golden)
	}
	slices.SortFunc(candidates, func(a, b *Broker) int { return cmp.Compare(rank(a), rank(b)) })
	return candidates
}

// Versions returns the answers to ApiVersions that a new client must fit: those
// of the listed brokers, or else of the seeds. A silent broker keeps its last.
func (s *Snapshot) Versions() []*kmsg.ApiVersionsResponse {
	var listed, others []*kmsg.ApiVersionsResponse
	for i := range s.Brokers {
		switch b := &s.Brokers[i]; {
		case b.Versions == nil:
		case b.Listed():
			listed = append(listed, b.Versions)
		default:
			others = append(others, b.Versions)
		}
	}
	if listed != nil {
		return listed
	}
	return others
}
