package cable

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tidewire/tidewire/internal/app"
	"github.com/tidewire/tidewire/internal/auth"
	"github.com/tidewire/tidewire/internal/hub"
)

const (
	// slotTimeout bounds a command's wait for a busy app, and disconnectTimeout the tries to say that a connection has gone.
	slotTimeout, disconnectTimeout = 30 * time.Second, time.Minute
)

// callRPC runs a command, waiting for its turn no longer than ctx lasts.
func (s *subscription) callRPC(ctx context.Context, command, data string) (*app.Answer, error) {
	c := s.session
	ctx, cancel := context.WithTimeout(ctx, slotTimeout)
	defer cancel()
	answer, err := c.rpc.Command(ctx, command, s.identifier, data, &s.appState)
	switch {
	case err == nil || errors.Is(err, app.ErrUnknownChannel):
		c.mu.Lock()
		c.appAnsweredAt = time.Now()
		c.mu.Unlock()
	case errors.Is(err, app.ErrUnanswered) || err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded):
		// The next command would overtake this one.
		c.conn.Close(hub.Unavailable)
	}
	return answer, err
}

func (s *subscription) subscribeByRPC(cmd *command, wanted auth.Identifier) {
	c := s.session
	// The app must hear of the end of an abandoned subscription before it hears of the next.
	if i := slices.IndexFunc(c.held, func(other *subscription) bool { return other.identifier == s.identifier }); i >= 0 && !c.held[i].unsubscribeByRPC() {
		s.subscribeFailed(nil)
		return
	}
	// Streams start before the call, so that what the app broadcasts while subscribing arrives.
	before := c.server.Hub.Cursor()
	answer, err := s.callRPC(c.conn.Context(), "subscribe", "")
	if err != nil {
		s.subscribeFailed(err)
		return
	}
	c.server.exceptions.forget(c.rpc.Identifiers, s.identifier)
	s.answerSubscribe(cmd, wanted, answer, before)
}

// subscribeFailed sends nothing, since a failure is no rejection: the client asks again, or is made to.
func (s *subscription) subscribeFailed(err error) {
	c := s.session
	switch {
	case errors.Is(err, app.ErrUnanswered):
		s.become(abandoned)
	// The stock client asks again by itself. For the others, reconnecting will not mend these errors.
	case c.stock, errors.Is(err, app.ErrUnknownChannel),
		errors.Is(err, app.ErrRaised) && c.server.exceptions.persists(c.rpc.Identifiers, s.identifier, time.Now()):
		s.become(ended)
	case s.become(failed) == confirmedEarly:
		c.conn.Close(hub.Unavailable)
	}
}

func (s *subscription) unsubscribeByRPC() (told bool) {
	answer, err := s.callRPC(context.Background(), "unsubscribe", "")
	if app.NotRun(err) {
		s.become(abandoned)
		return false
	}
	if s.become(ended); err == nil {
		s.session.forward(answer)
	}
	return true
}

// disconnectByRPC tells the app that the connection has gone, and outlasts a short outage to do so.
func (c *session) disconnectByRPC() {
	if c.rpc == nil || !c.knownToApp && c.abandoned == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), disconnectTimeout)
	defer cancel()
	retry := func(call func() error) {
		_ = app.Retry(ctx, 0, func() error {
			if err := call(); app.NotRun(err) {
				return err
			}
			return nil
		})
	}
	channels := map[string]app.State{}
	for _, s := range c.held {
		if s.is(abandoned) {
			// These go one by one: a channel that the app does not have would make it skip the whole disconnect.
			retry(func() error {
				_, err := c.rpc.Command(ctx, "unsubscribe", s.identifier, "", &s.appState)
				return err
			})
		} else if s.ofApp {
			channels[s.identifier] = s.appState
		}
	}
	retry(func() error { return c.rpc.Disconnect(ctx, channels) })
}
