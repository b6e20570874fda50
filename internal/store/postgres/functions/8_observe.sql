-- What /status says about the state that all relays share.
create or replace function @schema@.observe(retention interval, alive_within interval) returns json
language plpgsql @settings@ as $$
declare
  point @schema@.checkpoints := @schema@.last_checkpoint();
  open_publishers json;
begin
  -- pg_locks is dear, and has nothing to say while every id drawn is accounted for.
  if point.drawn > point.high or not isempty(point.gaps) or cardinality(point.holders) > 0 then
    select json_agg(json_build_object(
      'transaction', p.virtual_xid, 'pid', p.pid, 'prepared', x.gid, 'user', coalesce(a.usename, x.owner),
      'application', a.application_name, 'openSeconds', extract(epoch from now() - coalesce(a.xact_start, x.prepared))))
    into open_publishers
    from @schema@.publishers(point.source[2]) p
    left join pg_stat_activity a on a.pid = p.pid
    left join pg_prepared_xacts x on x.transaction = p.xid::xid;
  end if;
  return json_build_object(
    'head', (select position from @schema@.log order by position desc limit 1),
    'openGaps', (select count(*) from unnest(point.gaps)) + (
      select coalesce(sum(gap_count), 0) from (
        select gap_count from @schema@.parked where ids && (select range_merge(range_agg(span)) from unnest(point.holders)) limit 100000) p),
    'lowestGap', least(lower(point.gaps), (select min(lower(span)) from unnest(point.holders))),
    'openPublishers', open_publishers,
    'consumers', (
      select json_agg(json_build_object(
        'name', name, 'position', c.position, 'behind', behind, 'lagSeconds', extract(epoch from lag),
        'holdsRetention', valid and lag > retention, 'valid', valid))
      from (select * from @schema@.list_consumers() order by valid, lag desc, name limit 100) c),
    'relays', (
      select json_agg(description order by description ->> 'replica') from @schema@.relays where seen_at > now() - alive_within));
end $$;
