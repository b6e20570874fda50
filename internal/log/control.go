package log

import (
	"context"
	"crypto/sha256"
	"time"

	"github.com/jackc/pgx/v5"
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

func toAddress(stored []byte) (address Address) {
	copy(address[:], stored)
	return address
}

// Append commits control entries, in order.
func (l *Log) Append(ctx context.Context, controls []Control) error {
	return l.db.Transact(ctx, l.sql(`select tidewire.append_controls($1, $2, $3)`), []any{
		column(controls, func(c Control) string { return c.Kind }),
		column(controls, func(c Control) []byte { return c.Address[:] }),
		column(controls, func(c Control) []byte { return c.Body }),
	})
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

// Recall answers each request with its latest entries, oldest first.
func (l *Log) Recall(ctx context.Context, requests []Recall, most int) ([][]Recalled, error) {
	answers := make([][]Recalled, len(requests))
	_, err := collect(ctx, l, `select * from tidewire.controls_for($1, $2, $3)`, []any{
		column(requests, func(r Recall) []byte { return r.Address[:] }),
		column(requests, func(r Recall) int64 { return r.After }),
		most,
	}, func(found pgx.CollectableRow) (n int, err error) {
		var control Recalled
		if err = found.Scan(&n, &control.Kind, &control.Body, &control.Anchor.Position, &control.Anchor.Epoch); err == nil {
			answers[n-1] = append(answers[n-1], control)
		}
		return n, err
	})
	return answers, err
}
