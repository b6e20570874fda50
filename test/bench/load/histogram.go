package load

import (
	"math"
	"time"
)

const (
	bucketWidth = 100 * time.Microsecond
	longest     = 30 * time.Second
)

// histogram counts latencies to the nearest bucketWidth above, up to longest.
type histogram [longest / bucketWidth]int32

func (h *histogram) add(latency time.Duration) {
	h[min(max(0, int(latency/bucketWidth)), len(h)-1)]++
}

// percentile is by nearest rank, and 0 if nothing was counted.
func (h *histogram) percentile(percent float64) time.Duration {
	total := 0
	for _, count := range h {
		total += int(count)
	}
	rank, buckets := int(math.Ceil(float64(total)*percent/100)), 0
	for ; rank > 0; buckets++ {
		rank -= int(h[buckets])
	}
	return time.Duration(buckets) * bucketWidth
}
