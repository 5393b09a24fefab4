package chaos

import (
	"math/bits"
	"math/rand/v2"
	"slices"
	"testing"

	"culvert/test/clients"
)

const (
	// copies is how many producers of each kind take each route. Two routes' can
	// be dealt in 70 ways, so it takes two turns to tell a fault from luck.
	copies = 4
	// inFlight is the number of records that a race may cost a producer before
	// it counts against Culvert: one for each partition.
	inFlight = clients.WriterPartitions
	// A difference whose chance is below suspicious calls for another turn, and
	// one below unlikely is not put down to luck.
	suspicious, unlikely = 1.0 / 20, 1.0 / 4000
)

// The two sides of a sample.
const (
	throughCulvert = iota
	direct
)

// sample is one harm to one kind of producer in one turn, in records, by side and copy.
type sample [2][copies]int

func (s sample) total(side int) (records int) {
	for _, n := range s[side] {
		records += n
	}
	return records
}

// chance is a permutation test. If the routes were equally good, each count
// could as well have come from the other route in its turn. It returns the share
// of all such dealings that give Culvert at least the harm that it had.
func chance(turns []sample) float64 {
	observed, totals := 0, map[int]float64{0: 1}
	for _, turn := range turns {
		for i, n := range turn[throughCulvert] {
			turn[throughCulvert][i] = max(0, n-inFlight)
		}
		observed += turn.total(throughCulvert)
		next := map[int]float64{}
		for harm, share := range dealings(turn) {
			for earlier, earlierShare := range totals {
				next[earlier+harm] += earlierShare * share
			}
		}
		totals = next
	}
	var atLeast float64
	for total, share := range totals {
		if total >= observed {
			atLeast += share
		}
	}
	return atLeast
}

// dealings gives Culvert half of a turn's counts in every possible way, and
// returns how often each total comes up.
func dealings(turn sample) map[int]float64 {
	counts, shares, ways := slices.Concat(turn[throughCulvert][:], turn[direct][:]), map[int]float64{}, 0.0
	for hand := range uint(1) << len(counts) {
		if bits.OnesCount(hand) != copies {
			continue
		}
		total := 0
		for i, n := range counts {
			total += n * int(hand>>i&1)
		}
		shares[total]++
		ways++
	}
	for total := range shares {
		shares[total] /= ways
	}
	return shares
}

// promised tells whether Kafka rules a harm out, whatever fails.
func promised(mode clients.Mode, h clients.Harm) bool {
	return h == clients.Lost && mode != clients.AcksNone || h != clients.Undelivered && mode == clients.Idempotent
}

// evidence is one harm to one kind of producer in one view, over some turns.
type evidence struct {
	// Strict samples leave no race to lose, and raced ones do.
	strict, raced []sample
}

func (e evidence) with(s sample, strict bool) evidence {
	if strict {
		return evidence{append(e.strict, s), e.raced}
	}
	return evidence{e.strict, append(e.raced, s)}
}

func (e evidence) total(side int) (records int) {
	for _, s := range slices.Concat(e.strict, e.raced) {
		records += s.total(side)
	}
	return records
}

// chance is that of such evidence if Culvert is no worse than direct.
func (e evidence) chance() float64 {
	if slices.ContainsFunc(e.strict, func(s sample) bool { return s.total(throughCulvert) > s.total(direct) }) {
		return 0
	}
	return chance(e.raced)
}

func TestChanceTellsLuckFromAFault(t *testing.T) {
	one, most, all := sample{{1, 1, 1, 1}, {}}, sample{{9, 9, 9}, {}}, sample{{24, 25, 22, 26}, {1, 0, 2, 1}}
	for name, c := range map[string]struct {
		evidence
		atLeast, below float64
	}{
		"no harm":                       {evidence{raced: []sample{{}}}, suspicious, 2},
		"a record in flight, for all":   {evidence{raced: []sample{one, one, one}}, suspicious, 2},
		"one whole backlog":             {evidence{raced: []sample{{{300}, {}}, {}, {}}}, suspicious, 2},
		"direct is worse":               {evidence{raced: []sample{{{}, {30, 30, 30, 30}}}}, suspicious, 2},
		"every producer, once":          {evidence{raced: []sample{all}}, unlikely, suspicious},
		"every producer, twice":         {evidence{raced: []sample{all, all}}, 0, unlikely},
		"most producers, in four turns": {evidence{raced: []sample{most, most, most, most}}, 0, unlikely},
		"one record, without a race":    {evidence{strict: []sample{{{1}, {}}}}, 0, unlikely},
	} {
		if p := c.chance(); p < c.atLeast || p >= c.below {
			t.Errorf("%s: the chance is %g", name, p)
		}
	}
}

func TestChanceAcquitsEqualRoutes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 1000 {
		turns := make([]sample, 3)
		for turn := range turns {
			for i := range 2 * copies {
				turns[turn][i%2][i/2] = []int{0, 0, 1, 2, 40, 300}[random.IntN(6)]
			}
		}
		if p := chance(turns); p < unlikely {
			t.Errorf("%v has the chance %g", turns, p)
		}
	}
}
