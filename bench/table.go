package main

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
)

// tables renders results as Markdown that also reads well in a terminal: the
// figures, then the comparisons.
func tables(results []result) string {
	var columns []string
	for _, r := range results {
		for _, c := range r.columns {
			if !slices.Contains(columns, c.name) {
				columns = append(columns, c.name)
			}
		}
	}
	figures := [][]string{append([]string{"Workload", "Trials", "Figure"}, columns...)}
	comparisons := [][]string{{"Workload", "Figure", "Comparison", "Result", "Target", "Stretch", "Verdict"}}
	for _, r := range results {
		title, trials := r.title, strconv.Itoa(r.repeats)
		for _, m := range r.metrics {
			line := []string{title, trials, m.name + ", " + m.unit}
			for _, c := range columns {
				line = append(line, spread(r.values(c, m)))
			}
			figures, title, trials = append(figures, line), "", ""
		}
		title = r.title
		for _, b := range r.bars {
			if v, ok := b.figure(r); ok {
				comparisons = append(comparisons, []string{
					title, b.metric.name, strings.TrimSuffix(b.subject+" against "+b.baseline, " against "),
					b.format(v), b.formatTarget(b.limit), b.formatTarget(b.stretch), b.verdict(v),
				})
				title = ""
			}
		}
	}
	if len(comparisons) == 1 {
		return markdown(figures)
	}
	return markdown(figures) + "\n" + markdown(comparisons)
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
