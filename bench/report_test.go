package main

import (
	"encoding/xml"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"culvert/test/harness"
)

func measured(m metric, culvert, peer []float64) result {
	r := result{
		row{title: "A & B", metrics: []metric{m}, columns: []column{{name: "Peer"}, {name: culvertName}}},
		map[string][]sample{},
	}
	for name, values := range map[string][]float64{culvertName: culvert, "Peer": peer} {
		for _, v := range values {
			r.samples[name] = append(r.samples[name], sample{m: v})
		}
	}
	return r
}

func TestTables(t *testing.T) {
	for _, c := range []struct {
		bar           bar
		culvert, peer []float64
		want          string
	}{
		{bar{metric: cpuPerGiB}, []float64{900, 0.5, 12.34}, []float64{1, 2}, "| 1.50 (1.00–2.00) | 12.3 (0.500–900) |"},
		{bar{metric: cpuPerGiB, baseline: "Peer", limit: 1, stretch: 0.7}, []float64{7, 1, 99}, []float64{10}, "| 0.70× | 1.00× | 0.70× | stretch met |"},
		{bar{metric: cpuPerGiB, baseline: "Peer", limit: 1, stretch: 0.7}, []float64{12}, []float64{10}, "| 1.20× | 1.00× | 0.70× | **missed by 20.0%** |"},
		{bar{metric: throughput, baseline: "Peer", limit: 0.9, stretch: 1}, []float64{95}, []float64{100}, "| 0.95× | 0.90× | 1.00× | met |"},
		{bar{metric: throughput, baseline: "Peer", limit: 0.9}, []float64{45}, []float64{100}, "| 0.45× | 0.90× | | **missed by 50.0%** |"},
		{bar{metric: medianDelay, baseline: "Peer", difference: true, limit: 5}, []float64{1}, []float64{1.5}, "| -0.50 ms | +5.00 ms | | met |"},
		{bar{metric: resident, limit: 75}, []float64{150}, nil, "| Culvert | 150 MiB | 75.0 MiB | | **missed by 100%** |"},
	} {
		r := measured(c.bar.metric, c.culvert, c.peer)
		c.bar.subject = culvertName
		r.bars = []bar{c.bar}
		if got := tables([]result{r}); !strings.Contains(strings.Join(strings.Fields(got), " "), c.want) {
			t.Errorf("no %q in\n%s", c.want, got)
		}
	}
}

func TestUnits(t *testing.T) {
	w := window{work: 4 * giB, elapsed: 2 * time.Second, cpu: time.Second}
	if s := w.bytes(); number(s[throughput]) != "2048" || number(s[cpuPerGiB]) != "250" {
		t.Errorf("bytes: %v", s)
	}
	w.work = 50_000
	if s := w.requests(); number(s[requestRate]) != "25000" || number(s[cpuPerRequest]) != "20.0" {
		t.Errorf("requests: %v", s)
	}
}

func TestOnlyCallsThatCopyCountTheirBytes(t *testing.T) {
	trace := fmt.Sprintf(" NR %d = 100\n NR %[1]d = -11\n NR %d = 5000\nlost events\n", unix.SYS_RECVFROM, unix.SYS_SPLICE)
	if got := countCalls(trace); got != (calls{count: 3, copiedBytes: 100}) {
		t.Errorf("got %+v", got)
	}
}

func TestChart(t *testing.T) {
	var svg strings.Builder
	harness.Check(t, chart.Execute(&svg, layOut([]result{measured(cpuPerGiB, []float64{25}, []float64{40, 50, 100})})))
	var drawn struct {
		Bars []struct {
			Width int `xml:"width,attr"`
		} `xml:"g>g>rect"`
	}
	harness.Check(t, xml.Unmarshal([]byte(svg.String()), &drawn))
	if len(drawn.Bars) != 2 || drawn.Bars[0].Width != longestBar/2 || drawn.Bars[1].Width != longestBar/4 {
		t.Errorf("bars: %v", drawn.Bars)
	}
}

// A missing marker or a misspelt column would otherwise show only at the end of a long run.
func TestEveryGroupCanBePublished(t *testing.T) {
	page, err := os.ReadFile(harness.Path("docs", "performance.md"))
	harness.Check(t, err)
	for _, g := range append(allGroups(), group{name: "machine"}) {
		once, err := fill(string(page), g.name, "first\n")
		harness.Check(t, err)
		if twice, _ := fill(once, g.name, "second\n"); twice != strings.Replace(once, "\n\nfirst\n\n", "\n\nsecond\n\n", 1) {
			t.Errorf("a second run does not replace the figures of %s", g.name)
		}
		for _, r := range g.rows {
			for _, b := range r.bars {
				for _, name := range []string{b.subject, b.baseline} {
					if name != "" && !slices.ContainsFunc(r.columns, func(c column) bool { return c.name == name }) {
						t.Errorf("%s/%s has no column %q", g.name, r.name, name)
					}
				}
			}
		}
	}
}
