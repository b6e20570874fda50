package hub

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/eventlog"
)

const (
	// concurrentReads leaves the pool a connection for publishing and the bus.
	concurrentReads = 2
	maxLocated      = 10_000
)

// HistoryStore is the part of a store that replays read. Each call but Locate fails with ErrNotInLog unless
// the relay's own cursor is still valid.
type HistoryStore interface {
	// Locate returns the cursor for each start, and the zero cursor where the log does not reach it.
	Locate(ctx context.Context, starts []eventlog.Start, retention time.Duration) ([]eventlog.Cursor, error)
	// Measure sizes a span, counting no further than most messages.
	Measure(ctx context.Context, own eventlog.Cursor, span eventlog.Span, most int) (eventlog.Size, error)
	// History returns the first messages of a span, up to the one that fills the page, and whether that was all.
	History(ctx context.Context, own eventlog.Cursor, span eventlog.Span, page eventlog.Size, sizeLimit int) ([]*eventlog.Message, bool, error)
	Reconnect()
}

// history asks the log about the past, on behalf of replays.
type history struct {
	store   HistoryStore
	reads   *semaphore.Weighted
	locator eventlog.Batcher[eventlog.Start, eventlog.Cursor]

	// located remembers answers for a few seconds, because a crowd brings the same few cursors.
	mu      sync.Mutex
	located map[eventlog.Start]eventlog.Cursor
}

func (h *history) init(past HistoryStore, settings func() *config.Settings) {
	h.store, h.reads, h.located = past, semaphore.NewWeighted(concurrentReads), map[eventlog.Start]eventlog.Cursor{}
	h.locator = eventlog.Batcher[eventlog.Start, eventlog.Cursor]{
		Batch: 2000, Queue: 1 << 20, Timeout: eventlog.CallTimeout,
		Run: func(ctx context.Context, starts []eventlog.Start) ([]eventlog.Cursor, error) {
			return past.Locate(ctx, starts, settings().Tuning.Retention.Duration)
		},
	}
}

func (h *history) forget() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.located = map[eventlog.Start]eventlog.Cursor{}
}

// locate returns the cursor that a replay starts after.
func (h *history) locate(ctx context.Context, start eventlog.Start) (eventlog.Cursor, error) {
	h.mu.Lock()
	answers := h.located
	cursor, known := answers[start]
	h.mu.Unlock()
	if known {
		return cursor, nil
	}
	asked := time.Now()
	err := eventlog.Retry(ctx, func() (err error) {
		cursor, err = h.locator.Do(ctx, start)
		return err
	})
	if err == nil && cursor.Position == 0 {
		err = eventlog.ErrNotInLog
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if err == nil && start.Since.Before(asked) && len(answers) < maxLocated {
		answers[start] = cursor
	}
	return cursor, err
}

// read runs a query, and what uses its result, in one of a few slots; that bounds the memory of pages too.
func (h *history) read(ctx context.Context, query func(context.Context) error) error {
	return eventlog.Retry(ctx, func() error {
		if err := h.reads.Acquire(ctx, 1); err != nil {
			return err
		}
		defer h.reads.Release(1)
		// Cancelling a query costs its connection, which a client must not be able to do by leaving.
		call, cancel := context.WithTimeout(context.WithoutCancel(ctx), eventlog.CallTimeout)
		defer cancel()
		return query(call)
	})
}
