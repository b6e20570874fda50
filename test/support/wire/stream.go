package wire

import (
	"cmp"
	"context"
	"crypto/rand"
	"net/http"
	"sync/atomic"
	"time"
)

// Stream is one Transmit event stream. It does not reconnect.
type Stream struct {
	UID    string
	Header http.Header
	// Events has everything but pings, and is closed when the stream ends.
	Events <-chan Event

	options Options
	source  *EventSource
	pings   atomic.Int64
	reading
	lastEventID atomic.Value
	retry       atomic.Int64
}

// OpenStream connects and starts reading. The context bounds only the wait for headers.
func OpenStream(ctx context.Context, url string, options Options) (*Stream, error) {
	options.UID = cmp.Or(options.UID, rand.Text())
	source, err := DialEventSource(ctx, url, options)
	if err != nil {
		return nil, err
	}
	s := &Stream{UID: options.UID, Header: source.Header, options: options, source: source}
	s.lastEventID.Store(options.LastEventID)
	s.Events = pump(&s.reading, source, s.next)
	return s, nil
}

func (s *Stream) next() (Event, error) {
	for {
		event, err := s.source.Next()
		s.lastEventID.Store(s.source.LastEventID)
		s.retry.Store(int64(s.source.Retry))
		if err != nil || event.Channel != pingChannel {
			return event, err
		}
		s.pings.Add(1)
	}
}

// Subscribe POSTs to url, which may be another relay's, and returns the HTTP status.
func (s *Stream) Subscribe(ctx context.Context, url, channel string) (int, error) {
	return Post(ctx, url, "subscribe", channel, s.options)
}

// Unsubscribe POSTs to url, which may be another relay's, and returns the HTTP status.
func (s *Stream) Unsubscribe(ctx context.Context, url, channel string) (int, error) {
	return Post(ctx, url, "unsubscribe", channel, s.options)
}

// Pings counts the pings so far.
func (s *Stream) Pings() int { return int(s.pings.Load()) }

// LastEventID is the id as of the last event read from the socket, or the stream's end.
func (s *Stream) LastEventID() string { return s.lastEventID.Load().(string) }

// Retry is the delay that the server had asked for as of the last event read, or the stream's end.
func (s *Stream) Retry() time.Duration { return time.Duration(s.retry.Load()) }

// Close drops the stream.
func (s *Stream) Close() { s.stop() }
