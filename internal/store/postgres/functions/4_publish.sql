-- Publishes in the caller's transaction and returns the row's id, or null if the key was used on this channel before.
create or replace function @schema@.publish(
  channel text, payload json, idempotency_key text default null, exclude text[] default null) returns bigint
language plpgsql set timezone = 'UTC' as $$
declare
  name bytea := convert_to(channel, 'UTF8');
  moment timestamptz := clock_timestamp();
  published bigint;
begin
  if name is null or octet_length(name) not between 1 and 1024 then
    raise invalid_parameter_value using message = 'channel must be 1 to 1024 bytes of text';
  elsif payload is null then
    raise invalid_parameter_value using message = 'payload is NULL; a JSON null is written ''null''';
  elsif cardinality(exclude) > 1000 then
    raise invalid_parameter_value using message = 'exclude takes at most 1000 connections';
  end if;

  if idempotency_key <> '' then
    insert into @schema@.idempotency_keys values (sha256(sha256(name) || convert_to(idempotency_key, 'UTF8')), moment)
    on conflict do nothing;
    if not found then
      return null;
    end if;
  end if;

  insert into @messages@ (channel, payload, channel_hash, created_at @updated_at_column@)
  values (name, convert_to(publish.payload::text, 'UTF8'), @schema@.channel_hash(name), moment @updated_at_value@)
  returning id into published;

  -- A uid is a bearer secret, so only its hash is kept.
  if cardinality(exclude) > 0 then
    insert into @schema@.exclusions values (moment::@created_at_type@, published, array(
      select substr(sha256(convert_to(uid, 'UTF8')), 1, 16) from unnest(exclude) uid where uid is not null));
  end if;
  return published;
end $$;

-- Publishes for callers who are then told that it is committed. Returns how many were not repeats of a key.
create or replace function @schema@.publish_all(channels text[], payloads bytea[], keys text[], excluded text[]) returns bigint
language plpgsql as $$
begin
  perform @schema@.commit_durably();
  -- Another transaction may hold one of the keys for as long as it likes, and the rest must not wait with it.
  if '' <> any (keys) then
    perform set_config('lock_timeout', '500ms', true);
  end if;
  return (
    select count(@schema@.publish(channel, convert_from(payload, 'UTF8')::json, key, array_remove(array[uid], '')))
    from unnest(channels, payloads, keys, excluded) batch (channel, payload, key, uid));
end $$;
