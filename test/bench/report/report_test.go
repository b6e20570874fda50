package report_test

import (
	"encoding/xml"
	"strings"
	"testing"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/test/bench/report"
	"github.com/tidewire/tidewire/test/support/ledger"
)

func TestReport(t *testing.T) {
	RegisterFailHandler(Fail)
	RunSpecs(t, "Benchmark report")
}

var _ = DescribeTable("A sample is its median and its spread",
	func(sample report.Sample, text string) { Expect(sample.String()).To(Equal(text)) },
	Entry("of an odd number", report.Sample{9, 1, 2}, "2 (1–9)"),
	Entry("of an even number", report.Sample{4, 1, 2, 30}, "3 (1–30)"),
	Entry("of one", report.Sample{0.012345}, "0.0123"),
	Entry("in thousands and millions", report.Sample{1004, 20_060, 2_345_678}, "20,100 (1,000–2.35M)"),
)

var _ = Describe("A result", func() {
	measured := func(targets ...report.Target) *report.Result {
		result := &report.Result{Title: "A < B", Targets: targets}
		for _, c := range []struct {
			label  string
			values []float64
		}{{"own", []float64{1, 2, 6}}, {"low", []float64{4, 4, 8}}, {"high", []float64{10, 10, 10}}} {
			for _, value := range c.values {
				var run report.Run
				run.Set("x", value)
				run.Count(ledger.Tally{Lost: int(value), OutOfOrder: 1})
				result.Add(c.label, run)
			}
		}
		return result
	}

	It("sums the faults of every run", func() {
		Expect(measured().Markdown()).To(ContainSubstring("| own | 2 (1–6) | 9 / 0 / 3 |"))
	})

	DescribeTable("judges a target",
		func(target report.Target, row string) {
			target.Metric, target.Of = "x", "own"
			Expect(report.Targets(measured(target))).To(ContainSubstring(row))
		},
		Entry("against the lowest where less is better, run by run",
			report.Target{Against: []string{"high", "absent", "low"}, AtMost: 0.5}, "| low: 4 | 0.5 (0.25–0.75) | ≤ 0.5 | yes |"),
		Entry("against the highest where more is better",
			report.Target{Against: []string{"low", "high"}, AtLeast: 2}, "| high: 10 | 0.2 (0.1–0.6) | ≥ 2 | **no** |"),
		Entry("by itself", report.Target{AtMost: 1}, "| 2 |  |  | ≤ 1 | **no** |"),
	)

	It("claims nothing against a peer that did not run", func() {
		Expect(report.Targets(measured(report.Target{Metric: "x", Of: "own", Against: []string{"absent"}, AtMost: 9}))).To(BeEmpty())
	})

	It("draws bars in proportion", func() {
		var svg strings.Builder
		Expect(report.WriteChart(&svg, measured(report.Target{Metric: "x", Of: "own", AtMost: 1}))).To(Succeed())
		var chart struct {
			Bars []struct {
				Width int `xml:"width,attr"`
			} `xml:"g>g>rect"`
		}
		Expect(xml.Unmarshal([]byte(svg.String()), &chart)).To(Succeed())
		Expect(chart.Bars).To(HaveExactElements(HaveField("Width", 40), HaveField("Width", 80), HaveField("Width", 200)))
	})
})
