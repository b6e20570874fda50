package hub

import (
	"context"
	"slices"
	"sort"
	"sync"
	"time"
)

// fairQueue runs a few pieces of work at a time, and shares them out between connections by the time that each
// has used. A newcomer therefore waits for the work under way, and not for all that others have asked for.
// This is start-time fair queueing: times here are virtual, and advance only with the work that is done.
type fairQueue struct {
	mu      sync.Mutex
	running int
	now     time.Duration
	// waiting is sorted by start, and then by arrival.
	waiting []*ticket
}

// concurrentWork leaves the store's pool a connection for publishing and the bus.
const concurrentWork = 2

type ticket struct {
	start   time.Duration
	granted chan struct{}
}

// fairShare is one connection's account with a fairQueue. It has one piece of work there at a time.
type fairShare struct {
	busy chan struct{}
	// finish is when its last work ended.
	finish time.Duration
}

func newFairShare() *fairShare { return &fairShare{busy: make(chan struct{}, 1)} }

func (q *fairQueue) run(ctx context.Context, share *fairShare, work func() error) error {
	return holding(ctx, share.busy, func() error {
		mine := q.enter(share.finish)
		defer q.leave(mine)
		select {
		case <-mine.granted:
		case <-ctx.Done():
			return ctx.Err()
		}
		began := time.Now()
		defer func() { share.finish = mine.start + time.Since(began) }()
		return work()
	})
}

func (q *fairQueue) enter(earliest time.Duration) *ticket {
	q.mu.Lock()
	defer q.mu.Unlock()
	mine := &ticket{start: max(q.now, earliest), granted: make(chan struct{})}
	place := sort.Search(len(q.waiting), func(i int) bool { return q.waiting[i].start > mine.start })
	q.waiting = slices.Insert(q.waiting, place, mine)
	q.grant()
	return mine
}

func (q *fairQueue) leave(mine *ticket) {
	q.mu.Lock()
	defer q.mu.Unlock()
	select {
	case <-mine.granted:
		q.running--
		q.grant()
	default:
		q.waiting = slices.DeleteFunc(q.waiting, func(other *ticket) bool { return other == mine })
	}
}

func (q *fairQueue) grant() {
	for ; q.running < concurrentWork && len(q.waiting) > 0; q.running++ {
		q.now = q.waiting[0].start
		close(q.waiting[0].granted)
		q.waiting = q.waiting[1:]
	}
}

// holding runs work with a lock that ctx can give up waiting for.
func holding(ctx context.Context, lock chan struct{}, work func() error) error {
	select {
	case lock <- struct{}{}:
		defer func() { <-lock }()
	case <-ctx.Done():
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return work()
}
