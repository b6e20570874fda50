// Package broadcast serves POST /_broadcast, in AnyCable's format.
package broadcast

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"

	"github.com/tidewire/tidewire/internal/auth"
	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/metrics"
	"github.com/tidewire/tidewire/internal/status"
)

const (
	// Escaping can double a payload, and a request may hold several.
	bodyPerPayloadByte, leastBodyLimit = 4, 8 << 20
	// rowOverhead is what a message weighs beside its payload, so that a batch is bounded in rows too.
	rowOverhead = 512
	// longestWait covers the batch under way and the request's own.
	longestWait = 2 * eventlog.CallTimeout
)

// Store commits publications together, in order, and returns how many were not repeats of a key.
type Store interface {
	Publish(context.Context, []eventlog.Publication) (int, error)
}

// Handler publishes what authorized requests bring. Concurrent requests share one transaction.
type Handler struct {
	policy  func() *auth.Policy
	inserts eventlog.Batcher[[]eventlog.Publication, error]
}

// New publishes to a log.
func New(to Store, policy func() *auth.Policy) *Handler {
	return &Handler{policy: policy, inserts: eventlog.Batcher[[]eventlog.Publication, error]{
		Batch: 2 << 20, Queue: 48 << 20, Timeout: eventlog.CallTimeout,
		Weigh: func(publications []eventlog.Publication) (bytes int) {
			for _, publication := range publications {
				bytes += len(publication.Payload) + rowOverhead
			}
			return bytes
		},
		Run: func(ctx context.Context, requests [][]eventlog.Publication) ([]error, error) {
			return insert(ctx, to, requests), nil
		},
	}}
}

// insert returns each request's outcome. If a key is held elsewhere, halving finds the request that must be refused.
func insert(ctx context.Context, to Store, requests [][]eventlog.Publication) []error {
	published, err := to.Publish(ctx, slices.Concat(requests...))
	if half := len(requests) / 2; half > 0 && errors.Is(err, eventlog.ErrKeyInUse) {
		return append(insert(ctx, to, requests[:half]), insert(ctx, to, requests[half:])...)
	}
	if err == nil {
		metrics.Published.Add(float64(published))
	}
	return slices.Repeat([]error{err}, len(requests))
}

func (h *Handler) ServeHTTP(response http.ResponseWriter, request *http.Request) {
	code, err := h.publish(response, request)
	if err != nil {
		metrics.RefusedBroadcast.Inc()
		http.Error(response, err.Error(), code)
		return
	}
	response.WriteHeader(code)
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
	var publications []eventlog.Publication
	if err == nil {
		publications, err = parse(body, policy)
	}
	if errors.Is(err, eventlog.ErrTooLarge) {
		return http.StatusRequestEntityTooLarge, err
	}
	if err != nil {
		return http.StatusBadRequest, err
	}

	ctx, cancel := context.WithTimeout(request.Context(), longestWait)
	defer cancel()
	outcome, err := h.inserts.Do(ctx, publications)
	switch err = cmp.Or(err, outcome); {
	case err == nil:
		return http.StatusCreated, nil
	case errors.Is(err, eventlog.ErrBusy):
		return http.StatusTooManyRequests, err
	case errors.Is(err, eventlog.ErrKeyInUse):
		return http.StatusConflict, err
	default:
		return http.StatusServiceUnavailable, status.ProblemOf(err)
	}
}
