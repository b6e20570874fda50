package transmit

import (
	"context"
	"time"

	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/hub"
	"github.com/tidewire/tidewire/internal/protocol/sse"
)

const (
	recalledChanges = 256
	// A resumed stream waits firstWait for the client to ask for its channels again. Later waits
	// outlast a POST, so that a slow app is not taken for a client that has dropped the channel.
	firstWait, laterWait = 10 * time.Second, postTimeout + 5*time.Second
	maxPrompts           = 2
)

// resumption is what a stream knows of the one before it. The client sends Last-Event-ID first and
// its channels afterwards, each in a POST that is authorized afresh and may go astray.
type resumption struct {
	since time.Time
	// doubtful says that the client may have had more channels than the id and the log still show.
	doubtful bool

	// While recalling, no id is sent, and the changes that arrive wait in early.
	recalling bool
	early     []change
}

func (s *stream) startResuming(id sse.ID) {
	memory := min(eventlog.ControlRetention, s.server.policy().Tuning.Retention.Duration)
	s.Awaited, s.Prompts, s.Ended = id.Places, min(id.Prompts, maxPrompts), id.Ended
	s.resumption = resumption{since: time.Now(), doubtful: time.Since(id.AsOf) > memory, recalling: true}
}

// recall adds the changes that were acknowledged too late for the last stream to put in an id.
// The stream is listening already, so none can fall between the two.
func (s *stream) recall(after int64) {
	ctx, cancel := context.WithTimeout(s.Conn.Context(), sse.OpenTimeout)
	defer cancel()
	entries, err := s.server.recalls.Do(ctx, eventlog.Recall{Address: s.Conn.Address(), After: after})
	if err != nil {
		s.Conn.Close(hub.Unavailable)
		return
	}
	s.server.hub.Do(func(t *hub.Turn) {
		if s.doubtful = s.doubtful || len(entries) == recalledChanges; s.doubtful {
			// The doubt passes to the next stream, should this one be cut.
			s.AsOf = time.Unix(0, 0)
		}
		for _, entry := range entries {
			if recalled, ok := recalledChange(entry); ok {
				s.await(recalled)
			}
		}
		// All are awaited before any is applied, since each id must show every channel.
		last := map[sse.Tag]change{}
		for _, heard := range s.early {
			s.await(heard)
			last[heard.tag] = heard
		}
		s.recalling, s.early = false, nil
		s.Mark(t)
		for _, heard := range last {
			if heard.subscribe {
				s.subscribe(t, heard)
			}
		}
	})
}

func (s *stream) await(missed change) {
	switch _, known := s.Awaited[missed.tag]; {
	case !missed.subscribe:
		delete(s.Awaited, missed.tag)
	case known || len(s.Awaited) >= sse.MaxChannels:
	case s.doubtful:
		s.Awaited[missed.tag] = sse.Place{}
	default:
		s.Awaited[missed.tag] = sse.At(missed.at)
	}
}

// claim returns how far the client has a channel that it asks for, if it may have had it before.
func (s *stream) claim(wanted sse.Tag) (at sse.Place, had bool) {
	at, had = s.Awaited[wanted]
	if delete(s.Awaited, wanted); len(s.Awaited) == 0 {
		s.Awaited, s.Prompts = nil, 0
	}
	s.Changed()
	return at, had || s.doubtful
}

// chase deals with channels that are overdue. Either the POST was lost, or it was denied, or the
// client has dropped the channel. Closing the stream makes the client ask once more.
func (s *stream) chase(t *hub.Turn) {
	if len(s.Awaited) == 0 && !s.doubtful {
		return
	}
	if s.server.hub.Problem() != nil {
		s.since = time.Now()
	}
	waited := time.Since(s.since)
	s.doubtful = s.doubtful && waited < laterWait
	if len(s.Awaited) == 0 || waited < firstWait || s.Prompts > 0 && waited < laterWait {
		return
	}
	// During a flood, or with the app down, the client has not had its chance.
	if s.Prompts == 0 || !s.server.failedSince(s.since) {
		s.Prompts++
	}
	s.Changed()
	if s.Prompts > maxPrompts {
		s.Awaited, s.Prompts = nil, 0
		s.ReportGap(t, nil, notResubscribed)
		return
	}
	s.Mark(t)
	s.Conn.Close(startAgain)
}
