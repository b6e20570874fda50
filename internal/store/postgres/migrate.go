package postgres

import (
	"context"
	"embed"
	"fmt"
	"io/fs"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/status"
)

//go:embed messages.sql migrations functions
var files embed.FS

// byIndex keeps a plan that was cached on an empty table from staying a sequential scan.
const byIndex = "set enable_seqscan = off set enable_bitmapscan = off set jit = off set plan_cache_mode = force_generic_plan"

// Migrate brings the schema to SchemaVersion and returns the version that it then has.
// It is one transaction under one lock, so it may run twice at once, through PgBouncer, or be killed.
func (s *Store) Migrate(ctx context.Context, settings config.Config) (version int, err error) {
	err = pgx.BeginTxFunc(ctx, s.pool(), pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error {
		version, err = migrate(ctx, tx, settings)
		return err
	})
	if err == nil {
		return version, nil
	}
	problem := problemOf(err)
	if problem.Reason == status.DatabaseError {
		problem.Reason = status.MigrationFailed
	}
	return 0, problem
}

func migrate(ctx context.Context, tx pgx.Tx, settings config.Config) (int, error) {
	// A migrator that hangs must not keep the next one out.
	if _, err := tx.Exec(ctx, `set local idle_in_transaction_session_timeout = '30s';
		select pg_advisory_xact_lock(hashtextextended('tidewire migrate', 0))`); err != nil {
		return 0, err
	}
	installed, err := findInstallation(ctx, tx, settings.Database)
	if err != nil || installed.Version > SchemaVersion {
		return installed.Version, err
	}
	if installed.Messages == nil {
		installed.Messages = strings.Split(settings.Database.Table, ".")
	}
	// The table comes first, or a role named as the schema would have it created there.
	messages, err := ensureTable(ctx, tx, installed.Messages, settings.Rails != nil)
	if err != nil {
		return 0, err
	}
	if err := ensureSchema(ctx, tx, settings.Database.Schema); err != nil {
		return 0, err
	}

	schema := pgx.Identifier{settings.Database.Schema}.Sanitize()
	script := append(read("migrations/*.sql")[installed.Version:], read("functions/*.sql")...)
	if _, err := tx.Exec(ctx, placeholders(settings.Database.Schema, messages).Replace(strings.Join(script, "\n"))); err != nil {
		return 0, err
	}

	// The log starts here, so that a consumer can be registered before any relay runs.
	start := `select from ` + schema + `.numbering()`
	if installed.Version == 0 {
		start = `select from ` + schema + `.advance('1s', 1)`
	}
	batch := &pgx.Batch{}
	batch.Queue(`
		with updated as (update `+schema+`.installation set (version, messages_schema, messages_table) = ($1, $2, $3) returning 1)
		insert into `+schema+`.installation select $1, $2, $3 where not exists (table updated)`, SchemaVersion, messages.schema, messages.name)
	batch.Queue(start)
	return SchemaVersion, tx.SendBatch(ctx, batch).Close()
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
	create := strings.NewReplacer("@messages@", name.Sanitize(), "@table@", short).Replace(read("messages.sql")[0])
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
		"@by_index@", byIndex,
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
