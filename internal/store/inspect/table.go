package inspect

import (
	"slices"
	"strings"

	"github.com/tidewire/tidewire/internal/status"
)

// Table is the messages table as a database's catalog describes it.
type Table struct {
	Name string
	// Columns maps names to types in lower case, such as "timestamp(6) without time zone".
	Columns map[string]string
	// Mandatory columns refuse an INSERT that leaves them out.
	Mandatory []string
}

// Types lists how the type of each of Solid Cable's columns may begin. An error names the first.
type Types struct{ ID, Channel, Payload, ChannelHash, CreatedAt []string }

// Validate refuses a table that a relay cannot read or publish to.
func (t *Table) Validate(types Types) error {
	if t.Columns["channel"] == "text" && t.Columns["payload"] == "text" {
		return status.Problemf(status.MessagesTableUnsupported,
			"table %s is from Solid Cable 2 or older: upgrade the gem to 3.0 or later, then run bin/rails solid_cable:update and bin/rails db:migrate", t.Name)
	}
	columns := []string{"id", "channel", "payload", "channel_hash", "created_at"}
	for i, allowed := range [][]string{types.ID, types.Channel, types.Payload, types.ChannelHash, types.CreatedAt} {
		actual, exists := t.Columns[columns[i]]
		if !exists || !slices.ContainsFunc(allowed, func(start string) bool { return strings.HasPrefix(actual, start) }) {
			return status.Problemf(status.MessagesTableUnsupported,
				"table %s is not Solid Cable's: it needs a column %s of type %s", t.Name, columns[i], allowed[0])
		}
	}
	for _, column := range t.Mandatory {
		if !slices.Contains(columns, column) && column != "updated_at" {
			return status.Problemf(status.MessagesTableUnsupported,
				"table %s has a column %s that Tidewire cannot fill: give it a default or allow NULL", t.Name, column)
		}
	}
	return nil
}

// RailsTableMissing is why a migration does not create a table that a Rails app owns.
func RailsTableMissing(table string) error {
	return status.Problemf(status.MessagesTableMissing,
		"table %s is not in this database: point DATABASE_URL at Solid Cable's, which is a separate one (cable) by default", table)
}

// TableGone is the problem of an installation that has lost its table.
func TableGone(table string) error {
	return status.Problemf(status.MessagesTableMissing, "table %s is gone: restore it, or run tidewire migrate", table)
}

// OtherTable refuses settings that name another table than the one that a schema was installed for.
func OtherTable(schema, served, wanted string) error {
	return status.Problemf(status.MessagesTableUnsupported,
		"schema %s serves table %s, not %s: correct database.table, or give that table its own database.schema", schema, served, wanted)
}

// NotInstalled is the problem of a database that no migration has run on.
func NotInstalled(schema string) error {
	return status.Problemf(status.SchemaMissing, "schema %s is not installed in this database: run tidewire migrate", schema)
}

// Outdated is the problem of a schema that lacks a migration.
func Outdated(schema string, version, needed int) error {
	return status.Problemf(status.SchemaOutdated, "schema %s is at version %d and this relay needs %d: run tidewire migrate", schema, version, needed)
}
