// Package events serves GET /events: a plain event stream of the names in its URL, for clients with no library.
package events

import (
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/tidewire/tidewire/internal/auth"
	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/hub"
	"github.com/tidewire/tidewire/internal/metrics"
	"github.com/tidewire/tidewire/internal/protocol/disconnect"
	"github.com/tidewire/tidewire/internal/protocol/sse"
	"github.com/tidewire/tidewire/internal/socket"
)

// An EventSource reconnects whenever its stream ends. One that should not is given finalID, and brings it back to be told so.
const finalID = "disconnected"

var finalEvent = &socket.Frame{Head: []byte("event: tidewire:disconnect\ndata: {}\nid: " + finalID + "\n\n")}

type server struct{ sse.Server }

// New serves /events from the hub.
func New(h *hub.Hub, policy func() *auth.Policy, replica string) http.Handler {
	s := &server{sse.Server{Hub: h, Policy: policy, Replica: replica, Ping: sse.Named("tidewire:ping"), Gap: sse.Named("tidewire:gap")}}
	routes := http.NewServeMux()
	routes.HandleFunc("GET /events", s.serve)
	return s.Guard(routes)
}

func (s *server) serve(response http.ResponseWriter, request *http.Request) {
	received, policy := time.Now(), s.Policy()
	asked, err := parseQuery(request, policy.Limits.Subscriptions)
	if err != nil {
		sse.Refuse(response, http.StatusBadRequest, metrics.RefusedBadRequest, err.Error())
		return
	}
	if asked.lastID == finalID {
		response.WriteHeader(http.StatusNoContent)
		return
	}

	login, identifiers, refusal := policy.DecideToken(request.Context(), asked.token)
	switch {
	case refusal == nil:
	case refusal.Temporary():
		refusal.Log()
		metrics.RefusedUnavailable.Inc()
		s.Shed(response, asked.lastID, nil)
		return
	default:
		response.Header().Set("WWW-Authenticate", `Bearer error="invalid_token"`)
		refuse(response, http.StatusUnauthorized, refusal)
		return
	}
	wanted, refusal := authorize(policy, login, asked)
	if refusal != nil {
		refuse(response, http.StatusForbidden, refusal)
		return
	}
	if !s.Admits(request, received) {
		s.Shed(response, asked.lastID, s.startingAt(received, wanted))
		return
	}

	// A stream that the id does not show has no known place, and so gets a gap event.
	id, _ := s.ParseID(asked.lastID)
	for i := range wanted {
		wanted[i].From, wanted[i].Resumes = id.Places[wanted[i].Tag], asked.lastID != ""
	}
	opened := &stream{reconnects: strings.Contains(request.Header.Get("Accept"), "text/event-stream")}
	opened.AsOf, opened.Ended = received, id.Ended
	s.Open(response, eventlog.Address{}, opened, &opened.Stream, func(t *hub.Turn) {
		if internal := auth.InternalStream(identifiers); internal != "" {
			disconnect.Obey(t, opened.Conn, policy.StreamChannel(internal), t.Cursor(), disconnect.Remote)
		}
		opened.Subscribe(t, wanted...)
	})
}

func refuse(response http.ResponseWriter, status int, refusal *auth.Refusal) {
	refusal.Log()
	sse.Refuse(response, status, metrics.RefusedUnauthorized, refusal.Cause)
}

// authorize grants every name or none. A stream that is named twice is opened once.
func authorize(policy *auth.Policy, login auth.Login, asked query) (wanted []sse.Request, _ *auth.Refusal) {
	for _, name := range asked.names {
		grant, refusal := policy.DecideEvents(login, name)
		if refusal != nil {
			return nil, refusal
		}
		// A copy, so that a stream does not keep the whole URL.
		name = strings.Clone(grant.Stream)
		if !slices.ContainsFunc(wanted, func(other sse.Request) bool { return other.Name == name }) {
			stored := policy.StreamChannel(name)
			wanted = append(wanted, sse.Request{Channel: &sse.Channel{Name: name, Stored: stored, Tag: sse.TagOf(stored)}, Form: asked.format(name)})
		}
	}
	return wanted, nil
}

// startingAt places streams at a time, since the cursor of a relay that turns a client away may be long out of date.
// A relay that has never reached the database has no key to seal it with, so auth.historyWindow then applies.
func (s *server) startingAt(moment time.Time, wanted []sse.Request) map[sse.Place][]sse.Tag {
	at := sse.Place{Start: eventlog.Start{Since: moment}}
	if s.Hub.Sealer() != nil {
		at.Reach = auth.Unlimited
	}
	tags := make([]sse.Tag, len(wanted))
	for i, request := range wanted {
		tags[i] = request.Tag
	}
	return map[sse.Place][]sse.Tag{at: tags}
}

type stream struct {
	sse.Stream
	// reconnects tells an EventSource from a client such as curl, which would not come back if it were handed over.
	reconnects bool
}

func (s *stream) Connections() metrics.Gauge { return metrics.EventsConnections }

func (s *stream) CanResume() bool { return s.reconnects }

func (s *stream) Ping(t *hub.Turn) { s.Mark(t) }

// LastFrames cannot follow half an event, since a remote disconnect comes in a turn.
func (s *stream) LastFrames(reason *hub.Reason) []*socket.Frame {
	if reason == disconnect.Remote.Final {
		return []*socket.Frame{finalEvent}
	}
	return nil
}
