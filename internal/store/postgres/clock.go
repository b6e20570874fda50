package postgres

import (
	"sync"
	"time"
)

// clockTolerance is the difference between two clocks that is not worth allowing for.
const clockTolerance = time.Second

// serverClock is what advances have shown of the server's clock.
type serverClock struct {
	mu sync.Mutex
	// ahead is how far it was ahead of this process's at the last one, and since is when it went ahead.
	ahead time.Duration
	since time.Time
	known bool
}

// note takes the time in an answer that has just arrived. A slow answer can only make the server seem less ahead than it is.
func (c *serverClock) note(server time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	ahead := time.Until(server)
	if ahead < clockTolerance {
		ahead = 0
	} else if c.ahead == 0 && c.known {
		c.since = time.Now()
	}
	c.ahead, c.known = ahead, true
}

// aheadAt returns how far the server's clock was ahead at a recent moment.
func (c *serverClock) aheadAt(moment time.Time) time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	if moment.Before(c.since) {
		return 0
	}
	return c.ahead
}
