package mysql

import (
	"context"
	"math"
	"slices"

	"github.com/tidewire/tidewire/internal/store/sqlstore"
)

// gapsPerStatement is far below the number of ranges at which the optimizers give up and scan the table.
const gapsPerStatement = 500

// byID is the messages table, for a query that must cost no more than the rows that it asks for.
func (d *dialect) byID() string { return d.messages + ` force index (primary)` }

func (d *dialect) Find(ctx context.Context, search sqlstore.Search) (sqlstore.Found, error) {
	if len(search.State) == 0 {
		return d.startAfresh(ctx, search.Most)
	}
	before, err := decodeState(search.State)
	if err != nil {
		return sqlstore.Found{}, err
	}
	r := review{dialect: d, state: before, now: d.Now()}
	if err := r.run(ctx, search.LateCommitWindow); err != nil {
		return sqlstore.Found{}, err
	}
	rows, err := d.readCommitted(ctx, append(slices.Clip(r.Open), gap{r.Last.ID + 1, math.MaxInt64}), search.Most)
	if err != nil {
		return sqlstore.Found{}, err
	}
	// New rows replace the witness, so it must be asked first. Asking after the read shows that they are the same table's.
	if len(rows) > 0 || search.Thorough {
		if same, err := d.continues(ctx, d.pool, before); err != nil {
			return sqlstore.Found{}, err
		} else if !same {
			return d.startAfresh(ctx, search.Most)
		}
	}

	found := sqlstore.Found{More: len(rows) == search.Most}
	seen := make([]witness, len(rows))
	for n, row := range rows {
		seen[n] = row.witness
		found.Rows = append(found.Rows, sqlstore.Row{ID: row.ID, Channel: row.channel, Size: row.size})
	}
	r.take(seen)
	if found.State = r.encode(); len(r.removed)+len(r.added) > 0 {
		found.Save = r.save
	}
	return found, nil
}

type row struct {
	witness
	channel []byte
	size    int
}

// readCommitted returns the first rows in some gaps, in order of id.
//
// Each statement has a later snapshot than the one before, so they go from the highest ids down. A row is then never
// found without those that must precede it: they have lower ids, and committed no later.
func (d *dialect) readCommitted(ctx context.Context, gaps []gap, most int) (rows []row, err error) {
	for _, some := range slices.Backward(slices.Collect(slices.Chunk(gaps, gapsPerStatement))) {
		lower, err := sqlstore.Collect(ctx, d.pool,
			`select `+witnessColumns+`, channel, coalesce(octet_length(payload), 0) from `+d.byID()+` where `+matching(some)+` order by id limit ?`,
			[]any{most}, func(r *row) []any { return append(r.fields(), &r.channel, &r.size) })
		if err != nil {
			return nil, err
		}
		rows = append(lower, rows...)
		rows = rows[:min(len(rows), most)]
	}
	return rows, nil
}

// sortOut separates the gaps in which a row has been written, committed or not, from those that are empty.
func (d *dialect) sortOut(ctx context.Context, gaps []gap) (written, empty []gap, err error) {
	for some := range slices.Chunk(gaps, gapsPerStatement) {
		var ids []int64
		if err := d.pool.transact(ctx, "read uncommitted", idleSeconds, func(q sqlstore.Querier) (err error) {
			ids, err = sqlstore.Collect(ctx, q, `select id from `+d.byID()+` where `+matching(some)+` order by id`, nil,
				func(id *int64) []any { return []any{id} })
			return err
		}); err != nil {
			return nil, nil, err
		}
		for _, g := range some {
			if n, _ := slices.BinarySearch(ids, g[0]); n < len(ids) && ids[n] <= g[1] {
				written = append(written, g)
			} else {
				empty = append(empty, g)
			}
		}
	}
	return written, empty, nil
}

// startAfresh passes over the rows that are in the table, and keeps the gaps among them that an open transaction may fill.
func (d *dialect) startAfresh(ctx context.Context, page int) (sqlstore.Found, error) {
	var s state
	for full := true; full; {
		rows, err := sqlstore.Collect(ctx, d.pool, `select `+witnessColumns+` from `+d.byID()+` where id > ? order by id limit ?`,
			[]any{s.Last.ID, page}, (*witness).fields)
		// A large table may have very many gaps. One that a whole page of rows has followed is kept only if it holds a row.
		if full = len(rows) == page; full && err == nil {
			s.Open, _, err = d.sortOut(ctx, s.Open)
		}
		if err != nil {
			return sqlstore.Found{}, err
		}
		s.take(rows)
	}
	return sqlstore.Found{Afresh: true, OldRows: s.Last.ID, State: s.encode(), Save: func(ctx context.Context, q sqlstore.Querier) error {
		_, err := q.ExecContext(ctx, `delete from `+d.parked)
		return err
	}}, nil
}

func (d *dialect) Continues(ctx context.Context, messages sqlstore.Querier, encoded []byte) (bool, error) {
	s, err := decodeState(encoded)
	if err != nil {
		return false, err
	}
	return d.continues(ctx, messages, s)
}

// continues goes by rows and by the counter, because no table's identity is shown to an app's user.
// In a transaction, reading the table keeps it from being replaced until the end.
func (d *dialect) continues(ctx context.Context, q sqlstore.Querier, s state) (bool, error) {
	rows, err := sqlstore.Collect(ctx, q, `select `+witnessColumns+` from `+d.byID()+` where id in (?, ?)`, []any{s.First.ID, s.Last.ID}, (*witness).fields)
	switch {
	case err != nil:
		return false, err
	case slices.ContainsFunc(rows, func(row witness) bool { return row.ID > 0 && row != s.First && row != s.Last }):
		return false, nil
	case slices.Contains(rows, s.Last):
		return true, nil
	}
	drawn, err := d.lastDrawn(ctx, q)
	return drawn >= s.Last.ID, err
}

// Gaps leaves out the parked ones, which almost never fill.
func (d *dialect) Gaps(_ context.Context, encoded []byte) (open, lowest int64, err error) {
	s, err := decodeState(encoded)
	if len(s.Open) > 0 {
		lowest = s.Open[0][0]
	}
	return int64(len(s.Open)), lowest, err
}
