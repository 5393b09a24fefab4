package topology

import (
	"sync"
	"sync/atomic"
)

const (
	// generationBytes bounds each of the two generations of coordinators, of which
	// one takes keyBytes beside its name.
	generationBytes = 4 << 20
	keyBytes        = 200
	// MaxLookupBytes is what the keys of one lookup may take, by CoordinatorKey.Bytes.
	// They are then sure to be remembered until they have been used.
	MaxLookupBytes = generationBytes / 8
)

// CoordinatorKey is a group or a transactional id, with the type that
// FindCoordinator gives it.
type CoordinatorKey struct {
	Type int8
	Key  string
}

// Bytes estimates what it takes to remember the key.
func (k CoordinatorKey) Bytes() int { return keyBytes + len(k.Key) }

// coordinators remembers the keys that are in use. When the young generation is
// full it replaces the old, and a key that is read is young again. So a client that
// names ever new keys costs a fixed amount, and leaves others their routes.
type coordinators struct {
	generations atomic.Pointer[generations]
}

type generations struct {
	young, old *sync.Map
	bytes      atomic.Int64 // So many have gone into young.
}

func (c *coordinators) forgetCoordinators() {
	c.generations.Store(&generations{young: new(sync.Map), old: new(sync.Map)})
}

// Coordinator returns a key's coordinator. It reports false when that must be
// looked up.
func (c *coordinators) Coordinator(key CoordinatorKey) (int32, bool) {
	g := c.generations.Load()
	if id, known := g.young.Load(key); known {
		return id.(int32), true
	}
	id, known := g.old.Load(key)
	if !known {
		return 0, false
	}
	c.setCoordinator(key, id.(int32))
	return id.(int32), true
}

func (c *coordinators) setCoordinator(key CoordinatorKey, id int32) {
	g := c.generations.Load()
	_, replaced := g.young.Swap(key, id)
	g.old.Delete(key)
	if replaced {
		return
	}
	bytes := g.bytes.Add(int64(key.Bytes()))
	if bytes > generationBytes {
		c.generations.CompareAndSwap(g, &generations{young: new(sync.Map), old: g.young})
	}
}

// CoordinatorRefused notes that a broker denied coordinating a key.
func (c *coordinators) CoordinatorRefused(key CoordinatorKey, by int32) {
	g := c.generations.Load()
	g.young.CompareAndDelete(key, by)
	g.old.CompareAndDelete(key, by)
}
