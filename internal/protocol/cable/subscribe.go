package cable

import (
	"encoding/json"
	"slices"
	"time"

	strictjson "sigs.k8s.io/json"

	"github.com/tidewire/tidewire/internal/app"
	"github.com/tidewire/tidewire/internal/auth"
	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/hub"
	"github.com/tidewire/tidewire/internal/metrics"
	"github.com/tidewire/tidewire/internal/socket"
)

// subscription is one subscribe on one connection, from its command to its end.
type subscription struct {
	session    *session
	identifier string
	// identity is made when the subscribe runs, since a command that waits is charged for one copy of its text.
	identity identity
	// repeats belongs to the reader.
	repeats int

	// The session's lock guards these. awaited is set until the client has surely been sent a confirmation.
	state    state
	awaited  bool
	deadline *time.Timer
	// confirmedAt is where the log stood at an early confirmation.
	confirmedAt eventlog.Cursor

	// The rest belong to the worker. ofApp is true for a channel that the app runs.
	streams []*stream
	// usesSince says that the client asks by time for streams on which it has no cursor.
	usesSince bool
	ofApp     bool
	appState  app.State
	// pending and stopped are for an app that is reached over a link.
	pending *pendingSubscribe
	stopped map[string]streamStop
	// member is the presence id that the app gave, and so the only one that the client may join as.
	member string
	// allowed are the rooms that the settings open to a Turbo stream of the app's.
	allowed                   auth.Rooms
	whisperRoom, presenceRoom room
	seat                      *hub.Seat
	// heldBack is not nil while the room is being listed. It is used only in turns.
	heldBack []*socket.Frame
	// resume is not nil in the resuming protocol. Once streams are open, it is used only in turns.
	resume *resumeRequest
}

// readIdentifier must find the channel that Ruby will. So keys match with their case, and none may come twice.
func readIdentifier(identifier string) (wanted auth.Identifier, ok bool) {
	// A field that is not text stays empty, and so do all if the JSON is broken.
	var fields struct {
		Channel json.RawMessage `json:"channel"`
		Signed  json.RawMessage `json:"signed_stream_name"`
		Plain   json.RawMessage `json:"stream_name"`
	}
	repeated, _ := strictjson.UnmarshalStrict([]byte(identifier), &fields, strictjson.DisallowDuplicateFields)
	if len(repeated) > 0 {
		return auth.Identifier{}, true
	}
	wanted = auth.Identifier{Channel: asText(fields.Channel), Signed: asText(fields.Signed), Plain: asText(fields.Plain)}
	return wanted, wanted.Channel != ""
}

func (s *subscription) subscribe(cmd *command) {
	c, policy := s.session, s.session.server.Policy()
	s.identity = identityOf(s.identifier)
	wanted, ok := readIdentifier(s.identifier)
	if !ok {
		s.become(ended)
		return
	}
	if s.wasEnded() {
		s.reject(metrics.RefusedUnauthorized)
		return
	}
	if c.countOpen() >= policy.Limits.Subscriptions {
		s.reject(metrics.RefusedSubscriptionLimit)
		return
	}
	// A rejection is final, and this shortage will pass.
	if c.server.Hub.ShortOfMemory() {
		c.conn.Close(hub.Overloaded)
		return
	}

	grant, refusal := policy.DecideCable(wanted)
	s.ofApp = grant.Stream == ""
	if !policy.Accepts(c.login) || policy.UsesRPC() && c.rpc == nil || policy.UsesCable() && c.link == nil {
		// The settings have changed since this connection logged in, so it must do that again.
		c.conn.Close(hub.Unavailable)
		return
	}
	if refusal != nil {
		refusal.Log()
		s.reject(metrics.RefusedUnauthorized)
		return
	}
	if c.catchUp(c.conn.Context(), cmd.received) != nil {
		return
	}
	if c.resumer != nil {
		s.resume = readResume(cmd)
	}
	switch {
	case !s.ofApp:
		s.subscribeHere(cmd, grant.Stream)
	case c.link != nil:
		s.subscribeOverLink(cmd, wanted)
	default:
		s.subscribeByRPC(cmd, wanted)
	}
}

// subscribeHere opens a stream that the relay has granted by itself.
func (s *subscription) subscribeHere(cmd *command, name string) {
	c := s.session
	c.server.Hub.Do(func(t *hub.Turn) {
		after := t.Cursor()
		if s.become(opening) == confirmedEarly {
			after = s.confirmedAt
		} else {
			t.Send(c.conn, s.identity.confirmation())
		}
		s.become(open)
		s.openStreams(t, []string{name}, after, c.readHistory(cmd.History))
		s.enterRooms(t, c.server.Policy().RoomsOf(name))
	})
	s.joinAs(cmd.Presence)
}

// asText returns a JSON string's value, and "" for anything else.
func asText(value json.RawMessage) (text string) {
	_ = json.Unmarshal(value, &text)
	return text
}

// countOpen includes the subscribes that are forwarded, since the app may hold those too.
func (c *session) countOpen() int { return len(c.held) - c.abandoned }

// reject ends the subscription first, since a subscribe that follows the rejection needs its own answer.
func (s *subscription) reject(reason metrics.Counter) {
	reason.Inc()
	s.become(ended)
	s.session.conn.Send(s.identity.reply("reject_subscription"))
}

// confirmAgain answers a subscribe to what is already open. The first may only have crossed the confirmation,
// and AnyCable's client unsubscribes if it is confirmed twice. A second means that the stock client has
// another local subscription, for which it would ask for ever.
func (s *subscription) confirmAgain() {
	if s.repeats++; s.repeats%2 == 0 && s.session.stock && !s.session.conn.Backlogged() {
		s.session.conn.Send(s.identity.confirmation())
	}
}

func (s *subscription) unsubscribe() {
	c := s.session
	// While the app is away it has no subscription to end. Once it is back, this must follow the new subscribe.
	if s.ofApp && c.link != nil && c.link.socket != nil && !c.awaitLink() || s.is(abandoned) {
		return
	}
	switch was := s.release(); {
	case !s.ofApp || was != open && was != forwarded:
	case c.link == nil:
		s.unsubscribeByRPC()
	case c.link.socket != nil:
		c.sendInOrder("unsubscribe", s.identifier)
	}
}

// release ends the subscription in the relay, and returns the state that it was in.
func (s *subscription) release() (was state) {
	was = s.become(ended)
	s.session.server.Hub.Do(func(t *hub.Turn) {
		s.closeStreams(t, func(*stream) bool { return true })
		s.enterRooms(t, auth.Rooms{})
	})
	s.leave()
	return was
}

// channelOf returns the channel that one of the subscription's streams is stored under.
func (s *subscription) channelOf(stream string) string {
	if s.ofApp {
		return s.session.appChannel(stream)
	}
	return s.session.server.Policy().StreamChannel(stream)
}

func (s *subscription) closeStreams(t *hub.Turn, closing func(*stream) bool) {
	s.streams = slices.DeleteFunc(s.streams, func(each *stream) bool {
		if !closing(each) {
			return false
		}
		each.endQuiet()
		t.Unsubscribe(each.subscription)
		s.session.resumer.closed(t, each)
		return true
	})
}
