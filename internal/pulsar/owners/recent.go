package owners

import (
	"hash/maphash"
	"time"
)

const (
	maxRecent = 1 << 15
	// recentSpan exceeds the longest pause between a client's attempts.
	recentSpan = 2 * time.Minute
)

// key is a hash, so that long names cost nothing to remember.
type key uint64

var keySeed = maphash.MakeSeed()

func keyOf[T comparable](value T) key { return key(maphash.Comparable(keySeed, value)) }

// recent remembers each value for recentSpan, or until between one and two
// times maxRecent newer ones have come. The zero value is empty.
type recent[V any] struct {
	newer, older map[key]dated[V]
	turned       time.Time // At this time newer was empty.
}

type dated[V any] struct {
	value V
	at    time.Time
}

func (r *recent[V]) put(k key, value V) {
	if len(r.newer) >= maxRecent || time.Since(r.turned) > recentSpan {
		r.newer, r.older, r.turned = map[key]dated[V]{}, r.newer, time.Now()
	}
	r.newer[k] = dated[V]{value, time.Now()}
}

func (r *recent[V]) get(k key) (entry dated[V], ok bool) {
	entry, ok = r.newer[k]
	if !ok {
		entry = r.older[k]
	}
	if time.Since(entry.at) > recentSpan {
		return dated[V]{}, false
	}
	return entry, true
}

func (r *recent[V]) forget(k key) {
	delete(r.newer, k)
	delete(r.older, k)
}
