package log

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
)

// Write is a row of the messages table, without its payload.
type Write struct {
	ID      int64
	Channel string
	Age     time.Duration
	Fault   Fault
}

// RecentWrites returns a table's last rows, newest first. It only reads, and needs nothing installed.
func (l *Log) RecentWrites(ctx context.Context, table pgx.Identifier, most, sizeLimit int) ([]Write, error) {
	// A timestamp without a time zone is in UTC, as Rails and the SQL function publish write it.
	return collect(ctx, l, `
		select id, channel, extract(epoch from now()) - extract(epoch from created_at), octet_length(payload) > $2::bigint,
		  case when octet_length(payload) <= $2::bigint then payload end
		from `+table.Sanitize()+` order by id desc limit $1`, []any{most, sizeLimit}, func(found pgx.CollectableRow) (write Write, err error) {
		var stored row
		var seconds float64
		var tooLarge bool
		err = found.Scan(&write.ID, &stored.channel, &seconds, &tooLarge, &stored.payload)
		write.Channel, write.Age, write.Fault = string(stored.channel), time.Duration(seconds*float64(time.Second)), TooLarge
		if !tooLarge {
			write.Fault = Inspect(stored.payload)
		}
		return write, err
	})
}
