-- Deleting what has expired. Each step takes at most batch rows, starting where trim_progress says that the last one ended.

-- Deletes the rows that nobody has locked, and remembers the others.
create or replace function @schema@.delete_messages(ids bigint[]) returns void
language plpgsql as $$
declare
  progress @schema@.trim_progress := @schema@.last_progress();
begin
  -- A transaction that outlasted the retention has left its key and its exclusions where trimming has already been.
  with deleted as (
    delete from @messages@ where id = any (array(select id from @messages@ where id = any (ids) for update skip locked))
    returning created_at::timestamptz),
  keys as (
    delete from @schema@.idempotency_keys where created_at = any (array(select created_at from deleted where created_at < progress.keys_from)))
  delete from @schema@.exclusions
  where created_at = any (array(select created_at from deleted where created_at < progress.exclusions_from)) and message_id = any (ids);
  insert into @schema@.leftovers select id from @messages@ where id = any (ids) on conflict do nothing;
end $$;

-- Deletes expired entries and returns the ids of their rows.
-- The newest expired entry stays as a mark without its row: a cursor on it has missed nothing.
create or replace function @schema@.trim_log(
  inout progress @schema@.trim_progress, cutoff timestamptz, batch integer, out ids bigint[], out trimmed integer, out more boolean)
language plpgsql as $$
declare
  origin bigint := (select max(position) from @schema@.origin);
  oldest bigint := (select position from @schema@.log where position >= progress.oldest order by position limit 1);
  following @schema@.log;
  mark @schema@.log;
begin
  trimmed := 0;
  select * into following from @schema@.log where position >= greatest(progress.entries_from, oldest + 1) order by position limit 1;
  if following.appended_at < cutoff then
    select * into mark from @schema@.anchor_at(least(
      (select max(position) from @schema@.log
        where position >= following.position and position < following.position + batch and appended_at < cutoff),
      (select min(position) from @schema@.consumers where @schema@.is_valid_cursor(position, epoch))));
  end if;
  if mark.position > oldest then
    with expired as (
      delete from @schema@.log where position = any (oldest || array(
        select position from @schema@.log where position >= following.position and position < mark.position))
      returning position, message_id)
    select count(*), array_agg(message_id) filter (where position > origin and message_id is not null) into trimmed, ids from expired;
    if mark.message_id is not null and mark.position > origin then
      update @schema@.log set channel_hash = null, message_id = null, size = null where position = mark.position;
      ids := ids || mark.message_id;
    end if;
    oldest := mark.position;
    select * into following from @schema@.log where position > oldest order by position limit 1;
  end if;
  more := trimmed > 0 and (following.appended_at < cutoff) is true;
  progress.oldest := coalesce(oldest, 0);
  progress.entries_from := coalesce(following.position, progress.entries_from);
end $$;

-- Returns the expired rows from before the log started. They have no entry, so their own timestamps decide.
create or replace function @schema@.expired_old_rows(
  inout progress @schema@.trim_progress, cutoff timestamptz, batch integer, out ids bigint[], out more boolean)
language plpgsql as $$
declare
  remaining int8range := coalesce(progress.old_rows, (select range_merge(o.old_ids) from @schema@.origin o));
  old_ids int8multirange;
  page record;
begin
  more := false;
  progress.old_rows := remaining;
  if isempty(remaining) is not false then
    return;
  end if;
  select count(*) size, max(id) last, array_agg(id) filter (where expired) expired, min(id) filter (where not expired) kept into page
  from (
    select id::bigint, created_at < cutoff expired from @messages@
    where id >= coalesce(lower(remaining), -9223372036854775807) and id < upper(remaining) order by id limit batch) oldest;
  if page.expired is not null then
    -- Adding nothing unpacks what may be a large value once, and not for each row.
    old_ids := (select o.old_ids + '{}' from @schema@.origin o);
    ids := array(select id from unnest(page.expired) id where old_ids @> id);
    more := cardinality(ids) > batch / 2;
  end if;
  progress.old_rows := int8range(coalesce(page.kept, case when page.size = batch then page.last + 1 end, upper(remaining)), upper(remaining));
end $$;

-- Deletes these rows, and those that were locked when their turn came.
create or replace function @schema@.trim_rows(progress @schema@.trim_progress, ids bigint[], batch integer) returns @schema@.trim_progress
language plpgsql as $$
declare
  retried bigint[] := array(select message_id from @schema@.leftovers where message_id >= progress.leftovers_from order by 1 limit batch);
  lowest bigint := (select min(id) from unnest(ids || retried) id);
begin
  if lowest is not null then
    perform @schema@.delete_messages(ids || retried);
    delete from @schema@.leftovers l
    where message_id = any (retried) and not exists (select from @messages@ m where m.id = l.message_id offset 0);
    progress.leftovers_from := coalesce(
      (select message_id from @schema@.leftovers where message_id >= lowest order by 1 limit 1), 9223372036854775807);
  end if;
  return progress;
end $$;

create or replace function @schema@.trim_bookkeeping(
  inout progress @schema@.trim_progress, cutoff timestamptz, control_cutoff timestamptz, batch integer, out trimmed integer)
language plpgsql as $$
declare
  -- The newest expired control entry stays too, since a relay's own cursor may rest on it.
  last_control bigint := @schema@.position_before(control_cutoff);
  -- A consumer may keep a message past the cutoff, and its exclusions must last as long.
  oldest_kept timestamptz := (select appended_at from @schema@.log where position = progress.oldest);
begin
  with controls as (
    delete from @schema@.log where position = any (array(
      select position from @schema@.log where kind is not null and position >= progress.controls_from and position < last_control
      order by position limit batch))
    returning position),
  checkpoints as (
    delete from @schema@.checkpoints where serial = any (array(
      select serial from @schema@.checkpoints
      where serial >= progress.checkpoints_from and serial < (select serial from @schema@.checkpoints order by serial desc limit 1)
      order by serial limit batch))
    returning serial),
  keys as (
    delete from @schema@.idempotency_keys where digest = any (array(
      select digest from @schema@.idempotency_keys where created_at >= progress.keys_from and created_at < cutoff
      order by created_at limit batch))
    returning created_at),
  exclusions as (
    delete from @schema@.exclusions where ctid = any (array(
      select e.ctid from @schema@.exclusions e where e.created_at >= progress.exclusions_from and e.created_at < least(cutoff, oldest_kept)
        and not exists (select from @messages@ m where m.id = e.message_id and m.created_at = e.created_at offset 0)
      order by e.created_at limit batch))
    returning created_at)
  select c.n + p.n + k.n + e.n,
    greatest(progress.controls_from, case when c.n = batch then c.last + 1 else last_control end),
    coalesce(p.last + 1, progress.checkpoints_from), coalesce(k.last, progress.keys_from), coalesce(e.last, progress.exclusions_from)
  into trimmed, progress.controls_from, progress.checkpoints_from, progress.keys_from, progress.exclusions_from
  from (select count(*) n, max(position) last from controls) c, (select count(*) n, max(serial) last from checkpoints) p,
    (select count(*) n, max(created_at) last from keys) k, (select count(*) n, max(created_at) last from exclusions) e;
end $$;

-- One batch of everything that had expired at a moment. A relay that finds another at it returns at once.
create or replace function @schema@.trim_at(
  moment timestamptz, retention interval, control_retention interval, batch integer, out trimmed integer, out more boolean, out obstacle text)
language plpgsql @settings@ set timezone = 'UTC' as $$
declare
  saved @schema@.trim_progress;
  cutoff timestamptz;
  elsewhere record := @schema@.needed_elsewhere(moment);
  entries record;
  old_rows record;
  bookkeeping record;
begin
  select 0, false, elsewhere.obstacle into trimmed, more, obstacle;
  if not pg_try_advisory_xact_lock('@schema@.log'::regclass::oid::integer, 2) then
    return;
  end if;
  -- Until an advance has noticed that the table was replaced, old entries name new rows.
  lock table @messages@ in row exclusive mode;
  if not exists (
    select from @schema@.numbering() actual where @schema@.continues(@schema@.last_checkpoint(), actual.source, actual.drawn)) then
    return;
  end if;

  delete from @schema@.retentions where cluster = any (array(select cluster from @schema@.retentions where holds_until < moment for update skip locked));
  cutoff := moment - greatest(retention, @schema@.longest_retention(moment));
  saved := @schema@.last_progress();
  entries := @schema@.trim_log(saved, least(cutoff, elsewhere.since), batch);
  old_rows := @schema@.expired_old_rows(entries.progress, least(cutoff, elsewhere.since), batch);
  bookkeeping := @schema@.trim_bookkeeping(
    @schema@.trim_rows(old_rows.progress, entries.ids || old_rows.ids, batch), cutoff, greatest(cutoff, moment - control_retention), batch);
  if bookkeeping.progress is distinct from saved then
    perform @schema@.save_progress(bookkeeping.progress);
  end if;
  trimmed := entries.trimmed + coalesce(cardinality(old_rows.ids), 0) + bookkeeping.trimmed;
  more := entries.more or old_rows.more or bookkeeping.trimmed >= batch;
end $$;

-- Relays of 0.1.0 call this.
create or replace function @schema@.trim(retention interval, control_retention interval, batch integer) returns integer
language sql as $$
  select trimmed from @schema@.trim_at(now(), retention, control_retention, batch)
$$;
