-- These are in the database of the messages table, so that they commit together with a message.

create table if not exists @idempotency_keys@ (
  digest     @key@ not null primary key,
  created_at @integer@ not null,
  unique (created_at, digest)
) @options@;

-- The time tells a row from an earlier one that had its id.
create table if not exists @exclusions@ (
  message_id @integer@ not null primary key,
  created_at datetime(6) not null,
  address    @key@ not null,
  unique (created_at, message_id)
) @options@;
