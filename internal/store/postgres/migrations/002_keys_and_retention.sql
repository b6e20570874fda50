-- Only installation and parked are altered. An open consumer locks neither, so it cannot hold this migration up.

-- Relays seal the cursors that they give to clients with this key.
alter table @schema@.installation add column cursor_key uuid not null default gen_random_uuid();

-- A row may now stand for several gaps. ids then spans them all, and gaps lists them.
alter table @schema@.parked add column gaps int8multirange, add column gap_count integer not null default 1;

-- These two have no primary key, and a publication refuses updates and deletes on a table with no replica identity.
alter table @schema@.installation replica identity full;
alter table @schema@.parked replica identity full;

-- The retention that each cluster has asked for. A row outlasts its relays until their history has expired.
create table @schema@.retentions (
  cluster     text primary key,
  retention   interval not null,
  holds_until timestamptz not null
);
insert into @schema@.retentions
select 'relay ' || id, retention, seen_at + retention
from @schema@.relays, make_interval(secs => (description ->> 'retentionSeconds')::float8) retention where retention is not null;

-- How far trimming has come in each table. Deleted rows stay in the indexes while an old snapshot is open,
-- so scans start here and not at the beginning. Each change is a new row, as with checkpoints.
create table @schema@.trim_progress (
  serial           bigint primary key,
  oldest           bigint not null,      -- the log has no entry before this position,
  entries_from     bigint not null,      -- and none between its first entry and this one
  controls_from    bigint not null,
  checkpoints_from bigint not null,
  leftovers_from   bigint not null,
  keys_from        timestamptz not null,
  exclusions_from  timestamptz not null,
  old_rows         int8range             -- where rows from before the origin may remain; null until it is known
);

drop function if exists @schema@.trim_log(timestamptz, integer), @schema@.trim_old_rows(timestamptz, integer),
  @schema@.trim_bookkeeping(timestamptz, timestamptz, integer);
