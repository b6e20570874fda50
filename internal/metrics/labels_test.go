package metrics_test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/prometheus/client_golang/prometheus"

	_ "github.com/tidewire/tidewire/internal/metrics"
)

func TestMetrics(t *testing.T) {
	RegisterFailHandler(Fail)
	RunSpecs(t, "Metrics")
}

// The packages that count import this one, so their values cannot be imported here.
var _ = DescribeTable("labels.go starts a series for each value in the relay's source",
	func(metric, pattern string) {
		files, _ := filepath.Glob("../*/*.go")
		var used []string
		for _, file := range files {
			if strings.HasSuffix(file, "_test.go") || strings.HasPrefix(file, "../status/") {
				continue
			}
			source, err := os.ReadFile(file)
			Expect(err).NotTo(HaveOccurred())
			for _, match := range regexp.MustCompile(pattern+`"([a-z0-9_]+)"`).FindAllSubmatch(source, -1) {
				used = append(used, string(match[1]))
			}
		}
		Expect(used).NotTo(BeEmpty())

		families, err := prometheus.DefaultGatherer.Gather()
		Expect(err).NotTo(HaveOccurred())
		var started []string
		for _, family := range families {
			for _, series := range family.GetMetric() {
				if family.GetName() == metric {
					started = append(started, series.GetLabel()[0].GetValue())
				}
			}
		}
		Expect(started).To(ContainElements(slices.Compact(slices.Sorted(slices.Values(used)))), "add it to labels.go and to the manual")
	},
	Entry("protocols", "tidewire_connections", `Protocol\(\) string \{ return `),
	Entry("closes", "tidewire_closes_total", `Reason += `),
	Entry("refusals", "tidewire_refusals_total", `(?:Refusals\.WithLabelValues\(|\breject\(|\brefuse\(response, [\w.]+, )`),
	Entry("faults", "tidewire_undeliverable_total", `Fault += `),
	Entry("calls", "tidewire_app_calls_total", `(?:app\.Call\{\s*Name: +|\.call\(ctx, )`),
)
