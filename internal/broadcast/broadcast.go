// Package broadcast serves POST /_broadcast, in AnyCable's format.
package broadcast

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"

	"github.com/tidewire/tidewire/internal/auth"
	"github.com/tidewire/tidewire/internal/batch"
	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/log"
	"github.com/tidewire/tidewire/internal/metrics"
	"github.com/tidewire/tidewire/internal/postgres"
)

const (
	// Escaping can double a payload, and a request may hold several.
	bodyPerPayloadByte, leastBodyLimit = 4, 8 << 20
	// rowOverhead is what a message weighs beside its payload, so that a batch is bounded in rows too.
	rowOverhead = 512
)

// Handler publishes what authorized requests bring. Concurrent requests share one transaction.
type Handler struct {
	policy  func() *auth.Policy
	inserts batch.Gatherer[[]log.Publication, struct{}]
}

// New publishes to a log.
func New(to *log.Log, policy func() *auth.Policy) *Handler {
	return &Handler{policy: policy, inserts: batch.Gatherer[[]log.Publication, struct{}]{
		Batch: 2 << 20, Queue: 48 << 20, Timeout: log.CallTimeout,
		Weigh: func(publications []log.Publication) (bytes int) {
			for _, publication := range publications {
				bytes += len(publication.Payload) + rowOverhead
			}
			return bytes
		},
		Run: func(ctx context.Context, requests [][]log.Publication) ([]struct{}, error) {
			published, err := to.Publish(ctx, slices.Concat(requests...))
			if err == nil {
				metrics.Published.Add(float64(published))
			}
			return nil, err
		},
	}}
}

func (h *Handler) ServeHTTP(response http.ResponseWriter, request *http.Request) {
	status, err := h.publish(response, request)
	if err != nil {
		metrics.Refusals.WithLabelValues("broadcast").Inc()
		http.Error(response, err.Error(), status)
		return
	}
	response.WriteHeader(status)
}

func (h *Handler) publish(response http.ResponseWriter, request *http.Request) (int, error) {
	policy := h.policy()
	switch {
	case len(policy.PublishKeys) == 0:
		return http.StatusNotFound, fmt.Errorf("publishing over HTTP is off: set %s", config.PublishKeyVar)
	case request.Method != http.MethodPost:
		return http.StatusUnprocessableEntity, errors.New("use POST")
	case !policy.AllowsPublishing(request):
		return http.StatusUnauthorized, errors.New("send a publish key as Authorization: Bearer KEY")
	}

	limit := max(leastBodyLimit, bodyPerPayloadByte*int64(policy.Limits.PayloadBytes))
	body, err := io.ReadAll(http.MaxBytesReader(response, request.Body, limit))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return http.StatusRequestEntityTooLarge, fmt.Errorf("the body is larger than %d bytes", limit)
	}
	var publications []log.Publication
	if err == nil {
		publications, err = parse(body, policy)
	}
	if errors.Is(err, log.ErrTooLarge) {
		return http.StatusRequestEntityTooLarge, err
	}
	if err != nil {
		return http.StatusBadRequest, err
	}

	if _, err = h.inserts.Do(request.Context(), publications); errors.Is(err, batch.ErrBusy) {
		return http.StatusTooManyRequests, err
	}
	if err != nil {
		return http.StatusServiceUnavailable, postgres.Explain(err)
	}
	return http.StatusCreated, nil
}
