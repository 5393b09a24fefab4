package main

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
)

// tables renders results for a terminal: the figures, then the comparisons.
func tables(results []result) string { return figures(results) + "\n" + comparisons(results) }

// figures renders what was measured, as Markdown.
func figures(results []result) string {
	var columns []string
	for _, r := range results {
		for _, c := range r.columns {
			if !slices.Contains(columns, c.name) {
				columns = append(columns, c.name)
			}
		}
	}
	lines := [][]string{append([]string{"Workload", "Trials", "Figure"}, columns...)}
	for _, r := range results {
		title, trials := r.title, strconv.Itoa(r.repeats)
		for _, m := range r.metrics {
			line := []string{title, trials, m.name + ", " + m.unit}
			for _, c := range columns {
				line = append(line, spread(r.values(c, m)))
			}
			lines, title, trials = append(lines, line), "", ""
		}
	}
	return markdown(lines)
}

// comparisons judges the figures by their targets.
func comparisons(results []result) string {
	lines := [][]string{{"Workload", "Figure", "Comparison", "Result", "Target", "Stretch", "Verdict"}}
	for _, r := range results {
		title := r.title
		for _, b := range r.bars {
			if v, ok := b.figure(r); ok {
				lines = append(lines, []string{
					title, b.metric.name, strings.TrimSuffix(b.subject+" against "+b.baseline, " against "),
					b.format(v), b.formatTarget(b.limit), b.formatTarget(b.stretch), b.verdict(v),
				})
				title = ""
			}
		}
	}
	if len(lines) == 1 {
		return ""
	}
	return markdown(lines)
}

// spread gives the median of sorted values with the lowest and the highest.
func spread(values []float64) string {
	switch len(values) {
	case 0:
		return ""
	case 1:
		return number(values[0])
	}
	return fmt.Sprintf("%s (%s–%s)", number(median(values)), number(values[0]), number(values[len(values)-1]))
}

func markdown(lines [][]string) string {
	var out strings.Builder
	w := tabwriter.NewWriter(&out, 0, 0, 1, ' ', 0)
	for _, line := range slices.Insert(lines, 1, slices.Repeat([]string{"---"}, len(lines[0]))) {
		fmt.Fprintf(w, "| %s\t|\n", strings.Join(line, "\t| "))
	}
	w.Flush()
	return out.String()
}
