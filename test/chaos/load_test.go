package chaos

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"culvert/test/clients"
)

func (r *run) startLoads(t *testing.T) {
	for _, route := range r.routes {
		route.load = clients.StartLoad(t, r.kafka, route.bootstrap)
	}
	r.awaitLoads(t)
}

func (r *run) awaitLoads(t *testing.T) {
	t.Helper()
	for _, route := range r.routes {
		if route.load != nil {
			route.load.AwaitProgress(t)
		}
	}
}

// judgeLoads compares what the applications have seen since a fault began.
func (r *run) judgeLoads(t *testing.T, f fault, start time.Time) {
	seen := map[*route]clients.Experience{}
	for _, route := range r.routes {
		seen[route] = route.load.Since(start)
	}
	row := []string{
		f.name,
		r.cell(func(route *route) any { return len(seen[route].Errors) }),
		r.cell(func(route *route) any { return seen[route].Revocations }),
	}
	for _, event := range []string{"acknowledged", "committed", "read"} {
		row = append(row, r.cell(func(route *route) any { return fmt.Sprintf("%.1f", seen[route].Longest[event].Seconds()) }))
	}
	r.loadRows = append(r.loadRows, row)

	control := seen[r.direct()]
	for _, route := range r.views() {
		if len(seen[route].Errors) > 0 && len(control.Errors) == 0 {
			t.Errorf("%s: the application saw errors, and the direct one none:\n%s", route.name, strings.Join(slices.Compact(seen[route].Errors), "\n"))
		}
		if seen[route].Revocations > 0 && control.Revocations == 0 && !f.cutsAll {
			t.Errorf("%s: the consumer lost its partitions, and the direct one did not:\n%s", route.name, route.load.Rejoins())
		}
	}
}

// finishLoads checks each application's records, and returns a table of them.
func (r *run) finishLoads(t *testing.T) [][]string {
	rows := [][]string{{"Route", "Stored once, in order, and read", "Aborted and never read", "Outcome unknown", "Read twice"}}
	for _, route := range r.routes {
		a := route.load.Finish(t)
		rows = append(rows, []string{route.name, fmt.Sprint(a.Stored), fmt.Sprint(a.Aborted), fmt.Sprint(a.Unknown), fmt.Sprint(a.Reread)})
	}
	return rows
}
