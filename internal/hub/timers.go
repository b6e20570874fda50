package hub

import (
	"context"
	"math"
	"slices"
	"time"
)

const pingInterval = 3 * time.Second

// runTimers does what is due by the clock. It never touches the database, so pings go on through an outage.
func (h *Hub) runTimers(ctx context.Context) {
	ticker := time.NewTicker(pingInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		h.history.forget()
		h.closeStalled()
		h.Do(func(t *Turn) {
			h.dropIdleRecents()
			for _, conn := range h.conns {
				conn.client.Ping(t)
			}
		})
	}
}

// sleep reports whether ctx is still live afterwards.
func sleep(ctx context.Context, duration time.Duration) bool {
	select {
	case <-time.After(duration):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

const drainStep = 20 * time.Millisecond

// DelayDrain turns the hub unready, and goes on admitting and serving clients for delay. Drain must follow it.
func (h *Hub) DelayDrain(ctx context.Context, delay time.Duration) {
	// The margin keeps clients from being refused in the moment before Drain sets its own time.
	h.closedAt.Store(new(time.Now().Add(delay + time.Minute)))
	sleep(ctx, delay)
}

// Drain turns the hub unready and closes its connections evenly over window, delivering to the others
// meanwhile. It returns when none is left, or ctx ends.
func (h *Hub) Drain(ctx context.Context, window time.Duration) {
	// New clients are still served for a while, since a load balancer learns of a drain late.
	start := time.Now()
	h.closedAt.Store(new(start.Add(min(window/4, 5*time.Second))))
	var queue []*Conn
	for closed := 0; ; {
		open, released := h.openConns()
		if released {
			return
		}
		progress := min(1, float64(time.Since(start)+1)/float64(window+1))
		for due := int(math.Round(progress * float64(closed+len(open)))); closed < due && len(open)+len(queue) > 0; queue = queue[1:] {
			// Oldest first: a client that is cut off while it is still subscribing may never ask again.
			if len(queue) == 0 {
				queue, open = open, nil
				slices.SortFunc(queue, func(a, b *Conn) int { return a.opened.Compare(b.opened) })
			}
			if queue[0].ClosedFor() == nil {
				queue[0].Close(Restarting)
				closed++
			}
		}
		if !sleep(ctx, drainStep) {
			return
		}
	}
}

// openConns returns those that have not been closed, and whether even the closed ones are all gone.
func (h *Hub) openConns() (open []*Conn, released bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(h.conns), func(conn *Conn) bool { return conn.ClosedFor() != nil }), len(h.conns) == 0
}
