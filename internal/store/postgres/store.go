// Package postgres keeps the log in PostgreSQL. The SQL functions in functions/ make the decisions,
// and every error from this package holds a status.Problem or is one of package eventlog's.
package postgres

import (
	"context"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tidewire/tidewire/internal/config"
)

// Store is one installation, reached through a pool of connections whose URL can change while it is in use.
type Store struct {
	names   config.Database
	schema  string
	size    int32
	current atomic.Pointer[pgxpool.Pool]
	sharing *sharing
	clock   *serverClock

	batches struct{ poll, load, locate, measure, history, recall, presence, expire, trim batchSize }

	// resets counts the times that all connections were given up.
	resets atomic.Int64
	// lease is nil unless this store is listening for the watcher.
	lease    atomic.Pointer[lease]
	watching atomic.Bool

	listener  listener
	lastPeek  peek
	firstSeen firstSeen
}

// Open checks the URL. It connects on first use, with at most size connections.
func Open(url string, names config.Database, size int32) (*Store, error) {
	s := &Store{names: names, schema: pgx.Identifier{names.Schema}.Sanitize(), size: size}
	Share(s)
	if err := s.Switch(url); err != nil {
		return nil, err
	}
	return s, nil
}

// Switch moves to a new URL. Calls under way finish on the old one.
func (s *Store) Switch(url string) error {
	pool, err := newPool(url, s.size)
	if err != nil {
		return err
	}
	if old := s.current.Swap(pool); old != nil {
		s.resets.Add(1)
		go old.Close()
	}
	return nil
}

func (s *Store) pool() *pgxpool.Pool { return s.current.Load() }

// Reconnect drops the pool's connections, which may lead to a dead or demoted server.
func (s *Store) Reconnect() {
	s.resets.Add(1)
	s.lease.Store(nil)
	s.pool().Reset()
}

// Close waits for calls under way.
func (s *Store) Close() { s.pool().Close() }

// Check tells whether the schema and the messages table fit this relay.
func (s *Store) Check(ctx context.Context) error {
	return outlast(ctx, func(ctx context.Context) error {
		return s.use(ctx, func(ctx context.Context, conn *pgxpool.Conn) error {
			_, err := checkInstallation(ctx, conn, s.names)
			return err
		})
	}, queryCanceled, lockNotAvailable)
}
