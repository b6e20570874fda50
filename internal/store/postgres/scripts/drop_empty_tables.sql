-- Rails' schema.rb recreates some of the tables, without their types and functions. They are made again, whole.
do $$
declare
  copied regclass;
  used boolean;
begin
  for copied in select oid from pg_class where relnamespace = '@schema@'::regnamespace and relname = any (@own_tables@) loop
    execute format('select exists (table %s)', copied) into used;
    if used then
      raise exception 'table % has rows, but the rest of its schema is missing: finish the restore, or drop the schema', copied;
    end if;
    execute format('drop table %s', copied);
  end loop;
end $$;
