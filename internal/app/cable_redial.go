package app

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/tidewire/tidewire/internal/status"
)

// Reconnect is Connect for a socket that the app has lost. It tries until ctx ends, and waits before each try
// for its turn among all such sockets, so that an app that has just started meets no herd.
func (r *CableRequest) Reconnect(ctx context.Context) (socket *CableSocket, err error) {
	pace := &r.client.cables
	pace.addRedialing(1)
	defer pace.addRedialing(-1)
	err = Retry(ctx, 0, func() (err error) {
		if err = pace.turns.Wait(ctx); err == nil {
			socket, err = r.Connect(ctx)
		}
		return err
	})
	return socket, err
}

const (
	// A relay dials at least leastRedialRate times a second, and faster if its sockets would take longer than redialSpread.
	leastRedialRate = 100
	redialSpread    = 15 * time.Second
)

// cables is what a relay's sockets to the app have in common.
type cables struct {
	turns   *rate.Limiter
	warning rate.Sometimes

	mu     sync.Mutex
	report status.Rails
	// herd is the most sockets that have been redialing at once, since none was.
	herd int
}

func (c *cables) addRedialing(change int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.report.Redialing += change
	if c.herd = max(c.herd, c.report.Redialing); c.report.Redialing == 0 {
		c.herd = 0
	}
	c.turns.SetLimit(rate.Limit(max(leastRedialRate, float64(c.herd)/redialSpread.Seconds())))
}

func (c *cables) note(socket *CableSocket, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.report.Error = ""; err != nil {
		c.report.Error = err.Error()
	} else if c.report.InitializerMissing = !socket.Initializer; c.report.InitializerMissing {
		c.warning.Do(func() { slog.Warn(status.WithoutInitializer) })
	}
}

// Report describes the sockets to the app, and is nil without rails.cableURL.
func (c *Client) Report() *status.Rails {
	if !c.settings().UsesCable() {
		return nil
	}
	c.cables.mu.Lock()
	defer c.cables.mu.Unlock()
	return new(c.cables.report)
}
