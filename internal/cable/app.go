package cable

import (
	"context"
	"slices"
	"time"

	"github.com/tidewire/tidewire/internal/hub"
	"github.com/tidewire/tidewire/internal/log"
	"github.com/tidewire/tidewire/internal/rpc"
)

// slotTimeout bounds the wait for a busy app.
const slotTimeout = 30 * time.Second

// callApp runs a command even if the client has left since: it was sent, and may be its last action.
func (s *subscription) callApp(command, data string) (*rpc.Answer, error) {
	ctx, cancel := context.WithTimeout(context.Background(), slotTimeout)
	defer cancel()
	return s.session.app.Command(ctx, command, s.identifier, data, &s.state)
}

func (s *subscription) subscribeInApp(cmd *command) {
	c := s.session
	// Streams start before the call, so that what the app broadcasts while subscribing arrives.
	before := c.server.Hub.Cursor()
	answer, err := c.app.Command(c.conn.Context(), "subscribe", s.identifier, "", &s.state)
	switch {
	case err != nil:
		// A failure is no rejection. The stock client asks again by itself; others must reconnect to.
		if !c.stock {
			c.conn.Close(hub.Unavailable)
		}
	case answer.Refused():
		c.transmit(answer.Transmissions)
		if answer.Disconnect {
			c.conn.Close(remote)
		}
	default:
		c.knownToApp = true
		c.keep(s)
		s.obey(answer, before, c.readHistory(cmd.History))
		s.joinAs(cmd.Presence)
	}
}

func (s *subscription) perform(cmd *command) {
	c := s.session
	if !s.ofApp {
		return
	}
	// An action may start a stream, which must not bring older messages. Without the database it still runs.
	ctx, cancel := context.WithTimeout(c.conn.Context(), time.Second)
	defer cancel()
	if c.server.Hub.Problem() == nil {
		_ = c.server.Hub.Sync(ctx, cmd.received)
	}
	before := c.server.Hub.Cursor()
	if answer, err := s.callApp("message", asText(cmd.Data)); err == nil {
		s.obey(answer, before, nil)
	}
}

// obey does what the app's answer asks. New streams start after the given cursor.
func (s *subscription) obey(answer *rpc.Answer, after log.Cursor, asked *history) {
	c := s.session
	c.server.Hub.Do(func(t *hub.Turn) {
		s.closeStreams(t, func(open *stream) bool {
			return answer.StopStreams || slices.Contains(answer.StoppedStreams, open.name)
		})
		s.enterRooms(t, s.state.WhisperStream(), s.state.PresenceStream())
	})
	c.transmit(answer.Transmissions)
	if answer.Disconnect {
		c.conn.Close(remote)
		return
	}
	c.server.Hub.Do(func(t *hub.Turn) { s.openStreams(t, answer.Streams, after, asked) })

	switch change := answer.Presence; {
	case change == nil:
	case change.Type == "join":
		s.join(change.ID, []byte(change.Info))
	case change.Type == "leave":
		s.leave()
	}
}
