package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/status"
	"github.com/tidewire/tidewire/internal/store/inspect"
)

// Under shortestTimeout, a statement_timeout ends even the smallest batches.
const shortestTimeout = 10 * time.Millisecond

// inspection answers doctor's questions.
type inspection struct {
	store    *Store
	settings config.Config
	// messages is set by Installation.
	messages pgx.Identifier
}

// Inspect starts doctor's checks.
func (s *Store) Inspect(settings config.Config) inspect.Inspection {
	return &inspection{store: s, settings: settings}
}

// Installation is Check without what Table says. It also finds tables that a restore or a publication has left unusable.
func (i *inspection) Installation(ctx context.Context) (version int, err error) {
	names := i.settings.Database
	installed, err := findInstallation(ctx, i.store.pool(), names)
	if i.messages = installed.Messages; i.messages == nil {
		i.messages = strings.Split(names.Table, ".")
	}
	if err = cmp.Or(err, installed.fits(names.Schema)); err != nil {
		return installed.Version, explain(err)
	}
	var table string
	var keyless bool
	err = i.store.pool().QueryRow(ctx, `
		select c.oid::regclass::text, keyless
		from pg_class c join pg_namespace n on n.oid = c.relnamespace,
		  lateral (select relname not in ('installation', 'parked') and not exists (select from pg_index where indrelid = c.oid and indisprimary)) k (keyless)
		where relkind = 'r' and (nspname = $1 and relname = any ($2::name[]) or array[nspname, relname] = $3::name[])
		  and (keyless or relreplident <> 'f' and pg_get_replica_identity_index(c.oid) is null and exists (
		    select from pg_publication_tables t join pg_publication p using (pubname) where (t.schemaname, t.tablename) = (nspname, relname) and pubdelete))
		order by 1 limit 1`, names.Schema, ownTables, []string(i.messages)).Scan(&table, &keyless)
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
func (i *inspection) Table(ctx context.Context) (name string, absent bool, err error) {
	messages, err := findTable(ctx, i.store.pool(), i.messages)
	switch {
	case err != nil:
		return "", false, explain(err)
	case messages == nil:
		return strings.Join(i.messages, "."), true, explain(mayCreateTable(ctx, i.store.pool(), i.messages, i.settings.Rails != nil))
	}
	i.messages = pgx.Identifier{messages.schema, messages.name}
	return messages.String(), false, messages.readable()
}

// Trimming says why relays may delete no message, or returns "".
func (i *inspection) Trimming(ctx context.Context) (obstacle string, err error) {
	err = i.store.readPatiently(ctx, `select coalesce(obstacle, '') from tidewire.needed_elsewhere(now())`, nil, &obstacle)
	return obstacle, err
}

// Grants names the statements that would let the role relay and, unless installed, migrate.
// They are the least, as docs/publishing.md lists them: only a relay that publishes needs to insert.
func (i *inspection) Grants(ctx context.Context, installed, publishes bool) error {
	var statements []string
	err := i.store.pool().QueryRow(ctx, `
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
		i.settings.Database.Schema, strings.Join(i.messages[:len(i.messages)-1], ""), i.messages[len(i.messages)-1], installed, publishes,
	).Scan(&statements)
	if len(statements) > 0 {
		return status.Problemf(status.PermissionDenied, "have the owner run: %s", strings.Join(statements, " "))
	}
	return explain(err)
}

// Sequence refuses what the SQL function numbering refuses, which is not there before the first migration.
func (i *inspection) Sequence(ctx context.Context) (found string, err error) {
	var name string
	// drawn is the last id handed out, highest the highest in the table, and limit the last that there can be.
	var drawn, highest, limit int64
	table := i.messages.Sanitize()
	var orderly bool
	err = i.store.pool().QueryRow(ctx, `
		select seqrelid::regclass::text, seqcache = 1 and seqincrement > 0,
		  least(seqmax, case when atttypid = 'integer'::regtype then 2147483647 end)
		from pg_sequence, pg_attribute
		where seqrelid = pg_get_serial_sequence($1, 'id')::regclass and attrelid = $1::regclass and attname = 'id'`, table,
	).Scan(&name, &orderly, &limit)
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		return "", status.Problemf(status.MessagesTableUnsupported,
			"%s.id owns no sequence: run ALTER SEQUENCE ... OWNED BY %[1]s.id", strings.Join(i.messages, "."))
	case err != nil:
		return "", explain(err)
	case !orderly:
		return "", status.Problemf(status.MessagesTableUnsupported,
			"sequence %s hands out ids out of order, which would lose messages: run ALTER SEQUENCE %[1]s CACHE 1 INCREMENT 1", name)
	}
	// The sequence is read after the statement's snapshot is taken, so it covers every row that drew an id.
	err = i.store.pool().QueryRow(ctx, `select last_value - (not is_called)::integer, (select coalesce(max(id), 0) from `+table+`) from `+name).
		Scan(&drawn, &highest)
	const widen = "make the column and the sequence bigint, with NO MAXVALUE"
	switch {
	case err != nil:
		return "", explain(err)
	case drawn >= limit:
		return "", status.Problemf(status.MessagesTableUnsupported, "%s has run out of ids: %s", name, widen)
	case highest > drawn:
		// RESTART would give the sequence a new file, which starts the log afresh.
		return "", inspect.Warnf("%s is at %d, so an INSERT will fail when it reaches row %d: run SELECT setval('%[1]s', %[3]d)", name, drawn, highest)
	case drawn > limit/4*3:
		return "", inspect.Warnf("%s has %d ids left: %s", name, limit-drawn, widen)
	}
	return fmt.Sprintf("%s counts in order, and is at %d", name, drawn), nil
}

// RecentWrites returns the table's last rows, newest first.
func (i *inspection) RecentWrites(ctx context.Context, most int) ([]inspect.Write, error) {
	// A timestamp without a time zone is in UTC, as Rails and the SQL function publish write it.
	return collect(ctx, i.store, `
		select id, channel, extract(epoch from now()) - extract(epoch from created_at), octet_length(payload) > $2::bigint,
		  case when octet_length(payload) <= $2::bigint then payload end
		from `+i.messages.Sanitize()+` order by id desc limit $1`, []any{most, i.settings.Limits.PayloadBytes}, func(found pgx.CollectableRow) (inspect.Write, error) {
		var id int64
		var stored eventlog.Row
		var seconds float64
		var tooLarge bool
		err := found.Scan(&id, &stored.Channel, &seconds, &tooLarge, &stored.Payload)
		return inspect.NewWrite(id, stored, time.Duration(seconds*float64(time.Second)), tooLarge), err
	})
}

// Server fails unless the server is a primary that takes writes.
func (i *inspection) Server(ctx context.Context) (inspect.Server, error) {
	var version, database, role string
	var statementTimeout time.Duration
	// connections is the most that the role may have to this database, if nobody else has any.
	var connections int
	var readOnly bool
	var now time.Time
	asked := time.Now()
	err := i.store.pool().QueryRow(ctx, `
		select split_part(current_setting('server_version'), ' ', 1), current_database(), current_user,
		  current_setting('transaction_read_only')::boolean, now(), current_setting('statement_timeout')::interval,
		  least(current_setting('max_connections')::integer, (
		    select least(nullif(rolconnlimit, -1), nullif(datconnlimit, -1)) from pg_roles, pg_database
		    where rolname = session_user and not rolsuper and datname = current_database()))`,
	).Scan(&version, &database, &role, &readOnly, &now, &statementTimeout, &connections)
	server := inspect.Server{
		Description: fmt.Sprintf("PostgreSQL %s, a primary; database %s as %s", version, database, role),
		ClockAhead:  max(time.Until(now), 0) + min(now.Sub(asked), 0),
	}
	if readOnly {
		err = errReadOnly
	}
	if err != nil {
		return server, explain(err)
	}
	// The schema's check is the one that knows which versions and encodings will do.
	switch err := i.store.Check(ctx); {
	case err != nil && status.ProblemOf(err).Reason == status.DatabaseUnsupported:
		return server, err
	case statementTimeout > 0 && statementTimeout < shortestTimeout:
		return server, status.Problemf(status.DatabaseError,
			"a statement_timeout of %s leaves relays no time to work: run ALTER ROLE %q SET statement_timeout = '1s'", statementTimeout, role)
	case connections < inspect.ConnectionsPerRelay:
		return server, inspect.FewConnections(role, connections)
	}
	return server, nil
}
