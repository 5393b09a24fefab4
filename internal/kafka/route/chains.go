package route

import (
	"maps"

	"culvert/internal/kafka/api"
)

// keptChains is how many chains stay for reuse after they have emptied, until
// the next look at deadlines.
const keptChains = 32 << 10

// chainTable finds the chain of a Target. It goes by topic first, because a map
// with the whole Target for a key outgrows the processor's cache in a wide request.
type chainTable struct {
	byTopic map[api.Target]map[int32]*chain
	size    int
}

func withoutPartition(target api.Target) api.Target {
	target.Partition = 0
	return target
}

// get returns a target's chain, and whether it had to be made.
func (t *chainTable) get(target api.Target) (ch *chain, made bool) {
	partitions := t.byTopic[withoutPartition(target)]
	if ch = partitions[target.Partition]; ch != nil {
		return ch, false
	}
	if t.byTopic == nil {
		t.byTopic = map[api.Target]map[int32]*chain{}
	}
	if partitions == nil {
		partitions = map[int32]*chain{}
		t.byTopic[withoutPartition(target)] = partitions
	}
	ch = new(chain)
	partitions[target.Partition] = ch
	t.size++
	return ch, true
}

// tidy drops an item's chain if it is empty and one too many.
func (t *chainTable) tidy(it *item) {
	if t.size <= keptChains || !it.chain.empty() {
		return
	}
	if partitions := t.byTopic[withoutPartition(it.Target)]; partitions[it.Target.Partition] == it.chain {
		t.size--
		if delete(partitions, it.Target.Partition); len(partitions) == 0 {
			delete(t.byTopic, withoutPartition(it.Target))
		}
	}
}

func (t *chainTable) dropEmpty() {
	t.size = 0
	maps.DeleteFunc(t.byTopic, func(_ api.Target, partitions map[int32]*chain) bool {
		maps.DeleteFunc(partitions, func(_ int32, ch *chain) bool { return ch.empty() })
		t.size += len(partitions)
		return len(partitions) == 0
	})
	if t.size == 0 {
		t.byTopic = nil // a map never shrinks
	}
}
