package postgres

import "context"

// InTheWay reports whether a session is waiting to drop, rename or copy the database. Those commands lock it against
// new connections, and then give the others five seconds to leave.
func (s *Store) InTheWay(ctx context.Context) (waiting bool, err error) {
	err = s.read(ctx, `
		select exists (
		  select from pg_locks
		  where locktype = 'object' and classid = 'pg_database'::regclass and mode in ('AccessExclusiveLock', 'ShareLock')
		    and objid = (select oid from pg_database where datname = current_database()))`, nil, &waiting)
	return waiting, err
}
