package hub

import (
	"context"
	"crypto/rand"
	"sync/atomic"
	"time"

	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/metrics"
	"github.com/tidewire/tidewire/internal/socket"
)

// Reason is why a connection was closed or turned away.
type Reason struct {
	Name   string
	closes metrics.Counter
}

// NewReason is for a package's variables, so that each reason's metric exists from the start.
func NewReason(name string) *Reason { return &Reason{name, metrics.NewCloseReason(name)} }

// After each of these the client should reconnect. Protocols add their own.
var (
	Restarting = NewReason("server_restart")
	TooSlow    = NewReason("too_slow")
	Overloaded = NewReason("overloaded")
	// Unavailable means that the database or the app did not answer.
	Unavailable = NewReason("unavailable")
	// MessagesLost means that the log can no longer give the connection all that it was promised.
	MessagesLost = NewReason("messages_lost")
	// Silent means that the peer did not answer a probe.
	Silent = NewReason("no_pong")
	// Gone means that the peer hung up or stopped answering.
	Gone = NewReason("gone")
)

// Client is a protocol's side of a connection.
type Client interface {
	// Connections is the gauge that counts this protocol's.
	Connections() metrics.Gauge
	// Ping is called every few seconds.
	Ping(*Turn)
	// LastFrames tells the client why it is being closed. It is called at most once, with no lock held.
	LastFrames(*Reason) []*socket.Frame
}

// Conn is one client's connection.
type Conn struct {
	member
	hub       *Hub
	client    Client
	out       *socket.Outbox
	address   eventlog.Address
	opened    time.Time
	closedFor atomic.Pointer[Reason]
	ctx       context.Context
	cancel    context.CancelFunc

	// These belong to the turn.
	subscriptions []*Subscription
	listeners     []*Listener
	replays       int
	queue         replayQueue
	silentChannel *channel
	counted       bool
}

// Refusal returns why a new connection cannot be served now, or nil.
func (h *Hub) Refusal() *Reason {
	h.mu.Lock()
	full := len(h.conns) >= h.settings().Limits.Connections
	started := h.own.Position > 0
	h.mu.Unlock()
	switch closedAt := h.closedAt.Load(); {
	case closedAt != nil && time.Now().After(*closedAt):
		metrics.RefusedRestarting.Inc()
		return Restarting
	case !started:
		metrics.RefusedUnavailable.Inc()
		return Unavailable
	case full || h.ShortOfMemory():
		metrics.RefusedOverloaded.Inc()
		return Overloaded
	}
	return nil
}

// Connect takes over writing to a socket. Messages that exclude address pass it by. One without an address gets a random one.
// The caller reads the socket until that fails, and then calls Release.
func (t *Turn) Connect(peer socket.Conn, address eventlog.Address, client Client) *Conn {
	conn := &Conn{hub: t.hub, client: client, address: address, opened: time.Now()}
	if address == (eventlog.Address{}) {
		_, _ = rand.Read(conn.address[:]) // It never fails.
	}
	conn.ctx, conn.cancel = context.WithCancel(context.Background())
	conn.out = socket.NewOutbox(peer, &t.hub.backlogs, conn)
	t.hub.conns.add(conn)
	client.Connections().Inc()
	conn.counted = t.count(conn, "")
	return conn
}

// Context ends when the connection is closed.
func (c *Conn) Context() context.Context { return c.ctx }

// Address is the one that the connection was given.
func (c *Conn) Address() eventlog.Address { return c.address }

// Send writes a frame that needs no place in the log's order.
func (c *Conn) Send(frame *socket.Frame) {
	if c.stage(frame, c.hub.settings().Limits.BacklogBytes) {
		c.out.Flush()
	}
	c.hub.keepTotal()
}

// Hold queues a frame that is to share a write with the next. Nothing is written until the caller's Flush.
func (c *Conn) Hold(frame *socket.Frame) { c.out.Stage(frame) }

// Flush ends a Hold.
func (c *Conn) Flush() { c.out.Flush() }

// Backlogged reports whether frames are waiting for the client to read.
func (c *Conn) Backlogged() bool {
	_, backlogged := c.out.Queued()
	return backlogged
}

// AwaitDrained returns once none are, or the connection is closed.
func (c *Conn) AwaitDrained() { _ = c.out.Drained(c.ctx) }

// Close sends what is queued and then the client's last frames, and hangs up. The first reason counts.
// It may be called in a turn or under any lock, since the protocol is called back on another goroutine.
func (c *Conn) Close(reason *Reason) {
	if c.markClosed(reason) {
		go func() { c.out.Close(c.client.LastFrames(reason)...) }()
	}
}

func (c *Conn) markClosed(reason *Reason) (first bool) {
	if first = c.closedFor.CompareAndSwap(nil, reason); first {
		reason.closes.Inc()
		c.out.Stop()
		c.cancel()
	}
	return first
}

// ClosedFor returns nil while the connection is open.
func (c *Conn) ClosedFor() *Reason { return c.closedFor.Load() }

// Release forgets a connection whose socket has been closed, with all its subscriptions.
func (c *Conn) Release() {
	c.markClosed(Gone)
	c.client.Connections().Dec()
	c.hub.Do(func(t *Turn) {
		for len(c.subscriptions) > 0 {
			t.Unsubscribe(c.subscriptions[0])
		}
		for len(c.listeners) > 0 {
			t.Unlisten(c.listeners[0])
		}
		if t.hub.conns.remove(c); c.counted {
			t.hub.census.Remove(c, "")
		}
	})
}

// UpToDate reports whether the connection has been sent all that was committed until a moment ago.
func (t *Turn) UpToDate(conn *Conn) bool {
	return conn.replays == 0 && !conn.Backlogged() && t.hub.Lag() < time.Second
}
