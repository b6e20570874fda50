package eventlog

import "time"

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
