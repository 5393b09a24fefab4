package route

import (
	"slices"
	"testing"
	"time"

	"culvert/internal/clock"
)

func TestResend(t *testing.T) {
	for name, c := range map[string]struct {
		facts Facts
		want  bool
	}{
		"a write that never left":              {Facts{}, true},
		"a write that left":                    {Facts{Sent: true}, false},
		"a read or idempotent batch that left": {Facts{Sent: true, Repeatable: true}, true},
		"a write refused under acks=1":         {Facts{Sent: true, Refused: true}, true},
		"a write refused under acks=all":       {Facts{Sent: true, Refused: true, RefusalProvesNothing: true}, false},
		"the same, but idempotent":             {Facts{Sent: true, Refused: true, RefusalProvesNothing: true, Repeatable: true}, true},
	} {
		if got := Resend(c.facts); got != c.want {
			t.Errorf("%s: resend is %v, want %v", name, got, c.want)
		}
	}
}

func TestBackoffStartsAtOnceAndIsBounded(t *testing.T) {
	var b Backoff
	var pauses []time.Duration
	start := clock.Now()
	now := start
	for ; !b.Exhausted(now); now = b.NotBefore {
		b.Failed(now)
		pauses = append(pauses, b.NotBefore.Sub(now))
	}
	if pauses[0] != 0 || !slices.IsSorted(pauses) || slices.Max(pauses) != maxPause || now.Sub(start) > RetryFor+maxPause {
		t.Errorf("pauses %v", pauses)
	}
}
