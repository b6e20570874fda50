package hub

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/tidewire/tidewire/internal/batch"
	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/log"
	"github.com/tidewire/tidewire/internal/pause"
)

const (
	// concurrentReads leaves the pool a connection for publishing and the bus.
	concurrentReads = 2
	maxLocated      = 10_000
)

// archive asks the log about the past, on behalf of replays.
type archive struct {
	log     *log.Log
	reads   *semaphore.Weighted
	locator batch.Gatherer[log.Start, log.Cursor]

	// located remembers answers for a few seconds, because a crowd brings the same few cursors.
	mu      sync.Mutex
	located map[log.Start]log.Cursor
}

func (a *archive) init(past *log.Log, settings func() *config.Settings) {
	a.log, a.reads, a.located = past, semaphore.NewWeighted(concurrentReads), map[log.Start]log.Cursor{}
	a.locator = batch.Gatherer[log.Start, log.Cursor]{
		Batch: 2000, Queue: 1 << 20, Timeout: log.CallTimeout,
		Run: func(ctx context.Context, starts []log.Start) ([]log.Cursor, error) {
			return past.Locate(ctx, starts, settings().Tuning.Retention.Duration)
		},
	}
}

func (a *archive) forget() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.located = map[log.Start]log.Cursor{}
}

// locate returns the cursor that a replay starts after.
func (a *archive) locate(ctx context.Context, start log.Start) (log.Cursor, error) {
	a.mu.Lock()
	answers := a.located
	cursor, known := answers[start]
	a.mu.Unlock()
	if known {
		return cursor, nil
	}
	asked := time.Now()
	err := persist(ctx, func() (err error) {
		cursor, err = a.locator.Do(ctx, start)
		return err
	})
	if err == nil && cursor.Position == 0 {
		err = log.ErrNotInLog
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if err == nil && start.Since.Before(asked) && len(answers) < maxLocated {
		answers[start] = cursor
	}
	return cursor, err
}

// read runs a query, and what uses its result, in one of a few slots; that bounds the memory of pages too.
func (a *archive) read(ctx context.Context, query func(context.Context) error) error {
	return persist(ctx, func() error {
		if err := a.reads.Acquire(ctx, 1); err != nil {
			return err
		}
		defer a.reads.Release(1)
		// Cancelling a query costs its connection, which a client must not be able to do by leaving.
		call, cancel := context.WithTimeout(context.WithoutCancel(ctx), log.CallTimeout)
		defer cancel()
		return query(call)
	})
}

// persist repeats a call through an outage, until it has an answer or ctx ends.
func persist(ctx context.Context, call func() error) error {
	for {
		if err := call(); err == nil || errors.Is(err, log.ErrNotInLog) {
			return err
		}
		if !pause.For(ctx, lastRetry) {
			return ctx.Err()
		}
	}
}
