package mysql

import (
	"context"
	"database/sql"
	"time"

	"github.com/tidewire/tidewire/test/support/postgres"
)

// SolidCable4 is the messages table as Solid Cable 3.0.1 to 4.0.0 leave it on MySQL.
const SolidCable4 = `
	CREATE TABLE solid_cable_messages (
		id bigint NOT NULL AUTO_INCREMENT PRIMARY KEY, channel varbinary(1024) NOT NULL, payload longblob NOT NULL,
		created_at datetime(6) NOT NULL, channel_hash bigint NOT NULL,
		INDEX index_solid_cable_messages_on_channel (channel),
		INDEX index_solid_cable_messages_on_channel_hash (channel_hash),
		INDEX index_solid_cable_messages_on_created_at (created_at))`

// Execer is a pool, a connection or a transaction.
type Execer interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
}

// Insert broadcasts as Solid Cable does, and returns the row's id. The payload is stored unchecked.
func Insert(ctx context.Context, db Execer, channel, payload string) (id int64, err error) {
	result, err := db.ExecContext(ctx, `INSERT INTO solid_cable_messages (channel, payload, channel_hash, created_at) VALUES (?, ?, ?, ?)`,
		[]byte(channel), []byte(payload), postgres.ChannelHash(channel), time.Now())
	if err != nil {
		return 0, err
	}
	return result.LastInsertId()
}
