package hub

import (
	"context"
	"runtime"
	"runtime/metrics"
	"time"
)

const (
	pingInterval    = 3 * time.Second
	tickInterval    = 200 * time.Millisecond
	collectInterval = 2 * time.Second
)

// runTimers does what is due by the clock. It never touches the database, so pings go on through an outage.
func (h *Hub) runTimers(ctx context.Context) {
	ticker := time.NewTicker(tickInterval)
	defer ticker.Stop()
	for tick := 1; ; tick++ {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		// Only a collection shows that memory has been freed, and a relay that refuses everyone starts none.
		if h.ShortOfMemory() && tick%int(collectInterval/tickInterval) == 0 {
			runtime.GC()
		}
		h.budget.SetShortOfMemory(memoryIsShort())
		if tick%int(pingInterval/tickInterval) == 0 {
			h.history.forget()
			h.Do(func(t *Turn) {
				h.dropIdleRecents()
				for _, conn := range h.conns {
					conn.client.Ping(t)
				}
			})
		}
	}
}

// ShortOfMemory reports whether the relay is too near its memory limit to take on more.
func (h *Hub) ShortOfMemory() bool { return h.budget.ShortOfMemory() }

// memoryIsShort leaves the collector room to work in, and backlogs room to grow.
func memoryIsShort() bool {
	samples := []metrics.Sample{
		{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}, {Name: "/gc/gomemlimit:bytes"},
	}
	metrics.Read(samples)
	return samples[0].Value.Uint64()+samples[1].Value.Uint64() > samples[2].Value.Uint64()/10*7
}

// sleep reports whether ctx is still live afterwards.
func sleep(ctx context.Context, duration time.Duration) bool {
	select {
	case <-time.After(duration):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
