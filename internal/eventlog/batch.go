package eventlog

import (
	"context"
	"errors"
	"sync"
	"time"
)

// ErrBusy refuses work at once while the queue is full.
var ErrBusy = errors.New("too many requests are waiting for the database")

// Batcher runs one batch at a time, in order of arrival. What arrives meanwhile makes up the next,
// so a lone caller never waits and a crowd waits for one call at most.
type Batcher[In, Out any] struct {
	// Run returns a result for each input, or none at all.
	Run func(ctx context.Context, inputs []In) ([]Out, error)
	// Weigh gives an input's share of the two limits; without it, each weighs 1.
	Weigh func(In) int
	// Batch bounds one call, Queue all that waits.
	Batch, Queue int
	Timeout      time.Duration

	mu      sync.Mutex
	waiting []*call[In, Out]
	weight  int
	running bool
}

type call[In, Out any] struct {
	abandoned func() error
	input     In
	weight    int
	output    Out
	err       error
	done      chan struct{}
}

// Do waits for the batch that takes input. If ctx ends first, the input may or may not have been used.
func (b *Batcher[In, Out]) Do(ctx context.Context, input In) (output Out, err error) {
	mine := &call[In, Out]{abandoned: ctx.Err, input: input, weight: 1, done: make(chan struct{})}
	if b.Weigh != nil {
		mine.weight = b.Weigh(input)
	}
	b.mu.Lock()
	if b.weight > 0 && b.weight+mine.weight > b.Queue {
		b.mu.Unlock()
		return output, ErrBusy
	}
	b.waiting = append(b.waiting, mine)
	b.weight += mine.weight
	if !b.running {
		b.running = true
		go b.work()
	}
	b.mu.Unlock()

	select {
	case <-mine.done:
		return mine.output, mine.err
	case <-ctx.Done():
		return output, ctx.Err()
	}
}

func (b *Batcher[In, Out]) work() {
	for calls := b.take(); len(calls) > 0; calls = b.take() {
		inputs := make([]In, len(calls))
		for i, call := range calls {
			inputs[i] = call.input
		}
		// No one caller's context may end the batch for the others.
		ctx, cancel := context.WithTimeout(context.Background(), b.Timeout)
		outputs, err := b.Run(ctx, inputs)
		cancel()
		for i, call := range calls {
			if call.err = err; i < len(outputs) {
				call.output = outputs[i]
			}
			close(call.done)
		}
	}
}

func (b *Batcher[In, Out]) take() (calls []*call[In, Out]) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for taken := 0; len(b.waiting) > 0 && taken < b.Batch; {
		next := b.waiting[0]
		b.waiting[0], b.waiting = nil, b.waiting[1:]
		b.weight -= next.weight
		if next.abandoned() == nil {
			calls = append(calls, next)
			taken += next.weight
		}
	}
	b.running = len(calls) > 0
	return calls
}
