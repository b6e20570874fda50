package relay

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/metrics"
	"github.com/tidewire/tidewire/internal/status"
)

const (
	observeInterval   = time.Second
	heartbeatInterval = 3 * time.Second
	trimInterval      = 2 * time.Second
	// After an outage every relay looks dead, until each has had time to say otherwise.
	settleTime = 2*heartbeatInterval + time.Second
)

// keepUp does the work that all relays share, none of which delivery waits for.
func (r *Relay) keepUp(ctx context.Context) {
	var trimError atomic.Pointer[status.Problem]
	healthySince := time.Now()

	var chores sync.WaitGroup
	defer chores.Wait()
	// A chore returns whether it has more to do at once.
	repeat := func(interval time.Duration, chore func(context.Context) (more bool)) {
		chores.Go(func() {
			every(ctx, interval, func() {
				for more := r.hub.Sync(ctx, time.Time{}) == nil; more && r.hub.Problem() == nil && ctx.Err() == nil; {
					call, cancel := context.WithTimeout(ctx, eventlog.CallTimeout)
					more = chore(call)
					cancel()
				}
			})
		})
	}

	repeat(observeInterval, func(ctx context.Context) bool {
		tuning := r.settings.get().Tuning
		observed, err := r.store.Observe(ctx, tuning.Retention.Duration, tuning.LateCommitWindow.Duration, settleTime)
		if err != nil {
			observed = *r.observed.Load()
			observed.UpkeepError = status.ProblemOf(err).Message
		} else if problem := trimError.Load(); problem != nil {
			observed.UpkeepError = problem.Message
		}
		r.observed.Store(&observed)
		return false
	})

	repeat(trimInterval, func(call context.Context) bool {
		deleted, more, err := r.store.Trim(call, r.settings.get().Tuning.Retention.Duration)
		if err == nil {
			trimError.Store(nil)
			metrics.Trimmed.Add(float64(deleted))
		} else if problem := status.ProblemOf(err); trimError.Swap(problem) == nil && ctx.Err() == nil {
			slog.Warn("trimming failed", "error", problem.Message)
		}
		return more
	})

	chores.Go(func() { r.hub.HandOver(ctx, func() []status.Relay { return r.observed.Load().Relays }) })

	var lastBeat time.Time
	repeat(heartbeatInterval, func(ctx context.Context) bool {
		err := r.rooms.Heartbeat(ctx, r.describe(r.report()))
		if err != nil || time.Since(lastBeat) > settleTime {
			healthySince = time.Now()
		}
		if lastBeat = time.Now(); time.Since(healthySince) < settleTime {
			return false
		}
		more, _ := r.store.ExpirePresence(ctx) // The next round tries again.
		return more
	})
}
