package eventlog

import (
	"context"
	"crypto/sha256"
	"time"

	"golang.org/x/time/rate"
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

// Bus sends control entries to all relays, through the log. Each kind of traffic has its own, so that a flood
// of one kind does not hold up the others.
type Bus = Batcher[Control, struct{}]

// Appender is the part of a store that commits control entries, in order.
type Appender interface {
	Append(context.Context, []Control) error
}

// NewBus appends up to perSecond small entries a second.
func NewBus(to Appender, perSecond int) *Bus {
	return Paced(perSecond, func(control Control) int { return len(control.Body) }, to.Append)
}

// Paced gathers what clients ask to have written, and writes at most perSecond items a second, where each
// 256 bytes count as another item. Since control entries expire, that bounds what clients can store.
// Four seconds' worth may wait; more is refused at once.
func Paced[T any](perSecond int, size func(T) int, write func(context.Context, []T) error) *Batcher[T, struct{}] {
	limiter := rate.NewLimiter(rate.Limit(perSecond), 2*perSecond)
	weigh := func(item T) int { return 1 + size(item)/256 }
	return &Batcher[T, struct{}]{
		Weigh: weigh, Batch: perSecond / 4, Queue: 4 * perSecond, Timeout: CallTimeout,
		Run: func(ctx context.Context, items []T) ([]struct{}, error) {
			weight := 0
			for _, item := range items {
				weight += weigh(item)
			}
			if err := limiter.WaitN(ctx, weight); err != nil {
				return nil, err
			}
			return nil, write(ctx, items)
		},
	}
}
