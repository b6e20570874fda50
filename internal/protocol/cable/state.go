package cable

import (
	"slices"
	"time"

	"github.com/tidewire/tidewire/internal/hub"
	"github.com/tidewire/tidewire/internal/socket"
)

// state is how far one subscribe has come, whether the relay or the app decides it. The reader, the worker
// and the deadline all change it, under the session's lock.
//
//	From                              Event                                      To
//	(none)                            the client subscribes                      queued
//	queued                            the deadline passes while the app is busy  confirmedEarly
//	queued, retrying                  the call to the app fails                  failed
//	failed                            the client repeats the subscribe           retrying
//	queued, retrying, confirmedEarly  it is allowed                              opening, then open
//	queued, retrying, confirmedEarly  it is refused, or can never be answered    ended
//	queued, retrying, confirmedEarly  the app may have run it, but did not say   abandoned
//	queued, confirmedEarly            it is sent over a link                     forwarded
//	forwarded                         the app confirms it                        opening, then open
//	forwarded, open                   the app rejects it, as after a restart     ended
//	open, failed, forwarded           the client unsubscribes                    ended
//	open                              the unsubscribe does not reach the app     abandoned
//	abandoned                         a later unsubscribe reaches the app        ended
//
// The deadline leaves a forwarded subscribe waiting, as Rails would. In any other state before opening it
// closes the connection, so that the client asks again.
type state uint8

const (
	queued state = iota
	confirmedEarly
	failed
	retrying
	forwarded
	opening
	open
	abandoned
	ended
)

func (s state) isHeld() bool { return forwarded <= s && s <= abandoned }

// answerWithin is the deadline. AnyCable's client repeats a subscribe once, and gives it up for good after
// ten seconds. The stock client repeats it until it is answered, and so needs no deadline.
const answerWithin = 9 * time.Second

// lastConfirmationBytes bounds what confirmAwaited repeats of a client's identifiers.
const lastConfirmationBytes = 256 << 10

// track returns the subscription that a command is about, if there is one, and its state before the command.
// The reader calls it, so that a repeated subscribe is recognised while the first one still waits.
func (c *session) track(cmd *command) (s *subscription, was state) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if s, was = c.requested[cmd.Identifier], ended; s != nil {
		was = s.state
	}
	switch {
	case cmd.Command == "unsubscribe":
		delete(c.requested, cmd.Identifier)
	case cmd.Command != "subscribe":
	case was == failed:
		s.state = retrying
	// A closed connection is still read for a while, but no subscribe of its will run.
	case s == nil && c.conn.ClosedFor() == nil:
		s = &subscription{session: c, identifier: cmd.Identifier}
		c.requested[s.identifier] = s
		c.usesSince = c.usesSince || c.extended && len(cmd.History) > 0
		if !c.stock {
			s.deadline, s.awaited = time.AfterFunc(answerWithin, s.deadlinePassed), true
		}
	}
	return s, was
}

func (s *subscription) is(wanted state) bool {
	s.session.mu.Lock()
	defer s.session.mu.Unlock()
	return s.state == wanted
}

// become is how the worker changes the state. It returns the state before.
func (s *subscription) become(next state) (was state) {
	c := s.session
	c.mu.Lock()
	defer c.mu.Unlock()
	was, s.state = s.state, next
	if next >= open && s.deadline != nil {
		s.deadline.Stop()
		s.deadline = nil
	}
	// A closed connection may have dropped the confirmation, so LastFrames must send it.
	if next == open && c.conn.ClosedFor() == nil {
		s.awaited = false
	}
	if next == ended && c.requested[s.identifier] == s {
		delete(c.requested, s.identifier)
	}
	switch {
	case next.isHeld() && !was.isHeld():
		c.held = append(c.held, s)
	case was.isHeld() && !next.isHeld():
		c.held = slices.DeleteFunc(c.held, func(other *subscription) bool { return other == s })
	}
	if was == abandoned {
		c.abandoned--
	}
	if next == abandoned {
		c.abandoned++
	}
	return was
}

// deadlinePassed makes the client reconnect and ask again. But if the app is only working through the
// connection's earlier commands, or is being deployed, the client would get no further next time.
// Such a subscribe is confirmed now, and its streams start from here if the app then agrees.
func (s *subscription) deadlinePassed() {
	c := s.session
	c.server.Hub.Do(func(t *hub.Turn) {
		c.mu.Lock()
		defer c.mu.Unlock()
		appWillAnswer := c.link != nil && c.welcomed.Load() || time.Since(c.appAnsweredAt) < answerWithin
		switch {
		case s.state == forwarded && c.link.answers.Load():
			s.awaited = false
		case (s.state == forwarded || s.state == queued && appWillAnswer) && c.server.Hub.Problem() == nil:
			t.Send(c.conn, identityOf(s.identifier).confirmation())
			if s.confirmedAt, s.awaited = t.Cursor(), c.conn.ClosedFor() != nil; s.state == queued {
				s.state = confirmedEarly
			}
		case s.state < opening:
			c.conn.Close(hub.Unavailable)
		}
	})
}

// stopDeadlines is for a connection that has ended, whose memory the timers would keep.
func (c *session) stopDeadlines() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, s := range c.requested {
		if s.deadline != nil {
			s.deadline.Stop()
		}
	}
}

// confirmAwaited confirms the subscribes that a closing connection has not answered, which grants nothing.
// In the extended protocol, AnyCable's client would otherwise never ask for those subscriptions again.
func (c *session) confirmAwaited() (confirmations []*socket.Frame) {
	c.mu.Lock()
	defer c.mu.Unlock()
	room := lastConfirmationBytes
	for _, s := range c.requested {
		if c.extended && s.awaited && room > 0 {
			room -= len(s.identifier)
			confirmations = append(confirmations, identityOf(s.identifier).confirmation())
		}
	}
	return confirmations
}
