package postgres

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/eventlog"
)

const (
	// longestLease is that of functions/9_watch.sql.
	longestLease = time.Second
	// Each attempt to watch costs a connection, so a relay that cannot watch soon tries only this often.
	longestWatchPause = time.Minute
)

// Watch takes the watch whenever no relay seems to have it, until ctx ends. Without it, relays only poll.
func (s *Store) Watch(ctx context.Context, tuning func() config.Tuning) {
	const glance = longestLease / 4
	for pause := glance; ctx.Err() == nil; {
		// A watcher gets time to renew its lease.
		if heard := s.lease.Load(); heard == nil || time.Since(heard.ends) < longestLease {
			pause = glance
		} else {
			pause = min(2*pause, longestWatchPause)
			// After a lost connection it starts again at once, since the other relays still count on its lease.
			for s.keepWatch(ctx, tuning) {
				pause = glance
			}
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
}

// keepWatch renews the lease until another relay has it, or the connection should go. It reports whether it held one.
func (s *Store) keepWatch(ctx context.Context, tuning func() config.Tuning) (held bool) {
	resets := s.resets.Load()
	wanted := func() bool { return ctx.Err() == nil && s.resets.Load() == resets && !s.sharing.active() }
	if !wanted() {
		return false
	}
	conn, err := s.connectAside(ctx)
	if err != nil {
		return false
	}
	// This also frees the watch's lock after an error.
	defer func() { _ = conn.Close(context.WithoutCancel(ctx)) }()
	s.watching.Store(true)
	defer s.watching.Store(false)

	for booked := (pgtype.Timestamptz{Time: time.Unix(0, 0), Valid: true}); wanted(); held = true {
		// Even a relay that is stopping leaves the server to finish the lease.
		call, cancel := context.WithTimeout(context.WithoutCancel(ctx), eventlog.CallTimeout)
		now, tuning := time.Now(), tuning()
		err = conn.QueryRow(call, s.inSchema(`call tidewire.watch($1, $2, $3, $4, $5, $6, $7)`),
			s.noticeChannel(), tuning.PollingInterval.Duration, tuning.LateCommitWindow.Duration,
			s.batches.poll.current(eventlog.AdvanceBatch), now, s.clock.aheadAt(now), booked).Scan(&booked)
		if cancel(); err != nil || !booked.Valid {
			break
		}
	}
	return held
}

// connectAside opens a connection outside the pool, on which the server finishes a call even if this relay is killed.
func (s *Store) connectAside(ctx context.Context) (*pgx.Conn, error) {
	ctx, cancel := eventlog.Bounded(ctx)
	defer cancel()
	settings := s.pool().Config()
	_ = settings.BeforeConnect(ctx, settings.ConnConfig) // It never fails.
	settings.ConnConfig.RuntimeParams["client_connection_check_interval"] = "0"
	return pgx.ConnectConfig(ctx, settings.ConnConfig)
}

// Relieved is true while another relay watches.
func (s *Store) Relieved() bool { return s.lease.Load().holds() && !s.watching.Load() }
