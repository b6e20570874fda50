-- Relays seal the cursors that they give to clients with this key.
alter table @schema@.installation add column cursor_key uuid not null default gen_random_uuid();
