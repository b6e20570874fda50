-- Named cursors that move in the caller's transaction.

create or replace function @schema@.decode_message(id bigint, stored_channel bytea, stored_payload bytea, out channel text, out payload json)
language plpgsql as $$
begin
  channel := convert_from(stored_channel, 'UTF8');
  payload := convert_from(stored_payload, 'UTF8')::json;
exception when data_exception or statement_too_complex then
  raise warning 'message % is not JSON in UTF-8 and cannot be consumed', id;
end $$;

create or replace function @schema@.consume(name text, max integer, channels text[] default null)
returns table ("position" bigint, channel text, payload json)
language plpgsql @settings@ as $$
declare
  consumer @schema@.consumers;
  head @schema@.log;
  entry record;
  filter text[] := (select array_agg(distinct c order by c) from unnest(channels) c);
  hashes bigint[] := (select array_agg(@schema@.channel_hash(convert_to(c, 'UTF8'))) from unnest(filter) c);
  returned integer := 0;
  bytes bigint := 0;
  stopped_early boolean := false;
begin
  if name is null or octet_length(name) not between 1 and 255 then
    raise invalid_parameter_value using message = 'name must be 1 to 255 bytes of text';
  elsif max is null or max not between 1 and 100000 then
    raise invalid_parameter_value using message = 'max must be between 1 and 100000';
  elsif cardinality(channels) not between 1 and 1000 or array_position(channels, null) is not null then
    raise invalid_parameter_value using message = 'channels must be 1 to 1000 names, or NULL for all';
  end if;

  insert into @schema@.consumers
  select consume.name, filter, a.position, a.epoch, pg_current_xact_id() from @schema@.anchor_at(9223372036854775807) a
  where not exists (select from @schema@.consumers c where c.name = consume.name)
  on conflict do nothing;
  -- The row lock makes workers take turns, and each turn starts from what the last one committed.
  select * into consumer from @schema@.consumers c where c.name = consume.name for update;
  if not found then
    -- It was dropped while this worker waited. The next call starts it again.
    return;
  end if;
  -- Read before the cursor is checked, so that a restart of the log cannot lie between the two.
  select * into head from @schema@.anchor_at(9223372036854775807);
  if consumer.channels is distinct from filter then
    raise invalid_parameter_value using message = format(
      'consumer %L reads %s; pass the same channels, or use another name', name, coalesce(consumer.channels::text, 'all channels'));
  elsif consumer.created_in = pg_current_xact_id() then
    -- If this transaction rolled back, its messages would lie before the name's next start.
    return;
  elsif not @schema@.is_valid_cursor(consumer.position, consumer.epoch) then
    raise sqlstate 'TW002' using
      message = format('consumer %L is at position %s, which is no longer part of the log', name, consumer.position),
      hint = 'The database was restored or the messages table replaced. Redo the work from your own data, then call @schema_name@.drop_consumer.';
  end if;

  for entry in
    select l.position, l.epoch, l.channel_hash, l.message_id, m.channel, m.payload from @schema@.log l
    left join lateral (select s.channel, s.payload from @messages@ s where s.id = l.message_id limit 1) m on true
    where l.position > consumer.position and l.position <= head.position and l.message_id is not null
      and (hashes is null or l.channel_hash = any (hashes))
    order by l.position
  loop
    if entry.channel_hash is distinct from @schema@.channel_hash(entry.channel) then
      stopped_early := returned > 0;
      exit when stopped_early;
      raise sqlstate 'TW002' using
        message = format('consumer %L needs message %s, which someone else has deleted', name, entry.message_id),
        hint = 'Turn off the app''s own trimming. Redo the work from your own data, then call @schema_name@.drop_consumer.';
    end if;
    consumer.position := entry.position;
    consumer.epoch := entry.epoch;
    select entry.position, d.channel, d.payload into position, channel, payload
    from @schema@.decode_message(entry.message_id, entry.channel, entry.payload) d;
    continue when payload is null or channel <> all (filter);
    return next;
    returned := returned + 1;
    bytes := bytes + octet_length(entry.payload);
    stopped_early := returned = max or bytes >= 64 << 20;
    exit when stopped_early;
  end loop;

  -- Having read to the head, the cursor rests there, so that a quiet filter does not hold retention back.
  if not stopped_early then
    consumer.position := head.position;
    consumer.epoch := head.epoch;
  end if;
  update @schema@.consumers c set position = consumer.position, epoch = consumer.epoch
  where c.name = consume.name and c.position <> consumer.position;
end $$;

create or replace function @schema@.list_consumers()
returns table (name text, channels text[], "position" bigint, behind bigint, lag interval, valid boolean)
language plpgsql stable @settings@ as $$
declare
  head bigint := (select a.position from @schema@.anchor_at(9223372036854775807) a);
begin
  return query select c.name, c.channels, c.position, greatest(head - c.position, 0),
    -- The entries after a cursor that is no longer valid may be a long run of deleted ones.
    coalesce(case when checked.valid then now() - (
      select l.appended_at from @schema@.log l where l.position > c.position and l.position <= head and l.message_id is not null
      order by l.position limit 1) end, '0'),
    checked.valid
  from @schema@.consumers c, @schema@.is_valid_cursor(c.position, c.epoch) checked (valid) order by c.name;
end $$;

create or replace function @schema@.drop_consumer(name text) returns boolean
language plpgsql as $$
begin
  delete from @schema@.consumers c where c.name = drop_consumer.name;
  return found;
end $$;
