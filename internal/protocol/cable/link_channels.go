package cable

import (
	"cmp"
	"slices"
	"time"

	"github.com/tidewire/tidewire/internal/app"
	"github.com/tidewire/tidewire/internal/auth"
	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/hub"
)

// restartWithin is how long a stream that a restart of the app has ended can go on from where it stopped.
const restartWithin = 30 * time.Second

// pendingSubscribe is a subscribe that has been sent over the link, and not answered. A rejection may
// follow stream_from, so the streams that the app names are only collected until it confirms.
type pendingSubscribe struct {
	// cmd is nil if the subscription is open, and is being asked for again after a restart of the app.
	cmd     *command
	wanted  auth.Identifier
	after   eventlog.Cursor
	streams []string
}

// streamStop is where a stream was stopped. Starting it again from an earlier cursor would repeat messages.
type streamStop struct {
	at eventlog.Cursor
	// resumeUntil is set if a restart of the app stopped it.
	resumeUntil time.Time
}

func (s *subscription) subscribeOverLink(cmd *command, wanted auth.Identifier) {
	c, waiting := s.session, cmd.size
	// Rails never answers for a channel that it does not have, or that raises.
	for _, other := range c.held {
		if other.pending != nil && other.pending.cmd != nil {
			waiting += other.pending.cmd.size
		}
	}
	if waiting > max(waitingBytes, c.server.Policy().Limits.CommandBytes) {
		c.closeFor(errTooMany)
		return
	}
	// Streams start before the command, so that what the app broadcasts while subscribing arrives.
	after := c.server.Hub.Cursor()
	if c.awaitLink() {
		s.pending = &pendingSubscribe{cmd: cmd, wanted: wanted, after: after}
		s.become(forwarded)
		c.sendInOrder("subscribe", s.identifier)
	}
}

// repeatOverLink passes on a client's repeat, which is all that mends a subscribe that an unsubscribe overtook in Rails.
func (s *subscription) repeatOverLink() {
	if l := s.session.link; s.is(forwarded) && l.socket != nil {
		l.socket.Send("subscribe", s.identifier, "", app.Tag{})
	}
}

func (s *subscription) resubscribe() {
	c := s.session
	if s.pending == nil {
		s.pending = &pendingSubscribe{after: c.server.Hub.Cursor()}
	}
	s.pending.streams = nil
	c.link.socket.Send("subscribe", s.identifier, "", app.Tag{})
}

func (c *session) isResubscribing() bool {
	return slices.ContainsFunc(c.held, func(s *subscription) bool { return s.pending != nil && s.pending.cmd == nil })
}

// receiveFromApp acts on the frames that concern the relay, and passes the others on.
func (c *session) receiveFromApp(frame app.CableFrame) {
	switch l := c.link; {
	case frame.Type == "ping" || frame.Type == "welcome":
	case frame.Type == app.InitializerFrame && frame.Event == app.EventDone:
		if l.done != nil && frame.Tag.Serial == l.serial {
			close(l.done)
			l.done = nil
		}
	case frame.Type == app.InitializerFrame && frame.Event == app.EventKeep:
		l.pinned.Store(true)
	case frame.Type == app.InitializerFrame, frame.Type == "confirm_subscription", frame.Type == "reject_subscription":
		if i := slices.IndexFunc(c.held, func(s *subscription) bool { return s.ofApp && s.identifier == frame.Identifier }); i >= 0 {
			c.held[i].receiveFromApp(frame)
		}
	default:
		l.pinned.Store(true)
		if c.conn.Send(text(frame.Text)); frame.Type == "disconnect" {
			c.conn.Close(byApp)
		}
	}
}

func (s *subscription) receiveFromApp(frame app.CableFrame) {
	stops := func(name string) bool {
		return frame.Event == app.EventStopAll || frame.Event == app.EventStop && name == frame.Stream
	}
	switch pending := s.pending; {
	case frame.Type != app.InitializerFrame && pending != nil:
		s.pending = nil
		s.answerOverLink(pending, frame)
	case frame.Type != app.InitializerFrame:
		// An app may send a confirmation or a rejection of its own making.
		s.session.conn.Send(text(frame.Text))
	case frame.Event == app.EventStart && pending != nil:
		if !slices.Contains(pending.streams, frame.Stream) && s.session.hasRoomForStreams(len(pending.streams)+1) {
			pending.streams = append(pending.streams, frame.Stream)
		}
	case frame.Event == app.EventStart:
		s.changeStreams(&app.Answer{Streams: []string{frame.Stream}}, s.startOf(frame.Stream, frame.Tag), nil)
	case pending != nil:
		pending.streams = slices.DeleteFunc(pending.streams, stops)
	default:
		s.stopStreams(stops, time.Time{})
	}
}

func (s *subscription) answerOverLink(pending *pendingSubscribe, frame app.CableFrame) {
	c, answer := s.session, app.AnswerOf(frame, pending.streams)
	switch {
	case pending.cmd != nil:
		s.answerSubscribe(pending.cmd, pending.wanted, answer, pending.after)
	case !c.stock && (answer.Refused() || slices.ContainsFunc(s.streams, func(each *stream) bool { return !slices.Contains(answer.Streams, each.name) })):
		// AnyCable's client takes no second answer, so only a reconnect can tell it that it has lost streams.
		c.conn.Close(hub.Unavailable)
	case answer.Refused():
		s.release()
		c.forward(answer)
	default:
		s.stopStreams(func(name string) bool { return !slices.Contains(answer.Streams, name) }, time.Now().Add(restartWithin))
		// The channel in Rails is a new one. The confirmation has the page perform again what it does when connected.
		if !c.stock {
			answer.Transmissions = nil
		}
		answer.Streams = slices.DeleteFunc(answer.Streams, s.hasStream)
		s.changeStreams(answer, pending.after, nil)
	}
}

func (s *subscription) hasStream(name string) bool {
	return slices.ContainsFunc(s.streams, func(each *stream) bool { return each.name == name })
}

func (s *subscription) stopStreams(stops func(name string) bool, resumeUntil time.Time) {
	c := s.session
	if s.stopped == nil || len(s.stopped) > c.server.Policy().Limits.Subscriptions {
		s.stopped = map[string]streamStop{}
	}
	var rooms auth.Rooms
	if !stops(cmp.Or(s.allowed.Presence, s.allowed.Whisper)) {
		rooms = s.allowed
	} else {
		s.leave()
	}
	c.server.Hub.Do(func(t *hub.Turn) {
		s.closeStreams(t, func(each *stream) bool {
			if stops(each.name) {
				s.stopped[each.name] = streamStop{t.Cursor(), resumeUntil}
			}
			return stops(each.name)
		})
		s.allowed = rooms
		s.enterRooms(t, rooms)
	})
}

// startOf returns where a stream starts that an action has opened: at the action, so that what it broadcasts arrives.
// One that is opened outside any command, as by a timer, starts now.
func (s *subscription) startOf(name string, tag app.Tag) eventlog.Cursor {
	after := s.session.server.Hub.Cursor()
	if sent, ok := eventlog.ParseCursor(tag.After); ok && sent.Position < after.Position {
		after = sent
	}
	if stop, ok := s.stopped[name]; ok && (stop.at.Position > after.Position || time.Now().Before(stop.resumeUntil)) {
		after = stop.at
	}
	delete(s.stopped, name)
	return after
}
