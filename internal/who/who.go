// Package who tells the app who is there, across all relays. It answers questions over the bus of control entries,
// and turns the presence of watched channels into events. It needs nothing of a store that other features do not.
package who

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/tidewire/tidewire/internal/auth"
	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/hub"
	"github.com/tidewire/tidewire/internal/status"
)

// Store carries questions and answers, and publishes events.
type Store interface {
	eventlog.Appender
	Publish(context.Context, []eventlog.Publication) (int, error)
}

// Parts are what a relay lends to its Service.
type Parts struct {
	Hub    *hub.Hub
	Rooms  *hub.Rooms
	Store  Store
	Policy func() *auth.Policy
	// Self needs only its Replica and StartedAt.
	Self status.Relay
	// Observe lists, from the database, the relays that have been heard from within alive.
	Observe func(ctx context.Context, alive time.Duration) (status.Log, error)
}

// Service is one relay's part in knowing who is there.
type Service struct {
	cluster   *cluster
	seats     *seats
	publisher *publisher
}

// New starts to listen to the hub, which must not be running yet.
func New(parts Parts) *Service {
	asked := newCluster(parts)
	return &Service{asked, newSeats(parts), newPublisher(parts, asked)}
}

// Run keeps watch until ctx ends.
func (s *Service) Run(ctx context.Context) {
	var workers sync.WaitGroup
	workers.Go(func() { s.seats.run(ctx) })
	workers.Go(func() { s.publisher.run(ctx) })
	workers.Wait()
}

// queue carries items out of turns, which may not wait, to the one goroutine that writes them in order.
type queue[T any] struct {
	mu     sync.Mutex
	items  []T
	filled chan struct{}
}

func newQueue[T any]() *queue[T] { return &queue[T]{filled: make(chan struct{}, 1)} }

func (q *queue[T]) add(item T) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.items = append(q.items, item)
	select {
	case q.filled <- struct{}{}:
	default:
	}
}

func (q *queue[T]) length() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.items)
}

// take returns a batch. After a second without an item it returns none, so that its caller can see to other things.
func (q *queue[T]) take(ctx context.Context) (batch []T) {
	if q.length() == 0 {
		select {
		case <-q.filled:
		case <-time.After(time.Second):
		case <-ctx.Done():
		}
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	n := min(len(q.items), batchSize)
	if batch, q.items = q.items[:n:n], q.items[n:]; len(q.items) == 0 {
		q.items = nil
	}
	return batch
}

const batchSize = 500

// insist repeats a call to the store until it works or ctx ends.
func insist(ctx context.Context, what string, call func(context.Context) error) {
	warned := false
	_ = eventlog.Retry(ctx, func() error {
		once, cancel := context.WithTimeout(ctx, eventlog.CallTimeout)
		defer cancel()
		err := call(once)
		// Relays publish the same events at the same time, so waiting for another's key is no fault.
		if err != nil && !warned && ctx.Err() == nil && !errors.Is(err, eventlog.ErrKeyInUse) {
			warned = true
			slog.Warn(what+" failed, and will be tried again", "error", status.ProblemOf(err).Message)
		}
		return err
	})
}
