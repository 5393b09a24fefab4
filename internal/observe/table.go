package observe

import (
	"maps"
	"sync"
	"sync/atomic"
)

// table is a bounded map of counters that is read without a lock. Keys are
// few and never leave, so each new one replaces the map with a longer copy.
type table[K comparable, V any] struct {
	entries  atomic.Pointer[map[K]*V]
	grow     sync.Mutex
	overflow V
}

// all returns a map that nobody writes to.
func (t *table[K, V]) all() map[K]*V {
	if entries := t.entries.Load(); entries != nil {
		return *entries
	}
	return nil
}

// get returns the value for key, or overflow once limit other keys have one.
func (t *table[K, V]) get(key K, limit int) *V {
	if value := t.find(key, limit); value != nil {
		return value
	}
	t.grow.Lock()
	defer t.grow.Unlock()
	if value := t.find(key, limit); value != nil {
		return value
	}
	longer := map[K]*V{key: new(V)}
	maps.Copy(longer, t.all())
	t.entries.Store(&longer)
	return longer[key]
}

func (t *table[K, V]) find(key K, limit int) *V {
	entries := t.all()
	value := entries[key]
	if value == nil && len(entries) >= limit {
		return &t.overflow
	}
	return value
}
