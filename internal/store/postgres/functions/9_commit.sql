-- How relays write. Each procedure commits by itself, so the server never waits for the relay while it holds a lock.
-- Even a COMMIT that is sent together with its statement can be cut off on the way.

-- An advance needs a new snapshot for each statement, and even a read at SERIALIZABLE can make an app's transaction fail.
create or replace procedure @schema@.use_read_committed()
language plpgsql as $$
begin
  if current_setting('transaction_isolation') <> 'read committed' then
    commit;
    set transaction isolation level read committed;
  end if;
end $$;

create or replace procedure @schema@.commit_advance(
  late_commit_window interval, batch integer, relay_time timestamptz, was_ahead interval,
  out head bigint, out head_epoch bigint, out more boolean, out server_time timestamptz)
language plpgsql as $$
declare
  correcting boolean;
begin
  call @schema@.use_read_committed();
  -- This holds a lock on the messages table while it waits for others, and a frozen relay would never cancel it.
  perform set_config('lock_timeout', '2s', true), set_config('tidewire.relay_time', extract(epoch from relay_time)::text, true);
  correcting := @schema@.correct_times(relay_time, was_ahead, batch);
  select a.head, a.head_epoch, a.more or correcting, clock_timestamp() into head, head_epoch, more, server_time
  from @schema@.advance(late_commit_window, batch) a;
  -- The chain keeps READ COMMITTED for whatever the caller does next.
  commit and chain;
end $$;

-- Advances, unless a peek finds no need. In that case it returns the peek's snapshot.
create or replace procedure @schema@.commit_poll(
  thorough boolean, late_commit_window interval, batch integer, relay_time timestamptz, was_ahead interval,
  out snapshot text, out more boolean, out server_time timestamptz)
language plpgsql as $$
declare
  head bigint;
  head_epoch bigint;
begin
  call @schema@.use_read_committed();
  if not thorough then
    select pg_current_snapshot() into snapshot from @schema@.peek() where not pending;
  end if;
  if snapshot is null then
    call @schema@.commit_advance(late_commit_window, batch, relay_time, was_ahead, head, head_epoch, more, server_time);
  end if;
end $$;

create or replace procedure @schema@.commit_trim(
  relay_time timestamptz, retention interval, control_retention interval, batch integer,
  out trimmed integer, out more boolean, out obstacle text)
language plpgsql as $$
begin
  call @schema@.use_read_committed();
  perform set_config('lock_timeout', '2s', true);
  -- A message has expired only if both clocks say so, since either may be ahead.
  select * into trimmed, more, obstacle from @schema@.trim_at(least(now(), relay_time), retention, control_retention, batch);
  commit;
end $$;

create or replace procedure @schema@.commit_publish_all(channels text[], payloads bytea[], keys text[], excluded text[], out published bigint)
language plpgsql as $$
begin
  call @schema@.use_read_committed();
  published := @schema@.publish_all(channels, payloads, keys, excluded);
  commit;
end $$;

create or replace procedure @schema@.commit_append_controls(kinds text[], addresses bytea[], bodies bytea[])
language plpgsql as $$
begin
  call @schema@.use_read_committed();
  perform @schema@.append_controls(kinds, addresses, bodies);
  commit;
end $$;

create or replace procedure @schema@.commit_change_presence(
  relay_id bigint, grace interval, actions text[], rooms bytea[], members text[], seats bigint[], infos json[])
language plpgsql as $$
begin
  call @schema@.use_read_committed();
  perform @schema@.change_presence(relay_id, grace, actions, rooms, members, seats, infos);
  commit;
end $$;

create or replace procedure @schema@.commit_expire_presence(grace interval, batch integer, out more boolean)
language plpgsql as $$
begin
  call @schema@.use_read_committed();
  more := @schema@.expire_presence(grace, batch) >= batch;
  commit;
end $$;

create or replace procedure @schema@.commit_heartbeat(relay_id bigint, grace interval, about json, out known boolean)
language plpgsql as $$
begin
  call @schema@.use_read_committed();
  known := @schema@.heartbeat(relay_id, grace, about);
  commit;
end $$;
