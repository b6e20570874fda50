// Package report turns repeated measurements into medians, ratios, tables and a chart.
package report

import (
	"fmt"
	"math"
	"slices"
	"strconv"
)

// Sample is one figure from each repetition.
type Sample []float64

// Median needs at least one figure.
func (s Sample) Median() float64 {
	sorted := slices.Sorted(slices.Values(s))
	return (sorted[(len(s)-1)/2] + sorted[len(s)/2]) / 2
}

// Over divides each figure by the other's from the same repetition, which ran moments apart.
func (s Sample) Over(other Sample) Sample {
	ratios := make(Sample, min(len(s), len(other)))
	for i := range ratios {
		ratios[i] = s[i] / other[i]
	}
	return ratios
}

// String is the median and, where they differ, the lowest and highest.
func (s Sample) String() string {
	if len(s) == 0 {
		return ""
	}
	if low, high := number(slices.Min(s)), number(slices.Max(s)); low != high {
		return fmt.Sprintf("%s (%s–%s)", number(s.Median()), low, high)
	}
	return number(s.Median())
}

// number keeps three significant digits.
func number(value float64) string {
	if math.Abs(value) >= 1e6 && !math.IsInf(value, 0) {
		return number(value/1e6) + "M"
	}
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(value, 'g', 3, 64), 64) // It was just formatted.
	return Count(rounded)
}

// Count writes a number in full, with commas between its thousands.
func Count[N int | float64](n N) string {
	if n < 1000 || math.IsInf(float64(n), 0) || math.IsNaN(float64(n)) {
		return strconv.FormatFloat(float64(n), 'f', -1, 64)
	}
	return fmt.Sprintf("%s,%03d", Count(int(n)/1000), int(n)%1000)
}
