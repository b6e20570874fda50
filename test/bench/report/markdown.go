package report

import (
	"slices"
	"strings"
)

// Markdown is the scenario's figures, and its targets if it has any.
func (r *Result) Markdown() string {
	header := []string{"Case"}
	for _, metric := range r.metrics {
		header = append(header, string(metric))
	}
	var rows [][]string
	for _, label := range r.cases {
		row := []string{label}
		for _, metric := range r.metrics {
			row = append(row, r.sample(label, metric).String())
		}
		var all Run
		for _, run := range r.runs[label] {
			all.Count(run.Faults)
		}
		rows = append(rows, append(row, all.faults()))
	}
	return "### " + r.Title + "\n\n" + table(append(header, "Lost / duplicated / reordered"), rows) + Targets(r)
}

// Targets is a table of the ratios that were measured, or "" if there are none.
func Targets(results ...*Result) string {
	var rows [][]string
	for _, result := range results {
		for _, v := range result.verdicts() {
			against, ratio, outcome := "", "", "**no**"
			if v.rival != "" {
				against, ratio = v.rival+": "+number(v.theirs.Median()), v.ratio.String()
			}
			if v.holds() {
				outcome = "yes"
			}
			own := number(v.own.Median())
			if slices.ContainsFunc(result.Targets, func(other Target) bool { return other.Of != v.Of }) {
				own = v.Of + ": " + own
			}
			rows = append(rows, []string{result.Title, string(v.Metric), own, against, ratio, v.bound(), outcome})
		}
	}
	return table([]string{"Scenario", "Figure", "Tidewire", "Against", "Ratio", "Target", "Holds"}, rows)
}

func table(header []string, rows [][]string) string {
	if len(rows) == 0 {
		return ""
	}
	var text strings.Builder
	for _, row := range slices.Concat([][]string{header, slices.Repeat([]string{"---"}, len(header))}, rows) {
		text.WriteString("| " + strings.Join(row, " | ") + " |\n")
	}
	return text.String() + "\n"
}
