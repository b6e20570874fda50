package log

import (
	"context"
	"time"

	"github.com/tidewire/tidewire/internal/status"
)

// PresenceGrace is how long a member outlasts its connection, or its relay's silence.
// The stock Action Cable client takes up to 17 seconds to reconnect.
const PresenceGrace = 20 * time.Second

// PresenceKind marks control entries whose body is a join or leave event, addressed to a room.
const PresenceKind = "presence"

// SeatAction is what becomes of a seat.
type SeatAction string

// A lingering seat is left after PresenceGrace, unless its member is back by then.
const (
	Join   SeatAction = "join"
	Leave  SeatAction = "leave"
	Linger SeatAction = "linger"
)

// Seat is one subscription's place in a room.
type Seat struct {
	ID     int64
	Room   Address
	Member string
	// Info is JSON, or nil.
	Info []byte
}

// SeatChange is an action on a seat.
type SeatChange struct {
	Action SeatAction
	Seat
}

// ChangePresence applies changes in order and announces each member's first join and last leave.
func (l *Log) ChangePresence(ctx context.Context, relay int64, changes []SeatChange) error {
	return l.db.Transact(ctx, l.sql(`select tidewire.change_presence($1, $2, $3, $4, $5, $6, $7)`), []any{
		relay, PresenceGrace,
		column(changes, func(c SeatChange) string { return string(c.Action) }),
		column(changes, func(c SeatChange) []byte { return c.Room[:] }),
		column(changes, func(c SeatChange) string { return c.Member }),
		column(changes, func(c SeatChange) int64 { return c.ID }),
		column(changes, func(c SeatChange) []byte { return c.Info }),
	})
}

// RoomMembers returns the JSON that answers a presence command, listing at most most members.
func (l *Log) RoomMembers(ctx context.Context, room Address, most int) (members []byte, err error) {
	err = l.db.Pool().QueryRow(ctx, l.sql(`select tidewire.room_members($1, $2)`), room[:], most).Scan(&members)
	return members, err
}

// ExpirePresence removes a batch of seats whose grace has run out.
func (l *Log) ExpirePresence(ctx context.Context) (more bool, err error) {
	err = l.db.Transact(ctx, l.sql(`select tidewire.expire_presence($1, $2) >= $2`), []any{PresenceGrace, 1000}, &more)
	return more, err
}

// Heartbeat says that a relay is alive. Unless it was known, its seats may have expired.
func (l *Log) Heartbeat(ctx context.Context, relay int64, about status.Relay) (known bool, err error) {
	err = l.db.Transact(ctx, l.sql(`select tidewire.heartbeat($1, $2, $3)`), []any{relay, PresenceGrace, about}, &known)
	return known, err
}
