package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/tidewire/tidewire/internal/eventlog"
)

const followBatch = 4096

// entry is a row of the log.
type entry struct {
	eventlog.Entry
	address []byte
}

const entryColumns = `position, epoch, coalesce(channel_hash, 0), coalesce(message_id, 0), coalesce(size, 0), coalesce(kind, ''), address, body`

func (e *entry) fields() []any {
	return []any{&e.Position, &e.Epoch, &e.ChannelHash, &e.MessageID, &e.Size, &e.Control.Kind, &e.address, &e.Control.Body}
}

// readEntries returns the entries that the rest of a query selects.
func (i *installation) readEntries(ctx context.Context, rest string, args ...any) (entries []eventlog.Entry, err error) {
	err = i.log.read(ctx, func(c conn) error {
		stored, err := collect(ctx, c, `select `+entryColumns+` from @log@ `+rest, args, (*entry).fields)
		for _, e := range stored {
			e.Control.Address = eventlog.ToAddress(e.address)
			entries = append(entries, e.Entry)
		}
		return err
	})
	return entries, err
}

// Poll advances, and returns the next entries after a relay's own cursor, with none left out.
func (s *Store) Poll(ctx context.Context, poll eventlog.Poll) (page eventlog.Page, err error) {
	err = s.use(ctx, func(ctx context.Context, i *installation) error {
		h, more, err := i.advance(ctx, poll)
		if page.More = more; err != nil || h.Cursor == poll.Own {
			return err
		}
		// Beyond the head that was read, the log may have started afresh.
		entries, err := i.readEntries(ctx, `where position between ? and ? order by position limit ?`, poll.Own.Position, h.Position, 1+followBatch)
		if err != nil {
			return err
		}
		if poll.Own.Position < h.oldest || len(entries) == 0 || entries[0].Cursor != poll.Own || eventlog.SomeMissing(poll.Own, entries[1:]) {
			return eventlog.ErrNotInLog
		}
		page.Entries, page.More = entries[1:], more || len(entries) > followBatch
		return nil
	})
	if err != nil {
		return eventlog.Page{}, err
	}
	return page, nil
}

// Head returns the last entry, and the last one whose cursor may be given to clients.
func (s *Store) Head(ctx context.Context) (last, anchor eventlog.Cursor, err error) {
	err = s.readLog(ctx, func(ctx context.Context, c conn) error {
		return c.row(ctx, `select h.position, h.epoch, a.position, a.epoch from @head@ h join @log@ a on a.position = h.anchor where h.id = 1`).
			Scan(&last.Position, &last.Epoch, &anchor.Position, &anchor.Epoch)
	})
	return last, anchor, err
}

// CursorKey returns the random key that all relays of this installation share.
func (s *Store) CursorKey(ctx context.Context) (key [16]byte, err error) {
	var stored []byte
	err = s.readLog(ctx, func(ctx context.Context, c conn) error {
		return c.row(ctx, `select cursor_key from @installation@`).Scan(&stored)
	})
	copy(key[:], stored)
	return key, err
}

// Load returns a message for each entry, in order.
func (s *Store) Load(ctx context.Context, own eventlog.Cursor, entries []eventlog.Entry, sizeLimit int) (messages []*eventlog.Message, err error) {
	err = s.use(ctx, func(ctx context.Context, i *installation) (err error) {
		if messages, err = i.load(ctx, entries, sizeLimit); err != nil {
			return err
		}
		return i.confirm(ctx, own, own.Position)
	})
	if err != nil {
		return nil, err
	}
	return messages, nil
}

// confirm fails with ErrNotInLog unless a relay's own cursor is valid, and the log reaches back to a position.
// Neither can become true again, so asking after a read takes the place of a snapshot of both databases.
func (i *installation) confirm(ctx context.Context, own eventlog.Cursor, position int64) error {
	err := i.log.read(ctx, func(c conn) error {
		return c.row(ctx, `select 1 from @head@ h, @log@ l where h.id = 1 and h.oldest <= ? and l.position = ? and l.epoch = ?`,
			min(position, own.Position), own.Position, own.Epoch).Scan(new(int))
	})
	if errors.Is(err, sql.ErrNoRows) {
		return eventlog.ErrNotInLog
	}
	return err
}

// row is a row of the messages table, with the connection that it excludes.
type row struct {
	id int64
	eventlog.Row
	excluded []byte
}

func (i *installation) load(ctx context.Context, entries []eventlog.Entry, sizeLimit int) ([]*eventlog.Message, error) {
	var rows []row
	ids := column(entries, func(entry eventlog.Entry) any { return entry.MessageID })
	err := i.messages.read(ctx, func(c conn) error {
		read := func(excluded string) (err error) {
			// An oversized payload stays in the database.
			rows, err = collectIn(ctx, c, fmt.Sprintf(
				`select id, channel, case when octet_length(payload) <= %d then payload end, %s from @messages@ m where id in @list@`, sizeLimit, excluded),
				ids, func(r *row) []any { return []any{&r.id, &r.Channel, &r.Payload, &r.excluded} })
			return err
		}
		err := read(`(select address from @exclusions@ e where e.message_id = m.id and e.created_at = m.created_at)`)
		if err != nil && i.dialect.IsMissingTable(err) {
			// No publisher has needed that table yet.
			return read(`null`)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	byID := make(map[int64]eventlog.Row, len(rows))
	for _, r := range rows {
		if r.excluded != nil {
			r.Excluded = [][]byte{r.excluded}
		}
		byID[r.id] = r.Row
	}
	messages := make([]*eventlog.Message, len(entries))
	for n, entry := range entries {
		messages[n] = byID[entry.MessageID].Message(entry, sizeLimit)
	}
	return messages, nil
}
