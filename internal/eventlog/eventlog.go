// Package eventlog has the types of the log that relays share: every committed message and control entry, once,
// in one order. It knows no database. Each user of a store declares the few methods that it needs.
package eventlog

import (
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// ErrNotInLog means that a cursor's entry is gone: trimmed, or lost to a failover, a restore or a new table.
var ErrNotInLog = errors.New("the cursor is no longer part of the log")

const (
	// CallTimeout bounds a call to a store.
	CallTimeout = 10 * time.Second
	// AdvanceBatch is the most rows that one advance appends.
	AdvanceBatch = 10_000
)

// Entry is one position: a message to load, a control entry, or a bare mark.
type Entry struct {
	Cursor
	ChannelHash int64
	// MessageID is 0 unless the entry is a message.
	MessageID int64
	Size      int
	// Control has a Kind only in a control entry.
	Control Control
}

// Bounded gives ctx the deadline of one call, if it has none.
func Bounded(ctx context.Context) (context.Context, context.CancelFunc) {
	if _, has := ctx.Deadline(); has {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, CallTimeout)
}

// Retry repeats a call, after jittered pauses that grow to about a second, until it works or ctx ends.
// ErrNotInLog and ErrBusy are answers, so they are returned at once.
func Retry(ctx context.Context, call func() error) error {
	_, err := backoff.Retry(ctx, func() (_ struct{}, err error) {
		if err = call(); errors.Is(err, ErrNotInLog) || errors.Is(err, ErrBusy) {
			err = backoff.Permanent(err)
		}
		return struct{}{}, err
	}, backoff.WithMaxElapsedTime(0), backoff.WithBackOff(&backoff.ExponentialBackOff{
		InitialInterval: 50 * time.Millisecond, Multiplier: 2, MaxInterval: time.Second, RandomizationFactor: 0.25,
	}))
	return err
}
