package cable

import (
	"encoding/json"
	"slices"

	"github.com/tidewire/tidewire/internal/auth"
	"github.com/tidewire/tidewire/internal/hub"
	"github.com/tidewire/tidewire/internal/log"
	"github.com/tidewire/tidewire/internal/metrics"
	"github.com/tidewire/tidewire/internal/presence"
	"github.com/tidewire/tidewire/internal/rpc"
)

const (
	turboChannel  = "Turbo::StreamsChannel"
	pubsubChannel = "$pubsub"

	maxIdentifierBytes = 4096
)

// subscription is one identifier on one connection. It belongs to the session's jobs.
type subscription struct {
	session    *session
	identifier string
	identity   identity
	streams    []*stream
	repeats    int

	// ofApp is true for a channel that the app runs.
	ofApp bool
	state rpc.State

	whisperRoom, presenceRoom room
	seat                      *presence.Seat
}

func (c *session) subscribe(cmd *command) {
	var wanted struct {
		Channel string          `json:"channel"`
		Signed  json.RawMessage `json:"signed_stream_name"`
		Plain   json.RawMessage `json:"stream_name"`
	}
	if json.Unmarshal([]byte(cmd.Identifier), &wanted) != nil {
		return
	}
	policy := c.server.Policy()
	s := &subscription{session: c, identifier: cmd.Identifier, identity: identity(quote(cmd.Identifier))}
	if len(c.subscriptions) >= policy.Limits.Subscriptions || len(s.identity) > maxIdentifierBytes {
		s.reject("subscription_limit")
		return
	}
	// A rejection is final, and this shortage will pass.
	if c.server.Hub.Crowded() {
		c.conn.Close(hub.Overloaded)
		return
	}

	// With no key here, Turbo's own channel can still check the signature in the app.
	s.ofApp = c.app != nil && wanted.Channel != pubsubChannel && (wanted.Channel != turboChannel || len(policy.StreamKeys) == 0)
	var name string
	if !s.ofApp {
		if name = permittedStream(policy, wanted.Channel, asText(wanted.Signed), asText(wanted.Plain)); name == "" {
			s.reject("unauthorized")
			return
		}
	}
	if c.server.Hub.Sync(c.conn.Context(), cmd.received) != nil {
		return
	}
	if s.ofApp {
		s.subscribeInApp(cmd)
		return
	}

	var whisperStream string
	if policy.AllowsWhispers(name) {
		whisperStream = name
	}
	c.keep(s)
	c.server.Hub.Do(func(t *hub.Turn) {
		t.Send(c.conn, s.identity.reply("confirm_subscription"))
		s.openStreams(t, []string{name}, t.Cursor(), c.readHistory(cmd.History))
		s.enterRooms(t, whisperStream, name)
	})
	s.joinAs(cmd.Presence)
}

// permittedStream returns the stream that a built-in channel may read, or "".
func permittedStream(policy *auth.Policy, channel, signed, plain string) (name string) {
	switch {
	case signed != "" && (channel == turboChannel || channel == pubsubChannel):
		name, _ = policy.Verify(signed)
	case channel == pubsubChannel && policy.IsPublic(plain):
		name = plain
	}
	if log.ValidateChannel(name) != nil || auth.IsInternal(name) {
		return ""
	}
	return name
}

// asText returns a JSON string's value, and "" for anything else.
func asText(value json.RawMessage) (text string) {
	_ = json.Unmarshal(value, &text)
	return text
}

func (c *session) keep(s *subscription) {
	if c.subscriptions == nil {
		c.subscriptions = map[string]*subscription{}
	}
	c.subscriptions[s.identifier] = s
}

func (s *subscription) reject(reason string) {
	metrics.Refusals.WithLabelValues(reason).Inc()
	s.session.conn.Send(s.identity.reply("reject_subscription"))
}

// repeat answers a subscribe to what is already confirmed. One may just have crossed the confirmation, and
// AnyCable's client unsubscribes if confirmed twice. A second means that the stock client has another
// local subscription, for which it would ask for ever.
func (s *subscription) repeat() {
	if s.repeats++; s.repeats%2 == 0 && !s.session.extended {
		s.session.conn.Send(s.identity.reply("confirm_subscription"))
	}
}

func (s *subscription) unsubscribe() {
	c := s.session
	delete(c.subscriptions, s.identifier)
	c.server.Hub.Do(func(t *hub.Turn) {
		s.closeStreams(t, func(*stream) bool { return true })
		s.enterRooms(t, "", "")
	})
	s.leave()
	if s.ofApp {
		if answer, err := s.callApp("unsubscribe", ""); err == nil {
			c.transmit(answer.Transmissions)
		}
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
