package sqlstore

import (
	"cmp"
	"context"
	"crypto/rand"
	_ "embed"
	"errors"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/status"
	"github.com/tidewire/tidewire/internal/store/inspect"
)

var (
	//go:embed migrations/001_log.sql
	logTables string
	//go:embed publishing.sql
	publishingTables string
)

// migrations run in order, and a schema's version is how many have. Each only adds, so that relays of the previous version keep working.
var migrations = []string{logTables}

// Tables names every table that this package creates, without the dialect's prefix.
var Tables = []string{"installation", "head", "log", "relays", "retentions", "presence", "idempotency_keys", "exclusions"}

// Check tells whether the schema and the messages table fit this relay.
func (s *Store) Check(ctx context.Context) error {
	ctx, cancel := eventlog.Bounded(ctx)
	defer cancel()
	i := s.current.Load()
	return i.explain(i.check(ctx))
}

func (i *installation) check(ctx context.Context) error {
	i.table.Store(nil)
	_, err := i.checkedTable(ctx)
	return err
}

// checkedTable checks the installation and returns the messages table, unless it remembers that from the last check.
func (i *installation) checkedTable(ctx context.Context) (*inspect.Table, error) {
	if table := i.table.Load(); table != nil {
		return table, nil
	}
	table, err := i.dialect.Table(ctx)
	if err != nil {
		return nil, err
	}
	if _, err := i.usableVersion(ctx); err != nil {
		return nil, err
	}
	if table == nil {
		return nil, inspect.TableGone(i.names.Table)
	}
	if err := table.Validate(i.dialect.Syntax().Types); err != nil {
		return nil, err
	}
	i.table.Store(table)
	return table, nil
}

// version is 0 where nothing is installed, or the tables are there without their rows, as after loading a schema dump.
func (i *installation) version(ctx context.Context) (version int, err error) {
	var served string
	err = i.log.read(ctx, func(c conn) error {
		return c.row(ctx, `select version, messages_table from @installation@, @head@`).Scan(&version, &served)
	})
	switch {
	case err != nil && (i.isMissing(err) || hasReason(err, status.SchemaMissing)):
		return 0, nil
	case err == nil && served != i.names.Table:
		return version, inspect.OtherTable(i.names.Schema, served, i.names.Table)
	}
	return version, err
}

func (i *installation) usableVersion(ctx context.Context) (int, error) {
	version, err := i.version(ctx)
	switch {
	case err != nil:
	case version == 0:
		err = inspect.NotInstalled(i.names.Schema)
	case version < len(migrations):
		err = inspect.Outdated(i.names.Schema, version, len(migrations))
	}
	return version, err
}

func hasReason(err error, reason status.Reason) bool {
	problem, ok := errors.AsType[*status.Problem](err)
	return ok && problem.Reason == reason
}

// checkTable accepts a table that has Solid Cable's shape, or that is absent and not a Rails app's to create.
func (i *installation) checkTable(ctx context.Context, settings config.Config) (absent bool, err error) {
	table, err := i.dialect.Table(ctx)
	switch {
	case err != nil && !hasReason(err, status.MessagesTableMissing):
		return false, err
	case err == nil && table != nil:
		return false, table.Validate(i.dialect.Syntax().Types)
	case settings.Rails != nil:
		return true, cmp.Or(err, inspect.RailsTableMissing(i.names.Table))
	}
	return true, nil
}

// Migrate brings the schema up to date and returns its version. Each step is safe to repeat, so it may run twice at once, or be killed.
func (s *Store) Migrate(ctx context.Context, settings config.Config) (int, error) {
	i := s.current.Load()
	version, err := i.migrate(ctx, settings)
	if err = i.explain(err); hasReason(err, status.DatabaseError) {
		err = status.Problemf(status.MigrationFailed, "%s", status.ProblemOf(err).Message)
	}
	return version, err
}

func (i *installation) migrate(ctx context.Context, settings config.Config) (int, error) {
	absent, err := i.checkTable(ctx, settings)
	if err != nil {
		return 0, err
	}
	installed, err := i.version(ctx)
	if err != nil {
		return 0, err
	}
	if err := i.dialect.Install(ctx, absent); err != nil {
		return 0, err
	}
	if installed >= len(migrations) {
		return installed, nil
	}
	if err := i.log.read(ctx, func(c conn) error { return i.upgrade(ctx, c, installed) }); err != nil {
		return 0, err
	}
	// The log starts here, so that it has what is published before any relay runs.
	_, _, err = i.advance(ctx, eventlog.Poll{Thorough: true, LateCommitWindow: settings.Tuning.LateCommitWindow.Duration})
	return len(migrations), err
}

func (i *installation) upgrade(ctx context.Context, c conn, from int) error {
	var script string
	for _, migration := range migrations[from:] {
		script += migration
	}
	// A database that is the app's alone gets these only when a publisher needs them.
	if i.dialect.Syntax().OneDatabase {
		script += publishingTables
	}
	if err := c.script(ctx, script+`@insert_ignore@ into @head@ (id, position) select 1, coalesce(max(position), 0) from @log@`); err != nil {
		return err
	}
	var key [16]byte
	_, _ = rand.Read(key[:]) // It never fails.
	if err := c.exec(ctx, `@insert_ignore@ into @installation@ values (1, ?, ?, ?)`, len(migrations), i.names.Table, key[:]); err != nil {
		return err
	}
	return c.exec(ctx, `update @installation@ set version = ? where id = 1 and version < ?`, len(migrations), len(migrations))
}
