package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tidewire/tidewire/test/support/ledger"
)

// Metric is a column's heading, with its unit.
type Metric string

// Figure is one measurement.
type Figure struct {
	Metric Metric
	Value  float64
}

// Run is what one repetition of one case measured.
type Run struct {
	Figures []Figure
	Faults  ledger.Tally
}

// Set adds a figure.
func (r *Run) Set(metric Metric, value float64) { r.Figures = append(r.Figures, Figure{metric, value}) }

// Count adds faults.
func (r *Run) Count(tallies ...ledger.Tally) {
	for _, tally := range tallies {
		r.Faults.Lost += tally.Lost
		r.Faults.Duplicated += tally.Duplicated + tally.Unexpected
		r.Faults.OutOfOrder += tally.OutOfOrder
	}
}

func (r Run) faults() string {
	return Count(r.Faults.Lost) + " / " + Count(r.Faults.Duplicated) + " / " + Count(r.Faults.OutOfOrder)
}

func (r Run) String() string {
	var line strings.Builder
	for _, figure := range r.Figures {
		fmt.Fprintf(&line, "%s %s, ", figure.Metric, number(figure.Value))
	}
	return line.String() + "faults " + r.faults()
}

// Result is every run of a scenario, by case.
type Result struct {
	Title   string
	Targets []Target

	cases   []string
	metrics []Metric
	runs    map[string][]Run
}

// Add records a case's next repetition.
func (r *Result) Add(label string, run Run) {
	if r.runs == nil {
		r.runs = map[string][]Run{}
	}
	if r.runs[label] == nil {
		r.cases = append(r.cases, label)
	}
	r.runs[label] = append(r.runs[label], run)
	for _, figure := range run.Figures {
		if !slices.Contains(r.metrics, figure.Metric) {
			r.metrics = append(r.metrics, figure.Metric)
		}
	}
}

func (r *Result) sample(label string, metric Metric) (sample Sample) {
	for _, run := range r.runs[label] {
		for _, figure := range run.Figures {
			if figure.Metric == metric {
				sample = append(sample, figure.Value)
			}
		}
	}
	return sample
}

// Target bounds a case's figure as a ratio to the best of others or, with none named, by itself.
type Target struct {
	Metric  Metric
	Of      string
	Against []string
	// Only one bound is set. AtLeast also says that more is better.
	AtMost, AtLeast float64
}

// verdict is a target as measured.
type verdict struct {
	Target
	rival              string
	own, theirs, ratio Sample
}

// verdicts leaves out the targets whose cases did not run.
func (r *Result) verdicts() (verdicts []verdict) {
	for _, target := range r.Targets {
		v := verdict{Target: target, own: r.sample(target.Of, target.Metric)}
		v.ratio = v.own
		if len(target.Against) > 0 {
			for _, label := range target.Against {
				if theirs := r.sample(label, target.Metric); theirs != nil && (v.theirs == nil || target.prefers(theirs, v.theirs)) {
					v.rival, v.theirs = label, theirs
				}
			}
			v.ratio = v.own.Over(v.theirs)
		}
		if len(v.ratio) > 0 {
			verdicts = append(verdicts, v)
		}
	}
	return verdicts
}

func (t Target) prefers(a, b Sample) bool { return a.Median() > b.Median() == (t.AtLeast > 0) }

func (t Target) bound() string {
	if t.AtLeast > 0 {
		return "≥ " + number(t.AtLeast)
	}
	return "≤ " + number(t.AtMost)
}

func (v verdict) holds() bool {
	if v.AtLeast > 0 {
		return v.ratio.Median() >= v.AtLeast
	}
	return v.ratio.Median() <= v.AtMost
}
