-- Notes what is there before an upgrade, for extend_grants.sql.
select set_config('tidewire.earlier_objects', array(
  select oid from pg_class where relnamespace = '@schema@'::regnamespace union all
  select oid from pg_proc where pronamespace = '@schema@'::regnamespace)::text, true);
