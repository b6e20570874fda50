-- MySQL commits each of these statements by itself, so each must be safe to repeat. It cannot repeat CREATE INDEX,
-- which is why indexes are written as unique constraints. Times are microseconds since 1970.

-- One row, which a migration writes last.
create table if not exists @installation@ (
  id             @integer@ not null primary key,
  version        @integer@ not null,
  messages_table @blob@ not null,
  cursor_key     @key@ not null
) @options@;

-- One row, which every writer of these tables locks first.
create table if not exists @head@ (
  id            @integer@ not null primary key,
  position      @integer@ not null,           -- these four describe the last entry
  epoch         @integer@ not null default 0,
  anchor        @integer@ not null default 0,
  appended_at   @integer@ not null default 0,
  origin        @integer@ not null default 0, -- where the log last started afresh,
  origin_at     @integer@ not null default 0, -- when,
  old_rows      @integer@ not null default 0, -- and the highest id that was there already
  oldest        @integer@ not null default 0, -- the first position that a cursor may have
  controls_from @integer@ not null default 0, -- earlier control entries have been trimmed
  revision      @integer@ not null default 0, -- a random token, which changes with the state
  unfinished    @integer@ not null default 0, -- 1 if the search that gave the state stopped early
  state         @blob@
) @options@;

-- An entry is a message (message_id), a control entry (kind), or a bare mark that only carries a cursor.
create table if not exists @log@ (
  position     @integer@ not null primary key,
  epoch        @integer@ not null, -- the random token of the append that wrote it
  appended_at  @integer@ not null,
  channel_hash @integer@,
  message_id   @integer@,
  size         @integer@,          -- of the payload, so that a reader can bound what it loads
  anchor       @integer@,          -- control entries are short-lived: the last other entry carries the cursor
  kind         @key@,
  address      @key@,
  body         @blob@,
  unique (channel_hash, position),
  unique (address, position),
  unique (appended_at, position)
) @options@;

create table if not exists @relays@ (
  id          @integer@ not null primary key,
  seen_at     @integer@ not null,
  retention   @integer@ not null,
  description @blob@ not null
) @options@;

-- The retention that each cluster has asked for. A row outlasts its relays until their history has expired.
create table if not exists @retentions@ (
  cluster_digest @key@ not null primary key,
  retention      @integer@ not null,
  holds_until    @integer@ not null
) @options@;

-- One row for each subscription that has joined a room. A member with two tabs has two.
create table if not exists @presence@ (
  seat          @integer@ not null primary key,
  room          @key@ not null,
  member_id     @blob@ not null,
  member_digest @key@ not null,     -- of the room and the member
  relay_id      @integer@ not null,
  info          @blob@,
  leaves_at     @integer@ not null, -- 0 unless the seat is lingering
  unique (member_digest, seat),
  unique (room, member_digest, seat),
  unique (relay_id, seat),
  unique (leaves_at, seat)
) @options@;
