package hub

import (
	"context"
	"runtime"
	"runtime/metrics"
	"time"
)

const (
	memoryInterval, collectInterval = 200 * time.Millisecond, 2 * time.Second
	// growthStep is how many more subscriptions prompt a look at memory. Each can hold over 10 KiB.
	growthStep = 128
)

// ShortOfMemory reports whether the relay is too near its memory limit to take on more.
func (h *Hub) ShortOfMemory() bool { return h.shortOfMemory.Load() }

// watchMemory keeps ShortOfMemory true to what is in use. Only a collection shows that, so it starts one
// when the answer may have changed: while subscriptions pile up, and while the relay refuses everyone.
func (h *Hub) watchMemory(ctx context.Context) {
	ticker := time.NewTicker(memoryInterval)
	defer ticker.Stop()
	for collected := time.Now(); ; {
		var collect bool
		select {
		case <-ticker.C:
			collect = h.ShortOfMemory() && time.Since(collected) > collectInterval
		case <-h.grown:
			collect = !h.ShortOfMemory() && exceedsShare("/memory/classes/heap/objects:bytes")
		case <-ctx.Done():
			return
		}
		if collect {
			runtime.GC()
			collected = time.Now()
		}
		h.shortOfMemory.Store(exceedsShare("/gc/heap/live:bytes"))
	}
}

// countSubscriptions wakes watchMemory when their number has risen by a step.
func (t *Turn) countSubscriptions(change int) {
	h := t.hub
	h.subscriptions += change
	if h.fewestSubscriptions = min(h.fewestSubscriptions, h.subscriptions); h.subscriptions-h.fewestSubscriptions >= growthStep {
		h.fewestSubscriptions = h.subscriptions
		select {
		case h.grown <- struct{}{}:
		default:
		}
	}
}

// exceedsShare compares a measure of the heap, with the stacks, to 70% of the memory limit.
// The rest leaves the collector room to work in, and backlogs room to grow.
func exceedsShare(heap string) bool {
	samples := []metrics.Sample{{Name: heap}, {Name: "/memory/classes/heap/stacks:bytes"}, {Name: "/gc/gomemlimit:bytes"}}
	metrics.Read(samples)
	return samples[0].Value.Uint64()+samples[1].Value.Uint64() > samples[2].Value.Uint64()/10*7
}
