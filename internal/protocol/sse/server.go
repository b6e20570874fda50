// Package sse has what the protocols of server-sent events share: opening a stream, the forms of events,
// and the ids by which a stream resumes.
package sse

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/rs/cors"

	"github.com/tidewire/tidewire/internal/auth"
	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/hub"
	"github.com/tidewire/tidewire/internal/metrics"
	"github.com/tidewire/tidewire/internal/socket"
)

const (
	replicaHeader = "X-Tidewire-Replica"
	// OpenTimeout bounds a new stream's wait for the database.
	OpenTimeout = 10 * time.Second
)

// Server opens the streams of one protocol.
type Server struct {
	Hub     *hub.Hub
	Policy  func() *auth.Policy
	Replica string
	// Ping and Gap are the forms of the relay's own events.
	Ping, Gap JSON

	// latestPing is shared by all streams, in turns.
	latestPing struct {
		cursor eventlog.Cursor
		frame  *socket.Frame
	}
}

// Guard lets the pages of allowed origins use routes, and no others.
func (s *Server) Guard(routes http.Handler) http.Handler {
	withCORS := cors.New(cors.Options{
		// The origin has been checked by then.
		AllowOriginFunc:  func(string) bool { return true },
		AllowCredentials: true,
		AllowedMethods:   []string{http.MethodGet, http.MethodHead, http.MethodPost},
		AllowedHeaders:   []string{"*"},
		ExposedHeaders:   []string{replicaHeader},
		MaxAge:           600,
	}).Handler(routes)

	// CORS alone would hide the answer from another site, but still act on its user's cookies.
	return http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
		if s.Policy().AdmitsOrigin(response, request) {
			withCORS.ServeHTTP(response, request)
		}
	})
}

// Refuse answers with an error. An EventSource does not try again after one.
func Refuse(response http.ResponseWriter, status int, reason metrics.Counter, explanation string) {
	reason.Inc()
	http.Error(response, explanation, status)
}

// Admits reports whether a stream can be opened now. If so, the hub has passed all that was committed before the request.
func (s *Server) Admits(request *http.Request, received time.Time) bool {
	if request.Method == http.MethodHead || s.Hub.Refusal() != nil {
		return false
	}
	ctx, cancel := context.WithTimeout(request.Context(), OpenTimeout)
	defer cancel()
	err := s.Hub.Sync(ctx, received)
	if err != nil {
		metrics.RefusedUnavailable.Inc()
	}
	return err == nil
}

// ParseID reads the id that an admitted client has brought.
func (s *Server) ParseID(text string) (id ID, ok bool) {
	return parseID(text, s.Hub.Sealer(), s.Policy())
}

// Shed turns a client away with a 200, since any other status ends its reconnecting for good.
// The client takes that for an open stream. So unless it has an id already, it is given one, with channels at a place.
func (s *Server) Shed(response http.ResponseWriter, lastID string, channels map[Place][]Tag) {
	s.setHeaders(response.Header())
	_, _ = response.Write([]byte(retry(time.Second, 5*time.Second)))
	if lastID == "" {
		ping, suffix := s.encodePing(s.Hub.Cursor()), idSuffix(s.Hub.Sealer(), nil, 0, channels, Notes{AsOf: time.Now()})
		_, _ = fmt.Fprintf(response, "%s%s%s%s\n\n", ping.Head, ping.Body, ping.Tail, suffix)
	}
}

// Open takes over the connection of an admitted request for client, whose Stream is stream.
// It calls start in the turn that connects it, and reports whether it did.
func (s *Server) Open(response http.ResponseWriter, address eventlog.Address, client hub.Client, stream *Stream, start func(*hub.Turn)) bool {
	header := response.Header()
	s.setHeaders(header)
	peer, input, err := socket.Hijack(response)
	if err != nil {
		return false
	}
	// The body ends with the connection, which saves framing each event.
	greeting := bytes.NewBufferString("HTTP/1.1 200 OK\r\n")
	_ = header.Write(greeting)
	greeting.WriteString("\r\n:ok\n" + retry(time.Second, 3*time.Second))
	s.Hub.Do(func(t *hub.Turn) {
		stream.server, stream.Conn = s, t.Connect(peer, address, client)
		t.Send(stream.Conn, &socket.Frame{Head: greeting.Bytes()})
		start(t)
	})
	go awaitHangUp(stream.Conn, peer, input)
	return true
}

func (s *Server) setHeaders(header http.Header) {
	header.Set("Content-Type", "text/event-stream")
	header.Set("Cache-Control", "no-cache, no-transform")
	header.Set("X-Accel-Buffering", "no")
	header.Set("Connection", "close")
	header.Set(replicaHeader, s.Replica)
}

// retry is jittered, so that clients cut off together do not return together. No empty line follows it,
// since by the HTML standard an event without an id at the start of a stream clears the client's id.
func retry(shortest, longest time.Duration) string {
	return fmt.Sprintf("retry: %d\n", (shortest + rand.N(longest-shortest)).Milliseconds())
}

// awaitHangUp is all that an idle stream runs. A client has nothing to say on it.
func awaitHangUp(conn *hub.Conn, peer socket.Conn, input socket.Input) {
	_ = input.Await()
	_ = peer.Close()
	conn.Release()
}

func (s *Server) ping(t *hub.Turn) *socket.Frame {
	if latest := &s.latestPing; latest.frame == nil || latest.cursor != t.Cursor() {
		latest.cursor, latest.frame = t.Cursor(), s.encodePing(t.Cursor())
	}
	return s.latestPing.frame
}

func (s *Server) encodePing(cursor eventlog.Cursor) *socket.Frame {
	return s.Ping.Encode(&eventlog.Message{Cursor: cursor, Payload: []byte("{}")})
}
