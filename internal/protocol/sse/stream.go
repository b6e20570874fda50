package sse

import (
	"encoding/json"
	"slices"

	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/hub"
	"github.com/tidewire/tidewire/internal/socket"
)

// HistoryLost is the reason in a gap event about messages that cannot be replayed.
const HistoryLost = "history_lost"

// ended is the reason in one about a subscription that the app has ended.
const ended = "ended"

// Stream is one client's event stream. It knows how far the client has each channel, and says so in each event's id.
// All of it belongs to the turn.
type Stream struct {
	Conn     *hub.Conn
	Channels []*Channel
	// Awaited holds the channels that the client had, and has not asked for again yet.
	// Whoever changes it or Notes calls Changed.
	Awaited map[Tag]Place
	Notes

	server *Server
	// suffix ends each event's id, for as long as the lead stays the same.
	suffix *socket.Frame
	lead   *Channel
}

// Channel is a stream's subscription.
type Channel struct {
	// Name is what the client calls the channel, and Stored what the messages table does.
	Name, Stored string
	Tag          Tag

	stream       *Stream
	subscription *hub.Subscription
	// A channel that is in step has been sent all up to the hub's cursor; any other, up to its own.
	inStep bool
	// twin says that the stream has the channel under a second name too. Each message is then two
	// events, and a cut may fall between them, so neither name is ever in step.
	twin bool
	at   Place
}

// Request is an authorized subscribe.
type Request struct {
	*Channel
	Form hub.Form
	// From is how far the client has had the channel, if Resumes.
	From    Place
	Resumes bool
}

// Subscribe starts channels, and gives the client an id that has them.
func (s *Stream) Subscribe(t *hub.Turn, requests ...Request) {
	// All are added before any is started, since each id must show every channel.
	for _, request := range requests {
		if slices.Contains(s.Ended, request.Tag) {
			continue
		}
		if request.at = At(t.Cursor()); request.Resumes {
			request.at = request.From
		}
		s.add(t, request.Channel)
	}
	for _, request := range requests {
		c := request.Channel
		wanted := hub.Request{Channel: c.Stored, Form: request.Form, Receiver: c, After: t.Cursor()}
		switch {
		case slices.Contains(s.Ended, c.Tag):
			s.ReportGap(t, &c.Name, ended)
			continue
		case !request.Resumes:
		case request.From.Start == eventlog.Start{}:
			c.HistoryLost(t, t.Cursor())
		default:
			wanted.History = new(hub.History(request.From))
		}
		c.subscription = t.Subscribe(s.Conn, wanted)
	}
	s.Mark(t)
}

func (s *Stream) add(t *hub.Turn, c *Channel) {
	for _, other := range s.Channels {
		if other.Stored != c.Stored {
			continue
		}
		if c.twin, other.twin = true, true; other.inStep {
			other.inStep, other.at = false, At(t.Cursor())
		}
	}
	c.stream, s.Channels = s, append(s.Channels, c)
	s.Changed()
}

// Find returns the stream's channel with a tag, or nil.
func (s *Stream) Find(wanted Tag) *Channel {
	if i := slices.IndexFunc(s.Channels, func(c *Channel) bool { return c.Tag == wanted }); i >= 0 {
		return s.Channels[i]
	}
	return nil
}

// Unsubscribe ends one of the stream's channels.
func (s *Stream) Unsubscribe(t *hub.Turn, unwanted *Channel) {
	t.Unsubscribe(unwanted.subscription)
	s.Channels = slices.DeleteFunc(s.Channels, func(c *Channel) bool { return c == unwanted })
	s.Changed()
}

// ForgetEnded lets the client have a channel again, once it has shown that it no longer expects it.
func (s *Stream) ForgetEnded(channel Tag) {
	s.Ended = slices.DeleteFunc(s.Ended, func(other Tag) bool { return other == channel })
	s.Changed()
}

// Changed has the next id written anew.
func (s *Stream) Changed() { s.suffix = nil }

// AdvanceTwins brings the places of live twins up to date, which otherwise move only with their messages.
func (s *Stream) AdvanceTwins(t *hub.Turn) {
	for _, c := range s.Channels {
		if c.twin && c.subscription.Live() {
			c.at = At(t.Cursor())
		}
	}
	s.Changed()
}

// Mark gives the client the current id. It rides on a ping, since some clients ignore an id without data.
func (s *Stream) Mark(t *hub.Turn) { s.send(t, s.server.ping(t), nil) }

// ReportGap tells the client that it misses messages of a channel or, given nil, of any.
func (s *Stream) ReportGap(t *hub.Turn, name *string, reason string) {
	payload, _ := json.Marshal(map[string]any{"channel": name, "reason": reason}) // Strings always encode.
	s.send(t, s.server.Gap.Encode(&eventlog.Message{Cursor: t.Cursor(), Payload: payload}), nil)
}

// send finishes an event whose cursor is that of lead or, if that is nil, of all channels that are in step.
func (s *Stream) send(t *hub.Turn, event *socket.Frame, lead *Channel) {
	if s.suffix == nil || s.lead != lead {
		s.suffix, s.lead = s.makeSuffix(t, lead), lead
	}
	t.Send(s.Conn, event)
	t.Send(s.Conn, s.suffix)
}

func (s *Stream) makeSuffix(t *hub.Turn, lead *Channel) *socket.Frame {
	var first []Tag
	now, others := At(t.Cursor()), map[Place][]Tag{}
	for _, c := range s.Channels {
		switch {
		case c == lead || c.inStep && lead == nil:
			first = append(first, c.Tag)
		case c.inStep:
			others[now] = append(others[now], c.Tag)
		default:
			others[c.at] = append(others[c.at], c.Tag)
		}
	}
	for awaited, at := range s.Awaited {
		others[at] = append(others[at], awaited)
	}
	reached := now
	if lead != nil {
		reached = lead.at
	}
	return &socket.Frame{Head: append(idSuffix(s.server.Hub.Sealer(), first, reached.position(), others, s.Notes), "\n\n"...)}
}

func (c *Channel) Deliver(t *hub.Turn, message *eventlog.Message, event *socket.Frame) {
	if c.inStep {
		c.stream.send(t, event, nil)
		return
	}
	c.at = At(message.Cursor)
	c.stream.send(t, event, c)
}

func (c *Channel) HistoryLost(t *hub.Turn, from eventlog.Cursor) {
	c.moveTo(from, false)
	c.stream.ReportGap(t, &c.Name, HistoryLost)
}

func (c *Channel) Ended(t *hub.Turn) {
	s := c.stream
	s.Unsubscribe(t, c)
	s.Ended = append(s.Ended[max(0, len(s.Ended)+1-maxEnded):], c.Tag)
	s.ReportGap(t, &c.Name, ended)
}

func (c *Channel) FellBehind(t *hub.Turn) { c.moveTo(t.Cursor(), false) }

func (c *Channel) CaughtUp(t *hub.Turn) {
	c.moveTo(t.Cursor(), !c.twin)
	// A channel that is live at once has no subscription yet, and Subscribe sends one id for all of those.
	if c.subscription != nil {
		c.stream.Mark(t)
	}
}

func (c *Channel) moveTo(cursor eventlog.Cursor, inStep bool) {
	c.at, c.inStep = At(cursor), inStep
	c.stream.Changed()
}
