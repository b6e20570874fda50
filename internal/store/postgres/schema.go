package postgres

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/status"
)

// SchemaVersion is the number of the last migration. Files in migrations/ run once each and only add, so that relays
// of the previous version keep working. Files in functions/ are applied by every migration, and keep their signatures.
const SchemaVersion = 2

const oldestPostgreSQL = 14

// querier is a pool or a transaction.
type querier interface {
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
}

// installation is what a migration recorded.
type installation struct {
	// Version is 0 where nothing is installed.
	Version  int
	Messages pgx.Identifier
}

// checkInstallation returns the installation if a relay of this version can use it.
func checkInstallation(ctx context.Context, db querier, names config.Database) (installation, error) {
	installed, err := findInstallation(ctx, db, names)
	switch {
	case err != nil:
		return installed, err
	case installed.Version == 0 && installed.Messages == nil:
		return installed, status.Problemf(status.SchemaMissing, "schema %s is not installed in this database: run tidewire migrate", names.Schema)
	case installed.Version < SchemaVersion:
		return installed, status.Problemf(status.SchemaOutdated,
			"schema %s is at version %d and this relay needs %d: run tidewire migrate", names.Schema, installed.Version, SchemaVersion)
	}
	messages, err := findTable(ctx, db, installed.Messages)
	if err != nil {
		return installed, err
	}
	if messages == nil {
		return installed, status.Problemf(status.MessagesTableMissing,
			"table %s is gone: restore it, or run tidewire migrate", strings.Join(installed.Messages, "."))
	}
	return installed, messages.validate()
}

func findInstallation(ctx context.Context, db querier, names config.Database) (installation, error) {
	record := pgx.Identifier{names.Schema, "installation"}.Sanitize()
	var major int
	var encoding string
	var exists bool
	// Not to_regclass, whose cache can miss what another migrator committed while this one waited.
	err := db.QueryRow(ctx, `select current_setting('server_version_num')::integer / 10000, current_setting('server_encoding'),
		exists (select from pg_tables where schemaname = $1 and tablename = 'installation')`, names.Schema).Scan(&major, &encoding, &exists)
	if err == nil {
		err = supported(major, encoding)
	}
	if err != nil || !exists {
		return installation{}, err
	}

	installed := installation{Messages: make(pgx.Identifier, 2)}
	err = db.QueryRow(ctx, `select version, messages_schema, messages_table from `+record).
		Scan(&installed.Version, &installed.Messages[0], &installed.Messages[1])
	if errors.Is(err, pgx.ErrNoRows) {
		return installation{}, nil
	}
	if wanted := strings.Split(names.Table, "."); err == nil && !slices.Equal(wanted, installed.Messages[2-len(wanted):]) {
		err = status.Problemf(status.MessagesTableUnsupported,
			"schema %s serves table %s, not %s: correct database.table, or give that table its own database.schema",
			names.Schema, strings.Join(installed.Messages, "."), names.Table)
	}
	return installed, err
}

func supported(major int, encoding string) error {
	switch {
	case major < oldestPostgreSQL:
		return status.Problemf(status.DatabaseUnsupported, "the server runs PostgreSQL %d: Tidewire needs %d or later", major, oldestPostgreSQL)
	// SQL_ASCII converts nothing, so it holds any text.
	case encoding != "UTF8" && encoding != "SQL_ASCII":
		return status.Problemf(status.DatabaseUnsupported,
			"the database's encoding is %s, which cannot hold every message: use a database created with ENCODING 'UTF8'", encoding)
	}
	return nil
}
