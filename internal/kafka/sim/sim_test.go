package sim

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"

	"culvert/internal/kafka"
	"culvert/internal/kafka/kafkatest"
	"culvert/internal/kafka/route"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the seed of the first run")
	runs      = flag.Int("runs", kafkatest.Many(20), "how many seeds to run")
)

func TestSimulation(t *testing.T) {
	var verdicts [refused + 1]int
	faults := 0
	for seed := *firstSeed; seed < *firstSeed+uint64(*runs); seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			climate := []climate{stormy, slow, stormy, lying}[seed%4]
			w := simulate(t, seed, climate, kafka.Options{})
			if violations := w.model.violations; len(violations) > 0 {
				t.Errorf("%s\nto run it again: go test ./internal/kafka/sim -seed %d -runs 1 -count 20\nthe faults of the %s climate:\n%s",
					strings.Join(violations[:min(len(violations), 10)], "\n"), seed, climate, strings.Join(w.history, "\n"))
			}
			for _, write := range w.model.writes {
				verdicts[write.verdict]++
			}
			faults += len(w.history)
		})
	}
	t.Logf("%d faults; %d records acknowledged, %d refused, %d of unknown outcome",
		faults, verdicts[acknowledged], verdicts[refused], verdicts[unknown])
	if verdicts[acknowledged] < verdicts[refused] {
		t.Error("the model was satisfied only because most writes were refused")
	}
}

func TestWrongResendRulesAreCaught(t *testing.T) {
	for name, rule := range map[string]route.ResendRule{
		"resend after any lost answer": func(f route.Facts) bool { return route.Resend(f) || !f.Refused },
		"believe every refusal":        func(f route.Facts) bool { return route.Resend(f) || f.Refused },
	} {
		t.Run(name, func(t *testing.T) {
			for seed := range uint64(20) {
				violations := simulate(t, seed, stormy, kafka.Options{Resend: rule}).model.violations
				if i := slices.IndexFunc(violations, func(v string) bool { return strings.HasPrefix(v, "duplicated") }); i >= 0 {
					t.Logf("seed %d: %s", seed, violations[i])
					return
				}
			}
			t.Error("no run found a duplicate")
		})
	}
}
