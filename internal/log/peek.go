package log

import "context"

// Peeker tells whether an advance is needed, for much less than one costs. Only an advance notices a replaced table.
type Peeker struct {
	Log *Log

	head     Cursor
	snapshot string
	// still is true once two peeks in a row have found nothing, in the same snapshot.
	still bool
}

// Peek returns the head, and whether an advance might find a row.
func (p *Peeker) Peek(ctx context.Context) (head Cursor, pending bool, err error) {
	var snapshot string
	// While no transaction on the server ends, no table can have changed, and none need be read.
	if p.still {
		err := p.Log.db.Pool().QueryRow(ctx, `select pg_current_snapshot()`).Scan(&snapshot)
		if p.still = err == nil && snapshot == p.snapshot; p.still || err != nil {
			return p.head, false, err
		}
	}
	err = p.Log.db.Transact(ctx, p.Log.sql(`select *, pg_current_snapshot() from tidewire.peek()`), nil,
		&p.head.Position, &p.head.Epoch, &pending, &snapshot)
	p.still, p.snapshot = err == nil && !pending && snapshot == p.snapshot, snapshot
	return p.head, pending, err
}
