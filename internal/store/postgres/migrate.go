package postgres

import (
	"context"
	"embed"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/status"
)

//go:embed migrations functions scripts
var files embed.FS

// functionSettings keep a plan that was cached on an empty table from staying a sequential scan.
// With row_security off, a policy that would hide rows is an error instead.
const functionSettings = "set enable_seqscan = off set enable_bitmapscan = off set jit = off " +
	"set plan_cache_mode = force_generic_plan set row_security = off"

const (
	// While a migration waits for a lock, relays queue behind it. So it waits briefly, lets them work, and tries again.
	lockWait, lockRest = "200ms", time.Second
	lockPatience       = 30 * time.Second
)

// Migrate brings the schema to SchemaVersion and returns the version that it then has.
// It is one transaction under one lock, so it may run twice at once, through PgBouncer, or be killed.
func (s *Store) Migrate(ctx context.Context, settings config.Config) (version int, err error) {
	for began := time.Now(); ; time.Sleep(lockRest) {
		if version, err = s.tryMigration(ctx, settings); err == nil {
			return version, nil
		}
		if state := sqlState(err); state != lockNotAvailable && state != deadlockDetected {
			break
		}
		if time.Since(began) > lockPatience {
			return 0, status.Problemf(status.DatabaseError, "for %s, another session has held a lock that the migration needs on schema %s "+
				"or the messages table, as pg_dump does: nothing was changed, so run tidewire migrate again when it has ended", lockPatience, s.names.Schema)
		}
	}
	problem := problemOf(err)
	if problem.Reason == status.DatabaseError {
		problem.Reason = status.MigrationFailed
	}
	return 0, problem
}

// beginMigration sets aside the role's timeouts, which are meant for other work.
// A migrator that hangs must not keep its locks, so it gets one of its own.
const beginMigration = `begin isolation level read committed;
	set local statement_timeout = 0; set local lock_timeout = 0; set local idle_in_transaction_session_timeout = '3s';
	select pg_advisory_xact_lock(hashtextextended('tidewire migrate', 0));
	set local lock_timeout = '` + lockWait + `'`

func (s *Store) tryMigration(ctx context.Context, settings config.Config) (version int, err error) {
	conn, err := s.acquire(ctx)
	if err != nil {
		return 0, err
	}
	defer conn.Release()
	err = pgx.BeginTxFunc(ctx, conn, pgx.TxOptions{BeginQuery: beginMigration}, func(tx pgx.Tx) error {
		version, err = migrate(ctx, tx, settings)
		return err
	})
	return version, err
}

func migrate(ctx context.Context, tx pgx.Tx, settings config.Config) (int, error) {
	installed, err := findInstallation(ctx, tx, settings.Database)
	if err != nil || installed.Version > SchemaVersion && installed.Messages != nil {
		return installed.Version, err
	}
	name := installed.Messages
	if name == nil {
		name = strings.Split(settings.Database.Table, ".")
	}
	// The table comes first, or a role named as the schema would have it created there.
	messages, err := ensureTable(ctx, tx, name, settings.Rails != nil)
	if err != nil {
		return 0, err
	}
	if err := ensureSchema(ctx, tx, settings.Database.Schema); err != nil {
		return 0, err
	}

	schema, version := pgx.Identifier{settings.Database.Schema}.Sanitize(), max(installed.Version, SchemaVersion)
	script := placeholders(settings.Database.Schema, messages).Replace(strings.Join(installed.upgrade(), "\n"))
	if _, err := tx.Exec(ctx, script); err != nil {
		return 0, err
	}
	if _, err := tx.Exec(ctx, `
		with updated as (update `+schema+`.installation set (version, messages_schema, messages_table) = ($1, $2, $3) returning 1)
		insert into `+schema+`.installation select $1, $2, $3 where not exists (table updated)`, version, messages.schema, messages.name); err != nil {
		return 0, err
	}
	// The log starts here, so that a consumer can be registered before any relay runs.
	start := `select from ` + schema + `.numbering()`
	if installed.Messages == nil {
		start = `select from ` + schema + `.advance('1s', 1)`
	}
	_, err = tx.Exec(ctx, start)
	return version, err
}

// upgrade returns the scripts that the installation lacks.
func (i installation) upgrade() (scripts []string) {
	if i.Version > SchemaVersion || i.Version == SchemaVersion && i.Functions > FunctionsVersion {
		return nil
	}
	if i.TablesOnly {
		scripts = read("scripts/drop_empty_tables.sql")
	}
	scripts = slices.Concat(scripts, read("migrations/*.sql")[i.Version:], read("functions/*.sql"))
	if i.Version > 0 {
		scripts = slices.Concat(read("scripts/list_objects.sql"), scripts, read("scripts/extend_grants.sql"))
	}
	return scripts
}

// ensureSchema avoids IF NOT EXISTS, which asks for a privilege that the owner of an existing schema need not have.
func ensureSchema(ctx context.Context, tx pgx.Tx, name string) error {
	var exists bool
	err := tx.QueryRow(ctx, `select exists (select from pg_namespace where nspname = $1)`, name).Scan(&exists)
	if err == nil && !exists {
		_, err = tx.Exec(ctx, `create schema `+pgx.Identifier{name}.Sanitize())
	}
	return err
}

func ensureTable(ctx context.Context, tx pgx.Tx, name pgx.Identifier, ownedByRails bool) (*table, error) {
	messages, err := findTable(ctx, tx, name)
	switch {
	case err != nil:
		return nil, err
	case messages != nil:
		return messages, messages.validate()
	}
	if err := mayCreateTable(ctx, tx, name, ownedByRails); err != nil {
		return nil, err
	}
	if len(name) == 2 {
		if err := ensureSchema(ctx, tx, name[0]); err != nil {
			return nil, err
		}
	}
	// PostgreSQL cuts names at 63 bytes, which must leave the indexes' names different.
	short := fmt.Sprintf("%.41s", name[len(name)-1])
	create := strings.NewReplacer("@messages@", name.Sanitize(), "@table@", short).Replace(read("scripts/messages.sql")[0])
	if _, err := tx.Exec(ctx, create); err != nil {
		return nil, err
	}
	return findTable(ctx, tx, name)
}

func placeholders(schema string, messages *table) *strings.Replacer {
	name := pgx.Identifier{messages.schema, messages.name}.Sanitize()
	var updatedAtColumn, updatedAtValue string
	if messages.columns["updated_at"] != "" {
		updatedAtColumn, updatedAtValue = ", updated_at", ", moment"
	}
	return strings.NewReplacer(
		"@schema@", pgx.Identifier{schema}.Sanitize(),
		"@schema_name@", schema,
		"@messages@", name,
		"@messages_name@", "'"+strings.ReplaceAll(name, "'", "''")+"'",
		"@created_at_type@", messages.columns["created_at"],
		"@updated_at_column@", updatedAtColumn,
		"@updated_at_value@", updatedAtValue,
		"@settings@", functionSettings,
		"@schema_version@", strconv.Itoa(SchemaVersion),
		"@functions_version@", strconv.Itoa(FunctionsVersion),
		"@own_tables@", "'{"+strings.Join(ownTables, ",")+"}'::name[]",
	)
}

// read returns embedded files in the order of their names. Neither call can fail on what the compiler embedded.
func read(pattern string) []string {
	names, _ := fs.Glob(files, pattern)
	contents := make([]string, len(names))
	for i, name := range names {
		data, _ := files.ReadFile(name)
		contents[i] = string(data)
	}
	return contents
}
