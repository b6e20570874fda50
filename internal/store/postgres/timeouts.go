package postgres

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/tidewire/tidewire/internal/eventlog"
)

const (
	retryPause = 10 * time.Millisecond
	// lastAttempt is the time that outlast keeps in hand, so that its caller learns of the server's timeout and not of its own.
	lastAttempt = 500 * time.Millisecond
	// A batch that has shrunk is doubled after this long, even if it may not fit, since the cause may have passed.
	regrowAfter = 5 * time.Second
)

// outlast repeats a call for as long as it fails with one of these SQLSTATEs and there is time.
// A role's statement_timeout or lock_timeout often ends a call that works the next time: the first one on a
// connection has functions to compile, and another relay may have been in the way.
func outlast(ctx context.Context, call func(context.Context) error, states ...string) error {
	ctx, cancel := eventlog.Bounded(ctx)
	defer cancel()
	deadline, _ := ctx.Deadline()
	for {
		began := time.Now()
		err := call(ctx)
		if !slices.Contains(states, sqlState(err)) || time.Until(deadline) < time.Since(began)+lastAttempt {
			return err
		}
		time.Sleep(retryPause)
	}
}

// batchSize finds out how many rows one kind of call can take within the role's statement_timeout.
type batchSize struct {
	mu sync.Mutex
	// limit is 0 until a call has timed out, and timeout is how long that call took.
	limit     int
	timeout   time.Duration
	changedAt time.Time
}

// fit makes a call for at most most rows, and for fewer each time that it times out. The call must be safe to repeat.
func (b *batchSize) fit(ctx context.Context, most int, call func(ctx context.Context, size int) error) error {
	return outlast(ctx, func(ctx context.Context) error {
		size, began := b.current(most), time.Now()
		err := call(ctx, size)
		b.adjust(size, time.Since(began), err)
		return err
	}, queryCanceled, lockNotAvailable)
}

func (b *batchSize) current(most int) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.limit == 0 {
		return most
	}
	return min(b.limit, most)
}

func (b *batchSize) adjust(size int, took time.Duration, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case sqlState(err) == queryCanceled:
		b.limit, b.timeout, b.changedAt = max(size/4, 1), took, time.Now()
	case err == nil && size == b.limit && (took < b.timeout/3 || time.Since(b.changedAt) > regrowAfter):
		b.limit, b.changedAt = 2*size, time.Now()
	}
}

// inParts makes a call for as many items at a time as fit, and joins the results in order.
func inParts[In, Out any](ctx context.Context, b *batchSize, items []In, call func(context.Context, []In) ([]Out, error)) ([]Out, error) {
	var results []Out
	for len(items) > 0 {
		if err := b.fit(ctx, len(items), func(ctx context.Context, size int) error {
			part, err := call(ctx, items[:size])
			if err == nil {
				results, items = append(results, part...), items[size:]
			}
			return err
		}); err != nil {
			return nil, err
		}
	}
	return results, nil
}
