package log

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
)

// Start is where a replay should begin: after Cursor or, if Since is set, at that time.
type Start struct {
	Cursor Cursor
	Since  time.Time
}

// Locate returns the cursor for each start, and the zero cursor where the log does not reach it.
func (l *Log) Locate(ctx context.Context, starts []Start, retention time.Duration) ([]Cursor, error) {
	return collect(ctx, l, `select coalesce(epoch, 0), coalesce(position, 0) from tidewire.locate($1, $2, $3, $4)`, []any{
		column(starts, func(s Start) int64 { return s.Cursor.Position }),
		column(starts, func(s Start) int64 { return int64(s.Cursor.Epoch) }),
		column(starts, func(s Start) pgtype.Timestamptz { return pgtype.Timestamptz{Time: s.Since, Valid: !s.Since.IsZero()} }),
		retention,
	}, pgx.RowToStructByPos[Cursor])
}

// Span is a channel's messages after one position, up to and including another.
type Span struct {
	ChannelHash int64
	After, Upto int64
}

// Size is an amount of history.
type Size struct{ Messages, Bytes int }

// Measure sizes a span, counting no further than most messages.
func (l *Log) Measure(ctx context.Context, own Cursor, span Span, most int) (size Size, err error) {
	err = l.db.Transact(ctx, l.sql(`select * from tidewire.measure_history($1, $2, $3, $4, $5, $6)`),
		[]any{own.Position, own.Epoch, span.ChannelHash, span.After, span.Upto, most}, &size.Messages, &size.Bytes)
	return size, classify(err)
}

// History returns the first messages of a span, up to the one that fills the page, and whether that was all.
func (l *Log) History(ctx context.Context, own Cursor, span Span, page Size, sizeLimit int) (messages []*Message, all bool, err error) {
	spent := 0
	messages, err = collect(ctx, l, `select * from tidewire.history($1, $2, $3, $4, $5, $6, $7, $8)`,
		[]any{own.Position, own.Epoch, span.ChannelHash, span.After, span.Upto, page.Messages, page.Bytes, sizeLimit},
		func(found pgx.CollectableRow) (*Message, error) {
			entry := Entry{ChannelHash: span.ChannelHash}
			var stored row
			err := found.Scan(&entry.Position, &entry.Epoch, &entry.MessageID, &entry.Size, &stored.channel, &stored.payload, &stored.excluded)
			spent += entry.Size
			return stored.message(entry, sizeLimit), err
		})
	return messages, len(messages) < page.Messages && spent < page.Bytes, err
}
