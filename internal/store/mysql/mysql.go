// Package mysql is the dialect of MySQL and MariaDB, for package sqlstore. It needs no grant beyond the app's own database.
// docs/architecture.md says why it loses no late commit.
package mysql

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"strings"
	"time"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/status"
	"github.com/tidewire/tidewire/internal/store/inspect"
	"github.com/tidewire/tidewire/internal/store/sqlstore"
)

// longestSchema leaves room, in a name of 64 characters, for the longest of Tidewire's tables.
const longestSchema = 64 - len("_idempotency_keys")

const tableOptions = "engine = InnoDB"

type dialect struct {
	pool  *pool
	names config.Database
	// database and table name the messages table.
	database, table string
	// messages and parked are tables' names, quoted.
	messages, parked string
}

// Open is an sqlstore.Opener.
func Open(url string, names config.Database, connections int) (sqlstore.Dialect, error) {
	settings, err := parseURL(url)
	if err != nil {
		return nil, err
	}
	if len(names.Schema) > longestSchema {
		return nil, status.Problemf(status.InvalidConfig, "on MySQL, database.schema starts the names of tables, so it may have at most %d characters", longestSchema)
	}
	d := &dialect{pool: newPool(url, connections), names: names, database: settings.DBName, table: names.Table}
	if database, table, qualified := strings.Cut(names.Table, "."); qualified {
		d.database, d.table = database, table
	}
	d.messages, d.parked = quote(d.database)+"."+quote(d.table), d.own("parked")
	return d, nil
}

func quote(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }

// own returns the quoted name of one of Tidewire's tables.
func (d *dialect) own(table string) string { return quote(d.names.Schema + "_" + table) }

func (d *dialect) Syntax() sqlstore.Syntax {
	return sqlstore.Syntax{
		Messages: d.messages, Prefix: d.names.Schema + "_", OneDatabase: true,
		Integer: "bigint", Key: "varbinary(32)", Blob: "longblob", TableOptions: tableOptions,
		Types: inspect.Types{
			ID: []string{"bigint", "int"}, ChannelHash: []string{"bigint"}, CreatedAt: []string{"datetime", "timestamp"},
			Channel: []string{"varbinary", "blob", "mediumblob", "longblob"}, Payload: []string{"longblob", "mediumblob", "blob", "varbinary"},
		},
		ForUpdate: "for update", InsertIgnore: "insert ignore", CreatedAt: microseconds("created_at"),
		// Given a list of ids, the optimizers scan a table that has few other rows, even with an index hint.
		DeleteMessages: `delete m from json_table(?, '$[*]' columns (id bigint path '$')) expired
		  straight_join ` + d.messages + ` m force index (primary) on m.id = expired.id`,
	}
}

func (d *dialect) Log() sqlstore.Database      { return lender{d.pool, logIdleSeconds} }
func (d *dialect) Messages() sqlstore.Database { return lender{d.pool, idleSeconds} }
func (d *dialect) Now() time.Time              { return time.Now().Add(time.Duration(d.pool.clockAhead.Load())) }
func (d *dialect) Reconnect()                  { d.pool.closeIdle() }
func (d *dialect) Close()                      { _ = d.pool.Close() }

// inCatalog selects what a view of information_schema has about the messages table, given its database and its name.
const inCatalog = ` where table_schema = ? and table_name = ?`

func (d *dialect) Table(ctx context.Context) (*inspect.Table, error) {
	if err := d.pool.readClock(ctx, d.pool, ""); err != nil {
		return nil, err
	}
	var engine, key string
	err := d.pool.QueryRowContext(ctx, `
		select coalesce(engine, table_type), coalesce((
		  select lower(column_name) from information_schema.statistics`+inCatalog+` and index_name = 'PRIMARY' and seq_in_index = 1), '')
		from information_schema.tables`+inCatalog, d.database, d.table, d.database, d.table).Scan(&engine, &key)
	if errors.Is(err, sql.ErrNoRows) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	if engine != "InnoDB" {
		return nil, status.Problemf(status.MessagesTableUnsupported,
			"table %s has the engine %s, and only InnoDB shows a relay which rows are yet to commit: run ALTER TABLE %[1]s ENGINE = InnoDB", d.names.Table, engine)
	}

	type column struct {
		name, kind         string
		counted, mandatory bool
	}
	columns, err := sqlstore.Collect(ctx, d.pool, `
		select lower(column_name), lower(column_type), extra like '%auto_increment%', is_nullable = 'NO' and column_default is null and extra = ''
		from information_schema.columns`+inCatalog, []any{d.database, d.table},
		func(c *column) []any { return []any{&c.name, &c.kind, &c.counted, &c.mandatory} })
	if err != nil {
		return nil, err
	}
	table := &inspect.Table{Name: d.names.Table, Columns: map[string]string{}}
	for _, c := range columns {
		if c.name == "id" && (!c.counted || key != "id") {
			return nil, status.Problemf(status.MessagesTableUnsupported,
				"table %s is not Solid Cable's: its id must be AUTO_INCREMENT, and start the primary key", d.names.Table)
		}
		if table.Columns[c.name] = c.kind; c.mandatory {
			table.Mandatory = append(table.Mandatory, c.name)
		}
	}
	return table, nil
}

func (d *dialect) Install(ctx context.Context, createTable bool) error {
	if createTable {
		if _, err := d.pool.ExecContext(ctx, `
			create table if not exists `+d.messages+` (
			  id bigint not null auto_increment primary key, channel varbinary(1024) not null, payload longblob not null,
			  created_at datetime(6) not null, channel_hash bigint not null,
			  index index_solid_cable_messages_on_channel (channel),
			  index index_solid_cable_messages_on_channel_hash (channel_hash),
			  index index_solid_cable_messages_on_created_at (created_at)) `+tableOptions); err != nil {
			return err
		}
	}
	// Even with IF NOT EXISTS, a CREATE needs the grant, which a relay's user may lack.
	_, err := d.pool.ExecContext(ctx, `select 1 from `+d.parked+` limit 0`)
	if d.IsMissingTable(err) {
		_, err = d.pool.ExecContext(ctx, `create table if not exists `+d.parked+parkedColumns+tableOptions)
	}
	return err
}

// lastDrawn returns the highest id that the table has handed out. After a restart, it is at least the highest that was ever written.
func (d *dialect) lastDrawn(ctx context.Context, q sqlstore.Querier) (int64, error) {
	var next sql.NullInt64
	err := q.QueryRowContext(ctx, `select auto_increment from information_schema.tables`+inCatalog, d.database, d.table).Scan(&next)
	return cmp.Or(next.Int64, 1) - 1, err
}
