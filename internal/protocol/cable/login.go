package cable

import (
	"github.com/tidewire/tidewire/internal/auth"
	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/hub"
	"github.com/tidewire/tidewire/internal/protocol/disconnect"
)

// logIn finds out who has connected, from a token or else from the app, and welcomes or refuses them.
func (c *session) logIn(policy *auth.Policy, sid, token string, opened eventlog.Cursor) {
	login, identifiers, refusal := policy.DecideLogin(c.conn.Context(), token)
	var early []string
	switch c.login = login; {
	case refusal != nil:
		refusal.Log()
		c.conn.Close(reasonFor(refusal))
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

func reasonFor(refusal *auth.Refusal) *hub.Reason {
	switch {
	case refusal.Temporary():
		return hub.Unavailable
	case refusal.Expired():
		return tokenExpired
	}
	return unauthorized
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
// withFrame is false for an app whose Rails is older than 7.1, and hangs up with no disconnect frame.
func (c *session) obeyRemote(t *hub.Turn, channel string, after eventlog.Cursor, withFrame bool) *hub.Subscription {
	reasons := disconnect.Remote
	if !withFrame {
		reasons = disconnect.Reasons{Reconnect: byApp, Final: byApp}
	}
	return disconnect.Obey(t, c.conn, channel, after, reasons)
}
