-- Solid Cable's table, so that a Rails app can adopt it later.
create table @messages@ (
  id           bigserial primary key,
  channel      bytea not null,
  payload      bytea not null,
  created_at   timestamp(6) not null,
  channel_hash bigint not null
);
create index "index_@table@_on_channel" on @messages@ (channel);
create index "index_@table@_on_channel_hash" on @messages@ (channel_hash);
create index "index_@table@_on_created_at" on @messages@ (created_at);
