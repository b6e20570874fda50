package hub

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/status"
)

const (
	presenceChangesPerSecond = 2000
	// listedMembers bounds a room's listing; its total is always exact.
	listedMembers = 2000
)

// PresenceStore is the part of a store that counts the members of rooms.
type PresenceStore interface {
	ChangePresence(ctx context.Context, relay int64, changes []eventlog.SeatChange) error
	RoomMembers(ctx context.Context, room eventlog.Address, most int) ([]byte, error)
	// Heartbeat says that a relay is alive. Unless it was known, its seats may have expired.
	Heartbeat(ctx context.Context, relay int64, about status.Relay) (known bool, err error)
}

// Rooms keeps this relay's share of all presence in the store.
type Rooms struct {
	store   PresenceStore
	relay   int64
	alive   context.Context
	changes *eventlog.Batcher[*Seat, struct{}]
	lists   eventlog.Batcher[eventlog.Address, []byte]
	// inDoubt is true after a heartbeat that came too late, or whose answer was lost.
	inDoubt  bool
	retakes  atomic.Int64
	onRecord chan struct{}

	mu    sync.Mutex
	taken map[*Seat]struct{}
}

// Seat is a subscription's place in a room. What is written is its state at the time of writing,
// so a late or repeated write cannot undo a newer one.
type Seat struct{ state eventlog.SeatChange }

// Member is who sits there.
func (s *Seat) Member() string { return s.state.Member }

// NewRooms returns rooms that keep trying to record each change until alive ends.
func NewRooms(alive context.Context, store PresenceStore) *Rooms {
	r := &Rooms{store: store, relay: rand.Int64(), alive: alive, onRecord: make(chan struct{}), taken: map[*Seat]struct{}{}}
	r.changes = eventlog.Paced(presenceChangesPerSecond, func(seat *Seat) int { return len(seat.state.Info) }, r.write)
	r.lists = eventlog.Batcher[eventlog.Address, []byte]{Batch: 1000, Queue: 100_000, Timeout: eventlog.CallTimeout, Run: r.list}
	return r
}

// Join seats a member, and waits for that to be recorded or for ctx.
func (r *Rooms) Join(ctx context.Context, room eventlog.Address, member string, info []byte) *Seat {
	seat := &Seat{eventlog.SeatChange{Seat: eventlog.Seat{ID: rand.Int64(), Room: room, Member: member, Info: info}}}
	r.change(ctx, seat, eventlog.Join)
	return seat
}

// Leave gives a seat up now.
func (r *Rooms) Leave(seat *Seat) { r.change(r.alive, seat, eventlog.Leave) }

// Linger gives a seat up unless its member reconnects soon.
func (r *Rooms) Linger(seat *Seat) { r.change(r.alive, seat, eventlog.Linger) }

// Members returns the JSON that lists a room.
func (r *Rooms) Members(ctx context.Context, room eventlog.Address) ([]byte, error) {
	return r.lists.Do(ctx, room)
}

// Heartbeat keeps this relay's seats, and takes them again if they may have expired.
func (r *Rooms) Heartbeat(ctx context.Context, about status.Relay) error {
	known, err := r.store.Heartbeat(ctx, r.relay, about)
	if r.inDoubt = r.inDoubt || !known; err != nil || !r.inDoubt {
		return err
	}
	r.inDoubt = false
	if r.retakes.Add(1) == 1 {
		close(r.onRecord)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for seat := range r.taken {
		go r.record(r.alive, seat)
	}
	return nil
}

// Write records changes to seats that the caller keeps for itself. It must take them again whenever Retakes grows.
func (r *Rooms) Write(ctx context.Context, changes []eventlog.SeatChange) error {
	return r.store.ChangePresence(ctx, r.relay, changes)
}

// OnRecord is closed by the first heartbeat. Until then, the store passes over this relay's joins.
func (r *Rooms) OnRecord() <-chan struct{} { return r.onRecord }

// Retakes counts the times that this relay's seats may have expired.
func (r *Rooms) Retakes() int64 { return r.retakes.Load() }

func (r *Rooms) change(ctx context.Context, seat *Seat, action eventlog.SeatAction) {
	r.mu.Lock()
	if seat.state.Action = action; action == eventlog.Join {
		r.taken[seat] = struct{}{}
	} else {
		delete(r.taken, seat)
	}
	r.mu.Unlock()
	r.record(ctx, seat)
}

func (r *Rooms) record(ctx context.Context, seat *Seat) {
	for ctx.Err() == nil && eventlog.Retry(ctx, func() error { _, err := r.changes.Do(ctx, seat); return err }) != nil {
		sleep(ctx, time.Second) // The queue is full.
	}
}

func (r *Rooms) write(ctx context.Context, seats []*Seat) error {
	changes := make([]eventlog.SeatChange, len(seats))
	r.mu.Lock()
	for i, seat := range seats {
		changes[i] = seat.state
	}
	r.mu.Unlock()
	return r.Write(ctx, changes)
}

// list reads each room once, however many ask.
func (r *Rooms) list(ctx context.Context, rooms []eventlog.Address) (answers [][]byte, err error) {
	read := map[eventlog.Address][]byte{}
	for _, room := range rooms {
		if read[room] == nil {
			if read[room], err = r.store.RoomMembers(ctx, room, listedMembers); err != nil {
				return nil, err
			}
		}
		answers = append(answers, read[room])
	}
	return answers, nil
}
