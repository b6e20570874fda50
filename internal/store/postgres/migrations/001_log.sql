-- One row: the last migration, and the table that the functions were written for.
create table @schema@.installation (
  version         integer not null,
  messages_schema text not null,
  messages_table  text not null
);

-- The messages table's rows in the order that they became visible, and the bus between relays.
-- An entry is a message (message_id), a control entry (kind), or a bare mark that only carries a cursor.
create table @schema@.log (
  position     bigint primary key,
  epoch        bigint not null, -- the random token of the append that wrote it
  appended_at  timestamptz not null,
  channel_hash bigint,
  message_id   bigint,
  size         integer, -- of the payload, so that a reader can bound what it loads
  anchor       bigint,  -- control entries are short-lived: the last other entry carries the cursor
  kind         text,
  address      bytea,
  body         bytea
);
create index log_by_channel on @schema@.log (channel_hash, position) where channel_hash is not null;
create index log_by_address on @schema@.log (address, position) where kind is not null;
create index log_controls on @schema@.log (position) where kind is not null;

-- Where the log last started afresh. Earlier entries point at a table or at ids that are gone.
create table @schema@.origin (
  position bigint primary key,
  old_ids  int8multirange not null -- rows that were already there, which no entry names
);

-- An open transaction, and the ids among which it may yet commit a row.
create type @schema@.holder as (xid xid8, span int8range);

-- Append-only, so that an old snapshot elsewhere cannot make the latest one slow to find.
create table @schema@.checkpoints (
  serial   bigint primary key,
  source   oid[] not null,          -- table, sequence and the sequence's file
  drawn    bigint not null,         -- the sequence's value
  high     bigint not null,         -- the highest id seen
  gaps     int8multirange not null, -- unseen ids below it, which every advance reads again
  cut      bigint not null,         -- the next proof covers the gaps up to this id,
  cut_at   timestamptz not null,    -- a lateCommitWindow after this time
  suspects text[],                  -- the transactions that a proof under way still waits for
  holders  @schema@.holder[] not null,
  witness  numeric                  -- created_at of the row at high, to notice another row taking its id
);

-- Gaps that only a holder can fill. They are read again when it ends, not on every advance.
create table @schema@.parked (ids int8range not null);
create index on @schema@.parked using gist (ids);

-- Expired rows that someone else had locked when their entries were trimmed.
create table @schema@.leftovers (message_id bigint primary key);

create table @schema@.idempotency_keys (
  digest     bytea primary key,
  created_at timestamptz not null
);
create index on @schema@.idempotency_keys (created_at);

-- The time tells a row from an earlier one that had its id.
create table @schema@.exclusions (
  created_at timestamptz,
  message_id bigint,
  addresses  bytea[] not null,
  primary key (created_at, message_id)
);

create table @schema@.consumers (
  name       text primary key,
  channels   text[],
  position   bigint not null,
  epoch      bigint not null,
  created_in xid8 not null
);

create table @schema@.relays (
  id          bigint primary key,
  seen_at     timestamptz not null,
  description json not null
);

-- One row for each subscription that has joined a room; a member with two tabs has two.
create table @schema@.presence (
  room      bytea,
  member    text,
  seat      bigint,
  relay     bigint not null,
  info      json,
  leaves_at timestamptz,
  primary key (room, member, seat)
);
create index on @schema@.presence (relay);
create index on @schema@.presence (leaves_at) where leaves_at is not null;
