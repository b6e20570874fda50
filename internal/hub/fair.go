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

// run does one connection's work. finish is when its last work ended, and is moved on.
func (q *fairQueue) run(ctx context.Context, finish *time.Duration, work func() error) error {
	mine := q.enter(*finish)
	defer q.leave(mine)
	select {
	case <-mine.granted:
	case <-ctx.Done():
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	began := time.Now()
	defer func() { *finish = mine.start + time.Since(began) }()
	return work()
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
