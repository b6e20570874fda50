package postgres

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"time"

	"github.com/jackc/pgx/v5"
)

// The messages table, as each version of Solid Cable leaves it on PostgreSQL.
const (
	// SolidCable0 is the table of 0.x.
	SolidCable0 = `
		CREATE TABLE solid_cable_messages (
			id bigserial PRIMARY KEY, channel text, payload text,
			created_at timestamp(6) NOT NULL, updated_at timestamp(6) NOT NULL);` + createdAtIndex
	// SolidCable2 is the table of 1.x and 2.x.
	SolidCable2 = SolidCable0 + channelIndex
	// SolidCable3 is the table of 3.0.0, which still has updated_at.
	SolidCable3 = SolidCable4 + `
		ALTER TABLE solid_cable_messages ADD updated_at timestamp(6) NOT NULL;`
	// SolidCable4 is the table of 3.0.1 to 4.0.0.
	SolidCable4 = `
		CREATE TABLE solid_cable_messages (
			id bigserial PRIMARY KEY, channel bytea NOT NULL, payload bytea NOT NULL,
			created_at timestamp(6) NOT NULL, channel_hash bigint NOT NULL);` + createdAtIndex + channelIndex + hashIndex
	// SolidCableUpgraded is a 2.x table after the upgrade to 3: updated_at stays, and the hash may be null.
	SolidCableUpgraded = SolidCable2 + `
		ALTER TABLE solid_cable_messages
			ALTER channel TYPE bytea USING convert_to(channel, 'UTF8'), ALTER channel SET NOT NULL,
			ALTER payload TYPE bytea USING convert_to(payload, 'UTF8'), ALTER payload SET NOT NULL,
			ADD channel_hash bigint;` + hashIndex

	createdAtIndex = "CREATE INDEX index_solid_cable_messages_on_created_at ON solid_cable_messages (created_at);"
	channelIndex   = "CREATE INDEX index_solid_cable_messages_on_channel ON solid_cable_messages (channel);"
	hashIndex      = "CREATE INDEX index_solid_cable_messages_on_channel_hash ON solid_cable_messages (channel_hash);"
)

// Querier is a pool, a connection or a transaction.
type Querier interface {
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
}

// ChannelHash is Solid Cable's channel_hash.
func ChannelHash(channel string) int64 {
	sum := sha256.Sum256([]byte(channel))
	return int64(binary.BigEndian.Uint64(sum[:]))
}

// Insert broadcasts as Solid Cable does, and returns the row's id. The payload is stored unchecked.
func Insert(ctx context.Context, db Querier, channel, payload string) (id int64, err error) {
	// One round trip and no named statement, so that it also works through PgBouncer.
	err = db.QueryRow(ctx, `INSERT INTO solid_cable_messages (channel, payload, channel_hash, created_at)
		VALUES ($1, $2, $3, $4) RETURNING id`, pgx.QueryExecModeExec,
		[]byte(channel), []byte(payload), ChannelHash(channel), time.Now().UTC()).Scan(&id)
	return id, err
}
