package wire

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
)

const pingChannel = "$$transmit/ping"

// Event is one server-sent event that has data.
type Event struct {
	// Name is the event field. The Transmit client sees only events without one.
	Name string `json:"-"`
	// ID is the last event id, as it stands after this event.
	ID      string          `json:"-"`
	Data    string          `json:"-"`
	Channel string          `json:"channel"`
	Payload json.RawMessage `json:"payload"`
}

// EventSource is an event stream that reads only when asked.
type EventSource struct {
	net.Conn
	Header http.Header
	// LastEventID and Retry are what the stream has set so far, as a browser keeps them.
	LastEventID string
	Retry       time.Duration

	lines *bufio.Scanner
}

// DialEventSource opens the stream of options.UID. The context bounds only the wait for headers.
func DialEventSource(ctx context.Context, base string, options Options) (*EventSource, error) {
	query := url.Values{"uid": {options.UID}}
	maps.Copy(query, options.Query)
	return dialEventStream(ctx, base+"/__transmit/events?"+query.Encode(), options)
}

func dialEventStream(ctx context.Context, address string, options Options) (*EventSource, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept", "text/event-stream")
	if options.LastEventID != "" {
		request.Header.Set("Last-Event-ID", options.LastEventID)
	}
	conn, response, err := options.roundTrip(request) //nolint:bodyclose // The body ends with conn.
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		_ = conn.Close()
		return nil, StatusError(response.StatusCode)
	}
	lines := bufio.NewScanner(response.Body)
	lines.Buffer(nil, 1<<30)
	return &EventSource{Conn: conn, Header: response.Header, LastEventID: options.LastEventID, lines: lines}, nil
}

// Next is NextRaw for Transmit, with the event's channel and payload.
func (s *EventSource) Next() (Event, error) {
	event, err := s.NextRaw()
	if err != nil {
		return event, err
	}
	return event.decoded()
}

// NextRaw returns the next event, pings included. One that the stream's end cut short is dropped.
func (s *EventSource) NextRaw() (Event, error) {
	event := Event{ID: s.LastEventID}
	var data []string
	for s.lines.Scan() {
		line := s.lines.Text()
		field, value, _ := strings.Cut(line, ":")
		value = strings.TrimPrefix(value, " ")
		switch {
		case field == "data":
			data = append(data, value)
		case field == "event":
			event.Name = value
		case field == "id":
			event.ID = value
		case field == "retry":
			if ms, err := strconv.Atoi(value); err == nil {
				s.Retry = time.Duration(ms) * time.Millisecond
			}
		case line == "":
			s.LastEventID = event.ID
			if data != nil {
				event.Data = strings.Join(data, "\n")
				return event, nil
			}
			event.Name = ""
		}
	}
	if err := s.lines.Err(); err != nil {
		return Event{}, err
	}
	return Event{}, io.EOF
}

func (e Event) decoded() (Event, error) {
	if err := json.Unmarshal([]byte(e.Data), &e); err != nil && e.Name == "" {
		return e, fmt.Errorf("event %.200q: %w", e.Data, err)
	}
	return e, nil
}

// Post sends "subscribe" or "unsubscribe" for options.UID, and returns the HTTP status.
func Post(ctx context.Context, base, action, channel string, options Options) (int, error) {
	body := encode(map[string]string{"uid": options.UID, "channel": channel})
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, base+"/__transmit/"+action, strings.NewReader(body))
	if err != nil {
		return 0, err
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("X-XSRF-TOKEN", "")
	conn, response, err := options.roundTrip(request) //nolint:bodyclose // The body ends with conn.
	if err != nil {
		return 0, err
	}
	return response.StatusCode, conn.Close()
}

// roundTrip gives the request a connection of its own, without http.Transport's two goroutines.
func (o Options) roundTrip(request *http.Request) (net.Conn, *http.Response, error) {
	for name, values := range o.Header {
		request.Header[http.CanonicalHeaderKey(name)] = values
	}
	start := time.Now()
	conn, err := o.dial(request.Context(), "tcp", request.URL.Host)
	if err != nil {
		return nil, nil, err
	}
	// A relay hangs up on a client that is 10 s late with its request. Unlike a browser, one of thousands in a process can be.
	if time.Since(start) > 5*time.Second {
		_ = conn.Close()
		return o.roundTrip(request)
	}
	defer context.AfterFunc(request.Context(), func() { _ = conn.Close() })()
	var response *http.Response
	err = request.Write(conn)
	sent := time.Since(start)
	if err == nil {
		response, err = http.ReadResponse(bufio.NewReader(conn), request)
	}
	if err != nil {
		_ = conn.Close()
		return nil, nil, fmt.Errorf("sent after %s, failed after %s: %w", sent, time.Since(start), err)
	}
	return conn, response, nil
}
