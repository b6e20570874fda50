package sqlstore

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"reflect"
	"time"

	"github.com/tidewire/tidewire/internal/eventlog"
)

// Entries' times rise with their positions, unless a clock has been set back by more than clockStep.
const clockStep = time.Minute

// head is the row of the table of that name, which migrations/001_log.sql describes.
type head struct {
	eventlog.Cursor
	anchor, appendedAt        int64
	origin, originAt, oldRows int64
	oldest, controlsFrom      int64
	revision                  int64
	unfinished                bool
	state                     []byte
}

const headColumns = `position, epoch, anchor, appended_at, origin, origin_at, old_rows, oldest, controls_from, revision, unfinished`

func (h *head) fields() []any {
	return []any{
		&h.Position, &h.Epoch, &h.anchor, &h.appendedAt, &h.origin, &h.originAt, &h.oldRows, &h.oldest, &h.controlsFrom, &h.revision, &h.unfinished,
	}
}

// readHead takes no lock.
func (i *installation) readHead(ctx context.Context) (h head, err error) {
	last := i.lastHead.Load()
	err = i.log.read(ctx, func(c conn) error {
		return c.row(ctx, `select `+headColumns+`, case when revision <> ? then state end from @head@ where id = 1`, last.revision).
			Scan(append(h.fields(), &h.state)...)
	})
	if err != nil {
		return head{}, err
	}
	if h.revision == last.revision {
		h.state = last.state
	}
	i.lastHead.Store(new(h))
	return h, nil
}

// writer is a transaction that holds the log's lock. Its head has no state, and is saved at the end.
type writer struct {
	conn
	head
	// now is the database's time, and token the epoch of the entries that this transaction appends.
	now, token int64
}

// writeLog runs work under the lock that lets one relay write at a time. Publishers never take it.
func (i *installation) writeLog(ctx context.Context, work func(*writer) error) error {
	return i.log.write(ctx, func(c conn) error {
		w := &writer{conn: c, token: randomToken()}
		if err := c.row(ctx, `select `+headColumns+` from @head@ where id = 1 @for_update@`).Scan(w.fields()...); err != nil {
			return err
		}
		w.now = i.dialect.Now().UnixMicro()
		before := w.head
		if err := work(w); err != nil || reflect.DeepEqual(w.head, before) {
			return err
		}
		return w.saveHead(ctx)
	})
}

// saveHead leaves the state as it is, unless the writer has been given one.
func (w *writer) saveHead(ctx context.Context) error {
	return w.exec(ctx, `
		update @head@ set position = ?, epoch = ?, anchor = ?, appended_at = ?, origin = ?, origin_at = ?, old_rows = ?,
		  oldest = ?, controls_from = ?, revision = ?, unfinished = ?, state = coalesce(?, state) where id = 1`,
		append(w.fields(), w.state)...)
}

func randomToken() int64 {
	var token [8]byte
	_, _ = rand.Read(token[:]) // It never fails.
	return int64(binary.BigEndian.Uint64(token[:]))
}

// next moves the head on, and returns the first three columns of its new entry followed by the others.
func (w *writer) next(others ...any) []any {
	w.Position, w.Epoch = w.Position+1, eventlog.Epoch(w.token)
	if w.appendedAt < w.now || w.appendedAt > w.now+clockStep.Microseconds() {
		w.appendedAt = w.now
	}
	return append([]any{w.Position, w.token, w.appendedAt}, others...)
}

func (w *writer) appendControls(ctx context.Context, controls []eventlog.Control) error {
	entries := make([][]any, len(controls))
	for n, control := range controls {
		entries[n] = w.next(w.anchor, control.Kind, control.Address[:], control.Body)
	}
	return w.insert(ctx, `@log@ (position, epoch, appended_at, anchor, kind, address, body)`, entries)
}

func (w *writer) appendFound(ctx context.Context, found Found) error {
	var entries [][]any
	if found.Afresh {
		entries = append(entries, w.next(nil, nil, nil))
		w.origin, w.oldest, w.originAt, w.oldRows = w.Position, w.Position, w.now, found.OldRows
	}
	for _, row := range found.Rows {
		entries = append(entries, w.next(eventlog.ChannelHash(string(row.Channel)), row.ID, row.Size))
	}
	if len(entries) > 0 {
		w.anchor = w.Position
	}
	w.revision, w.unfinished, w.state = w.token, found.More, found.State
	if found.Save != nil {
		if err := found.Save(ctx, w.Querier); err != nil {
			return err
		}
	}
	return w.insert(ctx, `@log@ (position, epoch, appended_at, channel_hash, message_id, size)`, entries)
}

// advance appends the rows that have committed, and returns the head. With more, it stopped early.
//
// The search holds no lock, so another relay may save its own first. That one may have looked before this call began,
// and so the search is made again. Whoever wins a second time read a state that was saved during this call,
// and has therefore seen all that this call must.
func (i *installation) advance(ctx context.Context, poll eventlog.Poll) (h head, more bool, err error) {
	for range 2 {
		if h, err = i.readHead(ctx); err != nil {
			return h, false, err
		}
		found, err := i.dialect.Find(ctx, Search{State: h.state, Thorough: poll.Thorough, LateCommitWindow: poll.LateCommitWindow, Most: eventlog.AdvanceBatch})
		if err != nil || !found.Afresh && len(found.Rows) == 0 && found.Save == nil && bytes.Equal(found.State, h.state) {
			return h, found.More, err
		}
		var won bool
		err = i.writeLog(ctx, func(w *writer) (err error) {
			if won = w.revision == h.revision; won {
				err = w.appendFound(ctx, found)
			}
			h = w.head
			return err
		})
		if err != nil || won {
			return h, found.More, err
		}
	}
	return h, h.unfinished, nil
}
