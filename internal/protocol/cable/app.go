package cable

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/tidewire/tidewire/internal/app"
	"github.com/tidewire/tidewire/internal/auth"
	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/hub"
)

const (
	// slotTimeout bounds a command's wait for a busy app, and goodbyeTimeout the tries to say that a connection has gone.
	slotTimeout, goodbyeTimeout = 30 * time.Second, time.Minute
	// streamsPerSubscription, times limits.subscriptions, bounds the streams that the app opens for one connection.
	streamsPerSubscription = 4
)

// callApp runs a command, waiting for its turn no longer than ctx lasts.
func (s *subscription) callApp(ctx context.Context, command, data string) (*app.Answer, error) {
	c := s.session
	ctx, cancel := context.WithTimeout(ctx, slotTimeout)
	defer cancel()
	answer, err := c.app.Command(ctx, command, s.identifier, data, &s.state)
	switch {
	case err == nil || errors.Is(err, app.ErrUnknownChannel):
		c.waits.hear()
	case errors.Is(err, app.ErrUnanswered) || err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded):
		// The next command would overtake this one.
		c.conn.Close(hub.Unavailable)
	}
	return answer, err
}

func (s *subscription) subscribeInApp(cmd *command, wanted auth.Identifier) {
	c := s.session
	if earlier := c.owed[s.identifier]; earlier != nil {
		if earlier.unsubscribeInApp(); c.owed[s.identifier] != nil {
			s.subscribeFailed(nil)
			return
		}
	}
	// Streams start before the call, so that what the app broadcasts while subscribing arrives.
	before := c.server.Hub.Cursor()
	answer, err := s.callApp(c.conn.Context(), "subscribe", "")
	if err != nil {
		s.subscribeFailed(err)
		return
	}

	c.server.exceptions.mended(c.app.Identifiers, s.identifier)
	after, confirmed := c.waits.claim(s.identifier, before)
	if confirmed || answer.Refused() {
		answer.Transmissions = slices.DeleteFunc(answer.Transmissions, func(frame string) bool {
			return frameType(frame) == "confirm_subscription"
		})
	}
	if answer.Refused() {
		c.refusing(s.identifier)
		c.relay(answer)
		return
	}
	c.knownToApp = true
	if wanted.Channel == auth.TurboChannel && len(answer.Streams) == 1 {
		s.allowed = c.server.Policy().RoomsOf(answer.Streams[0])
	}
	c.keep(s)
	s.changeStreams(answer, after, c.readHistory(cmd.History))
	c.waits.end(s.identifier)
	s.changePresence(answer)
	s.joinAs(cmd.Presence)
}

// subscribeFailed sends nothing, since a failure is no rejection: the client asks again, or is made to.
func (s *subscription) subscribeFailed(err error) {
	c := s.session
	if errors.Is(err, app.ErrUnanswered) {
		c.owe(s)
	}
	// Reconnecting will not mend these, and would disturb the client's other subscriptions.
	if errors.Is(err, app.ErrUnknownChannel) ||
		errors.Is(err, app.ErrRaised) && !c.stock && c.server.exceptions.isBroken(c.app.Identifiers, s.identifier, time.Now()) {
		c.waits.end(s.identifier)
	} else if _, confirmed := c.waits.mark(s.identifier, failed); confirmed {
		c.conn.Close(hub.Unavailable)
	}
}

func (s *subscription) perform(cmd *command) {
	c, data := s.session, asText(cmd.Data)
	if !s.ofApp || data == "" {
		return
	}
	// Catching up with the log keeps older messages out of a stream that the action starts, and stops the
	// actions of someone who has been logged out. Without the database the action still runs.
	ctx, cancel := context.WithTimeout(c.conn.Context(), time.Second)
	defer cancel()
	if c.server.Hub.Problem() == nil {
		_ = c.server.Hub.Sync(ctx, cmd.received)
	}
	if !c.isHeard() {
		return
	}
	before := c.server.Hub.Cursor()
	if answer, err := s.callApp(context.Background(), "message", data); err == nil {
		s.changeStreams(answer, before, nil)
		s.changePresence(answer)
	}
}

func (s *subscription) unsubscribeInApp() {
	c := s.session
	delete(c.owed, s.identifier)
	if answer, err := s.callApp(context.Background(), "unsubscribe", ""); err == nil {
		c.relay(answer)
	} else if app.NotRun(err) {
		c.owe(s)
	}
}

func (c *session) owe(s *subscription) {
	if c.owed == nil {
		c.owed = map[string]*subscription{}
	}
	c.owed[s.identifier] = s
}

// disconnectInApp tells the app that the connection has gone, and outlasts a short outage to do so.
func (c *session) disconnectInApp() {
	if !c.knownToApp && len(c.owed) == 0 {
		return
	}
	open := map[string]app.State{}
	for identifier, s := range c.subscriptions {
		if s.ofApp {
			open[identifier] = s.state
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), goodbyeTimeout)
	defer cancel()
	insist := func(call func() error) {
		_ = app.Retry(ctx, 0, func() error {
			if err := call(); app.NotRun(err) {
				return err
			}
			return nil
		})
	}
	// These go one by one: a channel that the app does not have would make it skip the whole disconnect.
	for identifier, s := range c.owed {
		insist(func() error {
			_, err := c.app.Command(ctx, "unsubscribe", identifier, "", &s.state)
			return err
		})
	}
	insist(func() error { return c.app.Disconnect(ctx, open) })
}

// relay passes on the frames of the app's answer, and its wish to hang up.
func (c *session) relay(answer *app.Answer) {
	c.transmit(answer.Transmissions)
	if answer.Disconnect {
		c.conn.Close(remote)
	}
}

// changeStreams does what the app's answer asks, presence aside. New streams start after the given cursor.
func (s *subscription) changeStreams(answer *app.Answer, after eventlog.Cursor, asked *history) {
	c := s.session
	// A stream that is stopped and started again stays open, or it would repeat what came during the call.
	stops := func(name string) bool {
		return (answer.StopStreams || slices.Contains(answer.StoppedStreams, name)) && !slices.Contains(answer.Streams, name)
	}
	// The gem names the presence stream even once that has stopped.
	if stops(s.state.PresenceStream()) {
		s.state.ForgetPresenceStream()
	}
	rooms := auth.Rooms{Whisper: cmp.Or(s.state.WhisperStream(), s.allowed.Whisper), Presence: cmp.Or(s.state.PresenceStream(), s.allowed.Presence)}
	if rooms.Presence != s.presenceRoom.stream {
		s.leave()
	}
	c.server.Hub.Do(func(t *hub.Turn) {
		s.closeStreams(t, func(open *stream) bool { return stops(open.name) })
		s.enterRooms(t, rooms)
	})
	c.relay(answer)

	streams := len(answer.Streams)
	for _, other := range c.subscriptions {
		streams += len(other.streams)
	}
	if streams > streamsPerSubscription*c.server.Policy().Limits.Subscriptions {
		c.conn.Close(overLimit)
		return
	}
	c.server.Hub.Do(func(t *hub.Turn) { s.openStreams(t, answer.Streams, after, asked) })
}

func (s *subscription) changePresence(answer *app.Answer) {
	switch change := answer.Presence; {
	case change == nil:
	case change.Type == "join":
		info := change.Info
		if info != "" && !json.Valid([]byte(info)) {
			info = quote(info)
		}
		s.member = change.ID
		s.join(change.ID, []byte(info))
	case change.Type == "leave":
		s.leave()
	}
}
