package sim

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"culvert/internal/kafka"
	"culvert/internal/kafka/kafkatest"
)

const (
	// crowded has cuts and moves, among neighbours that use up crowdedBudget.
	crowded       climate = "crowded"
	crowdedBudget         = 16 << 20
)

// Each run ends with kafkatest's check that the budget is whole.
func TestSimulationAmongNeighbours(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+uint64(max(*runs/5, 1)); seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			w := simulate(t, seed, crowded, kafka.Options{})
			if violations := w.model.violations; len(violations) > 0 {
				t.Error(strings.Join(violations[:min(len(violations), 10)], "\n"))
			}
			if budgets := w.proxy.Options.Budgets; budgets.Requests.Waited() == 0 || budgets.Responses.Waited() == 0 {
				t.Error("the neighbours did not use up the budget")
			}
		})
	}
}

// addNeighbours brings in one of a random kind after another. They all leave with the load.
func (w *world) addNeighbours(neighbours *kafkatest.Neighbours, random *rand.Rand) {
	defer neighbours.Leave()
	kinds := slices.Sorted(maps.Keys(neighbours.Kinds))
	w.every(400*time.Millisecond, random, func() { neighbours.Add(pick(random, kinds...)) })
}
