-- How relays read. A stable function keeps one snapshot, so each checks the relay's own cursor in what it reads.
--
-- The server waits for as long as a frozen relay does not take its answer, and must hold no lock meanwhile.
-- So some functions end by raising and catching TW003. That releases their locks, and keeps what they have returned.

-- The log's head, and whether an advance might find a row. Most polls need no more, and this takes no lock.
create or replace function @schema@.peek(out head bigint, out head_epoch bigint, out pending boolean)
language plpgsql stable @settings@ as $$
declare
  point @schema@.checkpoints;
begin
  point := @schema@.last_checkpoint();
  select position, epoch, (select id from @messages@ where id > point.high order by id limit 1) is not null
  into strict head, head_epoch, pending from @schema@.log order by position desc limit 1;
  if not pending and (not isempty(point.gaps) or cardinality(point.holders) > 0) then
    pending := point.high > point.drawn
      or exists (select from unnest(point.holders) where pg_visible_in_snapshot(xid, pg_current_snapshot()))
      or exists (
        select from unnest(point.gaps) gap, lateral (select from @messages@ where id >= lower(gap) and id < upper(gap) order by id limit 1) filled);
  end if;
  raise sqlstate 'TW003';
exception when sqlstate 'TW003' then
  return;
end $$;

-- Relays of 0.1.0 call this.
create or replace function @schema@.follow(at bigint, token bigint, batch integer) returns setof @schema@.log
language plpgsql stable @settings@ as $$
begin
  perform @schema@.require_cursor(at, token);
  return query select * from @schema@.log where position > at order by position limit batch;
  raise sqlstate 'TW003';
exception when sqlstate 'TW003' then
  return;
end $$;

-- A row as a relay needs it. An oversized payload stays in the database.
-- The concatenations copy large values, which would otherwise be fetched after the table's lock is released.
create or replace function @schema@.message(wanted bigint, size_limit integer)
returns table (channel bytea, payload bytea, excluded bytea[])
language sql stable as $$
  select m.channel || '', case when octet_length(m.payload) <= size_limit then m.payload || '' end,
    (select addresses || '{}'::bytea[] from @schema@.exclusions e where e.created_at = m.created_at::timestamptz and e.message_id = m.id)
  from @messages@ m where m.id = wanted limit 1
$$;

-- The entries after a cursor. Messages on the wanted channels come with their rows, for as long as the budget lasts.
-- If wanted is null, the first few do, whatever their channel.
create or replace function @schema@.page(at bigint, token bigint, batch integer, wanted bigint[], budget bigint, size_limit integer)
returns table (
  "position" bigint, epoch bigint, channel_hash bigint, message_id bigint, size integer, kind text, address bytea, body bytea,
  channel bytea, payload bytea, excluded bytea[])
language plpgsql stable @settings@ set timezone = 'UTC' as $$
begin
  perform @schema@.require_cursor(at, token);
  return query select e.position, e.epoch, e.channel_hash, e.message_id, e.size, e.kind, e.address, case when e.kind is not null then e.body end, m.*
  from (
    select l.*, sum(l.size + 128) filter (where l.is_wanted) over (order by l.position rows unbounded preceding) spent
    from (
      select *, coalesce(log.channel_hash = any (wanted), log.position <= at + 32) is_wanted
      from @schema@.log where log.position > at order by log.position limit batch) l) e
  left join lateral (select * from @schema@.message(e.message_id, size_limit) where e.is_wanted and e.spent <= budget offset 0) m on true
  order by e.position;
  raise sqlstate 'TW003';
exception when sqlstate 'TW003' then
  return;
end $$;

-- One row for each id, in order; all null where the message is gone.
create or replace function @schema@.load(at bigint, token bigint, ids bigint[], size_limit integer)
returns table (channel bytea, payload bytea, excluded bytea[])
language plpgsql stable @settings@ set timezone = 'UTC' as $$
begin
  perform @schema@.require_cursor(at, token);
  return query select m.* from unnest(ids) with ordinality wanted (id, n)
  left join lateral @schema@.message(wanted.id, size_limit) m on true order by wanted.n;
  raise sqlstate 'TW003';
exception when sqlstate 'TW003' then
  return;
end $$;

create or replace function @schema@.history_entries(at bigint, token bigint, hash bigint, after bigint, upto bigint, most bigint)
returns setof @schema@.log
language plpgsql stable as $$
begin
  perform @schema@.require_cursor(at, token);
  if after < @schema@.oldest_position() then
    raise sqlstate 'TW002' using message = format('the log no longer reaches back to position %s', after);
  end if;
  return query select * from @schema@.log
  where channel_hash = hash and (channel_hash, position) > (hash, after) and (channel_hash, position) <= (hash, upto)
  order by channel_hash, position limit most;
end $$;

create or replace function @schema@.measure_page(
  at bigint, token bigint, hash bigint, after bigint, upto bigint, most bigint, out messages bigint, out bytes bigint, out reached bigint)
language plpgsql stable @settings@ as $$
begin
  select count(*), coalesce(sum(size), 0), coalesce(max(position), after) into messages, bytes, reached
  from @schema@.history_entries(at, token, hash, after, upto, most);
end $$;

-- Relays of 0.1.0 call this.
create or replace function @schema@.measure_history(
  at bigint, token bigint, hash bigint, after bigint, upto bigint, most bigint, out messages bigint, out bytes bigint)
language sql stable as $$
  select messages, bytes from @schema@.measure_page(at, token, hash, after, upto, most)
$$;

-- A channel's first messages after a position: at most most, and none past the one that spends the budget.
create or replace function @schema@.history(
  at bigint, token bigint, hash bigint, after bigint, upto bigint, most bigint, budget bigint, size_limit integer)
returns table ("position" bigint, epoch bigint, message_id bigint, size integer, channel bytea, payload bytea, excluded bytea[])
language plpgsql stable @settings@ set timezone = 'UTC' as $$
begin
  return query select e.position, e.epoch, e.message_id, e.size, m.*
  from (
    select h.*, sum(h.size) over (order by h.position) - h.size spent
    from @schema@.history_entries(at, token, hash, after, upto, most) h) e
  left join lateral @schema@.message(e.message_id, size_limit) m on true
  where e.spent < budget order by e.position;
  raise sqlstate 'TW003';
exception when sqlstate 'TW003' then
  return;
end $$;

-- The messages of each span that has no more than most of them and budget bytes, numbered by span.
-- Such a span with no message has one row of nulls. Other spans have no row.
create or replace function @schema@.short_histories(
  at bigint, token bigint, hashes bigint[], afters bigint[], uptos bigint[], most bigint, budget bigint, size_limit integer)
returns table (n bigint, "position" bigint, epoch bigint, message_id bigint, size integer, channel bytea, payload bytea, excluded bytea[])
language plpgsql stable @settings@ as $$
declare
  oldest bigint := @schema@.oldest_position();
begin
  return query select short.n, h.*
  from (
    select span.*, measured.messages
    from (select * from unnest(hashes, afters, uptos) with ordinality asked (hash, after, upto, n) where after >= oldest offset 0) span,
      @schema@.measure_page(at, token, span.hash, span.after, span.upto, most + 1) measured
    where measured.messages <= most and measured.bytes < budget offset 0) short
  left join lateral (
    select * from @schema@.history(at, token, short.hash, short.after, short.upto, most, budget, size_limit) where short.messages > 0 offset 0) h on true
  order by short.n, h.position;
end $$;

-- Where each replay starts: at its cursor or, given a time, just before it. Null where the log cannot say.
create or replace function @schema@.locate(positions bigint[], epochs bigint[], times timestamptz[], retention interval)
returns table ("position" bigint, epoch bigint)
language plpgsql stable @settings@ as $$
declare
  oldest bigint := @schema@.oldest_position();
begin
  return query select entry.position, entry.epoch
  from unnest(positions, epochs, times) with ordinality wanted (at, token, since, n)
  left join lateral (
    select * from @schema@.anchor_at(case
      when wanted.since is null then case when @schema@.is_valid_cursor(wanted.at, wanted.token) then wanted.at end
      else coalesce(
        @schema@.position_before(wanted.since),
        -- A log that was never trimmed has all there is.
        case when oldest = 1 and wanted.since >= now() - retention then 1 end) end) a
    where a.position >= oldest and (wanted.since is not null or (a.position, a.epoch) = (wanted.at, wanted.token))
    offset 0) entry on true
  order by wanted.n;
end $$;

-- The latest control entries for each address after a position, with the cursor that stood before each.
-- Only the start of each body is read, so that the size of an answer is not up to clients.
create or replace function @schema@.controls_for(addresses bytea[], afters bigint[], most integer)
returns table (n bigint, kind text, body bytea, anchor bigint, anchor_epoch bigint)
language plpgsql stable @settings@ as $$
begin
  return query select wanted.n, c.kind, substr(c.body, 1, 16), c.anchor,
    coalesce((select a.epoch from @schema@.log a where a.position = c.anchor), 0)
  from unnest(addresses, afters) with ordinality wanted (address, after, n),
  lateral (
    select * from @schema@.log l where l.kind is not null and l.address = wanted.address and l.position > wanted.after
    order by l.address desc, l.position desc limit most) c
  order by wanted.n, c.position;
end $$;
