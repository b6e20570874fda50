package wire

import (
	"context"
	"maps"
	"net/url"
)

// EventsPing is the name of a ping on /events.
const EventsPing = "tidewire:ping"

// PlainStream is one stream from /events. It does not reconnect.
type PlainStream struct {
	// Events has everything but pings, and is closed when the stream ends.
	Events <-chan Event
	// First is the stream's first event, which is a ping unless there is a gap to report.
	First Event

	reading
}

// DialEvents opens /events for some names, and reads only when asked. The context bounds only the wait for headers.
func DialEvents(ctx context.Context, base string, options Options, names ...string) (*EventSource, error) {
	query := url.Values{"stream": names}
	maps.Copy(query, options.Query)
	return dialEventStream(ctx, base+"/events?"+query.Encode(), options)
}

// OpenEvents connects, waits for the first event, and goes on reading.
func OpenEvents(ctx context.Context, base string, options Options, names ...string) (*PlainStream, error) {
	source, err := DialEvents(ctx, base, options, names...)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = source.Close() })()
	s := &PlainStream{}
	if s.First, err = source.NextRaw(); err != nil {
		_ = source.Close()
		return nil, err
	}
	s.Events = pump(&s.reading, source, func() (event Event, err error) {
		for event, err = source.NextRaw(); err == nil && event.Name == EventsPing; {
			event, err = source.NextRaw()
		}
		return event, err
	})
	return s, nil
}

// Close drops the stream.
func (s *PlainStream) Close() { s.stop() }
