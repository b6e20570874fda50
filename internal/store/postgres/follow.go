package postgres

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/tidewire/tidewire/internal/eventlog"
)

// Head returns the last entry, and the last one whose cursor may be given to clients.
func (s *Store) Head(ctx context.Context) (head, anchor eventlog.Cursor, err error) {
	err = s.readPatiently(ctx, `
		select h.position, h.epoch, a.position, a.epoch
		from (select position, epoch from tidewire.log order by position desc limit 1) h, tidewire.anchor_at(h.position) a`,
		nil, &head.Position, &head.Epoch, &anchor.Position, &anchor.Epoch)
	return head, anchor, err
}

// CursorKey returns the random key that all relays of this installation share.
func (s *Store) CursorKey(ctx context.Context) (key [16]byte, err error) {
	err = s.readPatiently(ctx, `select cursor_key from tidewire.installation`, nil, &key)
	return key, err
}

// Load returns a message for each entry, in order.
func (s *Store) Load(ctx context.Context, own eventlog.Cursor, entries []eventlog.Entry, sizeLimit int) ([]*eventlog.Message, error) {
	return inParts(ctx, &s.batches.load, entries, func(ctx context.Context, part []eventlog.Entry) ([]*eventlog.Message, error) {
		ids := column(part, func(entry eventlog.Entry) int64 { return entry.MessageID })
		next := 0
		return collect(ctx, s, `select * from tidewire.load($1, $2, $3, $4)`, []any{own.Position, own.Epoch, ids, sizeLimit},
			func(found pgx.CollectableRow) (*eventlog.Message, error) {
				var stored eventlog.Row
				err := found.Scan(&stored.Channel, &stored.Payload, &stored.Excluded)
				next++
				return stored.Message(part[next-1], sizeLimit), err
			})
	})
}
