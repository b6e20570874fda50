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

// Poll takes one round trip at most. Calls must not overlap.
func (s *Store) Poll(ctx context.Context, poll eventlog.Poll) (page eventlog.Page, err error) {
	announced := s.listener.head
	switch s.listener.head = nil; {
	case poll.Thorough || !s.lease.Load().holds():
		page, err = s.advanceAndRead(ctx, poll)
	case announced != nil && *announced != poll.Own:
		page, err = s.readPage(ctx, poll)
	}
	if err == nil && (poll.Own.Position == 0 || eventlog.SomeMissing(poll.Own, page.Entries)) {
		err = eventlog.ErrNotInLog
	}
	if err != nil || page.More {
		// The zero cursor is nobody's own, so the next poll will read.
		s.listener.head = &eventlog.Cursor{}
	}
	return page, err
}

// readPage is all that a poll need do while there is a watcher.
func (s *Store) readPage(ctx context.Context, poll eventlog.Poll) (page eventlog.Page, err error) {
	err = s.batches.poll.fit(ctx, eventlog.AdvanceBatch, func(ctx context.Context, size int) error {
		return s.query(ctx, selectPage, pageArguments(poll, size), scanPage(&page, size, poll.SizeLimit))
	})
	return page, err
}

func (s *Store) advanceAndRead(ctx context.Context, poll eventlog.Poll) (page eventlog.Page, err error) {
	if same, err := s.stillAt(ctx, poll); same || err != nil {
		return page, err
	}
	var snapshot zeronull.Text
	var more pgtype.Bool
	err = s.batches.poll.fit(ctx, eventlog.AdvanceBatch, func(ctx context.Context, size int) error {
		// The procedure commits by itself, and leaves a READ COMMITTED transaction for the page.
		batch, now := &pgx.Batch{}, time.Now()
		batch.Queue(s.inSchema(`call tidewire.commit_poll($1, $2, $3, $4, $5, null, null, null)`),
			poll.Thorough, poll.LateCommitWindow, size, now, s.clock.aheadAt(now),
		).QueryRow(func(row pgx.Row) error {
			var serverTime pgtype.Timestamptz
			err := row.Scan(&snapshot, &more, &serverTime)
			if serverTime.Valid {
				s.clock.note(serverTime.Time)
			}
			return err
		})
		// Refusing the zero cursor would put an error in the server's log at each start.
		if poll.Own.Position > 0 {
			batch.Queue(s.inSchema(selectPage), pageArguments(poll, size)...).Query(scanPage(&page, size, poll.SizeLimit))
		}
		return s.use(ctx, func(ctx context.Context, conn *pgxpool.Conn) error { return conn.SendBatch(ctx, batch).Close() })
	})
	seen := peek{snapshot: string(snapshot)}
	if err == nil && len(page.Entries) == 0 && snapshot != "" && seen.snapshot == s.lastPeek.snapshot {
		seen.still = poll.Own
	}
	s.lastPeek, page.More = seen, page.More || more.Bool
	return page, err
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

func pageArguments(poll eventlog.Poll, size int) []any {
	return []any{poll.Own.Position, poll.Own.Epoch, size, poll.Wanted, poll.Bytes, poll.SizeLimit}
}

func scanPage(page *eventlog.Page, size, sizeLimit int) func(pgx.Rows) error {
	return func(rows pgx.Rows) (err error) {
		page.Messages = nil
		page.Entries, err = pgx.CollectRows(rows, func(found pgx.CollectableRow) (entry eventlog.Entry, err error) {
			var bytes zeronull.Int4
			var address []byte
			var stored eventlog.Row
			err = found.Scan(&entry.Position, &entry.Epoch, (*zeronull.Int8)(&entry.ChannelHash), (*zeronull.Int8)(&entry.MessageID), &bytes,
				(*zeronull.Text)(&entry.Control.Kind), &address, &entry.Control.Body, &stored.Channel, &stored.Payload, &stored.Excluded)
			entry.Size, entry.Control.Address = int(bytes), eventlog.ToAddress(address)
			if stored.Channel != nil {
				page.Messages = append(page.Messages, stored.Message(entry, sizeLimit))
			}
			return entry, err
		})
		page.More = len(page.Entries) == size
		return err
	}
}
