// Package cable speaks Action Cable, and AnyCable's extension of it, over WebSocket.
package cable

import (
	"cmp"
	"context"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/tidewire/tidewire/internal/app"
	"github.com/tidewire/tidewire/internal/auth"
	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/hub"
	"github.com/tidewire/tidewire/internal/socket"
)

const (
	plainProtocol    = "actioncable-v1-json"
	extendedProtocol = "actioncable-v1-ext-json"
	// stockProtocol is offered by @rails/actioncable alone, and never chosen.
	stockProtocol = "actioncable-unsupported"
	tokenProtocol = "anycable-token."
)

// Server serves /cable.
type Server struct {
	Hub      *hub.Hub
	Policy   func() *auth.Policy
	App      *app.Client
	Rooms    *hub.Rooms
	Whispers *eventlog.Bus
	// Input bounds half-read messages and waiting commands.
	Input *socket.Quota
	// Replica is told to clients of the extended and resuming protocols.
	Replica string

	sessions    sync.WaitGroup
	exceptions  exceptions
	ping        pingFrame
	roomFrame   lastFrame
	reachedPing reachedPingFrame
}

// offer is what a client says of itself through subprotocols and extensions.
type offer struct {
	protocol string
	stock    bool
	deflates bool
	token    string
	// others are the app's own.
	others []string
}

func readOffer(request *http.Request) (found offer) {
	for _, header := range request.Header.Values("Sec-Websocket-Protocol") {
		for name := range strings.SplitSeq(header, ",") {
			switch name = strings.TrimSpace(name); {
			case name == extendedProtocol, name == resumingProtocol, name == plainProtocol && found.protocol == "":
				found.protocol = name
			case name == stockProtocol:
				found.stock = true
			case strings.HasPrefix(name, tokenProtocol):
				found.token = name[len(tokenProtocol):]
			case name != plainProtocol && name != "":
				found.others = append(found.others, name)
			}
		}
	}
	return found
}

// ServeHTTP waits for nothing: what takes time is left to the session.
func (s *Server) ServeHTTP(response http.ResponseWriter, request *http.Request) {
	policy := s.Policy()
	if app.IsFromRelay(request) {
		http.Error(response, "rails.cableURL leads back to a relay", http.StatusLoopDetected)
		return
	}
	if !policy.AdmitsOrigin(response, request) {
		return
	}
	if reason := s.Hub.Refusal(); reason != nil {
		response.Header().Set("Retry-After", "3")
		http.Error(response, "this relay takes no connections now: "+reason.Name, http.StatusServiceUnavailable)
		return
	}

	offered := readOffer(request)
	var accepted *socket.Frame
	if accepted, offered.deflates = socket.AcceptWebSocket(response, request, offered.protocol); accepted == nil {
		return
	}
	// Before the hijack, while a shutdown still waits for this request.
	s.sessions.Add(1)
	peer, input, err := socket.Hijack(response)
	if err != nil {
		s.sessions.Done()
		return
	}
	s.open(peer, input, accepted, request, offered)
}

func (s *Server) open(peer socket.Conn, input socket.Input, accepted *socket.Frame, request *http.Request, offered offer) {
	policy, query := s.Policy(), request.URL.Query()
	clock := newSinceClock(query, time.Now())
	sid := clock.sid()
	c := &session{
		server: s, peer: peer, input: input,
		extended: offered.protocol == extendedProtocol, stock: offered.stock, deflates: offered.deflates, clock: clock,
		commands: *newCommandLimiter(policy.Limits), requested: map[string]*subscription{},
	}
	c.account.Owner = c
	if offered.protocol == resumingProtocol {
		c.resumer = &resumer{}
		peer = clientHangsUp{peer, c.resumer}
	}
	if policy.UsesCable() {
		c.link = &link{request: s.App.NewCableRequest(policy.Rails.CableURL, request, offered.others)}
	} else if policy.UsesRPC() {
		c.rpc = app.NewRPCSession(s.App, func() *config.Settings { return s.Policy().Settings }, policy.Rails.RPCURL, sid, request)
	}
	var opened eventlog.Cursor
	s.Hub.Do(func(t *hub.Turn) {
		c.conn, opened = t.Connect(peer, eventlog.ConnectionAddress(sid), c), t.Cursor()
		c.conn.Hold(accepted)
	})

	token := cmp.Or(request.Header.Get("X-Jid"), offered.token, query.Get("jid"))
	if !policy.CallsRails() && !policy.MayWaitFor(token) {
		c.logIn(policy, sid, token, opened)
	} else {
		login := job{run: func() { c.logIn(policy, sid, token, opened) }}
		c.queue(login)
		go c.work(login)
	}
	c.conn.Flush()
	go c.await()
}

// Wait returns when every session has told the app and its rooms that it ended, or when ctx does.
func (s *Server) Wait(ctx context.Context) {
	ended := make(chan struct{})
	go func() {
		s.sessions.Wait()
		close(ended)
	}()
	select {
	case <-ended:
	case <-ctx.Done():
	}
}
