package hub

import (
	"context"
	"runtime"
	"runtime/metrics"
	"time"
)

const (
	pingInterval    = 3 * time.Second
	tendInterval    = 200 * time.Millisecond
	collectInterval = 2 * time.Second
)

// tend does what is due by the clock. It never touches the database, so pings go on through an outage.
func (h *Hub) tend(ctx context.Context) {
	ticker := time.NewTicker(tendInterval)
	defer ticker.Stop()
	for tick := 1; ; tick++ {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		// Only a collection shows that memory has been freed, and a relay that refuses everyone starts none.
		if h.Crowded() && tick%int(collectInterval/tendInterval) == 0 {
			runtime.GC()
		}
		h.budget.SetCrowded(memoryIsShort())
		if tick%int(pingInterval/tendInterval) == 0 {
			h.archive.forget()
			h.Do(func(t *Turn) {
				h.dropIdleTails()
				for _, conn := range h.conns {
					conn.client.Ping(t)
				}
			})
		}
	}
}

// Crowded reports whether the relay is too near its memory limit to take on more.
func (h *Hub) Crowded() bool { return h.budget.Crowded() }

// memoryIsShort leaves the collector room to work in, and backlogs room to grow.
func memoryIsShort() bool {
	samples := []metrics.Sample{
		{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}, {Name: "/gc/gomemlimit:bytes"},
	}
	metrics.Read(samples)
	return samples[0].Value.Uint64()+samples[1].Value.Uint64() > samples[2].Value.Uint64()/10*7
}
