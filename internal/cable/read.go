package cable

import (
	"errors"
	"io"
	"time"

	"github.com/gobwas/ws"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/hub"
	"github.com/tidewire/tidewire/internal/websocket"
)

const (
	// A session may hold ownInput bytes of commands that have not run yet. All borrow more from sharedInput.
	ownInput, sharedInput = 16 << 10, 32 << 20
	// jobOverhead is what a waiting command costs beside its text.
	jobOverhead = 256
	// lingerBytes is how much is read from a client that has been told to go.
	lingerBytes = 4 << 20
)

var (
	errTooLarge = &websocket.CloseError{Code: ws.StatusMessageTooBig, Cause: "the command is larger than limits.commandBytes"}
	errTooFast  = &websocket.CloseError{Code: ws.StatusPolicyViolation, Cause: "commands come faster than limits.commandsPerSecond"}
	errTooMany  = &websocket.CloseError{Code: ws.StatusPolicyViolation, Cause: "too many commands are waiting"}
)

// commandBurst lets a page subscribe to all its streams at once.
func commandBurst(limits config.Limits) int {
	return max(2*limits.Subscriptions, limits.CommandsPerSecond)
}

// await is all that an idle connection runs. It is a fresh goroutine each time, so that its stack stays the smallest there is.
func (c *session) await() {
	err := c.input.Await()
	for more := err == nil; more; more = err == nil && c.input.Buffered() {
		err = c.readMessage()
	}
	if err != nil {
		c.hangUp(err)
		return
	}
	go c.await()
}

func (c *session) readMessage() error {
	message, err := websocket.ReadMessage(&c.input, c)
	if err != nil {
		return err
	}
	if !c.commands.Allow() {
		return errTooFast
	}
	if next, ok := c.parse(message, time.Now()); ok {
		if err := c.Reserve(jobOverhead, 0); err != nil {
			return err
		}
		next.bytes, c.reading = c.reading, 0
		c.enqueue(next)
	}
	c.hold(-c.reading)
	c.reading = 0
	return nil
}

// Reserve accounts for input before it is read.
func (c *session) Reserve(n, total int) error {
	limit := c.server.Policy().Limits.CommandBytes
	if total > limit {
		return errTooLarge
	}
	c.reading += n
	held := c.hold(n)
	if held > ownInput && c.server.borrowed.Load() > int64(max(sharedInput, limit)) || held > max(8*limit, 2<<20) {
		return errTooMany
	}
	return nil
}

// hold changes how much input the session holds, and returns the new amount.
func (c *session) hold(change int) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.server.borrowed.Add(int64(max(c.held+change, ownInput) - max(c.held, ownInput)))
	c.held += change
	return c.held
}

// Pinged answers a WebSocket ping.
func (c *session) Pinged(payload []byte) { c.conn.Send(websocket.Pong(payload)) }

func (c *session) hangUp(err error) {
	c.hold(-c.reading)
	if cause, ok := errors.AsType[*websocket.CloseError](err); ok {
		c.closeFor(cause)
		// The farewell would be lost to a reset if the socket closed on unread input. The outbox ends this wait.
		_, _ = io.CopyN(io.Discard, &c.input, lingerBytes)
	}
	_ = c.socket.Close()
	c.conn.Release()
	c.enqueue(job{run: c.end})
}

func (c *session) closeFor(cause *websocket.CloseError) {
	c.closeCause.Store(cause)
	switch {
	case cause.Cause == "":
		c.conn.Close(hub.Gone)
	case cause.Code == ws.StatusMessageTooBig || cause.Code == ws.StatusPolicyViolation:
		c.conn.Close(overLimit)
	default:
		c.conn.Close(brokeProtocol)
	}
}
