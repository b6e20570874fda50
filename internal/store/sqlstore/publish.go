package sqlstore

import (
	"context"
	"crypto/sha256"
	"time"

	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/store/inspect"
)

// Publish commits the publications together, in order, and returns how many were not repeats of a key.
func (s *Store) Publish(ctx context.Context, publications []eventlog.Publication) (published int, err error) {
	err = s.use(ctx, func(ctx context.Context, i *installation) error {
		table, err := i.checkedTable(ctx)
		if err != nil {
			return err
		}
		publish := func(c conn) (err error) {
			published, err = insertMessages(ctx, c, table, i.dialect.Now(), publications)
			return err
		}
		err = i.messages.write(ctx, publish)
		if err != nil && i.dialect.IsMissingTable(err) && i.check(ctx) == nil {
			if err = i.messages.read(ctx, func(c conn) error { return c.script(ctx, publishingTables) }); err == nil {
				err = i.messages.write(ctx, publish)
			}
		}
		if err != nil && i.dialect.IsLocked(err) {
			return eventlog.ErrKeyInUse
		}
		return err
	})
	if err != nil {
		return 0, err
	}
	return published, nil
}

func insertMessages(ctx context.Context, c conn, table *inspect.Table, now time.Time, publications []eventlog.Publication) (int, error) {
	publications, err := claimKeys(ctx, c, now, publications)
	if err != nil {
		return 0, err
	}
	columns, times := `channel, payload, channel_hash, created_at`, []any{timestamp(now)}
	if _, has := table.Columns["updated_at"]; has {
		columns, times = columns+`, updated_at`, append(times, times...)
	}
	into := `@messages@ (` + columns + `)`
	// Rows share a statement, except one whose id is needed.
	var waiting [][]any
	for _, p := range publications {
		values := append([]any{[]byte(p.Channel), p.Payload, eventlog.ChannelHash(p.Channel)}, times...)
		if p.Exclude == "" {
			waiting = append(waiting, values)
			continue
		}
		if err := c.insert(ctx, into, waiting); err != nil {
			return 0, err
		}
		waiting = nil
		if err := insertExcluding(ctx, c, into, values, p.Exclude); err != nil {
			return 0, err
		}
	}
	return len(publications), c.insert(ctx, into, waiting)
}

// timestamp is a time as Rails writes it.
func timestamp(moment time.Time) string { return moment.UTC().Format("2006-01-02 15:04:05.000000") }

// claimKeys leaves out the publications whose key has been used on their channel.
func claimKeys(ctx context.Context, c conn, now time.Time, publications []eventlog.Publication) (fresh []eventlog.Publication, err error) {
	for _, p := range publications {
		claimed := 1
		if p.IdempotencyKey != "" {
			channel := sha256.Sum256([]byte(p.Channel))
			digest := sha256.Sum256(append(channel[:], p.IdempotencyKey...))
			if claimed, err = c.count(ctx, `@insert_ignore@ into @idempotency_keys@ (digest, created_at) values (?, ?)`, digest[:], now.UnixMicro()); err != nil {
				return nil, err
			}
		}
		if claimed > 0 {
			fresh = append(fresh, p)
		}
	}
	return fresh, nil
}

func insertExcluding(ctx context.Context, c conn, into string, values []any, connection string) error {
	result, err := c.result(ctx, `insert into `+into+` values `+list(len(values)), values...)
	if err != nil {
		return err
	}
	id, err := result.LastInsertId()
	if err != nil {
		return err
	}
	// A uid is a bearer secret, so only its hash is kept.
	address := eventlog.ConnectionAddress(connection)
	return c.exec(ctx, `replace into @exclusions@ (message_id, created_at, address) select id, created_at, ? from @messages@ where id = ?`, address[:], id)
}
