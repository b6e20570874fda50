package cable

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/tidewire/tidewire/internal/app"
	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/hub"
)

const (
	// awayTimeout is how long streams go on while the app cannot be reached, and so cannot log the user out.
	awayTimeout = time.Minute
	// resubscribeTimeout is how long the app has to confirm a connection's subscriptions again.
	resubscribeTimeout = 20 * time.Second
	// commandTimeout bounds the wait for a subscribe or an unsubscribe to end. After it, later commands may overtake.
	commandTimeout = 5 * time.Second
)

// link is a connection's socket to the app's own Action Cable, at rails.cableURL. It outlasts the app's restarts.
// The session's working lock guards it.
type link struct {
	request *app.CableRequest
	// socket is nil while the app is away.
	socket *app.CableSocket
	// restored is nil while commands can be sent. Otherwise it is closed once they can.
	restored chan struct{}
	// done is closed when the app has ended the command whose serial this is.
	done   chan struct{}
	serial int
	remote *hub.Subscription
	// answers says, to those who do not hold the lock, that restored is nil.
	answers atomic.Bool
	// pinned is set for good once the app may hold something that a reconnect would lose: a stream that
	// stays in Rails, the effect of an action, or a reason to send frames of its own. It needs no lock.
	pinned atomic.Bool
}

// logInOverLink has the app run its connection check, and reports whether that let the user in.
func (c *session) logInOverLink(opened eventlog.Cursor) bool {
	socket, err := c.link.request.Connect(c.conn.Context())
	if err != nil {
		c.conn.Close(hub.Unavailable)
		return false
	}
	if c.transmit(socket.Transmissions); socket.Refused {
		return false
	}
	c.useSocket(socket, opened)
	c.link.answers.Store(true)
	c.server.sessions.Go(func() { c.followApp(socket) })
	return true
}

// useSocket also takes remote disconnects from the log. Rails would pass one on, but only after later
// messages from the log had reached the user, and not at all if it came while Rails was away.
func (c *session) useSocket(socket *app.CableSocket, after eventlog.Cursor) {
	l := c.link
	if l.socket = socket; !socket.Initializer {
		l.pinned.Store(true)
	}
	c.server.Hub.Do(func(t *hub.Turn) {
		if l.remote == nil && socket.RemoteStream != "" {
			l.remote = c.obeyRemote(t, c.appChannel(socket.RemoteStream), after, socket.RemoteFrame)
		}
	})
}

// appChannel returns the channel that the app stores a stream under.
func (c *session) appChannel(stream string) string {
	if c.link != nil && c.link.socket != nil && c.link.socket.Prefix != "" {
		return c.link.socket.Prefix + ":" + stream
	}
	return c.server.Policy().StreamChannel(stream)
}

// followApp is the link's goroutine. It reads one socket after another, until the connection ends.
func (c *session) followApp(socket *app.CableSocket) {
	away := time.AfterFunc(awayTimeout, func() { c.conn.Close(hub.Unavailable) })
	away.Stop()
	defer away.Stop()
	for socket != nil {
		err := c.readApp(socket, away)
		socket.Close()
		switch {
		case errors.Is(err, app.ErrHungUp):
			c.conn.Close(byApp)
		case errors.Is(err, app.ErrFrameTooLarge):
			slog.Warn("closed a connection", "error", err)
			c.conn.Close(hub.MessagesLost)
		}
		c.working.Lock()
		if c.link.socket = nil; c.link.restored == nil {
			c.link.restored = make(chan struct{})
			c.link.answers.Store(false)
			away.Reset(awayTimeout)
		}
		c.working.Unlock()
		socket = c.redial(c.conn.Context())
	}
}

// readApp returns when the socket is lost. Nothing is read while a frame is handled, so none can pile up here.
func (c *session) readApp(socket *app.CableSocket, away *time.Timer) (err error) {
	connected := time.Now()
	for frame := (app.CableFrame{Type: "ping"}); err == nil && !frame.IsRestart(); frame, err = socket.Next() {
		c.working.Lock()
		c.receiveFromApp(frame)
		switch l := c.link; {
		case l.restored == nil:
		case !c.isResubscribing():
			away.Stop()
			close(l.restored)
			l.restored = nil
			l.answers.Store(true)
		case time.Since(connected) > resubscribeTimeout:
			// The app no longer grants a subscription that the client was promised.
			c.conn.Close(hub.Unavailable)
		}
		c.working.Unlock()
	}
	return err
}

// redial returns a new socket, on which every subscription has been asked for again, or nil if the connection has ended.
func (c *session) redial(ctx context.Context) *app.CableSocket {
	if ctx.Err() != nil {
		return nil
	}
	socket, err := c.link.request.Reconnect(ctx)
	if err != nil {
		c.conn.Close(hub.Unavailable)
		return nil
	}
	c.working.Lock()
	defer c.working.Unlock()
	if socket.Refused {
		c.conn.Close(loginOutdated)
	}
	if c.conn.ClosedFor() != nil {
		socket.Close()
		return nil
	}
	c.transmit(socket.Transmissions)
	c.useSocket(socket, c.server.Hub.Cursor())
	for _, s := range c.held {
		if s.ofApp {
			s.resubscribe()
		}
	}
	return socket
}

// awaitLink reports whether commands can be sent. Those that come while the app is away wait for it here.
func (c *session) awaitLink() bool {
	for c.link.restored != nil && c.conn.ClosedFor() == nil {
		c.waitFor(c.link.restored, nil)
	}
	return c.link.restored == nil
}

// sendInOrder sends a subscribe or an unsubscribe, and waits until the app has run it, if the app says when.
// Rails runs a connection's commands on a thread pool, where the next one could overtake this.
func (c *session) sendInOrder(command, identifier string) {
	l := c.link
	l.serial++
	l.socket.Send(command, identifier, "", app.Tag{Serial: l.serial})
	if l.socket.Initializer {
		l.done = make(chan struct{})
		c.waitFor(l.done, time.After(commandTimeout))
	}
}

// waitFor lets the link's goroutine work meanwhile.
func (c *session) waitFor(event <-chan struct{}, timeout <-chan time.Time) {
	c.working.Unlock()
	defer c.working.Lock()
	select {
	case <-event:
	case <-timeout:
	case <-c.conn.Context().Done():
	}
}

// catchUp is Hub.Sync for the worker. It too lets the link's goroutine work meanwhile.
func (c *session) catchUp(ctx context.Context, with time.Time) error {
	c.working.Unlock()
	defer c.working.Lock()
	return c.server.Hub.Sync(ctx, with)
}
