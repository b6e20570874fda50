package hub

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tidewire/tidewire/internal/auth"
	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/metrics"
	"github.com/tidewire/tidewire/internal/status"
)

const (
	maxLocated = 10_000
	// failureTimeout is how long a replay's reads may fail, while polls work, before its connection is closed.
	failureTimeout = 15 * time.Second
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
	store HistoryStore
	// reads shares the store between connections, and pages shares the hub's lock.
	reads, pages fairQueue
	lastFailure  atomic.Pointer[failure]
	locator      eventlog.Batcher[eventlog.Start, eventlog.Cursor]
	// prefetcher is nil unless the store is one.
	prefetcher Prefetcher
	prefetches eventlog.Batcher[waitingReplay, struct{}]

	// located remembers answers for a few seconds, because a crowd brings the same few cursors.
	mu      sync.Mutex
	located map[eventlog.Start]eventlog.Cursor
}

type failure struct {
	*status.Problem
	at time.Time
}

// problem is why replays fail, if they have lately.
func (h *history) problem() *status.Problem {
	if last := h.lastFailure.Load(); last != nil && time.Since(last.at) < 2*failureTimeout {
		return last.Problem
	}
	return nil
}

func (h *history) init(hub *Hub, past HistoryStore) {
	h.store, h.located = past, map[eventlog.Start]eventlog.Cursor{}
	h.locator = eventlog.Batcher[eventlog.Start, eventlog.Cursor]{
		Batch: 2000, Queue: 1 << 20, Timeout: eventlog.CallTimeout,
		Run: func(ctx context.Context, starts []eventlog.Start) ([]eventlog.Cursor, error) {
			return past.Locate(ctx, starts, hub.settings().Tuning.Retention.Duration)
		},
	}
	h.prefetcher, _ = past.(Prefetcher)
	h.prefetches = eventlog.Batcher[waitingReplay, struct{}]{Batch: prefetchBatch, Queue: 1 << 20, Timeout: eventlog.CallTimeout, Run: hub.prefetch}
}

func (h *history) forget() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.located = map[eventlog.Start]eventlog.Cursor{}
}

// findStart returns where the client asked to start or, if that is beyond its reach, where its reach ends.
func (r *replay) findStart(ctx context.Context) (_ eventlog.Cursor, outcome metrics.Counter, _ error) {
	asked, err := r.locate(ctx, r.History.Start)
	limit, limited := r.endOfReach(ctx)
	switch {
	case limited && err != nil && !r.History.Since.IsZero():
		return limit, metrics.ResumeNotInLog, nil
	case !limited || err != nil || asked.Position >= limit.Position:
		return asked, metrics.Resumed, cmp.Or(err, ctx.Err())
	}
	var skipped eventlog.Size
	err = r.read(ctx, func(ctx context.Context) (err error) {
		skipped, err = r.hub.history.store.Measure(ctx, r.hub.Cursor(), eventlog.Span{ChannelHash: r.hash, After: asked.Position, Upto: limit.Position}, 1)
		return err
	})
	if skipped.Messages > 0 {
		return limit, metrics.ResumeWithheld, err
	}
	return limit, metrics.Resumed, err
}

// endOfReach returns the last entry that is too old for the client, if there may be one after its start.
func (r *replay) endOfReach(ctx context.Context) (_ eventlog.Cursor, limited bool) {
	if r.History.Reach == 0 {
		return r.After, true
	}
	// Rounding lets a crowd share the look-up.
	earliest := time.Now().Add(-r.History.Reach).Round(100 * time.Millisecond)
	if r.History.Reach == auth.Unlimited || r.History.Since.After(earliest) {
		return eventlog.Cursor{}, false
	}
	last, err := r.locate(ctx, eventlog.Start{Since: earliest})
	if err != nil || last.Position > r.After.Position {
		last = r.After
	}
	return last, !errors.Is(err, eventlog.ErrNotInLog)
}

// locate returns the cursor that a replay starts after.
func (r *replay) locate(ctx context.Context, start eventlog.Start) (eventlog.Cursor, error) {
	h := &r.hub.history
	h.mu.Lock()
	answers := h.located
	cursor, known := answers[start]
	h.mu.Unlock()
	if known {
		return cursor, nil
	}
	asked := time.Now()
	err := r.retry(ctx, func() (err error) {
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

// read runs a query, and what uses its result, in the connection's turn. That bounds the memory of pages too.
func (r *replay) read(ctx context.Context, query func(context.Context) error) error {
	return r.retry(ctx, func() error {
		return r.hub.history.reads.run(ctx, &r.queue.reads, func() error {
			// Cancelling a query costs its connection, which a client must not be able to do by leaving.
			call, cancel := context.WithTimeout(context.WithoutCancel(ctx), eventlog.CallTimeout)
			defer cancel()
			return query(call)
		})
	})
}

// retry repeats a call to the store. Through an outage the client waits, like those that are live. But if only
// replays fail, it would hear pings and nothing else, so it is closed, and can resume on another relay.
func (r *replay) retry(ctx context.Context, call func() error) error {
	h, failingSince := &r.hub.history, time.Time{}
	return eventlog.Retry(ctx, func() error {
		err := call()
		switch {
		case err == nil || errors.Is(err, eventlog.ErrNotInLog):
			if !failingSince.IsZero() {
				h.lastFailure.Store(nil)
			}
		case ctx.Err() != nil:
		case failingSince.IsZero() || r.hub.Problem() != nil:
			failingSince = time.Now()
		case time.Since(failingSince) > failureTimeout:
			cause := status.ProblemOf(err)
			problem := status.Problemf(cause.Reason, "history cannot be read, so clients that need it are closed: %s", cause.Message)
			if h.problem() == nil {
				slog.Error(problem.Message, "reason", problem.Reason)
			}
			h.lastFailure.Store(&failure{problem, time.Now()})
			r.subscription.conn.Close(Unavailable)
		}
		return err
	})
}
