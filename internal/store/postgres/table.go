package postgres

import (
	"context"
	"errors"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/tidewire/tidewire/internal/status"
	"github.com/tidewire/tidewire/internal/store/inspect"
)

// table is the messages table as the catalog describes it.
type table struct {
	schema, name string
	// columns maps names to types, such as "timestamp(6) without time zone".
	columns map[string]string
	// mandatory columns refuse an INSERT that leaves them out.
	mandatory []string
	// filtered is true if row-level security applies to this role.
	filtered bool
}

func (t *table) String() string { return t.schema + "." + t.name }

// findTable returns nil if there is none.
func findTable(ctx context.Context, db querier, name pgx.Identifier) (*table, error) {
	var found table
	err := db.QueryRow(ctx, `
		select n.nspname, c.relname, json_object_agg(a.attname, format_type(a.atttypid, a.atttypmod)),
		  array_agg(a.attname::text) filter (where a.attnotnull and not a.atthasdef and a.attidentity = ''), bool_or(row_security_active(c.oid))
		from pg_class c
		join pg_namespace n on n.oid = c.relnamespace
		join pg_attribute a on a.attrelid = c.oid and a.attnum > 0 and not a.attisdropped
		where c.oid = to_regclass($1) group by 1, 2`, name.Sanitize(),
	).Scan(&found.schema, &found.name, &found.columns, &found.mandatory, &found.filtered)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, nil
	}
	return &found, err
}

// mayCreateTable says why a migration must not, or cannot, create a table that is absent.
func mayCreateTable(ctx context.Context, db querier, name pgx.Identifier, ownedByRails bool) error {
	if ownedByRails {
		return inspect.RailsTableMissing(strings.Join(name, "."))
	}
	if len(name) == 2 {
		return nil
	}
	var noSchema bool
	err := db.QueryRow(ctx, `select current_schema() is null`).Scan(&noSchema)
	if noSchema {
		return status.Problemf(status.MessagesTableMissing,
			"the search_path has no schema that this role can use for table %s: correct the search_path, or write database.table as schema.name", name[0])
	}
	return err
}

const rowSecurityRemedy = "disable it on that table, or give the role BYPASSRLS"

// readable is validate for a relay's role, which must see every row. A policy can change, so none is trusted.
func (t *table) readable() error {
	if t.filtered {
		return status.Problemf(status.MessagesTableUnsupported, "row-level security may hide messages in %s from this role: %s", t, rowSecurityRemedy)
	}
	return t.validate()
}

func (t *table) validate() error {
	binary := []string{"bytea"}
	shape := inspect.Table{Name: t.String(), Columns: t.columns, Mandatory: t.mandatory}
	return shape.Validate(inspect.Types{
		ID: []string{"bigint", "integer"}, Channel: binary, Payload: binary, ChannelHash: []string{"bigint"}, CreatedAt: []string{"timestamp"},
	})
}
