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
	// slotTimeout bounds a command's wait for a busy app, and disconnectTimeout the tries to say that a connection has gone.
	slotTimeout, disconnectTimeout = 30 * time.Second, time.Minute
	// streamsPerSubscription, times limits.subscriptions, bounds the streams that the app opens for one connection.
	streamsPerSubscription = 4
)

// callApp runs a command, waiting for its turn no longer than ctx lasts.
func (s *subscription) callApp(ctx context.Context, command, data string) (*app.Answer, error) {
	c := s.session
	ctx, cancel := context.WithTimeout(ctx, slotTimeout)
	defer cancel()
	answer, err := c.app.Command(ctx, command, s.identifier, data, &s.appState)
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

func (s *subscription) subscribeInApp(cmd *command, wanted auth.Identifier) {
	c := s.session
	// The app must hear of the end of an abandoned subscription before it hears of the next.
	if i := slices.IndexFunc(c.held, func(other *subscription) bool { return other.identifier == s.identifier }); i >= 0 && !c.held[i].unsubscribeInApp() {
		s.subscribeFailed(nil)
		return
	}
	// Streams start before the call, so that what the app broadcasts while subscribing arrives.
	before := c.server.Hub.Cursor()
	answer, err := s.callApp(c.conn.Context(), "subscribe", "")
	if err != nil {
		s.subscribeFailed(err)
		return
	}
	c.server.exceptions.forget(c.app.Identifiers, s.identifier)
	s.answerSubscribe(cmd, wanted, answer, before)
}

// answerSubscribe acts on the app's decision. The streams start after the given cursor, or an early confirmation.
func (s *subscription) answerSubscribe(cmd *command, wanted auth.Identifier, answer *app.Answer, after eventlog.Cursor) {
	c, confirmed := s.session, s.become(opening) == confirmedEarly
	if confirmed && s.confirmedAt.Position < after.Position {
		after = s.confirmedAt
	}
	if confirmed || answer.Refused() {
		answer.Transmissions = slices.DeleteFunc(answer.Transmissions, func(frame string) bool {
			return frameType(frame) == "confirm_subscription"
		})
	}
	if answer.Refused() {
		s.become(ended)
		c.forward(answer)
		return
	}
	c.knownToApp = true
	if wanted.Channel == auth.TurboChannel && len(answer.Streams) == 1 {
		s.allowed = c.server.Policy().RoomsOf(answer.Streams[0])
	}
	s.changeStreams(answer, after, c.readHistory(cmd.History))
	s.become(open)
	s.changePresence(answer)
	s.joinAs(cmd.Presence)
}

// subscribeFailed sends nothing, since a failure is no rejection: the client asks again, or is made to.
func (s *subscription) subscribeFailed(err error) {
	c := s.session
	switch {
	case errors.Is(err, app.ErrUnanswered):
		s.become(abandoned)
	// The stock client asks again by itself. For the others, reconnecting will not mend these errors.
	case c.stock, errors.Is(err, app.ErrUnknownChannel),
		errors.Is(err, app.ErrRaised) && c.server.exceptions.persists(c.app.Identifiers, s.identifier, time.Now()):
		s.become(ended)
	case s.become(failed) == confirmedEarly:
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
	if !c.runsCommands() {
		return
	}
	before := c.server.Hub.Cursor()
	if answer, err := s.callApp(context.Background(), "message", data); err == nil {
		s.changeStreams(answer, before, nil)
		s.changePresence(answer)
	}
}

func (s *subscription) unsubscribeInApp() (told bool) {
	answer, err := s.callApp(context.Background(), "unsubscribe", "")
	if app.NotRun(err) {
		s.become(abandoned)
		return false
	}
	if s.become(ended); err == nil {
		s.session.forward(answer)
	}
	return true
}

// disconnectInApp tells the app that the connection has gone, and outlasts a short outage to do so.
func (c *session) disconnectInApp() {
	if !c.knownToApp && c.countOpen() == len(c.held) {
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
				_, err := c.app.Command(ctx, "unsubscribe", s.identifier, "", &s.appState)
				return err
			})
		} else if s.ofApp {
			channels[s.identifier] = s.appState
		}
	}
	retry(func() error { return c.app.Disconnect(ctx, channels) })
}

// forward passes on the frames of the app's answer, and its wish to hang up.
func (c *session) forward(answer *app.Answer) {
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
	if stops(s.appState.PresenceStream()) {
		s.appState.ForgetPresenceStream()
	}
	rooms := auth.Rooms{Whisper: cmp.Or(s.appState.WhisperStream(), s.allowed.Whisper), Presence: cmp.Or(s.appState.PresenceStream(), s.allowed.Presence)}
	if rooms.Presence != s.presenceRoom.stream {
		s.leave()
	}
	c.server.Hub.Do(func(t *hub.Turn) {
		s.closeStreams(t, func(each *stream) bool { return stops(each.name) })
		s.enterRooms(t, rooms)
	})
	c.forward(answer)

	streams := len(answer.Streams)
	for _, other := range c.held {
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
