package transmit

import (
	"slices"
	"time"

	"github.com/tidewire/tidewire/internal/auth"
	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/hub"
	"github.com/tidewire/tidewire/internal/metrics"
	"github.com/tidewire/tidewire/internal/socket"
)

// startAgain closes a stream so that the client sends its channels anew.
var startAgain = hub.NewReason("start_again")

// asOfInterval is how often the time in a stream's ids moves on.
const asOfInterval = 10 * time.Second

// stream is one client's event stream. All of it belongs to the turn.
type stream struct {
	server   *Server
	conn     *hub.Conn
	channels []*channel
	asOf     time.Time
	resumption

	// suffix ends each event's id, for as long as the lead stays the same.
	suffix *socket.Frame
	lead   *channel
}

type channel struct {
	grant
	stream       *stream
	tag          tag
	subscription *hub.Subscription
	// A channel that is in step has been sent all up to the hub's cursor; any other, up to its own.
	inStep bool
	at     place
	// twin says that the stream has the channel under a second name too. Each message is then two
	// events, and a cut may fall between them, so neither name is ever in step.
	twin bool
}

func (s *stream) Connections() metrics.Gauge { return metrics.TransmitConnections }

// CanResume is false until the stream has finished resuming the one before it.
func (s *stream) CanResume() bool { return !s.recalling && len(s.awaited) == 0 }

// LastFrames is none: the client already knows when to retry, and a half-sent event must stay unfinished.
func (s *stream) LastFrames(*hub.Reason) []*socket.Frame { return nil }

func (s *stream) Ping(t *hub.Turn) {
	if s.recalling {
		return
	}
	s.chase(t)
	if !s.doubtful && time.Since(s.asOf) > asOfInterval {
		s.asOf, s.suffix = time.Now().Add(-s.server.hub.Lag()), nil
		for _, c := range s.channels {
			if c.twin && c.subscription.Live() {
				c.moveTo(t.Cursor())
			}
		}
	}
	s.mark(t)
}

// obey applies a control entry. It was authorized by the relay that wrote it.
func (s *stream) obey(t *hub.Turn, entry eventlog.Control) {
	switch heard, understood := s.server.lastHeard.read(entry, t.Cursor()); {
	case !understood || len(s.early) > 2*maxChannels:
		// A restart, or a kind from a newer relay, on which the client can start again.
		s.conn.Close(startAgain)
	case s.recalling:
		s.early = append(s.early, heard)
	case heard.subscribe:
		s.subscribe(t, heard)
	default:
		s.unsubscribe(t, heard.tag)
	}
}

func (s *stream) find(wanted tag) int {
	return slices.IndexFunc(s.channels, func(c *channel) bool { return c.tag == wanted })
}

func (s *stream) subscribe(t *hub.Turn, wanted change) {
	if s.find(wanted.tag) >= 0 {
		return
	}
	// The client resumes, here or on another relay, and asks for this channel again.
	if s.server.hub.ShortOfMemory() {
		s.conn.Close(hub.Overloaded)
		return
	}
	c := &channel{grant: wanted.granted, stream: s, tag: wanted.tag, at: place{t.Cursor(), true}}
	from, had := s.claim(c.tag)
	s.suffix = nil
	if len(s.channels) >= s.server.policy().Limits.Subscriptions || len(s.channels)+len(s.awaited) >= maxChannels {
		metrics.RefusedSubscriptionLimit.Inc()
		s.reportGap(t, &c.Name, tooManyChannels)
		return
	}
	s.add(t, c)

	request := hub.Request{Channel: c.channel(), Form: wanted.form, Receiver: c, After: t.Cursor()}
	switch {
	case !had:
	case from.Cursor == nowhere:
		s.reportGap(t, &c.Name, historyLost)
	default:
		c.at, request.History = from, &hub.History{Start: eventlog.Start{Cursor: from.Cursor}, Reach: auth.Unlimited}
		if !from.proven {
			request.History.Reach = s.server.policy().Auth.HistoryWindow.Duration
		}
	}
	c.subscription = t.Subscribe(s.conn, request)
}

func (s *stream) add(t *hub.Turn, c *channel) {
	for _, other := range s.channels {
		if other.channel() != c.channel() {
			continue
		}
		if c.twin, other.twin = true, true; other.inStep {
			other.inStep = false
			other.moveTo(t.Cursor())
		}
	}
	s.channels = append(s.channels, c)
}

func (s *stream) unsubscribe(t *hub.Turn, unwanted tag) {
	s.claim(unwanted)
	if i := s.find(unwanted); i >= 0 {
		t.Unsubscribe(s.channels[i].subscription)
		s.channels = slices.Delete(s.channels, i, i+1)
	}
	s.suffix = nil
	s.mark(t)
}

func (c *channel) moveTo(cursor eventlog.Cursor) { c.at = place{cursor, true} }

func (c *channel) Deliver(t *hub.Turn, message *eventlog.Message, event *socket.Frame) {
	if c.inStep {
		c.stream.send(t, event, nil)
		return
	}
	c.moveTo(message.Cursor)
	c.stream.send(t, event, c)
}

func (c *channel) HistoryLost(t *hub.Turn, from eventlog.Cursor) {
	c.moveTo(from)
	c.stream.suffix = nil
	c.stream.reportGap(t, &c.Name, historyLost)
}

func (c *channel) FellBehind(t *hub.Turn) {
	c.moveTo(t.Cursor())
	c.inStep, c.stream.suffix = false, nil
}

func (c *channel) CaughtUp(t *hub.Turn) {
	c.moveTo(t.Cursor())
	c.inStep, c.stream.suffix = !c.twin, nil
	c.stream.mark(t)
}
