package postgres

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgtype/zeronull"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tidewire/tidewire/internal/eventlog"
)

const selectPage = `select * from tidewire.page($1, $2, $3, $4, $5, $6)`

// peek is what the last poll saw, if it found no row to append.
type peek struct {
	snapshot string
	// still is the head, once two polls in a row have found nothing in the same snapshot.
	still eventlog.Cursor
}

// Poll takes one round trip. Calls must not overlap.
func (s *Store) Poll(ctx context.Context, poll eventlog.Poll) (page eventlog.Page, err error) {
	if same, err := s.stillAt(ctx, poll); same || err != nil {
		return page, err
	}
	var snapshot zeronull.Text
	err = s.batches.poll.fit(ctx, eventlog.AdvanceBatch, func(ctx context.Context, size int) error {
		var more pgtype.Bool
		var serverTime zeronull.Timestamptz
		// The procedure commits by itself, and leaves a READ COMMITTED transaction for the page.
		batch, now := &pgx.Batch{}, time.Now()
		batch.Queue(s.inSchema(`call tidewire.commit_poll($1, $2, $3, $4, $5, null, null, null)`),
			poll.Thorough, poll.LateCommitWindow, size, now, s.clock.aheadAt(now),
		).QueryRow(func(row pgx.Row) error { return row.Scan(&snapshot, &more, &serverTime) })
		// Refusing the zero cursor would put an error in the server's log at each start.
		if poll.Own.Position > 0 {
			batch.Queue(s.inSchema(selectPage), poll.Own.Position, poll.Own.Epoch, size, poll.Wanted, poll.Bytes, poll.SizeLimit).
				Query(func(rows pgx.Rows) (err error) {
					page, err = scanPage(rows, poll.SizeLimit)
					return err
				})
		}
		err := s.use(ctx, func(ctx context.Context, conn *pgxpool.Conn) error { return conn.SendBatch(ctx, batch).Close() })
		if more.Valid {
			s.clock.note(time.Time(serverTime))
		}
		page.More = more.Bool || len(page.Entries) == size
		return err
	})
	previous := s.lastPeek.snapshot
	if s.lastPeek = (peek{snapshot: string(snapshot)}); err != nil {
		return eventlog.Page{}, err
	}
	if len(page.Entries) == 0 && snapshot != "" && string(snapshot) == previous {
		s.lastPeek.still = poll.Own
	}
	if poll.Own.Position == 0 || eventlog.SomeMissing(poll.Own, page.Entries) {
		return eventlog.Page{}, eventlog.ErrNotInLog
	}
	return page, nil
}

// stillAt spares an idle server a poll: while no transaction ends on it, no table can have changed.
func (s *Store) stillAt(ctx context.Context, poll eventlog.Poll) (same bool, err error) {
	if poll.Thorough || s.lastPeek.still != poll.Own {
		return false, nil
	}
	err = s.use(ctx, func(ctx context.Context, conn *pgxpool.Conn) error {
		var snapshot string
		err := conn.QueryRow(ctx, `select pg_current_snapshot()`).Scan(&snapshot)
		same = err == nil && snapshot == s.lastPeek.snapshot
		return err
	})
	if sqlState(err) == queryCanceled {
		return false, nil
	}
	return same, err
}

func scanPage(rows pgx.Rows, sizeLimit int) (page eventlog.Page, err error) {
	page.Entries, err = pgx.CollectRows(rows, func(found pgx.CollectableRow) (entry eventlog.Entry, err error) {
		var size zeronull.Int4
		var address []byte
		var stored eventlog.Row
		err = found.Scan(&entry.Position, &entry.Epoch, (*zeronull.Int8)(&entry.ChannelHash), (*zeronull.Int8)(&entry.MessageID), &size,
			(*zeronull.Text)(&entry.Control.Kind), &address, &entry.Control.Body, &stored.Channel, &stored.Payload, &stored.Excluded)
		entry.Size, entry.Control.Address = int(size), eventlog.ToAddress(address)
		if stored.Channel != nil {
			page.Messages = append(page.Messages, stored.Message(entry, sizeLimit))
		}
		return entry, err
	})
	return page, err
}
