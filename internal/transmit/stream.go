package transmit

import (
	"bytes"
	"encoding/json"
	"slices"
	"time"

	"github.com/tidewire/tidewire/internal/hub"
	"github.com/tidewire/tidewire/internal/log"
	"github.com/tidewire/tidewire/internal/metrics"
	"github.com/tidewire/tidewire/internal/outbox"
)

const (
	// maxChannels keeps an event's id within the 8 KiB that proxies allow a header.
	maxChannels = 512
	// resubscribeTimeout is how long a resumed stream waits for the client to ask for its channels again.
	resubscribeTimeout = 10 * time.Second

	// The reasons in a gap event.
	historyLost     = "history_lost"
	tooManyChannels = "too_many_channels"

	// startAgain closes a stream so that the client sends its channels anew.
	startAgain hub.Reason = "start_again"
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

func (f form) Encode(message *log.Message) *outbox.Frame {
	payload := message.Payload
	// In JSON a line break can only be white space, but here it would end the field.
	for _, lineBreak := range []byte("\r\n") {
		if bytes.IndexByte(payload, lineBreak) >= 0 {
			payload = bytes.ReplaceAll(payload, []byte{lineBreak}, []byte{' '})
		}
	}
	return &outbox.Frame{Head: []byte(f.head), Body: payload, Tail: []byte("}\nid: " + message.Cursor.String())}
}

// stream is one client's event stream. All of it belongs to the turn.
type stream struct {
	server   *Server
	conn     *hub.Conn
	channels []*channel

	// awaited holds the channels of Last-Event-ID that the client has not asked for again yet.
	awaited      map[tag]log.Cursor
	awaitedSince time.Time
	prompted     bool

	// suffix ends each event's id, while events are for the lead channel or, if that is nil, live.
	suffix *outbox.Frame
	lead   *channel
}

type channel struct {
	stream       *stream
	name         string
	tag          tag
	subscription *hub.Subscription
	// Until it is live, cursor is how far it has been sent.
	live   bool
	cursor log.Cursor
}

func (s *stream) Protocol() string { return "transmit" }

// Farewell is nothing: the client already knows when to retry, and a half-sent event must stay unfinished.
func (s *stream) Farewell(hub.Reason) *outbox.Frame { return nil }

func (s *stream) Ping(t *hub.Turn) {
	if len(s.awaited) > 0 && s.server.hub.Problem() != nil {
		s.awaitedSince = time.Now()
	}
	// Either the POST went to a relay that died, or the client dropped the channel. Asking once more tells which.
	overdue := len(s.awaited) > 0 && time.Since(s.awaitedSince) > resubscribeTimeout
	if overdue {
		if s.prompted {
			s.awaited = nil
		}
		s.prompted, s.suffix = !s.prompted, nil
	}
	s.mark(t)
	if overdue && s.prompted {
		s.conn.Close(startAgain)
	}
}

// mark gives the client the current id. It rides on a ping, since some clients ignore an id without data.
func (s *stream) mark(t *hub.Turn) { s.notice(t, pingForm, emptyObject) }

func (s *stream) reportGap(t *hub.Turn, name *string, reason string) {
	payload, _ := json.Marshal(map[string]any{"channel": name, "reason": reason}) // Strings always encode.
	s.notice(t, gapForm, payload)
}

func (s *stream) notice(t *hub.Turn, on form, payload []byte) {
	s.send(t, on.Encode(&log.Message{Cursor: t.Cursor(), Payload: payload}), nil)
}

func (s *stream) send(t *hub.Turn, event *outbox.Frame, lead *channel) {
	if s.suffix == nil || s.lead != lead {
		s.suffix, s.lead = s.makeSuffix(t, lead), lead
	}
	t.Send(s.conn, event)
	t.Send(s.conn, s.suffix)
}

func (s *stream) makeSuffix(t *hub.Turn, lead *channel) *outbox.Frame {
	var first []byte
	others := map[log.Cursor][]byte{}
	for _, c := range s.channels {
		switch {
		case c == lead || c.live && lead == nil:
			first = append(first, c.tag...)
		case c.live:
			others[t.Cursor()] = append(others[t.Cursor()], c.tag...)
		default:
			others[c.cursor] = append(others[c.cursor], c.tag...)
		}
	}
	for awaited, cursor := range s.awaited {
		others[cursor] = append(others[cursor], awaited...)
	}
	return &outbox.Frame{Head: append(idSuffix(first, others, s.prompted && len(s.awaited) > 0), "\n\n"...)}
}

// apply obeys a control entry. It was authorized by the relay that wrote it.
func (s *stream) apply(t *hub.Turn, control log.Control) {
	var body change
	switch understood := json.Unmarshal(control.Body, &body) == nil; {
	case understood && control.Kind == subscribeKind:
		s.subscribe(t, body)
	case understood && control.Kind == unsubscribeKind:
		s.unsubscribe(t, body.Name)
	default:
		// A restart, or a kind from a newer relay, on which the client can start again.
		s.conn.Close(startAgain)
	}
}

func (s *stream) find(name string) int {
	return slices.IndexFunc(s.channels, func(c *channel) bool { return c.name == name })
}

func (s *stream) subscribe(t *hub.Turn, wanted change) {
	if s.find(wanted.Name) >= 0 {
		return
	}
	c := &channel{stream: s, name: wanted.Name, tag: tagOf(wanted.Name), cursor: t.Cursor()}
	request := hub.Request{Channel: wanted.Channel, Form: formFor(wanted.Name), Receiver: c, After: c.cursor}
	if cursor, had := s.awaited[c.tag]; had {
		delete(s.awaited, c.tag)
		c.cursor, request.History = cursor, &log.Start{Cursor: cursor}
	} else if len(s.channels)+len(s.awaited) >= min(maxChannels, s.server.policy().Limits.Subscriptions) {
		metrics.Refusals.WithLabelValues("subscription_limit").Inc()
		s.reportGap(t, &wanted.Name, tooManyChannels)
		return
	}
	s.channels, s.suffix = append(s.channels, c), nil
	c.subscription = t.Subscribe(s.conn, request)
}

func (s *stream) unsubscribe(t *hub.Turn, name string) {
	delete(s.awaited, tagOf(name))
	if i := s.find(name); i >= 0 {
		t.Unsubscribe(s.channels[i].subscription)
		s.channels = slices.Delete(s.channels, i, i+1)
	}
	s.suffix = nil
	s.mark(t)
}

func (c *channel) Deliver(t *hub.Turn, message *log.Message, event *outbox.Frame) {
	if c.live {
		c.stream.send(t, event, nil)
		return
	}
	c.cursor = message.Cursor
	c.stream.send(t, event, c)
}

func (c *channel) HistoryLost(t *hub.Turn, from log.Cursor) {
	c.cursor, c.stream.suffix = from, nil
	c.stream.reportGap(t, &c.name, historyLost)
}

func (c *channel) CaughtUp(t *hub.Turn) {
	c.live, c.stream.suffix = true, nil
	c.stream.mark(t)
}
