package topology

import (
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/clock"
	"culvert/internal/kafka/wire"
)

// maxRoutes bounds the topics that are remembered.
// A full table is emptied and fills again with what is in use.
const maxRoutes = 200_000

// table is a map that readers do not lock.
type table[K comparable, V any] struct {
	entries sync.Map
	stored  atomic.Int32
}

func (t *table[K, V]) get(key K) (V, bool) {
	entry, ok := t.entries.Load(key)
	value, _ := entry.(V)
	return value, ok
}

func (t *table[K, V]) put(key K, value V) {
	_, replaced := t.entries.Swap(key, value)
	if !replaced {
		t.stored.Add(1)
	}
	if t.stored.Load() > maxRoutes {
		t.clear()
		t.entries.Store(key, value)
	}
}

func (t *table[K, V]) clear() {
	t.stored.Store(0)
	t.entries.Clear()
}

type routes struct {
	byName table[string, *topic]
	byID   table[[16]byte, *topic]
	coordinators
}

func (r *routes) forgetRoutes() {
	r.byName.clear()
	r.byID.clear()
	r.forgetCoordinators()
}

type topic struct {
	wire.Topic
	leaders []atomic.Uint64 // They are packed, and stand by partition.
	learned clock.Atomic    // A broker last described it then.
}

// forgotten marks a route that a broker has refused. It is no leader's id.
const forgotten = NoBroker - 1

func pack(l wire.Leader) uint64   { return uint64(uint32(l.ID))<<32 | uint64(uint32(l.Epoch)) }
func unpack(v uint64) wire.Leader { return wire.Leader{ID: int32(v >> 32), Epoch: int32(v)} }

var noRoute = pack(wire.Leader{ID: forgotten, Epoch: -1})

func (r *routes) topic(name wire.Topic) (*topic, bool) {
	if name.Name != "" {
		return r.byName.get(name.Name)
	}
	return r.byID.get(name.ID)
}

func (r *routes) route(p wire.TopicPartition) *atomic.Uint64 {
	if t, ok := r.topic(p.Topic); ok && p.Partition >= 0 && int(p.Partition) < len(t.leaders) {
		return &t.leaders[p.Partition]
	}
	return nil
}

// TopicName returns a topic's name, or "" for an id that is not known.
func (r *routes) TopicName(name wire.Topic) string {
	if name.Name == "" {
		if t, ok := r.byID.get(name.ID); ok {
			return t.Name
		}
	}
	return name.Name
}

// Leader returns a partition's leader, whose ID is NoBroker when it has none.
// It reports false when the route must be looked up.
func (r *routes) Leader(p wire.TopicPartition) (wire.Leader, bool) {
	if route := r.route(p); route != nil {
		leader := unpack(route.Load())
		return leader, leader.ID != forgotten
	}
	return wire.NoLeader, false
}

// LearnedAt returns when a broker last described a topic to any client.
func (r *routes) LearnedAt(name wire.Topic) clock.Instant {
	if t, ok := r.topic(name); ok {
		return t.learned.Load()
	}
	return 0
}

// LeaderRefused notes that a broker denied leading a partition, or the epoch.
// A hint in its answer (KIP-951) spares the next request a lookup.
func (r *routes) LeaderRefused(p wire.TopicPartition, by int32, hint wire.Leader) {
	route := r.route(p)
	if route == nil {
		return
	}
	if old := route.Load(); hint.ID >= 0 && hint.Epoch > unpack(old).Epoch {
		learnLeader(route, hint)
	} else if unpack(old).ID == by {
		route.CompareAndSwap(old, noRoute)
	}
}

// learnLeader keeps the highest epoch, because brokers lag differently.
func learnLeader(route *atomic.Uint64, leader wire.Leader) {
	for {
		old := route.Load()
		known := unpack(old)
		newer := leader.Epoch >= known.Epoch
		if leader.Epoch < 0 { // an old version of Metadata, which has no epochs
			newer = leader.ID != known.ID
		}
		if !newer || leader == known {
			return
		}
		swapped := route.CompareAndSwap(old, pack(leader))
		if swapped {
			return
		}
	}
}

func (r *routes) learnTopic(m *kmsg.MetadataResponseTopic, brokers *Snapshot) {
	name := wire.Topic{Name: *m.Topic, ID: m.TopicID}
	hasID := name.ID != [16]byte{}
	t, _ := r.byName.get(name.Name)
	if t != nil && hasID && t.ID != name.ID {
		// A new topic under an old name starts its epochs again.
		r.byID.entries.Delete(t.ID)
		t = nil
	}
	if t == nil || len(t.leaders) < len(m.Partitions) {
		grown := &topic{Topic: name, leaders: make([]atomic.Uint64, len(m.Partitions))}
		for i := range grown.leaders {
			grown.leaders[i].Store(noRoute)
			if t != nil && i < len(t.leaders) {
				grown.Topic = t.Topic
				grown.leaders[i].Store(t.leaders[i].Load())
			}
		}
		t = grown
		r.byName.put(t.Name, t)
	}
	if known, _ := r.byID.get(t.ID); known != t && t.ID != [16]byte{} {
		r.byID.put(t.ID, t)
	}
	t.learned.Store(clock.Now())
	for i := range m.Partitions {
		p := &m.Partitions[i]
		if p.Partition < 0 || int(p.Partition) >= len(t.leaders) {
			continue
		}
		route, leader := &t.leaders[p.Partition], wire.Leader{ID: max(p.Leader, NoBroker), Epoch: p.LeaderEpoch}
		if !hasID && !brokers.Usable(unpack(route.Load()).ID) {
			// A lower epoch may be that of a new topic under the old name, and no
			// broker is there to refuse the old route.
			route.Store(pack(leader))
		} else {
			learnLeader(route, leader)
		}
	}
}

// Leadership is how many known partitions a broker leads, and of which topics.
type Leadership struct {
	Partitions int
	Topics     []string
}

// Leaderships returns that of each broker, and under NoBroker what has no leader.
func (r *routes) Leaderships() map[int32]Leadership {
	all := make(map[int32]Leadership)
	for _, entry := range r.byName.entries.Range {
		t := entry.(*topic)
		for i := range t.leaders {
			id := unpack(t.leaders[i].Load()).ID
			l := all[id]
			if len(l.Topics) == 0 || l.Topics[len(l.Topics)-1] != t.Name {
				l.Topics = append(l.Topics, t.Name)
			}
			all[id] = Leadership{l.Partitions + 1, l.Topics}
		}
	}
	return all
}
