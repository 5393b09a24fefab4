package main

import (
	_ "embed"
	"fmt"
	"html/template"
	"strings"
)

//go:embed chart.svg.tmpl
var chartSource string

var chart = template.Must(template.New("chart").Parse(chartSource))

// The chart's measures, in pixels.
const (
	longestBar  = 440
	lineHeight  = 22
	panelMargin = 16
)

// A drawing has a panel for each row, which shows the row's first metric.
type drawing struct {
	Height int
	Panels []panel
}

type panel struct {
	Y             int
	Title, Figure string
	Bars          []drawnBar
}

// A drawnBar is as long as the median, with a line from the lowest trial to the highest.
type drawnBar struct {
	Y                 int
	Name, Value       string
	Length, Low, High int
	Culvert           bool
}

func layOut(results []result) drawing {
	d := drawing{Height: panelMargin}
	for _, r := range results {
		m, highest := r.metrics[0], 0.0
		for _, c := range r.columns {
			for _, v := range r.values(c.name, m) {
				highest = max(highest, v)
			}
		}
		scale := func(v float64) int { return int(longestBar * v / highest) }
		better := "shorter"
		if m.rate {
			better = "longer"
		}
		p := panel{Y: d.Height, Title: r.title, Figure: fmt.Sprintf("%s (%s); %s is better", m.name, m.unit, better)}
		for _, c := range r.columns {
			if values := r.values(c.name, m); len(values) > 0 {
				p.Bars = append(p.Bars, drawnBar{
					Y: lineHeight * (len(p.Bars) + 1), Name: c.name, Value: number(median(values)),
					Length: scale(median(values)), Low: scale(values[0]), High: scale(values[len(values)-1]),
					Culvert: strings.HasPrefix(c.name, culvertName),
				})
			}
		}
		d.Panels = append(d.Panels, p)
		d.Height += lineHeight*(len(p.Bars)+1) + panelMargin
	}
	return d
}
