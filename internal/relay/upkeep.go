package relay

import (
	"context"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/metrics"
	"github.com/tidewire/tidewire/internal/status"
)

// chore is a piece of upkeep. It returns whether it has more to do at once.
type chore func(context.Context) (more bool)

// pace is how long a chore rests: usually, and while another relay watches the store and does that chore for all.
type pace struct{ usual, relieved time.Duration }

var (
	observing = pace{time.Second, heartbeatInterval}
	trimming  = pace{2 * time.Second, 30 * time.Second}
	// DROP DATABASE waits for five seconds. In that time the watcher gives way, its lease ends, and the others look too.
	givingWay = pace{2 * time.Second, time.Minute}
)

const (
	heartbeatInterval = 3 * time.Second
	paceCheckInterval = 250 * time.Millisecond
	// After an outage every relay looks dead, until each has had time to say otherwise.
	settleTime = 2*heartbeatInterval + time.Second
)

// keepUp does the work that all relays share, none of which delivery waits for.
func (r *Relay) keepUp(ctx context.Context) {
	var trimError atomic.Pointer[status.Problem]
	healthySince := time.Now()

	var chores sync.WaitGroup
	defer r.announceStop()
	defer chores.Wait()
	repeat := func(pace pace, work chore) { chores.Go(func() { r.repeat(ctx, pace, work) }) }

	repeat(observing, func(ctx context.Context) bool {
		observed, err := r.observe(ctx, settleTime)
		if err != nil {
			observed = *r.observed.Load()
			observed.UpkeepError = status.ProblemOf(err).Message
		} else if problem := trimError.Load(); problem != nil {
			observed.UpkeepError = problem.Message
		}
		if err == nil {
			r.console.Observe(observed.Relays)
			// A channel's name may be a secret, so only the console shows it.
			for i := range observed.Relays {
				observed.Relays[i].Channels = nil
			}
		}
		r.observed.Store(&observed)
		return false
	})

	repeat(trimming, func(call context.Context) bool {
		deleted, more, err := r.store.Trim(call, r.settings.get().Tuning.Retention.Duration)
		metrics.Trimmed.Add(float64(deleted))
		if err == nil {
			trimError.Store(nil)
		} else if problem := status.ProblemOf(err); trimError.Swap(problem) == nil && ctx.Err() == nil {
			slog.Warn("trimming failed", "error", problem.Message)
		}
		return more
	})

	chores.Go(func() { r.hub.HandOver(ctx, func() []status.Relay { return r.observed.Load().Relays }) })

	repeat(givingWay, func(ctx context.Context) bool {
		if wanted, _ := r.store.InTheWay(ctx); wanted { // A poll will meet any error too.
			slog.Warn("closing the connections to the database, which another session is dropping, renaming or copying")
			for _, store := range r.settings.stores {
				store.Reconnect()
			}
		}
		return false
	})

	var lastBeat time.Time
	repeat(pace{heartbeatInterval, heartbeatInterval}, func(ctx context.Context) bool {
		about := r.describe(r.report())
		about.Channels = r.console.ChannelsToShare()
		about.Cluster = os.Getenv(config.ClusterVar)
		err := r.rooms.Heartbeat(ctx, about)
		if err != nil || time.Since(lastBeat) > settleTime {
			healthySince = time.Now()
		}
		if lastBeat = time.Now(); time.Since(healthySince) < settleTime || r.hub.Relieved() {
			return false
		}
		more, _ := r.store.ExpirePresence(ctx) // The next round tries again.
		return more
	})
}

// repeat runs a chore at its pace, for as long as polls work.
func (r *Relay) repeat(ctx context.Context, pace pace, work chore) {
	var last time.Time
	every(ctx, paceCheckInterval, func() {
		if rested := time.Since(last); rested < pace.usual || rested < pace.relieved && r.hub.Relieved() {
			return
		}
		for more := r.hub.Sync(ctx, time.Time{}) == nil; more && r.hub.Problem() == nil && ctx.Err() == nil; {
			call, cancel := context.WithTimeout(ctx, eventlog.CallTimeout)
			more = work(call)
			cancel()
		}
		last = time.Now()
	})
}

// observe reads the state that all relays share, with the relays that have been heard from within alive.
func (r *Relay) observe(ctx context.Context, alive time.Duration) (status.Log, error) {
	r.observing.Lock()
	defer r.observing.Unlock()
	tuning := r.settings.get().Tuning
	return r.store.Observe(ctx, tuning.Retention.Duration, tuning.LateCommitWindow.Duration, alive)
}

// announceStop tells the other relays that this one is not lost. With few connections, it drains between two heartbeats.
func (r *Relay) announceStop() {
	ctx, cancel := context.WithTimeout(context.Background(), windUpTimeout)
	defer cancel()
	if report := r.report(); report.Problem == nil && report.Position > 0 {
		about := r.describe(report)
		about.Stopped = true
		_ = r.rooms.Heartbeat(ctx, about) // Otherwise they give this relay up after a while.
	}
}
