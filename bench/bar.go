package main

import (
	"fmt"
	"math"
	"strconv"
)

// A metric is one kind of figure.
type metric struct {
	name, unit string
	// rate says that more is better.
	rate bool
}

var (
	cpuPerGiB     = metric{name: "CPU per GiB", unit: "ms"}
	cpuPerRequest = metric{name: "CPU per request", unit: "µs"}
	cpuPerRound   = metric{name: "CPU per round", unit: "ms"}
	throughput    = metric{name: "throughput", unit: "MiB/s", rate: true}
	requestRate   = metric{name: "requests", unit: "1/s", rate: true}
	medianDelay   = metric{name: "median delay", unit: "ms"}
	resident      = metric{name: "resident memory", unit: "MiB"}
	peakResident  = metric{name: "peak memory", unit: "MiB"}
)

// A bar compares the median of one column with that of another.
type bar struct {
	metric metric
	// Without a baseline the subject's own figure is judged.
	subject, baseline string
	// difference compares by subtraction in place of division.
	difference bool
	// Zero stands for none.
	limit, stretch float64
}

// figure returns what the bar judges, unless one of its columns did not run.
func (b bar) figure(r result) (float64, bool) {
	subject, baseline := r.values(b.subject, b.metric), r.values(b.baseline, b.metric)
	switch {
	case len(subject) == 0 || len(baseline) == 0 && b.baseline != "":
		return 0, false
	case b.baseline == "":
		return median(subject), true
	case b.difference:
		return median(subject) - median(baseline), true
	}
	return median(subject) / median(baseline), true
}

func (b bar) format(v float64) string {
	switch {
	case b.baseline == "":
		return number(v) + " " + b.metric.unit
	case b.difference:
		return fmt.Sprintf("%+.2f %s", v, b.metric.unit)
	}
	return fmt.Sprintf("%.2f×", v)
}

func (b bar) formatTarget(v float64) string {
	if v == 0 {
		return ""
	}
	return b.format(v)
}

func (b bar) verdict(v float64) string {
	reaches := func(target float64) bool { return b.metric.rate && v >= target || !b.metric.rate && v <= target }
	switch {
	case b.stretch != 0 && reaches(b.stretch):
		return "stretch met"
	case b.limit == 0:
		return ""
	case reaches(b.limit):
		return "met"
	}
	return fmt.Sprintf("**missed by %s%%**", number(100*math.Abs(v-b.limit)/b.limit))
}

// number gives three significant digits, or all those before the point.
func number(v float64) string {
	decimals := 0
	for size := math.Abs(v); size != 0 && size < 99.95 && decimals < 3; size *= 10 {
		decimals++
	}
	return strconv.FormatFloat(v, 'f', decimals, 64)
}
