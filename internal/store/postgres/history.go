package postgres

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/tidewire/tidewire/internal/eventlog"
)

// Locate returns the cursor for each start, and the zero cursor where the log does not reach it.
func (s *Store) Locate(ctx context.Context, starts []eventlog.Start, retention time.Duration) ([]eventlog.Cursor, error) {
	return inParts(ctx, &s.batches.locate, starts, func(ctx context.Context, part []eventlog.Start) ([]eventlog.Cursor, error) {
		// Times are by the relay's clock, and the log's by the server's if that is ahead. It may have gone back since it was last seen.
		return collect(ctx, s, `
			select coalesce(epoch, 0), coalesce(position, 0) from tidewire.locate($1, $2, array(
			  select since + least(ahead, greatest(now() - $5::timestamptz, '0'))
			  from unnest($3::timestamptz[], $4::interval[]) with ordinality asked (since, ahead, n) order by n), $6)`, []any{
			column(part, func(start eventlog.Start) int64 { return start.Cursor.Position }),
			column(part, func(start eventlog.Start) int64 { return int64(start.Cursor.Epoch) }),
			column(part, func(start eventlog.Start) pgtype.Timestamptz {
				return pgtype.Timestamptz{Time: start.Since, Valid: !start.Since.IsZero()}
			}),
			column(part, func(start eventlog.Start) time.Duration { return s.clock.aheadAt(start.Since) }),
			time.Now(), retention,
		}, pgx.RowToStructByPos[eventlog.Cursor])
	})
}

// Measure sizes a span, counting no further than most messages.
func (s *Store) Measure(ctx context.Context, own eventlog.Cursor, span eventlog.Span, most int) (total eventlog.Size, err error) {
	for more := true; more && err == nil; {
		err = s.batches.measure.fit(ctx, most-total.Messages, func(ctx context.Context, size int) error {
			var page eventlog.Size
			var reached int64
			err := s.read(ctx, `select * from tidewire.measure_page($1, $2, $3, $4, $5, $6)`,
				[]any{own.Position, own.Epoch, span.ChannelHash, span.After, span.Upto, size}, &page.Messages, &page.Bytes, &reached)
			if err == nil {
				total.Messages, total.Bytes, span.After = total.Messages+page.Messages, total.Bytes+page.Bytes, reached
				more = page.Messages == size && total.Messages < most
			}
			return err
		})
	}
	return total, err
}

// History returns the first messages of a span, and whether that was all. It stops at the one that fills the page, or sooner.
func (s *Store) History(ctx context.Context, own eventlog.Cursor, span eventlog.Span, page eventlog.Size, sizeLimit int) (messages []*eventlog.Message, all bool, err error) {
	err = s.batches.history.fit(ctx, page.Messages, func(ctx context.Context, size int) (err error) {
		spent := 0
		messages, err = collect(ctx, s, `select * from tidewire.history($1, $2, $3, $4, $5, $6, $7, $8)`,
			[]any{own.Position, own.Epoch, span.ChannelHash, span.After, span.Upto, size, page.Bytes, sizeLimit},
			func(found pgx.CollectableRow) (*eventlog.Message, error) {
				entry := eventlog.Entry{ChannelHash: span.ChannelHash}
				var stored eventlog.Row
				err := found.Scan(&entry.Position, &entry.Epoch, &entry.MessageID, &entry.Size, &stored.Channel, &stored.Payload, &stored.Excluded)
				spent += entry.Size
				return stored.Message(entry, sizeLimit), err
			})
		all = len(messages) < size && spent < page.Bytes
		return err
	})
	return messages, all, err
}

// ShortHistories returns all the messages of those spans that fit in a page.
func (s *Store) ShortHistories(ctx context.Context, own eventlog.Cursor, spans []eventlog.Span, page eventlog.Size, sizeLimit int) (map[eventlog.Span][]*eventlog.Message, error) {
	short := map[eventlog.Span][]*eventlog.Message{}
	_, err := collect(ctx, s, `
		select n, coalesce(position, 0), coalesce(epoch, 0), coalesce(message_id, 0), coalesce(size, 0), channel, payload, excluded
		from tidewire.short_histories($1, $2, $3, $4, $5, $6, $7, $8)`, []any{
		own.Position, own.Epoch,
		column(spans, func(span eventlog.Span) int64 { return span.ChannelHash }),
		column(spans, func(span eventlog.Span) int64 { return span.After }),
		column(spans, func(span eventlog.Span) int64 { return span.Upto }),
		page.Messages, page.Bytes, sizeLimit,
	}, func(found pgx.CollectableRow) (n int, err error) {
		var entry eventlog.Entry
		var stored eventlog.Row
		if err := found.Scan(&n, &entry.Position, &entry.Epoch, &entry.MessageID, &entry.Size, &stored.Channel, &stored.Payload, &stored.Excluded); err != nil {
			return n, err
		}
		span := spans[n-1]
		if entry.ChannelHash = span.ChannelHash; entry.Position == 0 {
			short[span] = nil
		} else {
			short[span] = append(short[span], stored.Message(entry, sizeLimit))
		}
		return n, nil
	})
	return short, err
}
