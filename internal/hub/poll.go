package hub

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/metrics"
	"github.com/tidewire/tidewire/internal/status"
)

const (
	// A call that times out gets twice as long next time, since starting afresh on a large table is slow.
	firstTimeout, lastTimeout = 5 * time.Second, 160 * time.Second
	// A lone subscriber gets a poll at once. After serving a crowd the poller rests, so that the next crowd shares one too.
	restPerWaiter, longestRest = 2 * time.Millisecond, 25 * time.Millisecond
	// A poll is thorough this often, and less so while another relay watches.
	thoroughInterval, relievedThoroughInterval = time.Second, 10 * time.Second
)

// LiveStore is the part of a store that the poller follows. Its calls never overlap.
type LiveStore interface {
	// Check tells whether the store fits this relay.
	Check(context.Context) error
	// Poll appends the rows that have been committed, and reads on. It fails with ErrNotInLog unless the
	// relay's own cursor is valid after that, as the zero cursor never is.
	Poll(context.Context, eventlog.Poll) (eventlog.Page, error)
	// Head returns the last entry, and the last one whose cursor may be given to clients.
	Head(context.Context) (head, anchor eventlog.Cursor, err error)
	CursorKey(context.Context) ([16]byte, error)
	// Load returns a message for each entry, in order.
	Load(ctx context.Context, own eventlog.Cursor, entries []eventlog.Entry, sizeLimit int) ([]*eventlog.Message, error)
	// Reconnect drops connections, which may lead to a dead or demoted server.
	Reconnect()
}

// Waker is a LiveStore in which one relay at a time looks out for messages, and wakes the others.
type Waker interface {
	// Watch does the looking whenever no other relay does, until ctx ends.
	Watch(ctx context.Context, tuning func() config.Tuning)
	// Await is how the poller rests. It returns when ctx ends, or sooner if there may be news.
	Await(ctx context.Context, pollingInterval time.Duration)
	// Relieved is true while another relay watches.
	Relieved() bool
}

// noWaker stands in for a store that can only be polled.
type noWaker struct{}

func (noWaker) Watch(context.Context, func() config.Tuning) {}
func (noWaker) Await(ctx context.Context, _ time.Duration)  { <-ctx.Done() }
func (noWaker) Relieved() bool                              { return false }

// poller is the state of the one goroutine that advances and follows the log.
type poller struct {
	store   LiveStore
	waker   Waker
	checked bool
	timeout time.Duration
	// wake ends the poller's rest.
	wake    atomic.Pointer[context.CancelFunc]
	waiters atomic.Int64
	problem atomic.Pointer[status.Problem]
	last    atomic.Pointer[completion]
}

// completion is a poll that left the hub with everything committed before it began.
type completion struct {
	began time.Time
	// advanced is when the last one began that did more than peek, and zero before the first.
	advanced time.Time
	// next is closed by the following one.
	next chan struct{}
}

func (p *poller) init(live LiveStore) {
	p.store, p.waker, p.timeout = live, noWaker{}, firstTimeout
	if waker, ok := live.(Waker); ok {
		p.waker = waker
	}
	p.last.Store(&completion{began: time.Now(), next: make(chan struct{})})
}

// Run serves the hub until ctx ends. It outlasts any failure of the database.
func (h *Hub) Run(ctx context.Context) {
	var timers sync.WaitGroup
	defer timers.Wait()
	timers.Go(func() { h.runTimers(ctx) })
	timers.Go(func() { h.watchMemory(ctx) })

	p := &h.poller
	// A watch may outlast the relay by a moment.
	go p.waker.Watch(ctx, func() config.Tuning { return h.settings().Tuning })
	for ctx.Err() == nil {
		var began time.Time
		var crowd int64
		_ = eventlog.Retry(ctx, func() error {
			began, crowd = time.Now(), p.waiters.Swap(0)
			advanced, err := h.poll(ctx, crowd > 0)
			if err == nil {
				p.succeed(began, advanced)
			} else if ctx.Err() == nil {
				p.fail(err)
				// The other pool leads to the same server.
				h.history.store.Reconnect()
			}
			return err
		})

		interval := h.settings().Tuning.PollingInterval.Duration
		if crowd > 1 {
			sleep(ctx, min(time.Duration(crowd)*restPerWaiter, longestRest, interval)-time.Since(began))
		}
		p.rest(ctx, began, interval)
	}
}

// rest waits until the next poll is due or wanted.
func (p *poller) rest(ctx context.Context, began time.Time, interval time.Duration) {
	ctx, wake := context.WithDeadline(ctx, began.Add(interval))
	defer wake()
	if p.wake.Store(&wake); p.waiters.Load() > 0 {
		wake()
	}
	p.waker.Await(ctx, interval)
}

// Relieved is true while another relay watches the store, and so can be left the work that all share.
func (h *Hub) Relieved() bool { return h.poller.waker.Relieved() }

// Sync waits until the hub has passed everything that was committed before a moment.
// All who wait share one poll.
func (h *Hub) Sync(ctx context.Context, moment time.Time) error {
	for {
		last := h.poller.last.Load()
		if last.advanced.After(moment) {
			return nil
		}
		h.poller.waiters.Add(1)
		if wake := h.poller.wake.Load(); wake != nil {
			(*wake)()
		}
		select {
		case <-last.next:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Lag is the time since the hub last had everything that was committed.
func (h *Hub) Lag() time.Duration { return time.Since(h.poller.last.Load().began) }

// Problem is why the last poll failed, or nil.
func (h *Hub) Problem() *status.Problem { return h.poller.problem.Load() }

// poll brings the hub up to date, and reports whether it was thorough.
func (h *Hub) poll(ctx context.Context, awaited bool) (thorough bool, err error) {
	p := &h.poller
	due := thoroughInterval
	if h.Relieved() {
		due = relievedThoroughInterval
	}
	thorough = awaited || !p.checked || time.Since(p.last.Load().advanced) >= due
	if !p.checked {
		if err := p.call(ctx, p.store.Check); err != nil {
			return false, err
		}
		p.checked = true
	}
	for more := true; more && err == nil; {
		if more, err = h.follow(ctx, thorough); errors.Is(err, eventlog.ErrNotInLog) {
			// The head is worth taking only after an advance, which may start the log afresh.
			if err = nil; thorough {
				err = p.call(ctx, h.startAtHead)
			}
			more, thorough = true, true
		}
	}
	return thorough, err
}

func (p *poller) call(ctx context.Context, query func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, p.timeout)
	defer cancel()
	err := query(ctx)
	// Only a server that has just answered the check earns more time.
	if ctx.Err() != nil && p.checked && p.problem.Load() != nil {
		p.timeout = min(2*p.timeout, lastTimeout)
	}
	return err
}

func (p *poller) succeed(began time.Time, advanced bool) {
	p.timeout = firstTimeout
	previous := p.last.Load()
	latest := &completion{began: began, advanced: previous.advanced, next: make(chan struct{})}
	if advanced {
		latest.advanced = began
	}
	p.last.Store(latest)
	if p.problem.Swap(nil) != nil || previous.advanced.IsZero() {
		slog.Info("following the log")
	}
	close(previous.next)
	metrics.PollTime.Observe(time.Since(began).Seconds())
}

func (p *poller) fail(err error) {
	problem := status.ProblemOf(err)
	if previous := p.problem.Swap(problem); previous == nil || previous.Reason != problem.Reason {
		slog.Error(problem.Message, "reason", problem.Reason)
	}
	p.checked = false
	p.store.Reconnect()
}
