package log

import (
	"context"

	"github.com/jackc/pgx/v5"
)

const followBatch = 4096

// Entry is one position: a message to load, a control entry, or a bare mark.
type Entry struct {
	Cursor
	ChannelHash int64
	// MessageID is 0 unless the entry is a message.
	MessageID int64
	Size      int
	// Control has a Kind only in a control entry.
	Control Control
}

// Follow returns the next entries after a relay's own cursor, with none left out.
func (l *Log) Follow(ctx context.Context, own Cursor) ([]Entry, error) {
	entries, err := collect(ctx, l, `
		select position, epoch, coalesce(channel_hash, 0), coalesce(message_id, 0), coalesce(size, 0), coalesce(kind, ''), address, body
		from tidewire.follow($1, $2, $3)`, []any{own.Position, own.Epoch, followBatch},
		func(found pgx.CollectableRow) (entry Entry, err error) {
			var address []byte
			err = found.Scan(&entry.Position, &entry.Epoch, &entry.ChannelHash, &entry.MessageID, &entry.Size,
				&entry.Control.Kind, &address, &entry.Control.Body)
			entry.Control.Address = toAddress(address)
			return entry, err
		})
	// Positions are dense, so a hole is a control entry that expired before this relay read it.
	if n := len(entries); n > 0 && entries[n-1].Position != own.Position+int64(n) {
		return nil, ErrNotInLog
	}
	return entries, err
}

// Load returns a message for each entry, in order.
func (l *Log) Load(ctx context.Context, own Cursor, entries []Entry, sizeLimit int) ([]*Message, error) {
	ids := column(entries, func(entry Entry) int64 { return entry.MessageID })
	next := 0
	return collect(ctx, l, `select * from tidewire.load($1, $2, $3, $4)`, []any{own.Position, own.Epoch, ids, sizeLimit},
		func(found pgx.CollectableRow) (*Message, error) {
			var stored row
			err := found.Scan(&stored.channel, &stored.payload, &stored.excluded)
			next++
			return stored.message(entries[next-1], sizeLimit), err
		})
}
