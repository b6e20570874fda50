package postgres

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tidewire/tidewire/internal/eventlog"
)

const followBatch = 4096

// peek is what the last call to Peek saw.
type peek struct {
	head     eventlog.Cursor
	snapshot string
	// still is true once two peeks in a row have found nothing, in the same snapshot.
	still bool
}

// Peek returns the head, and whether an advance might find a row, for much less than an advance costs.
// Only an advance notices a replaced table. Calls must not overlap.
func (s *Store) Peek(ctx context.Context) (head eventlog.Cursor, pending bool, err error) {
	p := &s.lastPeek
	var snapshot string
	// While no transaction on the server ends, no table can have changed, and none need be read.
	if p.still {
		err := s.use(ctx, func(ctx context.Context, conn *pgxpool.Conn) error {
			return conn.QueryRow(ctx, `select pg_current_snapshot()`).Scan(&snapshot)
		})
		if p.still = err == nil && snapshot == p.snapshot; p.still || err != nil && sqlState(err) != queryCanceled {
			return p.head, false, err
		}
	}
	err = s.readPatiently(ctx, `select *, pg_current_snapshot() from tidewire.peek()`, nil,
		&p.head.Position, &p.head.Epoch, &pending, &snapshot)
	p.still, p.snapshot = err == nil && !pending && snapshot == p.snapshot, snapshot
	return p.head, pending, err
}

// Advance appends rows that have become visible and returns the head. With more, it stopped at a full batch.
func (s *Store) Advance(ctx context.Context, lateCommitWindow time.Duration) (head eventlog.Cursor, more bool, err error) {
	err = s.batches.advance.fit(ctx, eventlog.AdvanceBatch, func(ctx context.Context, size int) error {
		now, serverTime := time.Now(), time.Time{}
		err := s.write(ctx, `call tidewire.commit_advance($1, $2, $3, $4, null, null, null, null)`,
			[]any{lateCommitWindow, size, now, s.clock.aheadAt(now)}, &head.Position, &head.Epoch, &more, &serverTime)
		if err == nil {
			s.clock.note(serverTime)
		}
		return err
	})
	return head, more, err
}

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

// Follow returns the next entries after a relay's own cursor, with none left out.
func (s *Store) Follow(ctx context.Context, own eventlog.Cursor) (entries []eventlog.Entry, err error) {
	err = s.batches.follow.fit(ctx, followBatch, func(ctx context.Context, size int) (err error) {
		entries, err = collect(ctx, s, `
			select position, epoch, coalesce(channel_hash, 0), coalesce(message_id, 0), coalesce(size, 0), coalesce(kind, ''), address, body
			from tidewire.follow($1, $2, $3)`, []any{own.Position, own.Epoch, size}, scanEntry)
		return err
	})
	// Positions are dense, so a hole is a control entry that expired before this relay read it.
	if n := len(entries); n > 0 && entries[n-1].Position != own.Position+int64(n) {
		return nil, eventlog.ErrNotInLog
	}
	return entries, err
}

func scanEntry(found pgx.CollectableRow) (entry eventlog.Entry, err error) {
	var address []byte
	err = found.Scan(&entry.Position, &entry.Epoch, &entry.ChannelHash, &entry.MessageID, &entry.Size,
		&entry.Control.Kind, &address, &entry.Control.Body)
	entry.Control.Address = toAddress(address)
	return entry, err
}

// Load returns a message for each entry, in order.
func (s *Store) Load(ctx context.Context, own eventlog.Cursor, entries []eventlog.Entry, sizeLimit int) ([]*eventlog.Message, error) {
	return inParts(ctx, &s.batches.load, entries, func(ctx context.Context, part []eventlog.Entry) ([]*eventlog.Message, error) {
		ids := column(part, func(entry eventlog.Entry) int64 { return entry.MessageID })
		next := 0
		return collect(ctx, s, `select * from tidewire.load($1, $2, $3, $4)`, []any{own.Position, own.Epoch, ids, sizeLimit},
			func(found pgx.CollectableRow) (*eventlog.Message, error) {
				var stored row
				err := found.Scan(&stored.channel, &stored.payload, &stored.excluded)
				next++
				return stored.message(part[next-1], sizeLimit), err
			})
	})
}

// row is what the SQL function message returns.
type row struct {
	channel, payload []byte
	excluded         [][]byte
}

func (r row) message(entry eventlog.Entry, sizeLimit int) *eventlog.Message {
	message := &eventlog.Message{Cursor: entry.Cursor, ID: entry.MessageID, Channel: string(r.channel)}
	switch {
	// Another channel's row under this id means that ours was deleted and the id used again.
	case r.channel == nil || eventlog.ChannelHash(message.Channel) != entry.ChannelHash:
		message.Fault = eventlog.Deleted
	case entry.Size > sizeLimit:
		message.Fault = eventlog.TooLarge
	default:
		message.Fault = eventlog.Inspect(r.payload)
	}
	if message.Fault == "" {
		message.Payload = r.payload
		message.Excluded = column(r.excluded, toAddress)
	}
	return message
}
