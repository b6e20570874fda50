package cable

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/tidewire/tidewire/internal/app"
	"github.com/tidewire/tidewire/internal/auth"
	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/hub"
)

// This file acts on what a Rails app answers, whether by RPC or over a link.

// streamsPerSubscription, times limits.subscriptions, bounds the streams that the app opens for one connection.
const streamsPerSubscription = 4

// answerSubscribe acts on the app's decision. The streams start after the given cursor, or an early confirmation.
func (s *subscription) answerSubscribe(cmd *command, wanted auth.Identifier, answer *app.Answer, after eventlog.Cursor) {
	s.become(opening)
	c, confirmed := s.session, s.confirmedAt != eventlog.Cursor{}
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
		_ = c.catchUp(ctx, cmd.received)
	}
	if !c.runsCommands() {
		return
	}
	before := c.server.Hub.Cursor()
	if c.link != nil {
		if c.link.pinned.Store(true); c.awaitLink() {
			c.link.socket.Send("message", s.identifier, data, app.Tag{After: before.String()})
		}
	} else if answer, err := s.callRPC(context.Background(), "message", data); err == nil {
		s.changeStreams(answer, before, nil)
		s.changePresence(answer)
	}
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

	if c.hasRoomForStreams(len(answer.Streams)) {
		c.server.Hub.Do(func(t *hub.Turn) { s.openStreams(t, answer.Streams, after, asked) })
	}
}

// hasRoomForStreams closes the connection if it has none.
func (c *session) hasRoomForStreams(more int) bool {
	for _, s := range c.held {
		more += len(s.streams)
	}
	room := more <= streamsPerSubscription*c.server.Policy().Limits.Subscriptions
	if !room {
		c.conn.Close(overLimit)
	}
	return room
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
