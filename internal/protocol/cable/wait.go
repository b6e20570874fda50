package cable

import (
	"sync"
	"time"

	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/hub"
	"github.com/tidewire/tidewire/internal/socket"
)

// The stock client repeats a subscribe until it is answered. AnyCable's repeats it once, and gives the
// subscription up for good after ten seconds. This file keeps that from happening for a passing cause.

const answerWithin = 9 * time.Second

// waits are a connection's unanswered subscribes, by identifier.
type waits struct {
	mu      sync.Mutex
	pending map[string]*wait
	// heardAt is when the app last answered one of the connection's commands.
	heardAt time.Time
}

type wait struct {
	timer *time.Timer
	state waitState
	// from is where the log stood at an early confirmation.
	from eventlog.Cursor
}

type waitState int

const (
	queued waitState = iota
	failed
	confirmedEarly
	answering
)

// expect starts the clock on a subscribe, unless it is a repeat.
func (c *session) expect(identifier string) {
	w := &c.waits
	w.mu.Lock()
	defer w.mu.Unlock()
	if c.stock || w.pending[identifier] != nil || len(identifier) > maxIdentifierBytes {
		return
	}
	if w.pending == nil {
		w.pending = map[string]*wait{}
	}
	w.pending[identifier] = &wait{timer: time.AfterFunc(answerWithin, func() { c.overdue(identifier) })}
}

// overdue has the client reconnect and ask again. But if the app is only working through the connection's
// earlier commands, it would get no further next time. So that subscribe is confirmed now, and its
// streams start from here if the app then agrees.
func (c *session) overdue(identifier string) {
	c.server.Hub.Do(func(t *hub.Turn) {
		w := &c.waits
		w.mu.Lock()
		late := w.pending[identifier]
		unanswered := late != nil && late.state != answering
		early := unanswered && late.state == queued && time.Since(w.heardAt) < answerWithin && c.server.Hub.Problem() == nil
		if early {
			late.state, late.from = confirmedEarly, t.Cursor()
		}
		w.mu.Unlock()

		if early {
			t.Send(c.conn, identityOf(identifier).confirmation())
		} else if unanswered {
			c.conn.Close(hub.Unavailable)
		}
	})
}

// saveWaiting confirms what is unanswered on a connection that is closing, which grants nothing.
// In the extended protocol, AnyCable's client would never ask for those subscriptions again.
func (c *session) saveWaiting() (confirmations []*socket.Frame) {
	c.waits.mu.Lock()
	defer c.waits.mu.Unlock()
	for identifier, unanswered := range c.waits.pending {
		if unanswered.timer.Stop(); c.extended && unanswered.state != confirmedEarly {
			confirmations = append(confirmations, identityOf(identifier).confirmation())
		}
	}
	return confirmations
}

func (w *waits) any() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.pending) > 0
}

func (w *waits) hear() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.heardAt = time.Now()
}

// claim comes before the answer is sent. It returns the cursor after which the streams must start.
func (w *waits) claim(identifier string, after eventlog.Cursor) (_ eventlog.Cursor, confirmed bool) {
	from, confirmed := w.mark(identifier, answering)
	if confirmed && from.Position < after.Position {
		after = from
	}
	return after, confirmed
}

// mark changes a wait's state, unless it was confirmed early.
func (w *waits) mark(identifier string, state waitState) (from eventlog.Cursor, confirmed bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if found := w.pending[identifier]; found != nil {
		if found.state == confirmedEarly {
			return found.from, true
		}
		found.state = state
	}
	return from, false
}

// end forgets a subscribe that has been answered, or never will be.
func (w *waits) end(identifier string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if found := w.pending[identifier]; found != nil {
		found.timer.Stop()
		if delete(w.pending, identifier); len(w.pending) == 0 {
			w.pending = nil
		}
	}
}
