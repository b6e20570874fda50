package hub

import (
	"context"
	"net"
	"sync/atomic"
	"time"

	"github.com/tidewire/tidewire/internal/log"
	"github.com/tidewire/tidewire/internal/metrics"
	"github.com/tidewire/tidewire/internal/outbox"
)

// Reason is why a connection was closed or turned away. Protocols add their own.
type Reason string

// After each of these the client should reconnect.
const (
	Restarting Reason = "server_restart"
	TooSlow    Reason = "too_slow"
	Overloaded Reason = "overloaded"
	// Unavailable means that the database or the app did not answer.
	Unavailable Reason = "unavailable"
	// MessagesLost means that the log can no longer give the connection all that it was promised.
	MessagesLost Reason = "messages_lost"
	// Silent means that the peer did not answer a probe.
	Silent Reason = "no_pong"
	// Gone means that the peer hung up or stopped answering.
	Gone Reason = "gone"
)

// Client is a protocol's side of a connection.
type Client interface {
	// Protocol labels the metrics.
	Protocol() string
	// Ping is called every few seconds.
	Ping(*Turn)
	// Farewell returns the last frame, or nil. It may be called in a turn or outside one.
	Farewell(Reason) *outbox.Frame
}

// Conn is one client's connection.
type Conn struct {
	member
	hub     *Hub
	client  Client
	out     *outbox.Outbox
	address log.Address
	opened  time.Time
	closed  atomic.Bool
	ctx     context.Context
	cancel  context.CancelFunc

	// These belong to the turn.
	subscriptions []*Subscription
	listeners     []*Listener
	replays       int
	// page is held by the one replay that is filling the outbox.
	page chan struct{}
}

// Refusal returns why a new connection cannot be served now, or "".
func (h *Hub) Refusal() (reason Reason) {
	h.mu.Lock()
	full := len(h.conns) >= h.settings().Limits.Connections
	started := h.own.Position > 0
	h.mu.Unlock()
	switch closedAt := h.closedAt.Load(); {
	case closedAt != nil && time.Now().After(*closedAt):
		reason = Restarting
	case !started:
		reason = Unavailable
	case full || h.Crowded():
		reason = Overloaded
	default:
		return ""
	}
	metrics.Refusals.WithLabelValues(string(reason)).Inc()
	return reason
}

// Connect takes over writing to a socket. Messages that exclude address pass it by.
// The caller reads the socket until that fails, and then calls Release.
func (t *Turn) Connect(socket *net.TCPConn, address log.Address, client Client) *Conn {
	conn := &Conn{hub: t.hub, client: client, address: address, opened: time.Now()}
	conn.ctx, conn.cancel = context.WithCancel(context.Background())
	conn.out = outbox.New(socket, t.hub.budget, conn)
	t.hub.conns.add(conn)
	metrics.Connections.WithLabelValues(client.Protocol()).Inc()
	return conn
}

// Context ends when the connection is closed.
func (c *Conn) Context() context.Context { return c.ctx }

// Address is the one that the connection was given.
func (c *Conn) Address() log.Address { return c.address }

// Send writes a frame that needs no place in the log's order.
func (c *Conn) Send(frame *outbox.Frame) {
	if c.out.Stage(frame) {
		c.out.Flush()
	}
	c.hub.budget.Enforce()
}

// Hold queues a frame that is to share a write with the next. Nothing is written until the caller's Flush.
func (c *Conn) Hold(frame *outbox.Frame) { c.out.Stage(frame) }

// Flush ends a Hold.
func (c *Conn) Flush() { c.out.Flush() }

// Close sends what is queued and the client's farewell, and hangs up. The first reason counts.
func (c *Conn) Close(reason Reason) {
	if !c.closed.Swap(true) {
		metrics.Closes.WithLabelValues(string(reason)).Inc()
		c.out.Close(c.client.Farewell(reason))
		c.cancel()
	}
}

// TooSlow is called by the outbox.
func (c *Conn) TooSlow() { c.Close(TooSlow) }

// Release forgets a connection whose socket has been closed, with all its subscriptions.
func (c *Conn) Release() {
	if !c.closed.Swap(true) {
		metrics.Closes.WithLabelValues(string(Gone)).Inc()
	}
	c.cancel()
	metrics.Connections.WithLabelValues(c.client.Protocol()).Dec()
	c.hub.Do(func(t *Turn) {
		for len(c.subscriptions) > 0 {
			t.Unsubscribe(c.subscriptions[0])
		}
		for len(c.listeners) > 0 {
			t.Unlisten(c.listeners[0])
		}
		t.hub.conns.remove(c)
	})
}

// UpToDate reports whether the connection has been sent all that was committed until a moment ago.
func (t *Turn) UpToDate(conn *Conn) bool {
	return conn.replays == 0 && !conn.out.Backlogged() && t.hub.Lag() < time.Second
}
