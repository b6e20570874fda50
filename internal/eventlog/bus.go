package eventlog

import (
	"context"

	"golang.org/x/time/rate"
)

// Bus sends control entries to all relays, through the log. Each kind of traffic has its own, so that a flood
// of one kind does not hold up the others.
type Bus = Batcher[Control, struct{}]

// Appender is the part of a store that commits control entries, in order.
type Appender interface {
	Append(context.Context, []Control) error
}

// NewBus appends up to perSecond small entries a second.
func NewBus(to Appender, perSecond int) *Bus {
	return Paced(perSecond, func(control Control) int { return len(control.Body) }, to.Append)
}

// Paced gathers what clients ask to have written, and writes at most perSecond items a second, where each
// 256 bytes count as another item. Since control entries expire, that bounds what clients can store.
// Four seconds' worth may wait; more is refused at once.
func Paced[T any](perSecond int, size func(T) int, write func(context.Context, []T) error) *Batcher[T, struct{}] {
	limiter := rate.NewLimiter(rate.Limit(perSecond), 2*perSecond)
	weigh := func(item T) int { return 1 + size(item)/256 }
	return &Batcher[T, struct{}]{
		Weigh: weigh, Batch: perSecond / 4, Queue: 4 * perSecond, Timeout: CallTimeout,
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
