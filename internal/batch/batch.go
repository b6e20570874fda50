// Package batch lets concurrent callers share one call to the database.
package batch

import (
	"context"
	"errors"
	"sync"
	"time"
)

// ErrBusy refuses work at once while the queue is full.
var ErrBusy = errors.New("too many requests are waiting for the database")

// Gatherer runs one batch at a time, in order of arrival. What arrives meanwhile makes up the next,
// so a lone caller never waits and a crowd waits for one call at most.
type Gatherer[In, Out any] struct {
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
func (g *Gatherer[In, Out]) Do(ctx context.Context, input In) (output Out, err error) {
	mine := &call[In, Out]{abandoned: ctx.Err, input: input, weight: 1, done: make(chan struct{})}
	if g.Weigh != nil {
		mine.weight = g.Weigh(input)
	}
	g.mu.Lock()
	if g.weight > 0 && g.weight+mine.weight > g.Queue {
		g.mu.Unlock()
		return output, ErrBusy
	}
	g.waiting = append(g.waiting, mine)
	g.weight += mine.weight
	if !g.running {
		g.running = true
		go g.work()
	}
	g.mu.Unlock()

	select {
	case <-mine.done:
		return mine.output, mine.err
	case <-ctx.Done():
		return output, ctx.Err()
	}
}

func (g *Gatherer[In, Out]) work() {
	for calls := g.take(); len(calls) > 0; calls = g.take() {
		inputs := make([]In, len(calls))
		for i, call := range calls {
			inputs[i] = call.input
		}
		// No one caller's context may end the batch for the others.
		ctx, cancel := context.WithTimeout(context.Background(), g.Timeout)
		outputs, err := g.Run(ctx, inputs)
		cancel()
		for i, call := range calls {
			if call.err = err; i < len(outputs) {
				call.output = outputs[i]
			}
			close(call.done)
		}
	}
}

func (g *Gatherer[In, Out]) take() (calls []*call[In, Out]) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for taken := 0; len(g.waiting) > 0 && taken < g.Batch; {
		next := g.waiting[0]
		g.waiting[0], g.waiting = nil, g.waiting[1:]
		g.weight -= next.weight
		if next.abandoned() == nil {
			calls = append(calls, next)
			taken += next.weight
		}
	}
	g.running = len(calls) > 0
	return calls
}
