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
	return collect(ctx, s, `select coalesce(epoch, 0), coalesce(position, 0) from tidewire.locate($1, $2, $3, $4)`, []any{
		column(starts, func(start eventlog.Start) int64 { return start.Cursor.Position }),
		column(starts, func(start eventlog.Start) int64 { return int64(start.Cursor.Epoch) }),
		column(starts, func(start eventlog.Start) pgtype.Timestamptz {
			return pgtype.Timestamptz{Time: start.Since, Valid: !start.Since.IsZero()}
		}),
		retention,
	}, pgx.RowToStructByPos[eventlog.Cursor])
}

// Measure sizes a span, counting no further than most messages.
func (s *Store) Measure(ctx context.Context, own eventlog.Cursor, span eventlog.Span, most int) (size eventlog.Size, err error) {
	err = s.call(ctx, `select * from tidewire.measure_history($1, $2, $3, $4, $5, $6)`,
		[]any{own.Position, own.Epoch, span.ChannelHash, span.After, span.Upto, most}, &size.Messages, &size.Bytes)
	return size, err
}

// History returns the first messages of a span, up to the one that fills the page, and whether that was all.
func (s *Store) History(ctx context.Context, own eventlog.Cursor, span eventlog.Span, page eventlog.Size, sizeLimit int) (messages []*eventlog.Message, all bool, err error) {
	spent := 0
	messages, err = collect(ctx, s, `select * from tidewire.history($1, $2, $3, $4, $5, $6, $7, $8)`,
		[]any{own.Position, own.Epoch, span.ChannelHash, span.After, span.Upto, page.Messages, page.Bytes, sizeLimit},
		func(found pgx.CollectableRow) (*eventlog.Message, error) {
			entry := eventlog.Entry{ChannelHash: span.ChannelHash}
			var stored row
			err := found.Scan(&entry.Position, &entry.Epoch, &entry.MessageID, &entry.Size, &stored.channel, &stored.payload, &stored.excluded)
			spent += entry.Size
			return stored.message(entry, sizeLimit), err
		})
	return messages, len(messages) < page.Messages && spent < page.Bytes, err
}
