-- Running relays use an upgrade's new tables and functions at once, before anyone could grant them.
-- So each new table gets the privileges that relays has, and each new function those of advance.
do $$
declare
  earlier oid[] := current_setting('tidewire.earlier_objects');
  statement text;
begin
  for statement in
    select format('grant %s on %s to %s', acl.privilege_type, added.name, coalesce(nullif(acl.grantee, 0)::regrole::text, 'public'))
    from (
      select 'table ' || t.oid::regclass, coalesce(model.relacl, acldefault('r', model.relowner)) from pg_class t, pg_class model
      where model.oid = '@schema@.relays'::regclass and t.relnamespace = model.relnamespace and t.relkind = 'r' and t.oid <> all (earlier)
      union all
      select 'routine ' || f.oid::regprocedure, coalesce(model.proacl, acldefault('f', model.proowner)) from pg_proc f, pg_proc model
      where model.oid = '@schema@.advance(interval, integer)'::regprocedure and f.pronamespace = model.pronamespace and f.oid <> all (earlier)
    ) added (name, privileges), aclexplode(added.privileges) acl
  loop
    execute statement;
  end loop;
end $$;
