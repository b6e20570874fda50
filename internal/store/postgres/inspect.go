package postgres

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/status"
)

// Inspection asks what a migration or a relay would find out. It only reads, and needs nothing installed.
type Inspection struct {
	Store  *Store
	Config config.Config
	// Messages is set by installation, which must be called first.
	Messages pgx.Identifier
	// Absent is set by Table, if a migration is yet to create it.
	Absent bool
}

// Installation is Check without what Table says. It also finds tables that a restore or a publication has left unusable.
func (i *Inspection) Installation(ctx context.Context) (version int, err error) {
	names := i.Config.Database
	installed, err := findInstallation(ctx, i.Store.pool(), names)
	if i.Messages = installed.Messages; i.Messages == nil {
		i.Messages = strings.Split(names.Table, ".")
	}
	if err = cmp.Or(err, installed.fits(names.Schema)); err != nil {
		return installed.Version, explain(err)
	}
	var table string
	var keyless bool
	err = i.Store.pool().QueryRow(ctx, `
		select c.oid::regclass::text, keyless
		from pg_class c join pg_namespace n on n.oid = c.relnamespace,
		  lateral (select relname not in ('installation', 'parked') and not exists (select from pg_index where indrelid = c.oid and indisprimary)) k (keyless)
		where relkind = 'r' and (nspname = $1 and relname = any ($2::name[]) or array[nspname, relname] = $3::name[])
		  and (keyless or relreplident <> 'f' and pg_get_replica_identity_index(c.oid) is null and exists (
		    select from pg_publication_tables t join pg_publication p using (pubname) where (t.schemaname, t.tablename) = (nspname, relname) and pubdelete))
		order by 1 limit 1`, names.Schema, ownTables, []string(i.Messages)).Scan(&table, &keyless)
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		err = nil
	case keyless:
		err = status.Problemf(status.MessagesTableUnsupported, "table %s has no primary key: wait for the restore to finish, or add one", table)
	case err == nil:
		err = status.Problemf(status.DatabaseError,
			"table %s is in a publication and has no replica identity, so nothing can be deleted from it: run ALTER TABLE %[1]s REPLICA IDENTITY FULL", table)
	}
	return installed.Version, explain(err)
}

// Table checks the messages table's shape.
func (i *Inspection) Table(ctx context.Context) error {
	messages, err := findTable(ctx, i.Store.pool(), i.Messages)
	if err != nil {
		return explain(err)
	}
	if i.Absent = messages == nil; i.Absent {
		return explain(mayCreateTable(ctx, i.Store.pool(), i.Messages, i.Config.Rails != nil))
	}
	i.Messages = pgx.Identifier{messages.schema, messages.name}
	return messages.readable()
}

// Trimming says why relays may delete no message, or returns "".
func (i *Inspection) Trimming(ctx context.Context) (obstacle string, err error) {
	err = i.Store.readPatiently(ctx, `select coalesce(obstacle, '') from tidewire.needed_elsewhere(now())`, nil, &obstacle)
	return obstacle, err
}

// MissingGrants returns the statements that would let the role relay and, unless installed, migrate.
// They are the least, as docs/publishing.md lists them: only a relay that publishes needs to insert.
func (i *Inspection) MissingGrants(ctx context.Context, installed, publishes bool) (statements []string, err error) {
	err = i.Store.pool().QueryRow(ctx, `
		with own as (select oid from pg_namespace where nspname = $1),
		messages as (
		  select c.oid, c.relnamespace from pg_class c join pg_namespace n on n.oid = c.relnamespace
		  where n.nspname = $2 and c.relname = $3),
		sequence as (
		  select objid oid from pg_depend join pg_class s on s.oid = objid and s.relkind = 'S'
		  where classid = 'pg_class'::regclass and refclassid = classid and refobjid = (select oid from messages)),
		needs (object, privilege, held) as (
		  select format('DATABASE %I', current_database()), 'CREATE', has_database_privilege(current_database(), 'CREATE')
		  where not exists (table own)
		  union all
		  select format('SCHEMA %I', nspname), p, has_schema_privilege(oid, p) from pg_namespace, unnest('{USAGE,CREATE}'::text[]) p
		  where nspname = $1 and (p = 'USAGE' or not $4)
		    or nspname = coalesce(nullif($2, ''), current_schema()) and (p = 'USAGE' or not exists (table messages))
		  union all
		  select format('TABLE %I.%I', $2, $3), p,
		    case p when 'UPDATE (id)' then has_any_column_privilege(oid, 'UPDATE') else has_table_privilege(oid, p) end
		  from messages, unnest('{SELECT,INSERT,UPDATE (id),DELETE}'::text[]) p where p <> 'INSERT' or $5
		  union all
		  select format('SEQUENCE %s', oid::regclass), p, has_sequence_privilege(oid, p) from sequence, unnest('{SELECT,USAGE}'::text[]) p
		  where p = 'SELECT' or $5
		  union all
		  select format('ALL TABLES IN SCHEMA %I', $1), p, has_table_privilege(c.oid, p)
		  from own, pg_class c, unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) p
		  where relnamespace = own.oid and relkind = 'r' and c.oid not in (select oid from messages)
		  union all
		  select format('ALL ROUTINES IN SCHEMA %I', $1), 'EXECUTE', has_function_privilege(f.oid, 'EXECUTE') from own, pg_proc f
		  where pronamespace = own.oid)
		select array(
		  select format('GRANT %s ON %s TO %I;', string_agg(distinct privilege, ', '), object, current_user)
		  from needs where not held group by object order by object)`,
		i.Config.Database.Schema, strings.Join(i.Messages[:len(i.Messages)-1], ""), i.Messages[len(i.Messages)-1], installed, publishes,
	).Scan(&statements)
	return statements, explain(err)
}

// Sequence is what numbers the messages.
type Sequence struct {
	Name string
	// Drawn is the last id handed out, Highest the highest in the table, and Limit the last that there can be.
	Drawn, Highest, Limit int64
}

// Sequence refuses what the SQL function numbering refuses, which is not there before the first migration.
func (i *Inspection) Sequence(ctx context.Context) (sequence Sequence, err error) {
	table := i.Messages.Sanitize()
	var orderly bool
	err = i.Store.pool().QueryRow(ctx, `
		select seqrelid::regclass::text, seqcache = 1 and seqincrement > 0,
		  least(seqmax, case when atttypid = 'integer'::regtype then 2147483647 end)
		from pg_sequence, pg_attribute
		where seqrelid = pg_get_serial_sequence($1, 'id')::regclass and attrelid = $1::regclass and attname = 'id'`, table,
	).Scan(&sequence.Name, &orderly, &sequence.Limit)
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		return sequence, status.Problemf(status.MessagesTableUnsupported,
			"%s.id owns no sequence: run ALTER SEQUENCE ... OWNED BY %[1]s.id", strings.Join(i.Messages, "."))
	case err != nil:
		return sequence, explain(err)
	case !orderly:
		return sequence, status.Problemf(status.MessagesTableUnsupported,
			"sequence %s hands out ids out of order, which would lose messages: run ALTER SEQUENCE %[1]s CACHE 1 INCREMENT 1", sequence.Name)
	}
	// The sequence is read after the statement's snapshot is taken, so it covers every row that drew an id.
	err = i.Store.pool().QueryRow(ctx, `select last_value - (not is_called)::integer, (select coalesce(max(id), 0) from `+table+`) from `+sequence.Name).
		Scan(&sequence.Drawn, &sequence.Highest)
	return sequence, explain(err)
}

// Write is a row of the messages table, without its payload.
type Write struct {
	ID      int64
	Channel string
	Age     time.Duration
	Fault   eventlog.Fault
}

// RecentWrites returns the table's last rows, newest first.
func (i *Inspection) RecentWrites(ctx context.Context, most int) ([]Write, error) {
	// A timestamp without a time zone is in UTC, as Rails and the SQL function publish write it.
	return collect(ctx, i.Store, `
		select id, channel, extract(epoch from now()) - extract(epoch from created_at), octet_length(payload) > $2::bigint,
		  case when octet_length(payload) <= $2::bigint then payload end
		from `+i.Messages.Sanitize()+` order by id desc limit $1`, []any{most, i.Config.Limits.PayloadBytes}, func(found pgx.CollectableRow) (write Write, err error) {
		var stored row
		var seconds float64
		var tooLarge bool
		err = found.Scan(&write.ID, &stored.channel, &seconds, &tooLarge, &stored.payload)
		write.Channel, write.Age, write.Fault = string(stored.channel), time.Duration(seconds*float64(time.Second)), eventlog.TooLarge
		if !tooLarge {
			write.Fault = eventlog.Inspect(stored.payload)
		}
		return write, err
	})
}

// Session is where a URL leads.
type Session struct {
	Version, Database, Role string
	// Connections is the most that the role may have to this database, if nobody else has any.
	Connections int
	// StatementTimeout is 0 if there is none.
	StatementTimeout time.Duration
	// ClockAhead is how far the server's clock is at least ahead of this one, and negative if it is behind.
	ClockAhead time.Duration
}

// Server fails unless the server is a primary that takes writes.
func (i *Inspection) Server(ctx context.Context) (session Session, err error) {
	var readOnly bool
	var now time.Time
	asked := time.Now()
	err = i.Store.pool().QueryRow(ctx, `
		select split_part(current_setting('server_version'), ' ', 1), current_database(), current_user,
		  current_setting('transaction_read_only')::boolean, now(), current_setting('statement_timeout')::interval,
		  least(current_setting('max_connections')::integer, (
		    select least(nullif(rolconnlimit, -1), nullif(datconnlimit, -1)) from pg_roles, pg_database
		    where rolname = session_user and not rolsuper and datname = current_database()))`,
	).Scan(&session.Version, &session.Database, &session.Role, &readOnly, &now, &session.StatementTimeout, &session.Connections)
	session.ClockAhead = max(time.Until(now), 0) + min(now.Sub(asked), 0)
	if readOnly {
		err = errReadOnly
	}
	return session, explain(err)
}
