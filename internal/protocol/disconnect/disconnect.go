// Package disconnect obeys Rails' remote disconnect, for every protocol whose clients log in.
package disconnect

import (
	"encoding/json"

	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/hub"
	"github.com/tidewire/tidewire/internal/socket"
)

// Reasons are what a connection is closed for, when its client may reconnect and when it should not.
type Reasons struct{ Reconnect, Final *hub.Reason }

// Remote are the usual reasons.
var Remote = Reasons{hub.NewReason("remote"), hub.NewReason("remote_final")}

// Obey has a connection closed when a disconnect is published to its internal channel, after a cursor.
func Obey(t *hub.Turn, conn *hub.Conn, channel string, after eventlog.Cursor, reasons Reasons) *hub.Subscription {
	return t.Subscribe(conn, hub.Request{Channel: channel, Form: unsent{}, Receiver: receiver{conn, reasons}, After: after, Silent: true})
}

type receiver struct {
	conn    *hub.Conn
	reasons Reasons
}

func (r receiver) Deliver(_ *hub.Turn, message *eventlog.Message, _ *socket.Frame) {
	order := struct {
		Type      string `json:"type"`
		Reconnect bool   `json:"reconnect"`
	}{Reconnect: true}
	switch {
	case json.Unmarshal(message.Payload, &order) != nil || order.Type != "disconnect":
	case order.Reconnect:
		r.conn.Close(r.reasons.Reconnect)
	default:
		r.conn.Close(r.reasons.Final)
	}
}

func (receiver) HistoryLost(*hub.Turn, eventlog.Cursor) {}

func (receiver) CaughtUp(*hub.Turn) {}

// unsent is the form of messages that are for the relay alone.
type unsent struct{}

func (unsent) Encode(*eventlog.Message) *socket.Frame { return nil }
