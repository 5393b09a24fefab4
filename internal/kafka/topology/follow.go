package topology

import "context"

// Follow calls report each time that finding gives a new text other than "",
// until ctx ends.
func (t *Topology) Follow(ctx context.Context, finding func(*Snapshot) string, report func(string)) {
	for last := ""; ctx.Err() == nil; {
		s := t.Snapshot()
		found := finding(s)
		if found != last && found != "" {
			report(found)
		}
		last = found
		select {
		case <-s.changed:
		case <-ctx.Done():
		}
	}
}
