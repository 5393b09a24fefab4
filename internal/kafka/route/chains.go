package route

import (
	"maps"

	"culvert/internal/clock"
	"culvert/internal/kafka/api"
)

const (
	pageChains = 16
	// keptPages is how many pages stay after they have emptied, until dropIdle finds them idle.
	keptPages = 4 << 10
)

// chainTable finds the chain of a Target. Neighbouring partitions share a page,
// because with an entry each the map outgrows the processor's cache in a wide request.
type chainTable struct {
	first  *page // It stays. Most connections need no other, and so no map and no tidying.
	others map[api.Target]*page
}

type page struct {
	key    api.Target
	chains [pageChains]*chain
}

func pageKey(target api.Target) api.Target {
	target.Partition &^= pageChains - 1
	return target
}

// isIdleSince reports whether the page has no work, and no batch that was stored after then.
// It does without slices.ContainsFunc: inlined into dropIdle, that crashes Go 1.26's compiler in a build for fuzzing.
func (p *page) isIdleSince(then clock.Instant) bool {
	for _, ch := range &p.chains {
		if ch != nil && (!ch.empty() || ch.stored.at.After(then)) {
			return false
		}
	}
	return true
}

// get returns a target's chain, and whether it had to be made.
func (t *chainTable) get(target api.Target) (ch *chain, made bool) {
	key, p := pageKey(target), t.first
	if p == nil || p.key != key {
		p = t.others[key]
	}
	if p == nil {
		p = t.addPage(key)
	}
	entry := &p.chains[target.Partition&(pageChains-1)]
	made = *entry == nil
	if made {
		*entry = new(chain)
	}
	return *entry, made
}

func (t *chainTable) addPage(key api.Target) *page {
	p := &page{key: key}
	switch {
	case t.first == nil:
		t.first = p
	case t.others == nil:
		t.others = map[api.Target]*page{key: p}
	default:
		t.others[key] = p
	}
	return p
}

// trim drops a target's page if it is empty and one too many.
func (t *chainTable) trim(target api.Target) {
	if len(t.others) <= keptPages {
		return
	}
	if p := t.others[pageKey(target)]; p != nil && p.isIdleSince(clock.Never) {
		delete(t.others, p.key)
	}
}

func (t *chainTable) dropIdle(since clock.Instant) {
	maps.DeleteFunc(t.others, func(_ api.Target, p *page) bool { return p.isIdleSince(since) })
	if len(t.others) == 0 {
		t.others = nil // A map never shrinks.
	}
}
