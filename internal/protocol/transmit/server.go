// Package transmit serves AdonisJS Transmit's client: one event stream, and POSTs that change what
// is on it. Any relay takes a POST; it reaches the one that holds the stream as a control entry.
package transmit

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/tidewire/tidewire/internal/app"
	"github.com/tidewire/tidewire/internal/auth"
	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/hub"
	"github.com/tidewire/tidewire/internal/protocol/sse"
)

const (
	maxUIDBytes = 256
	// The most entries that a relay writes in a second, for each bus of subscribes and each other bus.
	subscribesPerSecond, othersPerSecond = 5000, 2000
)

// Store carries changes to the relay that holds a stream, and recalls those that a stream missed.
type Store interface {
	eventlog.Appender
	// Recall answers each request with its latest entries, oldest first.
	Recall(ctx context.Context, requests []eventlog.Recall, most int) ([][]eventlog.Recalled, error)
}

// Server serves /__transmit/.
type Server struct {
	http.Handler

	hub     *hub.Hub
	policy  func() *auth.Policy
	app     *app.Client
	streams *sse.Server
	// Anyone can fill the public bus or that of unsubscribes, and must hold up no other by it.
	buses     struct{ private, public, unsubscribes, restarts *eventlog.Bus }
	recalls   eventlog.Batcher[eventlog.Recall, []eventlog.Recalled]
	lastHeard lastHeard
	// alive bounds the work that outlasts a request.
	alive context.Context

	mu         sync.Mutex
	restarting map[eventlog.Address]bool
	failedAt   time.Time
}

// New serves from the hub, and writes changes to the log.
func New(alive context.Context, h *hub.Hub, to Store, policy func() *auth.Policy, client *app.Client, replica string) *Server {
	s := &Server{hub: h, policy: policy, app: client, alive: alive, restarting: map[eventlog.Address]bool{}}
	s.streams = &sse.Server{Hub: h, Policy: policy, Replica: replica, Ping: sse.Envelope("$$transmit/ping"), Gap: sse.Envelope("$$tidewire/gap")}
	s.buses.private, s.buses.public = eventlog.NewBus(to, subscribesPerSecond), eventlog.NewBus(to, subscribesPerSecond)
	s.buses.unsubscribes, s.buses.restarts = eventlog.NewBus(to, othersPerSecond), eventlog.NewBus(to, othersPerSecond)
	s.recalls = eventlog.Batcher[eventlog.Recall, []eventlog.Recalled]{
		Batch: 1000, Queue: 100_000, Timeout: eventlog.CallTimeout,
		Run: func(ctx context.Context, requests []eventlog.Recall) ([][]eventlog.Recalled, error) {
			return to.Recall(ctx, requests, recalledChanges)
		},
	}

	routes := http.NewServeMux()
	routes.HandleFunc("GET /__transmit/events", s.open)
	routes.HandleFunc("POST /__transmit/subscribe", s.subscribe)
	routes.HandleFunc("POST /__transmit/unsubscribe", s.unsubscribe)
	s.Handler = s.streams.Guard(routes)
	return s
}

func validateUID(uid string) error {
	if uid == "" || len(uid) > maxUIDBytes {
		return fmt.Errorf("uid must be 1 to %d bytes of text", maxUIDBytes)
	}
	return nil
}
