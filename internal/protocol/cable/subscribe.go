package cable

import (
	"encoding/json"
	"slices"

	strictjson "sigs.k8s.io/json"

	"github.com/tidewire/tidewire/internal/app"
	"github.com/tidewire/tidewire/internal/auth"
	"github.com/tidewire/tidewire/internal/hub"
	"github.com/tidewire/tidewire/internal/metrics"
	"github.com/tidewire/tidewire/internal/socket"
)

const maxIdentifierBytes = 4096

// subscription is one identifier on one connection. It belongs to the session's jobs.
type subscription struct {
	session    *session
	identifier string
	identity   identity
	streams    []*stream
	repeats    int

	// ofApp is true for a channel that the app runs.
	ofApp bool
	state app.State
	// member is who the app seated, and so the only one that the client may join as.
	member string

	// allowed are the rooms that the settings open to a Turbo stream of the app's.
	allowed                   auth.Rooms
	whisperRoom, presenceRoom room
	seat                      *hub.Seat
	// heldBack is not nil while the room is being listed. It belongs to the turn.
	heldBack []*socket.Frame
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

func (c *session) subscribe(cmd *command) {
	wanted, ok := readIdentifier(cmd.Identifier)
	if !ok {
		c.waits.end(cmd.Identifier)
		return
	}
	policy := c.server.Policy()
	s := &subscription{session: c, identifier: cmd.Identifier, identity: identityOf(cmd.Identifier)}
	if len(s.identity) > maxIdentifierBytes {
		s.reject(metrics.RefusedBadRequest)
		return
	}
	if len(c.subscriptions) >= policy.Limits.Subscriptions {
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
	if !policy.Accepts(c.login) || policy.CallsRails() && c.app == nil {
		// The settings have changed since this connection logged in, so it must do that again.
		c.conn.Close(hub.Unavailable)
		return
	}
	if refusal != nil {
		refusal.Log()
		s.reject(metrics.RefusedUnauthorized)
		return
	}
	if c.server.Hub.Sync(c.conn.Context(), cmd.received) != nil {
		return
	}
	if s.ofApp {
		s.subscribeInApp(cmd, wanted)
		return
	}

	c.keep(s)
	c.server.Hub.Do(func(t *hub.Turn) {
		after, confirmed := c.waits.claim(s.identifier, t.Cursor())
		if !confirmed {
			t.Send(c.conn, s.identity.confirmation())
		}
		c.waits.end(s.identifier)
		s.openStreams(t, []string{grant.Stream}, after, c.readHistory(cmd.History))
		s.enterRooms(t, policy.RoomsOf(grant.Stream))
	})
	s.joinAs(cmd.Presence)
}

// asText returns a JSON string's value, and "" for anything else.
func asText(value json.RawMessage) (text string) {
	_ = json.Unmarshal(value, &text)
	return text
}

// keep and forget take the lock, since the reader looks at the subscriptions too.
func (c *session) keep(s *subscription) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.subscriptions == nil {
		c.subscriptions = map[string]*subscription{}
	}
	c.subscriptions[s.identifier] = s
}

func (c *session) forget(s *subscription) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.subscriptions, s.identifier)
}

func (s *subscription) reject(reason metrics.Counter) {
	reason.Inc()
	s.session.refusing(s.identifier)
	s.session.conn.Send(s.identity.reply("reject_subscription"))
}

// repeat answers a subscribe to what is already confirmed. One may just have crossed the confirmation, and
// AnyCable's client unsubscribes if confirmed twice. A second means that the stock client has another
// local subscription, for which it would ask for ever.
func (s *subscription) repeat() {
	if s.repeats++; s.repeats%2 == 0 && s.session.stock {
		s.session.conn.Send(s.identity.confirmation())
	}
}

func (s *subscription) unsubscribe() {
	c := s.session
	c.forget(s)
	c.server.Hub.Do(func(t *hub.Turn) {
		s.closeStreams(t, func(*stream) bool { return true })
		s.enterRooms(t, auth.Rooms{})
	})
	s.leave()
	if s.ofApp {
		s.unsubscribeInApp()
	}
}

func (s *subscription) closeStreams(t *hub.Turn, closing func(*stream) bool) {
	s.streams = slices.DeleteFunc(s.streams, func(open *stream) bool {
		if !closing(open) {
			return false
		}
		t.Unsubscribe(open.subscription)
		return true
	})
}
