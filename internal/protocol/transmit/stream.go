package transmit

import (
	"time"

	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/hub"
	"github.com/tidewire/tidewire/internal/metrics"
	"github.com/tidewire/tidewire/internal/protocol/sse"
	"github.com/tidewire/tidewire/internal/socket"
)

// startAgain closes a stream so that the client sends its channels anew.
var startAgain = hub.NewReason("start_again")

// The reasons in a gap event, beside sse.HistoryLost.
const (
	notResubscribed = "not_resubscribed"
	tooManyChannels = "too_many_channels"
)

// asOfInterval is how often the time in a stream's ids moves on.
const asOfInterval = 10 * time.Second

// stream is one client's event stream. All of it belongs to the turn.
type stream struct {
	sse.Stream
	server *Server
	uid    string
	resumption
}

func (s *stream) Connections() metrics.Gauge { return metrics.TransmitConnections }

func (s *stream) UID() string { return s.uid }

// CanResume is false until the stream has finished resuming the one before it.
func (s *stream) CanResume() bool { return !s.recalling && len(s.Awaited) == 0 }

// LastFrames is none: the client already knows when to retry, and a half-sent event must stay unfinished.
func (s *stream) LastFrames(*hub.Reason) []*socket.Frame { return nil }

func (s *stream) Ping(t *hub.Turn) {
	if s.recalling {
		return
	}
	s.chase(t)
	if !s.doubtful && time.Since(s.AsOf) > asOfInterval {
		s.AsOf = time.Now().Add(-s.server.hub.Lag())
		s.AdvanceTwins(t)
	}
	s.Mark(t)
}

// obey applies a control entry. It was authorized by the relay that wrote it.
func (s *stream) obey(t *hub.Turn, entry eventlog.Control) {
	heard, understood := s.server.lastHeard.read(entry, t.Cursor())
	if understood && !heard.subscribe {
		s.ForgetEnded(heard.tag)
	}
	switch {
	case !understood || len(s.early) > 2*sse.MaxChannels:
		// A restart, or a kind from a newer relay, on which the client can start again.
		s.Conn.Close(startAgain)
	case s.recalling:
		s.early = append(s.early, heard)
	case heard.subscribe:
		s.subscribe(t, heard)
	default:
		s.unsubscribe(t, heard.tag)
	}
}

func (s *stream) subscribe(t *hub.Turn, wanted change) {
	if s.Find(wanted.tag) != nil {
		return
	}
	// The client resumes, here or on another relay, and asks for this channel again.
	if s.server.hub.ShortOfMemory() {
		s.Conn.Close(hub.Overloaded)
		return
	}
	c := &sse.Channel{Name: wanted.granted.Name, Stored: wanted.granted.channel(), Tag: wanted.tag}
	from, had := s.claim(c.Tag)
	if len(s.Channels) >= s.server.policy().Limits.Subscriptions || len(s.Channels)+len(s.Awaited) >= sse.MaxChannels {
		metrics.RefusedSubscriptionLimit.Inc()
		s.ReportGap(t, &c.Name, tooManyChannels)
		return
	}
	s.Subscribe(t, sse.Request{Channel: c, Form: wanted.form, From: from, Resumes: had})
}

func (s *stream) unsubscribe(t *hub.Turn, unwanted sse.Tag) {
	s.claim(unwanted)
	if c := s.Find(unwanted); c != nil {
		s.Unsubscribe(t, c)
	}
	s.Mark(t)
}
