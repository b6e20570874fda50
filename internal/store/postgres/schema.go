package postgres

import (
	"cmp"
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/status"
	"github.com/tidewire/tidewire/internal/store/inspect"
)

const (
	// SchemaVersion is the number of the last migration. Files in migrations/ run once each and only add, so that
	// relays of the previous version keep working.
	SchemaVersion = 2
	// FunctionsVersion must rise in each release that changes functions/. A migration applies those files unless it
	// finds a later version of them. Whatever an earlier release calls keeps its signature.
	FunctionsVersion = 3
)

// ownTables names every table that the migrations create.
var ownTables = column(regexp.MustCompile(`create table @schema@\.(\w+)`).FindAllStringSubmatch(strings.Join(read("migrations/*.sql"), ""), -1),
	func(match []string) string { return match[1] })

const oldestPostgreSQL = 14

// querier is a pool or a transaction.
type querier interface {
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
}

// installation is what a migration left.
type installation struct {
	// Version is that of the tables, and Functions that of the functions. Both are 0 where nothing is installed.
	Version, Functions int
	// Messages is nil if the row that a migration writes is missing, as in a copy of the schema without its data.
	Messages pgx.Identifier
	// TablesOnly is true of such a copy that has no functions either, as from Rails' schema.rb.
	TablesOnly bool
}

// fits says why a relay of this version cannot use the installation.
func (i installation) fits(schema string) error {
	switch {
	case i.Messages == nil && (i.Version > 0 || i.TablesOnly):
		return status.Problemf(status.SchemaMissing, "schema %s has its tables but not its data, as after loading a schema dump: run tidewire migrate", schema)
	case i.Messages == nil:
		return inspect.NotInstalled(schema)
	case i.Version < SchemaVersion:
		return inspect.Outdated(schema, i.Version, SchemaVersion)
	case i.Functions < FunctionsVersion:
		return status.Problemf(status.SchemaOutdated,
			"the functions of schema %s are at version %d and this relay needs %d: run tidewire migrate", schema, i.Functions, FunctionsVersion)
	}
	return nil
}

// checkInstallation returns the installation if a relay of this version can use it.
func checkInstallation(ctx context.Context, db querier, names config.Database) (installation, error) {
	installed, err := findInstallation(ctx, db, names)
	if err = cmp.Or(err, installed.fits(names.Schema)); err != nil {
		return installed, err
	}
	messages, err := findTable(ctx, db, installed.Messages)
	if err != nil {
		return installed, err
	}
	if messages == nil {
		return installed, inspect.TableGone(strings.Join(installed.Messages, "."))
	}
	return installed, messages.readable()
}

func findInstallation(ctx context.Context, db querier, names config.Database) (installed installation, err error) {
	var major int
	var encoding string
	var tables, filtered, functions []string
	// Not to_regclass, whose cache can miss what another migrator committed while this one waited.
	err = db.QueryRow(ctx, `
		with schema as (select oid from pg_namespace where nspname = $1),
		tables as (select oid, relname::text from pg_class where relnamespace = (table schema) and relname = any ($2::name[]) and relkind = 'r')
		select current_setting('server_version_num')::integer / 10000, current_setting('server_encoding'),
		  array(select relname from tables), array(select relname from tables where row_security_active(oid) order by 1),
		  array(select proname::text from pg_proc where pronamespace = (table schema) and proname in ('advance', 'versions'))`,
		names.Schema, ownTables).Scan(&major, &encoding, &tables, &filtered, &functions)
	if err = cmp.Or(err, supported(major, encoding)); err != nil || !slices.Contains(tables, "installation") {
		return installed, err
	}
	if len(filtered) > 0 {
		return installed, status.Problemf(status.PermissionDenied,
			"row-level security may hide rows in %s.%s from this role: %s", names.Schema, filtered[0], rowSecurityRemedy)
	}

	schema := pgx.Identifier{names.Schema}.Sanitize()
	if slices.Contains(functions, "versions") {
		if err := db.QueryRow(ctx, `select * from `+schema+`.versions()`).Scan(&installed.Version, &installed.Functions); err != nil {
			return installed, err
		}
	} else if slices.Contains(functions, "advance") {
		installed.Version, installed.Functions = 1, 1
	}
	err = db.QueryRow(ctx, `select version, array[messages_schema, messages_table] from `+schema+`.installation`).
		Scan(&installed.Version, (*[]string)(&installed.Messages))
	if errors.Is(err, pgx.ErrNoRows) {
		installed.TablesOnly = len(functions) == 0
		return installed, nil
	}
	if wanted := strings.Split(names.Table, "."); err == nil && !slices.Equal(wanted, installed.Messages[2-len(wanted):]) {
		err = inspect.OtherTable(names.Schema, strings.Join(installed.Messages, "."), names.Table)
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
