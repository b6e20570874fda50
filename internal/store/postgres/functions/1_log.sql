-- What every user of the log shares.

-- The versions are part of the definitions, so that a dump without data has them too.
create or replace function @schema@.versions(out tables integer, out functions integer)
language sql immutable as $$
  select @schema_version@, @functions_version@
$$;

create or replace function @schema@.channel_hash(channel bytea) returns bigint
language sql immutable as $$
  select ('x' || encode(substr(sha256(channel), 1, 8), 'hex'))::bit(64)::bigint
$$;

-- Lets one appender in at a time. Publishers never take this lock.
create or replace function @schema@.lock_log() returns void
language plpgsql as $$
begin
  -- A standby cannot see the primary's open transactions, so it can prove nothing.
  if current_setting('transaction_read_only')::boolean then
    raise read_only_sql_transaction using message = 'the server is read-only';
  end if;
  perform pg_advisory_xact_lock('@schema@.log'::regclass::oid::integer, 1);
end $$;

-- A restore adds a table's primary key after its rows. Anything written before then could collide with them.
create or replace function @schema@.require_restored(tables regclass[]) returns void
language plpgsql as $$
declare
  unfinished regclass := (
    select t from unnest(tables) t where not exists (select from pg_index where indrelid = t and indisprimary offset 0) limit 1);
begin
  if unfinished is not null then
    raise sqlstate 'TW001' using message = format(
      'table %s has no primary key: wait for the restore to finish, or add one', unfinished);
  end if;
end $$;

create or replace function @schema@.commit_durably() returns void
language plpgsql as $$
begin
  if current_setting('synchronous_commit') = 'off' then
    perform set_config('synchronous_commit', 'on', true);
  end if;
end $$;

-- Starts an append: its entries take the positions after head. The caller holds the lock.
create or replace function @schema@.begin_append(
  out head bigint, out anchor bigint, out epoch bigint, out appended_at timestamptz)
language plpgsql as $$
begin
  -- Clients are about to be given these positions, so a crash must not take them back.
  perform @schema@.commit_durably();
  select l.position, coalesce(l.anchor, l.position), l.appended_at into head, anchor, appended_at
  from @schema@.log l order by l.position desc limit 1;
  head := coalesce(head, 0);
  epoch := hashtextextended(gen_random_uuid()::text, 0);
  -- The relay's clock, which commit_advance passes on, counts too, in case the server's is behind.
  appended_at := greatest(appended_at, clock_timestamp(),
    to_timestamp(nullif(current_setting('tidewire.relay_time', true), '')::float8));
end $$;

create or replace function @schema@.append_controls(kinds text[], addresses bytea[], bodies bytea[]) returns void
language plpgsql @settings@ as $$
begin
  perform @schema@.lock_log();
  perform @schema@.require_restored(array['@schema@.log'::regclass]);
  insert into @schema@.log (position, epoch, appended_at, anchor, kind, address, body)
  select a.head + c.n, a.epoch, a.appended_at, a.anchor, c.kind, c.address, c.body
  from @schema@.begin_append() a, unnest(kinds, addresses, bodies) with ordinality c (kind, address, body, n);
end $$;

-- The entry that carries the cursor for the last entry at or before a position.
create or replace function @schema@.anchor_at(at bigint) returns setof @schema@.log
language sql stable as $$
  select * from @schema@.log where position = (
    select coalesce(anchor, position) from @schema@.log where position <= at order by position desc limit 1)
$$;

create or replace function @schema@.no_progress() returns @schema@.trim_progress
language sql immutable as $$
  select row(0, 0, 0, 0, 0, 0, '-infinity', '-infinity', null)::@schema@.trim_progress
$$;

create or replace function @schema@.last_progress() returns @schema@.trim_progress
language plpgsql stable as $$
begin
  return coalesce((select p from @schema@.trim_progress p order by serial desc limit 1), @schema@.no_progress());
end $$;

-- The caller holds the lock that trimming takes.
create or replace function @schema@.save_progress(progress @schema@.trim_progress) returns void
language plpgsql as $$
begin
  progress.serial := (@schema@.last_progress()).serial + 1;
  delete from @schema@.trim_progress where serial = progress.serial - 1;
  insert into @schema@.trim_progress values (progress.*);
end $$;

-- Everything after this position is still there.
create or replace function @schema@.oldest_position() returns bigint
language plpgsql stable as $$
declare
  oldest bigint := (@schema@.last_progress()).oldest;
begin
  -- Not min: planned while the log is small, that may read every entry.
  return greatest(
    (select position from @schema@.log where position >= oldest order by position limit 1), (select max(position) from @schema@.origin));
end $$;

-- It returns a set so that it is planned as part of its caller, which every read of the log is.
create or replace function @schema@.cursor_entry(at bigint, token bigint) returns setof @schema@.log
language sql stable as $$
  select * from @schema@.log where position = at and epoch = token and at >= (select position from @schema@.origin order by position desc limit 1)
$$;

create or replace function @schema@.is_valid_cursor(at bigint, token bigint) returns boolean
language sql stable as $$
  select exists (select from @schema@.cursor_entry(at, token))
$$;

create or replace function @schema@.require_cursor(at bigint, token bigint) returns void
language plpgsql stable as $$
begin
  perform from @schema@.cursor_entry(at, token);
  if not found then
    raise sqlstate 'TW002' using message = format('position %s is no longer part of the log', at);
  end if;
end $$;

-- The last position appended before a time, or null. Times rise with positions, so bisecting needs no index.
create or replace function @schema@.position_before(moment timestamptz) returns bigint
language plpgsql stable as $$
declare
  progress @schema@.trim_progress := @schema@.last_progress();
  low bigint := progress.oldest;
  high bigint := (select position from @schema@.log order by position desc limit 1);
  -- Nothing has been deleted from here on, and most times that are asked for are later.
  middle bigint := greatest(low, progress.controls_from);
  probe record;
  answer bigint;
begin
  while low <= high loop
    select position, appended_at into probe from @schema@.log where position between middle and high order by position limit 1;
    if probe.appended_at < moment then
      answer := probe.position;
      low := probe.position + 1;
    else
      high := middle - 1;
    end if;
    -- The usual answer for an earlier time is that nothing is that old.
    middle := case when answer is null then low else (low + high) / 2 end;
  end loop;
  return answer;
end $$;

-- Corrects up to batch entries that were appended while a clock was ahead, and tells whether there may be more.
-- An entry is in the future only if both the server and the relay say so, since either one's clock may be behind.
create or replace function @schema@.correct_times(relay_time timestamptz, was_ahead interval, batch integer) returns boolean
language plpgsql @settings@ as $$
declare
  moment timestamptz := greatest(clock_timestamp(), relay_time);
  future timestamptz := moment + interval '1 second';
  last_right bigint;
  corrected integer;
begin
  if ((select appended_at from @schema@.log order by position desc limit 1) >= future) is not true then
    return false;
  end if;
  perform @schema@.lock_log();
  last_right := coalesce(@schema@.position_before(future), (@schema@.last_progress()).oldest - 1);
  update @schema@.log
  set appended_at = greatest(least(appended_at - was_ahead, moment), (select appended_at from @schema@.log where position = last_right))
  where position = any (array(select position from @schema@.log where position > last_right order by position limit batch));
  get diagnostics corrected = row_count;
  return corrected = batch;
end $$;
