// Package postgres keeps the log in PostgreSQL. The SQL functions in functions/ make the decisions,
// and every error from this package holds a status.Problem or is one of package eventlog's.
package postgres

import (
	"context"
	"strings"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/eventlog"
)

// Store is one installation, reached through a pool of connections whose URL can change while it is in use.
type Store struct {
	names   config.Database
	schema  string
	size    int32
	current atomic.Pointer[pgxpool.Pool]

	lastPeek  peek
	firstSeen firstSeen
}

// Open checks the URL. It connects on first use, with at most size connections.
func Open(url string, names config.Database, size int32) (*Store, error) {
	s := &Store{names: names, schema: pgx.Identifier{names.Schema}.Sanitize(), size: size}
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
		go old.Close()
	}
	return nil
}

func (s *Store) pool() *pgxpool.Pool { return s.current.Load() }

// Reconnect drops the pool's connections, which may lead to a dead or demoted server.
func (s *Store) Reconnect() { s.pool().Reset() }

// Close waits for calls under way.
func (s *Store) Close() { s.pool().Close() }

// Check tells whether the schema and the messages table fit this relay.
func (s *Store) Check(ctx context.Context) error {
	ctx, cancel := bounded(ctx)
	defer cancel()
	_, err := checkInstallation(ctx, s.pool(), s.names)
	return explain(err)
}

// bounded gives ctx a deadline if it has none.
func bounded(ctx context.Context) (context.Context, context.CancelFunc) {
	if _, has := ctx.Deadline(); has {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, eventlog.CallTimeout)
}

// query runs one statement, written for the schema tidewire, in a transaction that is sent whole with its COMMIT.
// That way a frozen client holds no lock. The transaction is READ COMMITTED whatever the database's default,
// because even a read at SERIALIZABLE can make an app's transaction fail.
func (s *Store) query(ctx context.Context, sql string, args []any, read func(pgx.Rows) error) error {
	ctx, cancel := bounded(ctx)
	defer cancel()
	batch := &pgx.Batch{}
	batch.Queue("begin isolation level read committed")
	batch.Queue(strings.ReplaceAll(sql, " tidewire.", " "+s.schema+"."), args...).Query(read)
	batch.Queue("commit")
	return explain(s.pool().AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
		err := conn.SendBatch(ctx, batch).Close()
		if sqlState(err) != "" && conn.Conn().PgConn().TxStatus() == 'E' {
			_, _ = conn.Exec(ctx, "rollback") // Or else the pool discards the connection.
		}
		return err
	}))
}

// call runs a statement with query, and scans its one row.
func (s *Store) call(ctx context.Context, sql string, args []any, into ...any) error {
	return s.query(ctx, sql, args, func(rows pgx.Rows) error {
		if len(into) == 0 {
			return nil
		}
		_, err := pgx.CollectOneRow(rows, func(row pgx.CollectableRow) (struct{}, error) { return struct{}{}, row.Scan(into...) })
		return err
	})
}

// collect runs a statement with query, and scans all its rows.
func collect[T any](ctx context.Context, s *Store, sql string, args []any, scan pgx.RowToFunc[T]) (found []T, err error) {
	err = s.query(ctx, sql, args, func(rows pgx.Rows) (err error) {
		found, err = pgx.CollectRows(rows, scan)
		return err
	})
	return found, err
}

// column lays one field of a batch out as an array argument.
func column[T, F any](items []T, field func(T) F) []F {
	values := make([]F, len(items))
	for i, item := range items {
		values[i] = field(item)
	}
	return values
}
