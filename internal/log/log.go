// Package log is the Go side of the log that relays keep in PostgreSQL: every committed message
// and control entry, once, in one order. The decisions are made by the functions of package schema.
package log

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/postgres"
	"github.com/tidewire/tidewire/internal/schema"
)

// ErrNotInLog means that a cursor's entry is gone: trimmed, or lost to a failover, a restore or a new table.
var ErrNotInLog = errors.New("the cursor is no longer part of the log")

// CallTimeout bounds a call that a client is waiting for.
const CallTimeout = postgres.CallTimeout

// AdvanceBatch is the most rows that one advance appends.
const AdvanceBatch = 10_000

// Log is one installation, reached through one pool.
type Log struct {
	db     *postgres.DB
	names  config.Database
	schema string
}

// New does not connect.
func New(db *postgres.DB, names config.Database) *Log {
	return &Log{db: db, names: names, schema: pgx.Identifier{names.Schema}.Sanitize()}
}

// sql points a statement, written for the schema tidewire, at this installation.
func (l *Log) sql(statement string) string {
	return strings.ReplaceAll(statement, "tidewire.", l.schema+".")
}

// Check tells whether the schema and the messages table fit this relay.
func (l *Log) Check(ctx context.Context) error {
	ctx, cancel := postgres.Bounded(ctx)
	defer cancel()
	_, err := schema.Check(ctx, l.db.Pool(), l.names)
	return err
}

// Reconnect drops the pool's connections, which may lead to a dead or demoted server.
func (l *Log) Reconnect() { l.db.Pool().Reset() }

// Advance appends rows that have become visible and returns the head. With more, it stopped at a full batch.
func (l *Log) Advance(ctx context.Context, lateCommitWindow time.Duration) (head Cursor, more bool, err error) {
	err = l.db.Transact(ctx, l.sql(`select * from tidewire.advance($1, $2)`),
		[]any{lateCommitWindow, AdvanceBatch}, &head.Position, &head.Epoch, &more)
	return head, more, err
}

// Head returns the last entry, and the last one whose cursor may be given to clients.
func (l *Log) Head(ctx context.Context) (head, anchor Cursor, err error) {
	err = l.db.Transact(ctx, l.sql(`
		select h.position, h.epoch, a.position, a.epoch
		from (select position, epoch from tidewire.log order by position desc limit 1) h, tidewire.anchor_at(h.position) a`),
		nil, &head.Position, &head.Epoch, &anchor.Position, &anchor.Epoch)
	return head, anchor, err
}

// CursorKey returns the random key that all relays of this installation share.
func (l *Log) CursorKey(ctx context.Context) (key [16]byte, err error) {
	err = l.db.Transact(ctx, l.sql(`select cursor_key from tidewire.installation`), nil, &key)
	return key, err
}

func collect[T any](ctx context.Context, l *Log, statement string, args []any, scan pgx.RowToFunc[T]) (found []T, err error) {
	err = l.db.Query(ctx, l.sql(statement), args, func(rows pgx.Rows) (err error) {
		found, err = pgx.CollectRows(rows, scan)
		return err
	})
	return found, classify(err)
}

func classify(err error) error {
	if postgres.Code(err) == "TW002" {
		return ErrNotInLog
	}
	return err
}

// column lays one field of a batch out as an array argument.
func column[T, F any](items []T, field func(T) F) []F {
	values := make([]F, len(items))
	for i, item := range items {
		values[i] = field(item)
	}
	return values
}
