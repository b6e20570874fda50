// Package transmit serves AdonisJS Transmit's client: one event stream, and POSTs that change what
// is on it. Any relay takes a POST; it reaches the one that holds the stream as a control entry.
package transmit

import (
	"context"
	"net/http"

	"github.com/rs/cors"

	"github.com/tidewire/tidewire/internal/app"
	"github.com/tidewire/tidewire/internal/auth"
	"github.com/tidewire/tidewire/internal/batch"
	"github.com/tidewire/tidewire/internal/bus"
	"github.com/tidewire/tidewire/internal/hub"
	"github.com/tidewire/tidewire/internal/log"
	"github.com/tidewire/tidewire/internal/metrics"
)

const (
	replicaHeader    = "X-Tidewire-Replica"
	maxUIDBytes      = 256
	changesPerSecond = 5000
)

// Server serves /__transmit/.
type Server struct {
	http.Handler

	hub     *hub.Hub
	policy  func() *auth.Policy
	app     *app.Client
	replica string
	changes *bus.Lane
	recalls batch.Gatherer[log.Recall, []log.Recalled]
	// alive bounds the work that outlasts a request, and restarts how much of it there is.
	alive    context.Context
	restarts chan struct{}
}

// New serves from the hub, and writes changes to the log.
func New(alive context.Context, h *hub.Hub, to *log.Log, policy func() *auth.Policy, client *app.Client, replica string) *Server {
	s := &Server{
		hub: h, policy: policy, app: client, replica: replica, changes: bus.NewLane(to, changesPerSecond),
		alive: alive, restarts: make(chan struct{}, 5000),
	}
	s.recalls = batch.Gatherer[log.Recall, []log.Recalled]{
		Batch: 1000, Queue: 100_000, Timeout: log.CallTimeout,
		Run: func(ctx context.Context, requests []log.Recall) ([][]log.Recalled, error) {
			return to.Recall(ctx, requests, recalledChanges)
		},
	}

	routes := http.NewServeMux()
	routes.HandleFunc("GET /__transmit/events", s.open)
	routes.HandleFunc("POST /__transmit/subscribe", s.subscribe)
	routes.HandleFunc("POST /__transmit/unsubscribe", s.unsubscribe)
	withCORS := cors.New(cors.Options{
		// The origin has been checked by then.
		AllowOriginFunc:  func(string) bool { return true },
		AllowCredentials: true,
		AllowedMethods:   []string{http.MethodGet, http.MethodPost},
		AllowedHeaders:   []string{"*"},
		ExposedHeaders:   []string{replicaHeader},
		MaxAge:           600,
	}).Handler(routes)

	// CORS alone would hide the answer from another site, but still act on its user's cookies.
	s.Handler = http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
		if policy().AdmitsOrigin(response, request) {
			withCORS.ServeHTTP(response, request)
		}
	})
	return s
}

func refuse(response http.ResponseWriter, status int, reason, explanation string) {
	metrics.Refusals.WithLabelValues(reason).Inc()
	http.Error(response, explanation, status)
}

func requireUID(response http.ResponseWriter, uid string) bool {
	if uid == "" || len(uid) > maxUIDBytes {
		refuse(response, http.StatusBadRequest, "bad_request", "uid must be 1 to 256 bytes of text")
		return false
	}
	return true
}
