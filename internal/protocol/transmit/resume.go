package transmit

import (
	"context"
	"time"

	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/hub"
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
	// awaited holds the channels that the client had, and has not asked for again yet.
	awaited map[tag]place
	since   time.Time
	prompts int
	// doubtful says that the client may have had more channels than the id and the log still show.
	doubtful bool

	// While recalling, no id is sent, and the changes that arrive wait in early.
	recalling bool
	early     []change
}

func (s *stream) startResuming(id eventID) {
	memory := min(eventlog.ControlRetention, s.server.policy().Tuning.Retention.Duration)
	s.resumption = resumption{
		awaited: id.places, since: time.Now(), prompts: min(id.prompts, maxPrompts),
		doubtful: time.Since(id.asOf) > memory, recalling: true,
	}
}

// recall adds the changes that were acknowledged too late for the last stream to put in an id.
// The stream is listening already, so none can fall between the two.
func (s *stream) recall(after int64) {
	ctx, cancel := context.WithTimeout(s.conn.Context(), openTimeout)
	defer cancel()
	entries, err := s.server.recalls.Do(ctx, eventlog.Recall{Address: s.conn.Address(), After: after})
	if err != nil {
		s.conn.Close(hub.Unavailable)
		return
	}
	s.server.hub.Do(func(t *hub.Turn) {
		if s.doubtful = s.doubtful || len(entries) == recalledChanges; s.doubtful {
			// The doubt passes to the next stream, should this one be cut.
			s.asOf = time.Unix(0, 0)
		}
		for _, entry := range entries {
			if recalled, ok := recalledChange(entry); ok {
				s.await(recalled)
			}
		}
		// All are awaited before any is applied, since each id must show every channel.
		last := map[tag]change{}
		for _, heard := range s.early {
			s.await(heard)
			last[heard.tag] = heard
		}
		s.recalling, s.early = false, nil
		s.mark(t)
		for _, heard := range last {
			if heard.subscribe {
				s.subscribe(t, heard)
			}
		}
	})
}

func (r *resumption) await(missed change) {
	switch _, known := r.awaited[missed.tag]; {
	case !missed.subscribe:
		delete(r.awaited, missed.tag)
	case known || len(r.awaited) >= maxChannels:
	case r.doubtful:
		r.awaited[missed.tag] = place{}
	default:
		r.awaited[missed.tag] = place{missed.at, true}
	}
}

// claim returns how far the client has a channel that it asks for, if it may have had it before.
func (r *resumption) claim(wanted tag) (at place, had bool) {
	at, had = r.awaited[wanted]
	if delete(r.awaited, wanted); len(r.awaited) == 0 {
		r.awaited, r.prompts = nil, 0
	}
	return at, had || r.doubtful
}

// chase deals with channels that are overdue. Either the POST was lost, or it was denied, or the
// client has dropped the channel. Closing the stream makes the client ask once more.
func (s *stream) chase(t *hub.Turn) {
	if len(s.awaited) == 0 && !s.doubtful {
		return
	}
	if s.server.hub.Problem() != nil {
		s.since = time.Now()
	}
	waited := time.Since(s.since)
	s.doubtful = s.doubtful && waited < laterWait
	if len(s.awaited) == 0 || waited < firstWait || s.prompts > 0 && waited < laterWait {
		return
	}
	// During a flood, or with the app down, the client has not had its chance.
	if s.prompts == 0 || !s.server.failedSince(s.since) {
		s.prompts++
	}
	s.suffix = nil
	if s.prompts > maxPrompts {
		s.awaited, s.prompts = nil, 0
		s.reportGap(t, nil, notResubscribed)
		return
	}
	s.mark(t)
	s.conn.Close(startAgain)
}
