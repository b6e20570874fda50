package sqlstore

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/tidewire/tidewire/internal/eventlog"
)

// trimBatch keeps each transaction short, since on SQLite the app's writes wait for it.
var trimBatch = eventlog.Size{Messages: 500, Bytes: 4 << 20}

// controlsBatch is how many positions one step searches for control entries.
const controlsBatch = 5000

// trimming is one batch of everything that has expired. Relays may do the same one at once.
type trimming struct {
	*installation
	head
	// Messages from before cutoff have expired, as have entries up to lastEntry and control entries before lastControl.
	cutoff, lastEntry, lastControl int64

	deleted int
	more    bool
}

// Trim deletes one batch of what has expired. With more, another batch is due.
func (s *Store) Trim(ctx context.Context, retention time.Duration) (deleted int, more bool, err error) {
	t := &trimming{}
	err = s.use(ctx, func(ctx context.Context, i *installation) (err error) {
		t.installation = i
		if err = t.plan(ctx, retention); err != nil {
			return err
		}
		for _, step := range []func(context.Context) error{t.trimControls, t.trimEntries, t.trimOldRows, t.trimKeys, t.trimExclusions} {
			if err := step(ctx); err != nil {
				return err
			}
		}
		return nil
	})
	return t.deleted, t.more && err == nil, err
}

func (t *trimming) plan(ctx context.Context, retention time.Duration) (err error) {
	// A message has expired only if both clocks say so, since either may be ahead.
	now := min(t.dialect.Now().UnixMicro(), time.Now().UnixMicro())
	if err := t.log.read(ctx, func(c conn) error {
		longest, err := longestRetention(ctx, c, now)
		if err != nil {
			return err
		}
		t.cutoff = now - max(longest, retention.Microseconds())
		if t.lastEntry, err = positionBefore(ctx, c, t.cutoff); err != nil {
			return err
		}
		t.lastControl, err = positionBefore(ctx, c, max(t.cutoff, now-eventlog.ControlRetention.Microseconds()))
		return err
	}); err != nil {
		return err
	}
	// The head is read last, so that its state speaks of the same table as the entries after its origin.
	t.head, err = t.readHead(ctx)
	return err
}

// trimControls leaves the newest expired control entry, since a relay's own cursor may rest on it.
func (t *trimming) trimControls(ctx context.Context) error {
	if t.lastControl <= t.controlsFrom {
		return nil
	}
	return t.writeLog(ctx, func(w *writer) error {
		upto := max(w.controlsFrom, min(t.lastControl, w.controlsFrom+controlsBatch))
		deleted, err := w.count(ctx, `delete from @log@ where position >= ? and position < ? and kind is not null`, w.controlsFrom, upto)
		w.controlsFrom, t.deleted, t.more = upto, t.deleted+deleted, upto < t.lastControl
		return err
	})
}

// trimEntries deletes expired entries after their rows, so that no row is left behind if it is cut short.
// The newest expired entry stays as a mark without its row: a cursor on it has missed nothing.
func (t *trimming) trimEntries(ctx context.Context) error {
	entries, err := t.readEntries(ctx, `where position <= ? and kind is null order by position limit ?`, t.lastEntry, trimBatch.Messages)
	if err != nil || len(entries) == 0 || len(entries) == 1 && entries[0].MessageID == 0 {
		return err
	}
	entries, full := fill(entries, trimBatch, func(entry eventlog.Entry) int { return entry.Size })
	var ids []any
	for _, entry := range entries {
		if entry.MessageID != 0 && entry.Position > t.origin {
			ids = append(ids, entry.MessageID)
		}
	}
	if done, err := t.deleteRows(ctx, ids); err != nil || !done {
		return err
	}
	mark := entries[len(entries)-1]
	return t.writeLog(ctx, func(w *writer) error {
		deleted, err := w.count(ctx, `delete from @log@ where position < ?`, mark.Position)
		if err != nil {
			return err
		}
		w.oldest, t.deleted, t.more = max(w.oldest, mark.Position), t.deleted+deleted, t.more || full
		return w.exec(ctx, `update @log@ set channel_hash = null, message_id = null, size = null where position = ?`, mark.Position)
	})
}

// deleteRows does nothing if the table has been replaced. Until an advance has noticed that, old entries name new rows.
func (t *trimming) deleteRows(ctx context.Context, ids []any) (done bool, err error) {
	if len(ids) == 0 {
		return true, nil
	}
	err = t.messages.write(ctx, func(c conn) (err error) {
		if done, err = t.dialect.Continues(ctx, c.Querier, t.state); err != nil || !done {
			return err
		}
		list, _ := json.Marshal(ids) // Numbers cannot fail.
		return c.exec(ctx, `@delete_messages@`, string(list))
	})
	return done, err
}

// trimOldRows deletes rows from before the log started. They have no entry, so their own timestamps decide,
// but none counts as later than that start.
func (t *trimming) trimOldRows(ctx context.Context) error {
	if t.oldRows == 0 {
		return nil
	}
	type oldRow struct {
		id, createdAt int64
		size          int
	}
	var rows []oldRow
	// Usually the first has not expired, and the rest need not be read.
	for _, most := range []int{1, trimBatch.Messages} {
		if err := t.messages.read(ctx, func(c conn) (err error) {
			rows, err = collect(ctx, c, `select id, coalesce(@created_at@, ?), coalesce(octet_length(payload), 0) from @messages@ where id <= ? order by id limit ?`,
				[]any{t.originAt, t.oldRows, most}, func(r *oldRow) []any { return []any{&r.id, &r.createdAt, &r.size} })
			return err
		}); err != nil {
			return err
		}
		if kept := slices.IndexFunc(rows, func(r oldRow) bool { return min(r.createdAt, t.originAt) >= t.cutoff }); kept >= 0 {
			rows = rows[:kept]
		}
		if len(rows) == 0 {
			return t.forgetOldRows(ctx)
		}
	}
	rows, full := fill(rows, trimBatch, func(r oldRow) int { return r.size })
	done, err := t.deleteRows(ctx, column(rows, func(r oldRow) any { return r.id }))
	if done && err == nil {
		t.deleted, t.more = t.deleted+len(rows), t.more || full
	}
	return err
}

// forgetOldRows ends the search for old rows once all of them have expired and gone.
func (t *trimming) forgetOldRows(ctx context.Context) error {
	if t.originAt >= t.cutoff {
		return nil
	}
	return t.writeLog(ctx, func(w *writer) error {
		if w.origin == t.origin {
			w.oldRows = 0
		}
		return nil
	})
}

func (t *trimming) trimKeys(ctx context.Context) error {
	return t.trimPublishing(ctx, `select digest from @idempotency_keys@ where created_at < ? order by created_at limit ?`, t.cutoff,
		`delete from @idempotency_keys@ where digest in @list@ and created_at < ?`)
}

// trimExclusions keeps each for as long as its message.
func (t *trimming) trimExclusions(ctx context.Context) error {
	return t.trimPublishing(ctx, `
		select message_id from @exclusions@ e
		where created_at < ? and not exists (select 1 from @messages@ m where m.id = e.message_id and m.created_at = e.created_at)
		order by created_at limit ?`, timestamp(time.UnixMicro(t.cutoff)),
		`delete from @exclusions@ where message_id in @list@ and created_at < ?`)
}

// trimPublishing reads before it deletes, so that the app's database is locked only if something has expired.
func (t *trimming) trimPublishing(ctx context.Context, query string, cutoff any, deletion string) error {
	var keys []any
	err := t.messages.read(ctx, func(c conn) (err error) {
		keys, err = collect(ctx, c, query, []any{cutoff, trimBatch.Messages}, whole[any])
		return err
	})
	if err != nil && !t.dialect.IsMissingTable(err) {
		return err
	}
	if len(keys) == 0 {
		return nil
	}
	return t.messages.write(ctx, func(c conn) error {
		deleted, err := c.count(ctx, withList(deletion, len(keys)), append(keys, cutoff)...)
		t.deleted, t.more = t.deleted+deleted, t.more || deleted == trimBatch.Messages
		return err
	})
}
