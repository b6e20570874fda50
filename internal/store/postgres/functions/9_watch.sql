-- One relay at a time has the server look for messages, and tell all relays. docs/log.md says why.

-- A watch must end well before a limit on statements would cancel it, or log it as slow.
create or replace function @schema@.watch_lease() returns interval
language sql stable as $$
  select least('1 second', min(allowed) filter (where allowed > '0')) from unnest(array[
    current_setting('statement_timeout')::interval * 0.5, current_setting('transaction_timeout', true)::interval * 0.5,
    current_setting('log_min_duration_statement')::interval * 0.8]) allowed
$$;

-- Advances and notifies for one lease, which needs nothing more from the relay that called.
--
-- A round is a look that finds something. Each books one polling_interval, and at most three may be booked ahead.
-- So a lone message leaves at once, while a flood makes no more rounds than polling would.
-- booked_until carries that from one call to the next. It comes back null if this call did not watch.
create or replace procedure @schema@.watch(
  channel text, polling_interval interval, late_commit_window interval, batch integer, relay_time timestamptz, was_ahead interval,
  inout booked_until timestamptz)
language plpgsql as $$
declare
  lock_key integer := '@schema@.log'::regclass::oid::integer;
  began timestamptz := clock_timestamp();
  ends timestamptz := began + @schema@.watch_lease();
  moment timestamptz := began;
  seen text;
  head bigint;
  head_epoch bigint;
  pending boolean;
  more boolean;
  server_time timestamptz;
  told text;
  pause interval;
begin
  call @schema@.use_read_committed();
  if ends < began + '50 ms' or not pg_try_advisory_lock(lock_key, 3) then
    booked_until := null;
    return;
  end if;
  loop
    pause := '1 ms';
    more := false;
    if pg_current_snapshot()::text is distinct from seen then
      select pg_current_snapshot(), p.* into seen, head, head_epoch, pending from @schema@.peek() p;
      -- On a busy server every look is a peek, and this keeps them to a twentieth of a core.
      pause := greatest(pause, 19 * (clock_timestamp() - moment));
      if pending then
        call @schema@.commit_advance(late_commit_window, batch, relay_time + (moment - began), was_ahead, head, head_epoch, more, server_time);
      end if;
      if pending or told <> head || ' ' || head_epoch then
        booked_until := least(greatest(booked_until, moment) + polling_interval, moment + 4 * polling_interval);
      end if;
      -- Every commit that notifies takes one lock. This one has nothing to flush while it holds it.
      if told is distinct from head || ' ' || head_epoch then
        told := head || ' ' || head_epoch;
        perform pg_notify(channel, concat_ws(' ', told, extract(epoch from ends - clock_timestamp()), extract(epoch from polling_interval)));
      end if;
      commit and chain;
    end if;
    exit when moment >= ends;

    -- Looks grow rarer as the last round recedes, until they are a polling_interval apart.
    pause := greatest(pause, (moment - booked_until) / 1000, booked_until - 3 * polling_interval - clock_timestamp());
    if not more then
      perform pg_sleep(extract(epoch from least(pause, least(moment + polling_interval, ends) - clock_timestamp())));
    end if;
    moment := clock_timestamp();
    -- The clock has been set, or the server has stalled. Either way, relay_time is no longer known.
    exit when moment not between began and ends + '1 second';
  end loop;
  perform pg_advisory_unlock(lock_key, 3);
end $$;
