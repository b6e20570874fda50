package transmit

import (
	"bytes"
	"encoding/json"

	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/hub"
	"github.com/tidewire/tidewire/internal/socket"
)

// The reasons in a gap event.
const (
	historyLost     = "history_lost"
	notResubscribed = "not_resubscribed"
	tooManyChannels = "too_many_channels"
)

var (
	pingForm    = formFor("$$transmit/ping")
	gapForm     = formFor("$$tidewire/gap")
	emptyObject = []byte("{}")
)

// form is an event for one channel name, up to the end of its cursor. Each stream adds the rest of the id.
type form struct{ head string }

func formFor(name string) form {
	quoted, _ := json.Marshal(name) // A string always encodes.
	return form{`data: {"channel":` + string(quoted) + `,"payload":`}
}

func (f form) Encode(message *eventlog.Message) *socket.Frame {
	payload, cursor := message.Payload, message.Cursor
	// In JSON a line break can only be white space, but here it would end the field.
	for _, lineBreak := range []byte("\r\n") {
		if bytes.IndexByte(payload, lineBreak) >= 0 {
			payload = bytes.ReplaceAll(payload, []byte{lineBreak}, []byte{' '})
		}
	}
	return &socket.Frame{Head: []byte(f.head), Body: payload, Tail: []byte("}\nid: " + cursor.String())}
}

// latestPing is shared by all streams, in turns.
type latestPing struct {
	cursor eventlog.Cursor
	frame  *socket.Frame
}

// mark gives the client the current id. It rides on a ping, since some clients ignore an id without data.
func (s *stream) mark(t *hub.Turn) {
	ping := &s.server.ping
	if ping.frame == nil || ping.cursor != t.Cursor() {
		*ping = latestPing{t.Cursor(), pingForm.Encode(&eventlog.Message{Cursor: t.Cursor(), Payload: emptyObject})}
	}
	s.send(t, ping.frame, nil)
}

// reportGap tells the client that it misses messages of a channel or, given nil, of any.
func (s *stream) reportGap(t *hub.Turn, name *string, reason string) {
	payload, _ := json.Marshal(map[string]any{"channel": name, "reason": reason}) // Strings always encode.
	s.send(t, gapForm.Encode(&eventlog.Message{Cursor: t.Cursor(), Payload: payload}), nil)
}

// send finishes an event whose cursor is that of lead or, if that is nil, of all channels that are in step.
func (s *stream) send(t *hub.Turn, event *socket.Frame, lead *channel) {
	if s.suffix == nil || s.lead != lead {
		s.suffix, s.lead = s.makeSuffix(t, lead), lead
	}
	t.Send(s.conn, event)
	t.Send(s.conn, s.suffix)
}

func (s *stream) makeSuffix(t *hub.Turn, lead *channel) *socket.Frame {
	var first []tag
	now, others := place{t.Cursor(), true}, map[place][]tag{}
	for _, c := range s.channels {
		switch {
		case c == lead || c.inStep && lead == nil:
			first = append(first, c.tag)
		case c.inStep:
			others[now] = append(others[now], c.tag)
		default:
			others[c.at] = append(others[c.at], c.tag)
		}
	}
	for awaited, at := range s.awaited {
		others[at] = append(others[at], awaited)
	}
	reached := now.Position
	if lead != nil {
		reached = lead.at.Position
	}
	return &socket.Frame{Head: append(idSuffix(s.server.hub.Sealer(), first, reached, others, s.asOf, s.prompts), "\n\n"...)}
}
