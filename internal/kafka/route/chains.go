package route

import (
	"maps"

	"culvert/internal/kafka/api"
)

const (
	pageChains = 16
	// keptPages is how many pages stay for reuse after they have emptied, for
	// up to tidyEvery.
	keptPages = 4 << 10
)

// chainTable finds the chain of a Target. Neighbouring partitions share an entry,
// because with one each the map outgrows the processor's cache in a wide request.
type chainTable map[api.Target]*page

type page [pageChains]*chain

func pageOf(target api.Target) api.Target {
	target.Partition &^= pageChains - 1
	return target
}

// empty does without slices.ContainsFunc: inlined into dropEmpty, that crashes
// Go 1.26's compiler in a build for fuzzing.
func (p *page) empty() bool {
	for _, ch := range p {
		if ch != nil && !ch.empty() {
			return false
		}
	}
	return true
}

// get returns a target's chain, and whether it had to be made.
func (t chainTable) get(target api.Target) (ch *chain, made bool) {
	p := t[pageOf(target)]
	if p == nil {
		p = new(page)
		t[pageOf(target)] = p
	}
	entry := &p[target.Partition&(pageChains-1)]
	made = *entry == nil
	if made {
		*entry = new(chain)
	}
	return *entry, made
}

// tidy drops a target's page if it is empty and one too many.
func (t chainTable) tidy(target api.Target) {
	if len(t) <= keptPages {
		return
	}
	if p := t[pageOf(target)]; p != nil && p.empty() {
		delete(t, pageOf(target))
	}
}

func (t *chainTable) dropEmpty() {
	maps.DeleteFunc(*t, func(_ api.Target, p *page) bool { return p.empty() })
	if len(*t) == 0 {
		*t = chainTable{} // a map never shrinks
	}
}
