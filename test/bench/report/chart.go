package report

import (
	_ "embed"
	"html/template"
	"io"
	"slices"
)

const (
	panelWidth, longestBar   = 440, 200
	titleHeight, rowHeight   = 52, 22
	panelsPerRow, panelSpace = 2, 14
)

//go:embed chart.svg.tmpl
var chartSource string

var chart = template.Must(template.New("chart").Parse(chartSource))

type panel struct {
	X, Y          int
	Title, Better string
	Metric        Metric
	Bars          []bar
}

type bar struct {
	Y, Length, Low, High int
	Label, Value         string
	Own                  bool
}

// WriteChart draws an SVG with a panel for each result's first target: a bar for each median, and a line for its spread.
func WriteChart(out io.Writer, results ...*Result) error {
	var panels []panel
	var top, bottom int
	for _, result := range results {
		if len(result.Targets) == 0 || result.runs == nil {
			continue
		}
		if len(panels)%panelsPerRow == 0 {
			top = bottom
		}
		p := result.panel(result.Targets[0])
		p.X, p.Y = len(panels)%panelsPerRow*panelWidth, top
		panels, bottom = append(panels, p), max(bottom, top+titleHeight+len(p.Bars)*rowHeight+panelSpace)
	}
	return chart.Execute(out, map[string]any{"Width": panelsPerRow * panelWidth, "Height": bottom + panelSpace, "Panels": panels})
}

func (r *Result) panel(target Target) panel {
	p := panel{Title: r.Title, Metric: target.Metric, Better: "less"}
	if target.AtLeast > 0 {
		p.Better = "more"
	}
	var largest float64
	for _, label := range r.cases {
		largest = slices.Max(append(r.sample(label, target.Metric), largest))
	}
	length := func(value float64) int { return int(max(1, longestBar*value/largest)) }
	for _, label := range r.cases {
		if sample := r.sample(label, target.Metric); sample != nil && largest > 0 {
			p.Bars = append(p.Bars, bar{
				Y: titleHeight + len(p.Bars)*rowHeight, Label: label, Value: number(sample.Median()), Own: label == target.Of,
				Length: length(sample.Median()), Low: length(slices.Min(sample)), High: length(slices.Max(sample)),
			})
		}
	}
	return p
}
