package main

import (
	"cmp"
	"fmt"
	"runtime"
	"slices"
	"testing"
	"time"
)

// A group is the rows of one table.
type group struct {
	name    string
	repeats int
	// prepare, if set, starts what the rows share.
	prepare func(t *testing.T)
	rows    []row
}

// A row is one workload, run in several ways.
type row struct {
	name, title string
	// repeats, if set, overrides the group's.
	repeats int
	// prepare, if set, starts what the columns share.
	prepare func(t *testing.T)
	columns []column
	// metrics are those of a sample that the table shows.
	metrics []metric
	bars    []bar
}

// A column is one way to run a workload. Each trial is a call of run.
type column struct {
	name string
	run  func(t *testing.T) sample
}

// A sample is what one trial measured.
type sample map[metric]float64

// A result holds the trials of a row, by the name of their column.
type result struct {
	row
	samples map[string][]sample
}

func run(t *testing.T, groups []group) {
	ran := false
	for _, g := range groups {
		whole := len(g.rows)
		g.rows = slices.DeleteFunc(g.rows, func(r row) bool { return !options.rows.MatchString(g.name + "/" + r.name) })
		if len(g.rows) == 0 {
			continue
		}
		ran = true
		var results []result
		passed := t.Run(g.name, func(t *testing.T) { results = g.measure(t) })
		if passed && results != nil && options.write && len(g.rows) == whole && options.paths.String() == "" {
			publish(t, g, results)
		}
	}
	if !ran {
		t.Fatalf("no row matches %q; -list shows them", &options.rows)
	}
}

func (g group) measure(t *testing.T) []result {
	if g.prepare != nil {
		g.prepare(t)
	}
	var results []result
	for _, r := range g.rows {
		r.repeats = cmp.Or(options.repeats, r.repeats, g.repeats)
		start := time.Now()
		t.Run(r.name, func(t *testing.T) {
			measured := r.measure(t)
			results = append(results, measured)
			fmt.Printf("%s/%s took %.0f s\n%s\n", g.name, r.name, time.Since(start).Seconds(), tables([]result{measured}))
		})
	}
	return results
}

// measure runs the columns in turn, starting each round one further on, so
// that neither a drift of the machine nor a place in the order favours one.
func (r row) measure(t *testing.T) result {
	r.columns = slices.DeleteFunc(r.columns, func(c column) bool { return !options.paths.MatchString(c.name) })
	if r.prepare != nil {
		r.prepare(t)
	}
	measured := result{r, map[string][]sample{}}
	for round := range r.repeats {
		for i := range r.columns {
			c := r.columns[(round+i)%len(r.columns)]
			runtime.GC()
			if !t.Run(c.name, func(t *testing.T) { measured.samples[c.name] = append(measured.samples[c.name], c.run(t)) }) {
				t.FailNow()
			}
		}
	}
	return measured
}

// values returns what the trials of a column measured, in ascending order.
func (r result) values(column string, m metric) []float64 {
	var values []float64
	for _, s := range r.samples[column] {
		if v, ok := s[m]; ok {
			values = append(values, v)
		}
	}
	slices.Sort(values)
	return values
}

// quantile interpolates in values, which are sorted and not empty.
func quantile(values []float64, q float64) float64 {
	at := q * float64(len(values)-1)
	below := int(at)
	above := min(below+1, len(values)-1)
	return values[below] + (at-float64(below))*(values[above]-values[below])
}

func median(values []float64) float64 { return quantile(values, 0.5) }
