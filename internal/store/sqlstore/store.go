// Package sqlstore keeps the log in any database that has a Dialect. Go makes the decisions, in SQL that
// SQLite and MySQL both take. Every error from this package holds a status.Problem or is one of package eventlog's.
package sqlstore

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/status"
	"github.com/tidewire/tidewire/internal/store/inspect"
)

// Store is one installation, whose URL can change while it is in use.
type Store struct {
	open        Opener
	names       config.Database
	connections int
	current     atomic.Pointer[installation]
	lowestGap   eventlog.GapAge
}

// installation is what one URL leads to.
type installation struct {
	dialect       Dialect
	names         config.Database
	log, messages database
	// table is the messages table as last checked, and nil once a call has failed.
	table atomic.Pointer[inspect.Table]
	// lastHead saves reading a state that has not changed. It too is forgotten once a call has failed.
	lastHead atomic.Pointer[head]
}

// Open checks the URL. It connects on first use.
func Open(open Opener, url string, names config.Database, connections int) (*Store, error) {
	s := &Store{open: open, names: names, connections: connections}
	if err := s.Switch(url); err != nil {
		return nil, err
	}
	return s, nil
}

// Switch moves to a new URL.
func (s *Store) Switch(url string) error {
	dialect, err := s.open(url, s.names, s.connections)
	if err != nil {
		return err
	}
	words := placeholders(dialect.Syntax())
	next := &installation{dialect: dialect, names: s.names, log: database{dialect.Log(), words}, messages: database{dialect.Messages(), words}}
	next.lastHead.Store(&head{})
	if old := s.current.Swap(next); old != nil {
		// Calls under way may have statements still to send.
		time.AfterFunc(eventlog.CallTimeout, old.dialect.Close)
	}
	return nil
}

func placeholders(syntax Syntax) *strings.Replacer {
	pairs := []string{
		"@messages@", syntax.Messages, "@integer@", syntax.Integer, "@key@", syntax.Key, "@blob@", syntax.Blob, "@options@", syntax.TableOptions,
		"@for_update@", syntax.ForUpdate, "@insert_ignore@", syntax.InsertIgnore, "@created_at@", syntax.CreatedAt,
		"@delete_messages@", syntax.DeleteMessages,
	}
	for _, table := range Tables {
		pairs = append(pairs, "@"+table+"@", "`"+syntax.Prefix+table+"`")
	}
	return strings.NewReplacer(pairs...)
}

// Reconnect drops connections, which may lead to a dead or demoted server.
func (s *Store) Reconnect() { s.current.Load().dialect.Reconnect() }

// Close waits for calls under way.
func (s *Store) Close() { s.current.Load().dialect.Close() }

// InTheWay is always false, because an idle connection to these databases holds nobody up.
func (s *Store) InTheWay(context.Context) (bool, error) { return false, nil }

// use gives work the current installation and a deadline, and explains its error.
func (s *Store) use(ctx context.Context, work func(context.Context, *installation) error) error {
	ctx, cancel := eventlog.Bounded(ctx)
	defer cancel()
	i := s.current.Load()
	err := work(ctx, i)
	if err != nil && i.isMissing(err) {
		// The check knows why it is missing.
		err = cmp.Or(i.check(ctx), err)
	}
	return i.explain(err)
}

// isMissing is true if a table, or the row that a migration puts in it, is not there.
func (i *installation) isMissing(err error) bool {
	return errors.Is(err, sql.ErrNoRows) || i.dialect.IsMissingTable(err)
}

func (i *installation) explain(err error) error {
	_, isProblem := errors.AsType[*status.Problem](err)
	_, isWarning := errors.AsType[inspect.Warning](err)
	if err == nil || isWarning || errors.Is(err, eventlog.ErrNotInLog) || errors.Is(err, eventlog.ErrKeyInUse) {
		return err
	}
	i.table.Store(nil)
	i.lastHead.Store(&head{})
	if isProblem {
		return err
	}
	return i.dialect.Explain(err)
}

// readLog is use, for work that only reads the log's tables.
func (s *Store) readLog(ctx context.Context, work func(context.Context, conn) error) error {
	return s.use(ctx, func(ctx context.Context, i *installation) error {
		return i.log.read(ctx, func(c conn) error { return work(ctx, c) })
	})
}

// writeLog is use, for work that is one transaction under the log's lock.
func (s *Store) writeLog(ctx context.Context, work func(context.Context, *writer) error) error {
	return s.use(ctx, func(ctx context.Context, i *installation) error {
		return i.writeLog(ctx, func(w *writer) error { return work(ctx, w) })
	})
}
