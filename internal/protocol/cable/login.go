package cable

import (
	"encoding/json"

	"github.com/tidewire/tidewire/internal/auth"
	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/hub"
	"github.com/tidewire/tidewire/internal/socket"
)

// logIn finds out who has connected, from a token or else from the app, and welcomes or refuses them.
func (c *session) logIn(policy *auth.Policy, sid, token string, opened eventlog.Cursor) {
	login, identifiers, refusal := policy.DecideLogin(token)
	var early []string
	switch c.login = login; {
	case refusal != nil:
		if refusal.Log(); refusal.Expired() {
			c.conn.Close(tokenExpired)
		} else {
			c.conn.Close(unauthorized)
		}
		return
	case c.link != nil:
		if !c.logInOverLink(opened) {
			return
		}
	case login == auth.ByToken && c.rpc != nil:
		c.rpc.Identifiers = identifiers
	case login == auth.ByApp:
		answer, err := c.rpc.Connect(c.conn.Context())
		if err != nil {
			c.conn.Close(hub.Unavailable)
			return
		}
		if answer.Refused() {
			c.transmit(answer.Transmissions)
			c.conn.Close(unauthorized)
			return
		}
		c.knownToApp, identifiers, early = true, answer.Identifiers, answer.Transmissions
	}

	// From the moment of opening, so that a logout during the app's check is not missed.
	if stream := auth.InternalStream(identifiers); stream != "" {
		c.server.Hub.Do(func(t *hub.Turn) { c.obeyRemote(t, policy.StreamChannel(stream), opened, true) })
	}
	c.transmit(early)
	c.conn.Send(c.welcomeFrame(sid))
	c.welcomed.Store(true)
}

// transmit passes the app's frames on. The welcome is the relay's to send.
func (c *session) transmit(frames []string) {
	for _, frame := range frames {
		kind := frameType(frame)
		if kind != "welcome" {
			c.conn.Send(text(frame))
		}
		if kind == "disconnect" {
			c.conn.Close(byApp)
		}
	}
}

// obeyRemote has the connection closed when Rails broadcasts a disconnect to its internal stream.
func (c *session) obeyRemote(t *hub.Turn, channel string, after eventlog.Cursor, withFrame bool) *hub.Subscription {
	return t.Subscribe(c.conn, hub.Request{Channel: channel, Form: unsent{}, Receiver: remoteControl{c.conn, withFrame}, After: after, Silent: true})
}

type remoteControl struct {
	conn *hub.Conn
	// withFrame is false for an app whose Rails is older than 7.1, and hangs up with no disconnect frame.
	withFrame bool
}

func (r remoteControl) Deliver(_ *hub.Turn, message *eventlog.Message, _ *socket.Frame) {
	order := struct {
		Type      string `json:"type"`
		Reconnect bool   `json:"reconnect"`
	}{Reconnect: true}
	if json.Unmarshal(message.Payload, &order) != nil || order.Type != "disconnect" {
		return
	}
	switch {
	case !r.withFrame:
		r.conn.Close(byApp)
	case order.Reconnect:
		r.conn.Close(remote)
	default:
		r.conn.Close(remoteFinal)
	}
}

func (remoteControl) HistoryLost(*hub.Turn, eventlog.Cursor) {}

func (remoteControl) CaughtUp(*hub.Turn) {}

// unsent is the form of messages that are for the relay alone.
type unsent struct{}

func (unsent) Encode(*eventlog.Message) *socket.Frame { return nil }
