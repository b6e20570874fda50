-- How long messages must be kept. Clusters may share a schema, and schemas a table, and the longest retention counts.

-- Records a cluster's retention, for as long as a message from now would be kept.
create or replace function @schema@.record_retention(name text, wanted interval, moment timestamptz) returns void
language plpgsql as $$
declare
  -- Messages also arrive between this heartbeat and the next.
  needed timestamptz := moment + wanted + interval '3 seconds';
begin
  if wanted is not null and not exists (
    select from @schema@.retentions where cluster = name and retention = wanted and holds_until >= needed) then
    -- The extra hundredth saves most heartbeats a write.
    insert into @schema@.retentions values (name, wanted, needed + make_interval(secs => extract(epoch from wanted) / 100))
    on conflict (cluster) do update set retention = excluded.retention, holds_until = excluded.holds_until;
  end if;
end $$;

-- Running relays count one by one, because those of one cluster disagree while its setting changes.
create or replace function @schema@.longest_retention(moment timestamptz) returns interval
language plpgsql stable as $$
begin
  return greatest(
    (select max(retention) from @schema@.retentions where holds_until > moment),
    (select make_interval(secs => max((description ->> 'retentionSeconds')::float8)) from @schema@.relays));
end $$;

-- Other installations on the table ask this: since when must its rows be kept? Null means that none is needed.
create or replace function @schema@.needed_since(moment timestamptz) returns timestamptz
language plpgsql stable @settings@ as $$
begin
  return least(moment - @schema@.longest_retention(moment), (
    -- The asker's log has slightly different times for the same rows.
    select min((select l.appended_at from @schema@.log l where l.position = c.position)) - interval '1 minute'
    from @schema@.consumers c where @schema@.is_valid_cursor(c.position, c.epoch)));
end $$;

-- Asks the other installations on the table. If one cannot be asked, everything is needed, and obstacle says why.
create or replace function @schema@.needed_elsewhere(moment timestamptz, out since timestamptz, out obstacle text)
language plpgsql stable as $$
declare
  other record;
  answer timestamptz;
begin
  -- Every role may read the catalog, and every version's function witness names its table.
  for other in
    select p.pronamespace::regnamespace as name,
      -- Asking runs the other schema's code as this role, so not just anyone may have written it.
      pg_has_role(p.proowner, own.proowner, 'member') or pg_has_role(p.proowner, messages.relowner, 'member') as trusted
    from pg_proc p, pg_proc own, pg_class messages
    where own.oid = '@schema@.witness(bigint)'::regprocedure and messages.oid = @messages_name@::regclass
      and p.proname = own.proname and p.pronamespace <> own.pronamespace and strpos(p.prosrc, ' ' || @messages_name@ || ' ') > 0
      and has_table_privilege(p.proowner, messages.oid, 'select')
  loop
    begin
      if not other.trusted then
        raise insufficient_privilege;
      end if;
      execute format('select %s.needed_since($1)', other.name) into answer using moment;
    exception
      when insufficient_privilege then
        obstacle := 'give both schemas one owner, and this role USAGE on that schema and SELECT on its tables';
      when undefined_function then
        obstacle := 'run tidewire migrate for that schema too';
    end;
    if obstacle is not null then
      since := '-infinity';
      obstacle := format('no message is trimmed, because schema %s serves the same table and its retention is not known: %s, or drop it',
        other.name, obstacle);
      return;
    end if;
    since := least(since, answer);
  end loop;
end $$;
