// Package postgres connects to the database and explains its errors.
package postgres

import (
	"context"
	"errors"
	"io/fs"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/status"
)

const (
	connectTimeout = 4 * time.Second
	// CallTimeout bounds a call that brings no deadline of its own.
	CallTimeout = 10 * time.Second
)

// driverParameters only tune an app's own driver. The server would refuse them.
var driverParameters = []string{
	"pool", "max_connections", "min_connections", "checkout_timeout", "reaping_frequency", "idle_timeout", "timeout",
	"encoding", "prepared_statements", "statement_limit", "advisory_locks", "pgbouncer", "connection_limit",
	"keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count", "fallback_application_name", "sslcompression",
}

// splitPassword finds an @ past the end of a URL's host, other than in an option's value: the password has a bare / ? or #.
var splitPassword = regexp.MustCompile(`^[^/]*//[^/?#]*(/[^?]*|(/[^?]*)?\?([^#]*&)?[^=&]*|[^#]*#.*)@`)

// DB is a pool of connections whose URL can change while it is in use.
type DB struct {
	size int32
	pool atomic.Pointer[pgxpool.Pool]
}

// Open checks the URL, and connects on first use.
func Open(url string, size int32) (*DB, error) {
	pool, err := newPool(url, size)
	if err != nil {
		return nil, err
	}
	db := &DB{size: size}
	db.pool.Store(pool)
	return db, nil
}

func newPool(url string, size int32) (*pgxpool.Pool, error) {
	settings, err := parseURL(url)
	if err != nil {
		return nil, err
	}
	settings.MaxConns = size
	settings.MaxConnIdleTime = time.Minute
	// The CA file is read when the URL is parsed, and may since have been renewed. A bad one leaves the first in force.
	settings.BeforeConnect = func(_ context.Context, conn *pgx.ConnConfig) error {
		if fresh, err := parseURL(url); err == nil {
			*conn = *fresh.ConnConfig
		}
		return nil
	}
	return pgxpool.NewWithConfig(context.Background(), settings)
}

func adapt(conn *pgx.ConnConfig) {
	// Named statements do not survive PgBouncer's transaction mode.
	conn.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
	if conn.ConnectTimeout == 0 {
		conn.ConnectTimeout = connectTimeout
	}
	// Of several hosts in a URL, only the primary will do.
	if conn.ValidateConnect == nil {
		conn.ValidateConnect = requirePrimary
	}
	for _, name := range driverParameters {
		delete(conn.RuntimeParams, name)
	}
	if conn.RuntimeParams["gssencmode"] != "require" {
		delete(conn.RuntimeParams, "gssencmode")
	}
	conn.RuntimeParams["client_encoding"] = "UTF8"
	if conn.RuntimeParams["application_name"] == "" {
		conn.RuntimeParams["application_name"] = "tidewire"
	}
}

func requirePrimary(_ context.Context, conn *pgconn.PgConn) error {
	if conn.ParameterStatus("in_hot_standby") == "on" {
		return errReadOnly
	}
	return nil
}

// parseURL quotes nothing from a malformed URL, since any part of one may be the password.
func parseURL(url string) (*pgxpool.Config, error) {
	const example = "postgres://user:password@host:5432/database"
	if url == "" {
		return nil, status.Problemf(status.InvalidDatabaseURL, "%s is not set: give a URL such as %s", config.DatabaseURLVar, example)
	}
	settings, err := pgxpool.ParseConfig(url)
	if file, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, status.Problemf(status.InvalidDatabaseURL, "%s names a file that cannot be read: %v", config.DatabaseURLVar, file)
	}
	// Only the inner error is sure to quote nothing.
	if err != nil && strings.Contains(err.Error(), "failed to configure TLS") {
		return nil, status.Problemf(status.InvalidDatabaseURL,
			"the TLS options of %s cannot be used: %v; check sslmode, and that each certificate and key is PEM", config.DatabaseURLVar, errors.Unwrap(err))
	}
	scheme, _, isURL := strings.Cut(url, "://")
	// In keyword form a value may hold ://, but not as in a pasted line of a .env file.
	keywords := strings.Contains(scheme, "=") && !strings.HasSuffix(strings.TrimSuffix(scheme, "ql"), "postgres")
	foreign := isURL && scheme != "postgres" && scheme != "postgresql" && !keywords
	if err != nil || foreign || isURL && splitPassword.MatchString(url) || strings.Contains(settings.ConnConfig.Host, "@") {
		return nil, status.Problemf(status.InvalidDatabaseURL,
			"%s is not a PostgreSQL URL such as %s: check its scheme, port and options, and percent-encode @ / ? # %% in the password",
			config.DatabaseURLVar, example)
	}
	adapt(settings.ConnConfig)
	return settings, nil
}

// Switch moves to a new URL. Calls under way finish on the old one.
func (db *DB) Switch(url string) error {
	pool, err := newPool(url, db.size)
	if err != nil {
		return err
	}
	go db.pool.Swap(pool).Close()
	return nil
}

// Pool is the pool in force.
func (db *DB) Pool() *pgxpool.Pool { return db.pool.Load() }

// Close waits for calls under way.
func (db *DB) Close() { db.Pool().Close() }

// Bounded gives ctx a deadline if it has none.
func Bounded(ctx context.Context) (context.Context, context.CancelFunc) {
	if _, has := ctx.Deadline(); has {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, CallTimeout)
}

// Transact runs one statement with Query, and scans its one row.
func (db *DB) Transact(ctx context.Context, sql string, args []any, into ...any) error {
	return db.Query(ctx, sql, args, func(rows pgx.Rows) error {
		if len(into) == 0 {
			return nil
		}
		_, err := pgx.CollectOneRow(rows, func(row pgx.CollectableRow) (struct{}, error) { return struct{}{}, row.Scan(into...) })
		return err
	})
}

// Query runs one statement in a transaction that is sent whole, with its COMMIT, so a frozen client holds no lock.
// It is READ COMMITTED whatever the database's default: even a read at SERIALIZABLE can make an app's transaction fail.
func (db *DB) Query(ctx context.Context, sql string, args []any, read func(pgx.Rows) error) error {
	ctx, cancel := Bounded(ctx)
	defer cancel()
	batch := &pgx.Batch{}
	batch.Queue("begin isolation level read committed")
	batch.Queue(sql, args...).Query(read)
	batch.Queue("commit")
	return db.Pool().AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
		err := conn.SendBatch(ctx, batch).Close()
		if Code(err) != "" && conn.Conn().PgConn().TxStatus() == 'E' {
			_, _ = conn.Exec(ctx, "rollback") // Or else the pool discards the connection.
		}
		return err
	})
}
