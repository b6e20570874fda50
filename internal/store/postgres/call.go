package postgres

import (
	"context"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tidewire/tidewire/internal/eventlog"
)

// use lends a connection to work, and explains its error.
func (s *Store) use(ctx context.Context, work func(context.Context, *pgxpool.Conn) error) error {
	ctx, cancel := eventlog.Bounded(ctx)
	defer cancel()
	conn, err := s.acquire(ctx)
	if err != nil {
		return explain(err)
	}
	defer conn.Release()
	return explain(work(ctx, conn))
}

// inSchema adapts a statement that is written for the schema tidewire.
func (s *Store) inSchema(sql string) string {
	return strings.ReplaceAll(sql, " tidewire.", " "+s.schema+".")
}

// write calls a procedure of functions/9_commit.sql, and scans its OUT parameters, for which sql passes nulls.
func (s *Store) write(ctx context.Context, sql string, args []any, into ...any) error {
	return s.use(ctx, func(ctx context.Context, conn *pgxpool.Conn) error {
		if len(into) == 0 {
			_, err := conn.Exec(ctx, s.inSchema(sql), args...)
			return err
		}
		return conn.QueryRow(ctx, s.inSchema(sql), args...).Scan(into...)
	})
}

// query runs a statement in a transaction that is sent whole. The statement must keep no lock that publishers or
// other relays need. The transaction is READ COMMITTED whatever the database's default, because even a read
// at SERIALIZABLE can make an app's transaction fail.
func (s *Store) query(ctx context.Context, sql string, args []any, scan func(pgx.Rows) error) error {
	return s.use(ctx, func(ctx context.Context, conn *pgxpool.Conn) error {
		// A session of our own has that level as its default, and keeps prepared statements.
		if hasOwnSession(conn) {
			rows, _ := conn.Query(ctx, s.inSchema(sql), append([]any{pgx.QueryExecModeCacheStatement}, args...)...)
			defer rows.Close()
			return scan(rows) // It meets the query's error too.
		}
		batch := &pgx.Batch{}
		batch.Queue("begin isolation level read committed")
		batch.Queue(s.inSchema(sql), args...).Query(scan)
		batch.Queue("commit")
		err := conn.SendBatch(ctx, batch).Close()
		if sqlState(err) != "" && conn.Conn().PgConn().TxStatus() == 'E' {
			_, _ = conn.Exec(ctx, "rollback") // Or else the pool discards the connection.
		}
		return err
	})
}

// read runs a statement with query, and scans its one row.
func (s *Store) read(ctx context.Context, sql string, args []any, into ...any) error {
	return s.query(ctx, sql, args, func(rows pgx.Rows) error {
		_, err := pgx.CollectOneRow(rows, func(row pgx.CollectableRow) (struct{}, error) { return struct{}{}, row.Scan(into...) })
		return err
	})
}

// readPatiently is read, repeated if one of the role's timeouts ends it.
func (s *Store) readPatiently(ctx context.Context, sql string, args []any, into ...any) error {
	return outlast(ctx, func(ctx context.Context) error { return s.read(ctx, sql, args, into...) }, queryCanceled, lockNotAvailable)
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
