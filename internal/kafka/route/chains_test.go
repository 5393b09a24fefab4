package route

import (
	"math"
	"testing"

	"culvert/internal/kafka/api"
	"culvert/internal/kafka/wire"
)

func partition(topic string, n int32) api.Target {
	return api.Target{Route: api.Leader, TopicPartition: wire.TopicPartition{Topic: wire.Topic{Name: topic}, Partition: n}}
}

func TestEachTargetHasAChainOfItsOwn(t *testing.T) {
	table, chains := chainTable{}, map[api.Target]*chain{}
	for _, topic := range []string{"a", "b"} {
		for _, n := range []int32{math.MinInt32, -pageChains, -1, 0, 1, pageChains - 1, pageChains, math.MaxInt32} {
			ch, made := table.get(partition(topic, n))
			if chains[partition(topic, n)] = ch; !made {
				t.Errorf("%s/%d got another's chain", topic, n)
			}
		}
	}
	for target, first := range chains {
		if ch, _ := table.get(target); ch != first {
			t.Errorf("%v has a second chain", target)
		}
	}
}

func TestOnlyPagesWithoutWorkAreDropped(t *testing.T) {
	table := chainTable{}
	busy, _ := table.get(partition("a", keptPages*pageChains+1))
	busy.failing = 1
	for n := int32(0); n < 2*keptPages*pageChains; n += pageChains {
		table.get(partition("a", n))
		table.trim(partition("a", n))
	}
	if len(table.others) != keptPages {
		t.Errorf("%d pages are kept beside the first, want %d", len(table.others), keptPages)
	}
	table.dropIdle(0)
	if ch, _ := table.get(partition("a", keptPages*pageChains+1)); ch != busy || len(table.others) != 0 {
		t.Errorf("%d pages are left beside the first, which has the busy chain", len(table.others))
	}
}

func TestAPageStaysUntilItsLastBatchIsOld(t *testing.T) {
	table := chainTable{}
	table.get(partition("first", 0))
	ch, _ := table.get(partition("second", 0))
	ch.stored.at = 100
	if table.dropIdle(99); len(table.others) != 1 {
		t.Error("a page with a recent batch was dropped")
	}
	if table.dropIdle(100); table.others != nil {
		t.Error("a page with only an old batch was kept")
	}
}
