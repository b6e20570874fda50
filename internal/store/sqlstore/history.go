package sqlstore

import (
	"context"
	"slices"
	"time"

	"github.com/tidewire/tidewire/internal/eventlog"
)

// Locate returns the cursor for each start, and the zero cursor where the log does not reach it.
func (s *Store) Locate(ctx context.Context, starts []eventlog.Start, retention time.Duration) (cursors []eventlog.Cursor, err error) {
	err = s.use(ctx, func(ctx context.Context, i *installation) error {
		// Times are by the relay's clock, and the log's by the database's.
		now := i.dialect.Now()
		return i.log.read(ctx, func(c conn) (err error) {
			positions := make([]int64, len(starts))
			before := map[time.Time]int64{}
			for n, start := range starts {
				if _, known := before[start.Since]; !known && !start.Since.IsZero() {
					if before[start.Since], err = startBefore(ctx, c, now, time.Since(start.Since), retention); err != nil {
						return err
					}
				}
				if positions[n] = start.Cursor.Position; !start.Since.IsZero() {
					positions[n] = before[start.Since]
				}
			}
			anchors, err := anchorsAt(ctx, c, positions)
			for n, start := range starts {
				found := anchors[positions[n]]
				if start.Since.IsZero() && found != start.Cursor {
					found = eventlog.Cursor{}
				}
				cursors = append(cursors, found)
			}
			return err
		})
	})
	return cursors, err
}

// startBefore returns the position that a replay of the last so long starts after.
func startBefore(ctx context.Context, c conn, now time.Time, age, retention time.Duration) (int64, error) {
	position, err := positionBefore(ctx, c, now.Add(-age).UnixMicro())
	if position == 0 && age <= retention {
		// A log that still has its first entry has all there is.
		return 1, err
	}
	return position, err
}

// positionBefore returns the last position appended before a time, or 0.
func positionBefore(ctx context.Context, c conn, moment int64) (position int64, err error) {
	err = c.row(ctx, `select coalesce((select position from @log@ where appended_at < ? order by appended_at desc, position desc limit 1), 0)`, moment).
		Scan(&position)
	return position, err
}

// anchorsAt returns, for each position, the cursor that clients get there, if that is valid.
func anchorsAt(ctx context.Context, c conn, positions []int64) (map[int64]eventlog.Cursor, error) {
	type anchored struct {
		at int64
		eventlog.Cursor
	}
	found, err := collectIn(ctx, c, `
		select l.position, a.position, a.epoch from @log@ l join @log@ a on a.position = coalesce(l.anchor, l.position)
		where l.position in @list@ and a.position >= (select oldest from @head@ where id = 1)`,
		column(slices.Compact(slices.Sorted(slices.Values(positions))), func(position int64) any { return position }),
		func(a *anchored) []any { return []any{&a.at, &a.Position, &a.Epoch} })
	anchors := make(map[int64]eventlog.Cursor, len(found))
	for _, a := range found {
		anchors[a.at] = a.Cursor
	}
	return anchors, err
}

const firstOfSpan = `where channel_hash = ? and position > ? and position <= ? order by channel_hash, position limit ?`

// Measure sizes a span, counting no further than most messages.
func (s *Store) Measure(ctx context.Context, own eventlog.Cursor, span eventlog.Span, most int) (total eventlog.Size, err error) {
	err = s.use(ctx, func(ctx context.Context, i *installation) error {
		if err := i.log.read(ctx, func(c conn) error {
			return c.row(ctx, `select count(*), coalesce(sum(size), 0) from (select size from @log@ `+firstOfSpan+`) page`,
				span.ChannelHash, span.After, span.Upto, most).Scan(&total.Messages, &total.Bytes)
		}); err != nil {
			return err
		}
		return i.confirm(ctx, own, span.After)
	})
	return total, err
}

// History returns the first messages of a span, up to the one that fills the page, and whether that was all.
func (s *Store) History(ctx context.Context, own eventlog.Cursor, span eventlog.Span, page eventlog.Size, sizeLimit int) (messages []*eventlog.Message, all bool, err error) {
	err = s.use(ctx, func(ctx context.Context, i *installation) error {
		entries, err := i.readEntries(ctx, firstOfSpan, span.ChannelHash, span.After, span.Upto, page.Messages)
		if err != nil {
			return err
		}
		entries, full := fill(entries, page, func(entry eventlog.Entry) int { return entry.Size })
		if messages, err = i.load(ctx, entries, sizeLimit); err != nil {
			return err
		}
		all = !full
		return i.confirm(ctx, own, span.After)
	})
	if err != nil {
		return nil, false, err
	}
	return messages, all, nil
}

// fill returns the items up to the one that fills a page, and whether one did.
func fill[T any](items []T, page eventlog.Size, size func(T) int) (_ []T, full bool) {
	for n, item := range items {
		if page.Bytes -= size(item); page.Bytes <= 0 || n+1 == page.Messages {
			return items[:n+1], true
		}
	}
	return items, false
}
