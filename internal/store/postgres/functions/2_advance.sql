-- Turns the messages table into a log. docs/log.md says why no late commit is lost.

create or replace function @schema@.ids_between(after bigint, upto bigint) returns int8multirange
language sql immutable as $$
  select int8multirange(int8range(after, upto, '(]'))
$$;

-- Which table and sequence number the messages, and the last id drawn.
create or replace function @schema@.numbering(out source oid[], out sequence regclass, out drawn bigint)
language plpgsql as $$
declare
  orderly boolean;
begin
  sequence := pg_get_serial_sequence(@messages_name@, 'id');
  select seqcache = 1 and seqincrement > 0 into orderly from pg_sequence where seqrelid = sequence;
  if orderly is null then
    raise sqlstate 'TW001' using message = format(
      '%s.id owns no sequence: run ALTER SEQUENCE ... OWNED BY %1$s.id', @messages_name@);
  elsif not orderly then
    raise sqlstate 'TW001' using message = format(
      'sequence %s hands out ids out of order, which would lose messages: run ALTER SEQUENCE %1$s CACHE 1 INCREMENT 1',
      sequence);
  end if;
  source := array[@messages_name@::regclass::oid, sequence::oid, pg_relation_filenode(sequence)];
  -- pg_sequence_last_value would take the very lock that marks a publisher.
  execute format('select last_value - (not is_called)::integer from %s', sequence) into drawn;
end $$;

create or replace function @schema@.witness(wanted bigint) returns numeric
language plpgsql as $$
begin
  return (select extract(epoch from created_at) from @messages@ where id = wanted limit 1);
end $$;

-- Most advances change only a checkpoint's high, drawn and witness. Those go in the body of the advance's last entry,
-- which takes far less WAL than a row in checkpoints.
create or replace function @schema@.last_checkpoint() returns @schema@.checkpoints
language plpgsql stable as $$
declare
  point @schema@.checkpoints;
  latest numeric[];
begin
  select * into point from @schema@.checkpoints order by serial desc limit 1;
  select convert_from(body, 'UTF8') into latest from @schema@.anchor_at(9223372036854775807);
  if latest[1] > point.high then
    point.high := latest[1];
    point.drawn := latest[2];
    point.witness := latest[3];
  end if;
  return point;
end $$;

-- Whether ids still mean the rows that they meant at a checkpoint.
-- The witness catches a sequence that was set back and has since passed its old value.
create or replace function @schema@.continues(saved @schema@.checkpoints, source oid[], drawn bigint) returns boolean
language plpgsql as $$
begin
  return (saved.source = source and saved.drawn <= drawn and (saved.witness <> @schema@.witness(saved.high)) is not true) is true;
end $$;

-- The transactions that have drawn an id: nextval keeps its lock until the transaction ends.
create or replace function @schema@.publishers(sequence regclass)
returns table (virtual_xid text, pid integer, xid xid8)
language sql as $$
  with locks as materialized (select * from pg_locks where granted)
  select drawing.virtualtransaction, drawing.pid, (
    -- A savepoint locks an xid of its own, and the oldest is the transaction's.
    -- pg_locks gives 32 bits; the shifts take the signed distance from a known 64-bit xid.
    select min(known + ((own.transactionid::text::bigint - known) << 32 >> 32))::text::xid8
    from locks own, cast(pg_snapshot_xmax(pg_current_snapshot())::text as bigint) known
    where own.virtualtransaction = drawing.virtualtransaction
      and own.locktype = 'transactionid' and own.mode = 'ExclusiveLock')
  from locks drawing
  where drawing.relation = sequence and drawing.mode = 'RowExclusiveLock'
    and drawing.database = (select oid from pg_database where datname = current_database())
$$;

-- Sets gaps aside until a holder ends. They go a hundred to a row, since a large table can have very many.
create or replace function @schema@.park(gaps int8multirange) returns void
language sql as $$
  insert into @schema@.parked (ids, gaps, gap_count)
  select range_merge(range_agg(gap)), range_agg(gap), count(*) from unnest(gaps) with ordinality listed (gap, n) group by (n - 1) / 100
$$;

-- The xids of the publishers that are open now and do not end within a moment. One that has no xid is a null.
create or replace function @schema@.lasting_publishers(sequence regclass) returns xid8[]
language plpgsql as $$
declare
  listed text[];
  xids xid8[];
begin
  for attempt in 1..10 loop
    select array_agg(virtual_xid), array_agg(xid) into listed, xids from @schema@.publishers(sequence)
    where listed is null or virtual_xid = any (listed) or virtual_xid like '-1/%';
    exit when listed is null;
    perform pg_sleep(0.002);
  end loop;
  return xids;
end $$;

-- Starts the log afresh at the rows now in the table, and makes every earlier cursor invalid.
create or replace function @schema@.restart(source oid[], sequence regclass, drawn bigint)
returns @schema@.checkpoints
language plpgsql as $$
declare
  point @schema@.checkpoints := row(0, source, drawn, 0, '{}', drawn, '-infinity', null, '{}', null);
  xids xid8[] := @schema@.lasting_publishers(sequence);
  -- With no publisher open, no hole below the sequence can be filled, and the table need not be read.
  settled bigint := case when xids is null then drawn else 0 end;
  holes int8multirange;
  held int8multirange := '{}';
begin
  perform @schema@.require_restored(
    array[@messages_name@, '@schema@.log', '@schema@.origin', '@schema@.checkpoints', '@schema@.trim_progress']::regclass[]);
  select coalesce((select max(id) from @messages@ where id > settled), settled), coalesce(range_agg(int8range(previous + 1, id)), '{}')
  into point.high, holes
  from (select id::bigint, lag(id::bigint) over (order by id) previous from @messages@ where id > settled
    union all select min(id), settled from @messages@ where id > settled) ids
  where id > previous + 1;

  -- The table was read after the publishers were listed, which proves that only they can fill a hole.
  if xids is not null and array_position(xids, null) is null then
    held := holes * @schema@.ids_between(null, drawn);
    point.holders := array(select row(xid, range_merge(held))::@schema@.holder from unnest(xids) xid where not isempty(held));
  end if;
  point.gaps := holes - held;
  delete from @schema@.parked;
  perform @schema@.park(held);

  perform pg_advisory_xact_lock('@schema@.log'::regclass::oid::integer, 2);
  perform @schema@.save_progress(@schema@.no_progress());
  delete from @schema@.leftovers;
  delete from @schema@.origin;
  with mark as (
    insert into @schema@.log (position, epoch, appended_at)
    select head + 1, epoch, appended_at from @schema@.begin_append() returning position)
  insert into @schema@.origin select position, @schema@.ids_between(null, point.high) - holes from mark;
  return point;
end $$;

-- Finds out who could still fill the gaps up to the cut. Those in proven can be filled by holders alone.
create or replace function @schema@.prove(
  before @schema@.checkpoints, sequence regclass, out point @schema@.checkpoints, out proven int8multirange)
language plpgsql as $$
declare
  xids xid8[];
begin
  point := before;
  point.cut_at := clock_timestamp();
  proven := point.gaps * @schema@.ids_between(null, point.cut);
  if not isempty(proven) then
    -- Whoever came after the first listing drew later ids. A restart renames prepared transactions to -1/xid.
    select array_agg(virtual_xid), array_agg(xid) into point.suspects, xids from @schema@.publishers(sequence)
    where before.suspects is null or virtual_xid = any (before.suspects) or virtual_xid like '-1/%';
    -- A snapshot cannot tell when a transaction with no xid ends, so its gaps cannot be parked.
    if array_position(xids, null) is not null then
      proven := '{}';
      return;
    end if;
    point.holders := array(
      select row(xid, range_merge(range_agg(span)))::@schema@.holder
      from (select * from unnest(before.holders) union all select unnest(xids), range_merge(proven)) spans (xid, span)
      group by xid);
  end if;
  point.suspects := null;
  point.cut := least(point.high, point.drawn);
end $$;

-- Ids above the sequence were given by hand. Once such a row is deleted, the sequence can use its id again.
create or replace function @schema@.vacated_ids(drawn bigint, high bigint) returns int8multirange
language sql as $$
  select @schema@.ids_between(drawn, case when count(*) < 1000 then high else max(id) end)
    - coalesce(range_agg(int8range(id, id, '[]')), '{}')
  from (select id from @messages@ where id > drawn and id <= high order by id limit 1000) nearest
$$;

-- The holders that have ended, and about batch of their parked gaps. The ids in postponed must wait for the rest.
-- Being stable, it decides by the snapshot of the statement that calls it.
create or replace function @schema@.wake(
  holders @schema@.holder[], batch integer, out ended xid8[], out parked_rows tid[], out gaps int8multirange, out postponed int8multirange)
language plpgsql stable as $$
declare
  spans int8multirange;
begin
  gaps := '{}';
  postponed := '{}';
  if cardinality(holders) = 0 then
    return;
  end if;
  select array_agg(xid), range_agg(span) into ended, spans from unnest(holders) where pg_visible_in_snapshot(xid, pg_current_snapshot());
  with waking as (
    select p.*, sum(p.gap_count) over (order by lower(p.ids)) gaps_so_far
    from (select ctid, * from @schema@.parked where parked.ids && range_merge(spans) and parked.ids && spans offset 0) p
    where spans is not null),
  rest as (
    select case when count(*) > 0 then @schema@.ids_between(min(upper(w.ids)) - 1, null) else '{}' end span
    from waking w where gaps_so_far >= batch),
  awake as (
    select array_agg(distinct w.ctid) ctids, coalesce(range_agg(gap), '{}') gaps
    from rest, waking w, unnest(coalesce(w.gaps, multirange(w.ids))) gap where not rest.span @> lower(w.ids))
  select awake.ctids, awake.gaps, rest.span into parked_rows, gaps, postponed from rest, awake;
end $$;

-- Appends up to batch rows that have become visible, reads about as many parked gaps, and returns the log's head.
-- The transaction must be READ COMMITTED: each statement needs a snapshot later than what came before it.
create or replace function @schema@.advance(
  late_commit_window interval, batch integer, out head bigint, out head_epoch bigint, out more boolean)
language plpgsql @settings@ as $$
declare
  saved @schema@.checkpoints;
  point @schema@.checkpoints;
  numbering record;
  proof record;
  proven int8multirange := '{}';
  woken int8multirange;
  seen int8multirange;
  woken_rows tid[];
  unread int8multirange;
  settled int8multirange;
  ended xid8[];
  ids bigint[];
  hashes bigint[];
  sizes integer[];
begin
  -- First, so that waiting behind a VACUUM FULL does not hold up the bus.
  lock table @messages@ in access share mode;
  perform @schema@.lock_log();
  saved := @schema@.last_checkpoint();
  numbering := @schema@.numbering();
  if not @schema@.continues(saved, numbering.source, numbering.drawn) then
    point := @schema@.restart(numbering.source, numbering.sequence, numbering.drawn);
  else
    point := saved;
    point.drawn := numbering.drawn;
  end if;

  if point.high > point.drawn then
    point.gaps := point.gaps + @schema@.vacated_ids(point.drawn, point.high);
  end if;
  -- A cut in the future was made while the clock was ahead.
  if point.gaps && @schema@.ids_between(null, point.drawn)
    and (point.cut_at + late_commit_window <= clock_timestamp() or point.cut_at > clock_timestamp()) then
    proof := @schema@.prove(point, numbering.sequence);
    point := proof.point;
    proven := proof.proven;
  end if;

  -- One snapshot decides both which holders have ended and which rows there are, or order would break.
  select awake.ended, awake.parked_rows, awake.gaps, awake.postponed, visible.* into ended, woken_rows, woken, unread, ids, hashes, sizes, seen
  from @schema@.wake(point.holders, batch) awake, lateral (
    select array_agg(id), array_agg(@schema@.channel_hash(channel)), array_agg(size), range_agg(int8range(id, id, '[]'))
    from (
      select m.*
      from unnest(point.gaps + awake.gaps + @schema@.ids_between(point.high, null) - awake.postponed) with ordinality wanted (span, n),
      lateral (
        select id::bigint, channel, octet_length(payload) size from @messages@
        where id between lower(wanted.span) and coalesce(upper(wanted.span) - 1, 9223372036854775806)
        order by id limit batch) m
      order by wanted.n, m.id limit batch) page) visible;

  if ids is not null then
    point.gaps := point.gaps + @schema@.ids_between(point.high, greatest(point.high, upper(seen) - 1)) - seen;
    point.high := greatest(point.high, upper(seen) - 1);
    if cardinality(ids) = batch then
      unread := @schema@.ids_between(upper(seen) - 1, null);
    end if;
  end if;
  more := not isempty(unread);

  if ended is not null or not isempty(proven) then
    -- These were read after the evidence and are still empty: they stay open only for a running holder.
    settled := proven + woken - coalesce(seen, '{}') - unread;
    point.gaps := point.gaps - settled;
    delete from @schema@.parked where ctid = any (woken_rows);
    perform @schema@.park(settled * coalesce(range_agg(span), '{}') + woken * unread)
    from unnest(point.holders) where xid <> all (coalesce(ended, '{}'));
    -- A holder that has ended is kept for the part of its span that is still to be read.
    point.holders := array(
      select row(xid, case when xid = any (ended) then span * range_merge(unread) else span end)::@schema@.holder
      from unnest(point.holders) where xid <> all (coalesce(ended, '{}')) or span && unread);
  end if;

  if point is distinct from saved then
    point.witness := case when point.high <= point.drawn then @schema@.witness(point.high) end;
  end if;
  if ids is not null then
    if point.high > saved.high then
      saved.high := point.high;
      saved.drawn := point.drawn;
      saved.witness := point.witness;
    end if;
    insert into @schema@.log (position, epoch, appended_at, channel_hash, message_id, size, body)
    select a.head + m.n, a.epoch, a.appended_at, m.hash, m.id, m.size,
      case when m.n = cardinality(ids) then convert_to(array[point.high, point.drawn, point.witness]::text, 'UTF8') end
    from @schema@.begin_append() a, unnest(hashes, ids, sizes) with ordinality m (hash, id, size, n);
  end if;
  if point is distinct from saved then
    point.serial := coalesce(saved.serial, 0) + 1;
    insert into @schema@.checkpoints values (point.*);
  end if;
  select position, epoch into head, head_epoch from @schema@.log order by position desc limit 1;
end $$;
