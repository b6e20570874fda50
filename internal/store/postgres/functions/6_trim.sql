-- Retention. Each step deletes at most batch rows and returns how many.

-- Deletes the rows that nobody has locked, and remembers the others.
create or replace function @schema@.delete_messages(ids bigint[]) returns void
language plpgsql as $$
begin
  delete from @messages@ where id = any (array(select id from @messages@ where id = any (ids) for update skip locked));
  insert into @schema@.leftovers select id from @messages@ where id = any (ids) on conflict do nothing;
end $$;

-- The newest expired entry stays as a mark without its row: a cursor on it has missed nothing.
create or replace function @schema@.trim_log(cutoff timestamptz, batch integer) returns integer
language plpgsql as $$
declare
  origin bigint := (select max(position) from @schema@.origin);
  upto bigint := @schema@.position_before(cutoff);
  mark @schema@.log;
  ids bigint[];
  trimmed integer;
begin
  if upto is null then
    return 0;
  end if;
  select * into mark from @schema@.anchor_at(least(upto,
    (select min(position) from @schema@.consumers where @schema@.is_valid_cursor(position, epoch)),
    (select position from @schema@.log order by position offset batch limit 1)));
  with expired as (delete from @schema@.log where position < mark.position returning position, message_id)
  select count(*), array_agg(message_id) filter (where position > origin) into trimmed, ids from expired;
  if mark.message_id is not null and mark.position > origin then
    update @schema@.log set channel_hash = null, message_id = null, size = null where position = mark.position;
    ids := ids || mark.message_id;
  end if;
  perform @schema@.delete_messages(ids);
  return trimmed;
end $$;

-- Rows from before the log started have no entry, so their own timestamps decide.
create or replace function @schema@.trim_old_rows(cutoff timestamptz, batch integer) returns integer
language plpgsql as $$
declare
  old_ids int8multirange := (select o.old_ids + '{}' from @schema@.origin o);
  ids bigint[] := array(
    select id from (select id, created_at from @messages@ where id < upper(old_ids) order by id limit batch) oldest
    where created_at < cutoff and old_ids @> id::bigint);
  retried bigint[];
begin
  with taken as (
    delete from @schema@.leftovers
    where message_id = any (array(select message_id from @schema@.leftovers order by 1 limit batch)) returning message_id)
  select array_agg(message_id) into retried from taken;
  perform @schema@.delete_messages(ids || retried);
  return cardinality(ids) - (select count(*) from @schema@.leftovers where message_id = any (ids));
end $$;

create or replace function @schema@.trim_bookkeeping(cutoff timestamptz, control_cutoff timestamptz, batch integer) returns integer
language plpgsql as $$
declare
  -- The newest expired control entry stays too, since a relay's own cursor may rest on it.
  last_control bigint := @schema@.position_before(control_cutoff);
  -- A consumer may keep a message past the cutoff, and its exclusions must last as long.
  oldest_kept timestamptz := (select appended_at from @schema@.log order by position limit 1);
  trimmed integer;
begin
  with controls as (
    delete from @schema@.log where position = any (array(
      select position from @schema@.log where kind is not null and position < last_control order by position limit batch))
    returning 1),
  checkpoints as (
    delete from @schema@.checkpoints where serial = any (array(
      select serial from @schema@.checkpoints where serial < (select max(serial) from @schema@.checkpoints)
      order by serial limit batch))
    returning 1),
  keys as (
    delete from @schema@.idempotency_keys where digest = any (array(
      select digest from @schema@.idempotency_keys where created_at < cutoff order by created_at limit batch))
    returning 1),
  exclusions as (
    delete from @schema@.exclusions where ctid = any (array(
      select e.ctid from @schema@.exclusions e where e.created_at < least(cutoff, oldest_kept)
        and not exists (select from @messages@ m where m.id = e.message_id and m.created_at = e.created_at offset 0)
      order by e.created_at limit batch))
    returning 1)
  select count(*) into trimmed from (table controls union all table checkpoints union all table keys union all table exclusions) deleted;
  return trimmed;
end $$;

-- One batch of everything. A relay that finds another at it returns at once.
create or replace function @schema@.trim(retention interval, control_retention interval, batch integer) returns integer
language plpgsql @by_index@ set timezone = 'UTC' as $$
begin
  if not pg_try_advisory_xact_lock('@schema@.log'::regclass::oid::integer, 2) then
    return 0;
  end if;
  -- Until an advance has noticed that the table was replaced, old entries name new rows.
  lock table @messages@ in row exclusive mode;
  if not exists (
    select from (select c from @schema@.checkpoints c order by serial desc limit 1) latest (saved), @schema@.numbering() actual
    where @schema@.continues(saved, actual.source, actual.drawn)) then
    return 0;
  end if;
  -- Relays of several RealtimeClusters may share the log, and each has promised its clients its own history.
  retention := greatest(retention,
    (select max((description ->> 'retentionSeconds')::float8) from @schema@.relays) * interval '1 second');
  return @schema@.trim_log(now() - retention, batch) + @schema@.trim_old_rows(now() - retention, batch)
    + @schema@.trim_bookkeeping(now() - retention, now() - least(retention, control_retention), batch);
end $$;
