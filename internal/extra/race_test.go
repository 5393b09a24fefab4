package extra

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestRace(t *testing.T) {
	// A runner takes its time whatever the context says, so that a loser has something to discard.
	type runner struct {
		name  string
		takes time.Duration
		fails bool
	}
	const headStart = 10 * time.Second
	for name, c := range map[string]struct {
		runners   []runner
		want      string
		took      time.Duration
		discarded []string
	}{
		"a quick first runs alone":      {[]runner{{"a", time.Second, false}, {"b", 0, false}}, "a", time.Second, nil},
		"a failure starts the next":     {[]runner{{"a", time.Second, true}, {"b", time.Second, false}}, "b", 2 * time.Second, nil},
		"a slow first is overtaken":     {[]runner{{"a", time.Minute, false}, {"b", time.Second, false}}, "b", time.Minute, []string{"a"}},
		"the first failure is reported": {[]runner{{"a", time.Second, true}, {"b", time.Second, true}}, "a failed", 2 * time.Second, nil},
		"nobody runs":                   {nil, errNoCandidate.Error(), 0, nil},
	} {
		synctest.Test(t, func(t *testing.T) {
			var discarded []string
			start := time.Now()
			got, err := Race(t.Context(), nil, c.runners, headStart, func(_ context.Context, r runner) (string, error) {
				time.Sleep(r.takes)
				if r.fails {
					return "", errors.New(r.name + " failed")
				}
				return r.name, nil
			}, func(loser string) { discarded = append(discarded, loser) })
			if err != nil {
				got = err.Error()
			}
			if took := time.Since(start); got != c.want || took != c.took || !slices.Equal(discarded, c.discarded) {
				t.Errorf("%s: got %q after %v and discarded %v", name, got, took, discarded)
			}
		})
	}
}
