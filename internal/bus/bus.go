// Package bus sends control entries to all relays, through the log, at a bounded rate.
package bus

import (
	"context"

	"golang.org/x/time/rate"

	"github.com/tidewire/tidewire/internal/batch"
	"github.com/tidewire/tidewire/internal/log"
)

// Lane carries one kind of traffic, so that a flood of one kind does not hold up the others.
type Lane = batch.Gatherer[log.Control, struct{}]

// NewLane appends up to perSecond small entries a second.
func NewLane(to *log.Log, perSecond int) *Lane {
	return Paced(perSecond, func(control log.Control) int { return len(control.Body) }, to.Append)
}

// Paced gathers what clients ask to have written, and writes at most perSecond items a second, where each
// 256 bytes count as another item. Since control entries expire, that bounds what clients can store.
// Four seconds' worth may wait; more is refused at once.
func Paced[T any](perSecond int, size func(T) int, write func(context.Context, []T) error) *batch.Gatherer[T, struct{}] {
	limiter := rate.NewLimiter(rate.Limit(perSecond), 2*perSecond)
	weigh := func(item T) int { return 1 + size(item)/256 }
	return &batch.Gatherer[T, struct{}]{
		Weigh: weigh, Batch: perSecond / 4, Queue: 4 * perSecond, Timeout: log.CallTimeout,
		Run: func(ctx context.Context, items []T) ([]struct{}, error) {
			weight := 0
			for _, item := range items {
				weight += weigh(item)
			}
			if err := limiter.WaitN(ctx, weight); err != nil {
				return nil, err
			}
			return nil, write(ctx, items)
		},
	}
}
