// Package backend lists the kinds of database that Tidewire runs on, for the specs and benchmarks that cover them all.
//
//	server, err := backend.SQLite.Start(ctx, backend.Options{})
//	defer server.Close()
//	db, err := server.CreateDatabase(ctx)
//	defer db.Close()
//	err = db.Exec(ctx, backend.SQLite.SolidCable)
//	err = backend.SQLite.Insert(ctx, db.Pool, "chat", `"hello"`)
package backend

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/tidewire/tidewire/test/support/mysql"
	"github.com/tidewire/tidewire/test/support/postgres"
)

// All are the backends.
var All = []*Backend{PostgreSQL, SQLite, MySQL, MariaDB}

// Backend is a kind of database, and the SQL in which it differs from the others.
type Backend struct {
	Name  string
	Start func(context.Context, Options) (Server, error)
	// OneWriter is true if an open transaction keeps other writers out, so that no commit can be late.
	OneWriter bool

	// Parameter is the nth of a statement, from 1. Without it, each is a question mark.
	Parameter func(n int) string
	// SolidCable creates the messages table as Rails does. Truncate empties it, and starts its ids again.
	SolidCable, Truncate string
	// Prefix starts the name of each of Tidewire's tables, and LongAgo is a value for a time in them.
	Prefix, LongAgo string

	// TwoPhase gives the statements of a prepared transaction. It is nil if there are none.
	TwoPhase func(name string) TwoPhase
	// InsertSlowly is one statement that inserts several rows and stalls half way. It is nil if that could not matter.
	InsertSlowly func(ctx context.Context, conn *sql.Conn, channel string, payloads []string, stall time.Duration) error
}

// TwoPhase is a transaction that is prepared before it ends.
type TwoPhase struct {
	Begin            string
	Prepare          []string
	Commit, Rollback string
}

// Options describe a server.
type Options struct {
	// Durable flushes commits as an app's database would, which a benchmark should.
	Durable bool
}

// Server holds databases until it is closed.
type Server interface {
	// CreateDatabase makes an empty one, with only the grants that an app's own user has.
	CreateDatabase(context.Context) (*Database, error)
	// Restart ends every session. It does nothing where the database is a file.
	Restart(context.Context) error
	// PID is 0 where the database is a file.
	PID() int
	Close() error
}

// Database is one app's.
type Database struct {
	// Pool is the app's way in. LogPool leads to Tidewire's own tables, and may be the same.
	Pool, LogPool *sql.DB
	// Addr is the server's host:port, or else Path is the file's.
	Addr, Path string
	// MySQL is the app's login, on MySQL and MariaDB.
	MySQL mysql.Database
	// URLAt is the value for DATABASE_URL, given Addr or a proxy's address.
	URLAt func(addr string) string
}

// URL is the value for DATABASE_URL.
func (d *Database) URL() string { return d.URLAt(d.Addr) }

// Close closes the pools. The data goes with the server.
func (d *Database) Close() error { return errors.Join(d.Pool.Close(), d.LogPool.Close()) }

// Exec runs statements in order, as the app.
func (d *Database) Exec(ctx context.Context, statements ...string) error {
	for _, statement := range statements {
		if _, err := d.Pool.ExecContext(ctx, statement); err != nil {
			return fmt.Errorf("%s: %w", statement, err)
		}
	}
	return nil
}

// Execer is a pool, a connection or a transaction.
type Execer interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
}

const insertInto = `INSERT INTO solid_cable_messages (channel, payload, channel_hash, created_at) VALUES `

// Insert broadcasts as Solid Cable does, in one statement. The payloads are stored unchecked.
func (b *Backend) Insert(ctx context.Context, on Execer, channel string, payloads ...string) error {
	var rows []string
	var args []any
	for _, payload := range payloads {
		var parameters []string
		for _, value := range []any{[]byte(channel), []byte(payload), postgres.ChannelHash(channel), time.Now().UTC().Format("2006-01-02 15:04:05.000000")} {
			parameter := "?"
			if args = append(args, value); b.Parameter != nil {
				parameter = b.Parameter(len(args))
			}
			parameters = append(parameters, parameter)
		}
		rows = append(rows, "("+strings.Join(parameters, ", ")+")")
	}
	_, err := on.ExecContext(ctx, insertInto+strings.Join(rows, ", "), args...)
	return err
}
