package mysql

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/tidewire/tidewire/internal/store/sqlstore"
)

const (
	// shortestWindow is far longer than a busy server takes between handing out an id and writing its row.
	shortestWindow = time.Second
	// parkedSeconds is the age after which a gap is looked at for the last time.
	parkedSeconds = 24 * 60 * 60
	// bundlesPerReview bounds what one search spends on parked gaps. The next search takes up the rest.
	bundlesPerReview = 16
)

const parkedColumns = ` (
	first_id bigint not null primary key, gaps longblob not null, parked_at bigint not null, due_at bigint not null, index (due_at)) `

// bundle is a row of the table parked: gaps that were parked together, as JSON. Its times are seconds since 1970.
type bundle struct {
	firstID         int64
	gaps            []byte
	parkedAt, dueAt int64
}

func (b *bundle) fields() []any { return []any{&b.firstID, &b.gaps, &b.parkedAt, &b.dueAt} }

// review moves gaps between the state, where every search reads them, and the table parked, where none does.
// When it is due, every relay's search includes it, so a quicker search cannot keep it from being saved.
type review struct {
	*dialect
	state
	now            time.Time
	removed, added []bundle
}

func (r *review) run(ctx context.Context, window time.Duration) error {
	if r.DueAt != 0 && r.DueAt <= r.now.Unix() {
		if err := r.lookAtParked(ctx); err != nil {
			return err
		}
	}
	// A cut in the future was made while the clock was ahead.
	if len(r.Open) > 0 && r.now.Sub(time.UnixMicro(r.CutAt)).Abs() >= max(window, shortestWindow) {
		return r.parkEmpty(ctx)
	}
	return nil
}

// parkEmpty parks the gaps that have had a whole window in which to be written, and were not.
func (r *review) parkEmpty(ctx context.Context) error {
	old, _ := slices.BinarySearchFunc(r.Open, r.Cut, func(g gap, cut int64) int { return cmp.Compare(g[0], cut) })
	written, empty, err := r.sortOut(ctx, r.Open[:old])
	r.Open, r.Cut, r.CutAt = append(written, r.Open[old:]...), r.Last.ID, r.now.UnixMicro()
	r.park(empty, r.now.Unix())
	return err
}

// lookAtParked opens the gaps again in which a row has been written after all.
func (r *review) lookAtParked(ctx context.Context) error {
	bundles, err := sqlstore.Collect(ctx, r.pool, `select first_id, gaps, parked_at, due_at from `+r.parked+` order by due_at limit ?`,
		[]any{bundlesPerReview + 1}, (*bundle).fields)
	if err != nil {
		return err
	}
	r.DueAt = 0
	for n, b := range bundles {
		if n == bundlesPerReview || b.dueAt > r.now.Unix() {
			r.expect(b.dueAt)
			break
		}
		var gaps []gap
		if err := json.Unmarshal(b.gaps, &gaps); err != nil {
			return err
		}
		written, empty, err := r.sortOut(ctx, gaps)
		if err != nil {
			return err
		}
		r.Open, r.removed = slices.Concat(r.Open, written), append(r.removed, b)
		if r.now.Unix()-b.parkedAt < parkedSeconds {
			r.park(empty, b.parkedAt)
		}
	}
	slices.SortFunc(r.Open, func(a, b gap) int { return cmp.Compare(a[0], b[0]) })
	return nil
}

// park makes gaps due when their age has doubled.
func (r *review) park(gaps []gap, since int64) {
	dueAt := r.now.Unix() + max(r.now.Unix()-since, 1)
	for some := range slices.Chunk(gaps, gapsPerStatement) {
		encoded, _ := json.Marshal(some) // Numbers cannot fail.
		r.added = append(r.added, bundle{firstID: some[0][0], gaps: encoded, parkedAt: since, dueAt: dueAt})
		r.expect(dueAt)
	}
}

func (r *review) expect(dueAt int64) { r.DueAt = min(cmp.Or(r.DueAt, dueAt), dueAt) }

func (r *review) save(ctx context.Context, q sqlstore.Querier) error {
	for _, b := range r.removed {
		if _, err := q.ExecContext(ctx, `delete from `+r.parked+` where first_id = ?`, b.firstID); err != nil {
			return err
		}
	}
	for _, b := range r.added {
		if _, err := q.ExecContext(ctx, `insert into `+r.parked+` values (?, ?, ?, ?)`, b.fields()...); err != nil {
			return err
		}
	}
	return nil
}
