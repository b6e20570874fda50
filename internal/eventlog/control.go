package eventlog

import (
	"crypto/sha256"
	"time"
)

// ControlRetention is how long control entries last. With the relays' rate limits, it bounds what clients can store.
const ControlRetention = 2 * time.Minute

// Control is something that one relay tells the others. It is never a message.
type Control struct {
	Kind    string
	Address Address
	Body    []byte
}

// Address names a connection or a room without revealing it.
type Address [16]byte

// ConnectionAddress hashes a Transmit uid or an Action Cable sid, as the SQL function publish does.
func ConnectionAddress(id string) Address {
	sum := sha256.Sum256([]byte(id))
	return Address(sum[:16])
}

// RoomAddress takes the hash's other half, so that no choice of uid can listen to a room.
func RoomAddress(channel string) Address {
	sum := sha256.Sum256([]byte(channel))
	return Address(sum[16:])
}

// Recall asks for the control entries sent to an address after a position.
type Recall struct {
	Address Address
	After   int64
}

// Recalled is a past control entry, with the first 16 bytes of its body and the cursor that stood before it.
type Recalled struct {
	Kind   string
	Body   []byte
	Anchor Cursor
}
