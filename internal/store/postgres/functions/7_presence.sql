-- Who is in a room. The database decides which join is a member's first and which leave its last.

create or replace function @schema@.announce_presence(rooms bytea[], events json[]) returns void
language sql as $$
  select @schema@.append_controls(array_agg('presence'::text), array_agg(room), array_agg(convert_to(event::text, 'UTF8')))
  from unnest(rooms, events) announced (room, event) having count(*) > 0
$$;

-- Applies changes in order. An action is join, leave, or linger: leave after the grace, unless the member is back.
create or replace function @schema@.change_presence(
  relay_id bigint, grace interval, actions text[], rooms bytea[], members text[], seats bigint[], infos json[]) returns void
language plpgsql @settings@ as $$
declare
  change record;
  was_present boolean;
  changed_rooms bytea[];
  events json[];
begin
  perform @schema@.lock_log();
  for change in select * from unnest(actions, rooms, members, seats, infos) c (action, room, member, seat, info) loop
    if change.action = 'linger' then
      update @schema@.presence set leaves_at = clock_timestamp() + grace
      where (room, member, seat) = (change.room, change.member, change.seat);
      continue;
    end if;
    -- Nothing would expire the seat of a relay that is not on record. Its next heartbeat has it join again.
    continue when change.action = 'join' and not exists (select from @schema@.relays where id = relay_id);
    was_present := exists (select from @schema@.presence where (room, member) = (change.room, change.member));
    -- Lingering seats have served their purpose once the member is back.
    delete from @schema@.presence where (room, member) = (change.room, change.member)
      and (seat = change.seat or change.action = 'join' and leaves_at is not null);
    if change.action = 'join' then
      insert into @schema@.presence values (change.room, change.member, change.seat, relay_id, change.info);
    end if;
    if was_present <> exists (select from @schema@.presence where (room, member) = (change.room, change.member)) then
      changed_rooms := changed_rooms || change.room;
      events := events || case when was_present then json_build_object('type', 'leave', 'id', change.member)
        else json_build_object('type', 'join', 'id', change.member, 'info', change.info) end;
    end if;
  end loop;
  perform @schema@.announce_presence(changed_rooms, events);
end $$;

-- Removes seats whose grace has run out, and those of relays that have not been heard from for as long.
-- A time too far in the future was written while the clock was ahead, and counts as past.
create or replace function @schema@.expire_presence(grace interval, batch integer) returns integer
language plpgsql @settings@ as $$
declare
  far_ahead timestamptz := now() + 2 * grace;
  silent bigint[] := array(select id from @schema@.relays where seen_at not between now() - grace and far_ahead);
  expired @schema@.presence[];
begin
  if cardinality(silent) = 0 and not exists (select from @schema@.presence where leaves_at < now())
    and not exists (select from @schema@.presence where leaves_at > far_ahead) then
    return 0;
  end if;
  perform @schema@.lock_log();
  -- Locked, so that a relay that returns now finds itself either untouched or gone.
  silent := array(select id from @schema@.relays where seen_at not between now() - grace and far_ahead for update skip locked);
  with deleted as (
    delete from @schema@.presence p where ctid = any (array(
      (select ctid from @schema@.presence where leaves_at < now() limit batch) union all
      (select ctid from @schema@.presence where leaves_at > far_ahead limit batch) union all
      (select ctid from @schema@.presence where relay = any (silent) and leaves_at is null limit batch)))
    returning p)
  select array_agg(p) into expired from deleted;
  delete from @schema@.relays r where id = any (silent)
    and not exists (select from @schema@.presence where relay = r.id and leaves_at is null);

  perform @schema@.announce_presence(array_agg(room), array_agg(json_build_object('type', 'leave', 'id', member)))
  from (select distinct room, member from unnest(expired)) gone
  where not exists (select from @schema@.presence p where (p.room, p.member) = (gone.room, gone.member) offset 0);
  return coalesce(cardinality(expired), 0);
end $$;

-- Says that a relay is alive. False means that it had been given up, and its seats may be gone.
create or replace function @schema@.heartbeat(relay_id bigint, grace interval, about json) returns boolean
language plpgsql @settings@ as $$
declare
  last_seen timestamptz;
begin
  select seen_at into last_seen from @schema@.relays where id = relay_id for update;
  insert into @schema@.relays values (relay_id, clock_timestamp(), about)
  on conflict (id) do update set seen_at = excluded.seen_at, description = excluded.description;
  perform @schema@.record_retention(coalesce(about ->> 'cluster', 'relay ' || relay_id),
    make_interval(secs => (about ->> 'retentionSeconds')::float8), greatest(now(), (about ->> 'at')::timestamptz));
  return coalesce(last_seen >= clock_timestamp() - grace, false);
end $$;

create or replace function @schema@.room_members(wanted bytea, most integer) returns json
language plpgsql stable @settings@ as $$
begin
  return (
    select json_build_object('type', 'info', 'total', count(*),
      'records', coalesce(json_agg(json_build_object('id', member, 'info', info)) filter (where n <= most), '[]'))
    from (
      select member, info, row_number() over () n
      from (select distinct on (member) member, info from @schema@.presence where room = wanted order by member) members) numbered);
end $$;
