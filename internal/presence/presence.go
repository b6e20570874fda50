// Package presence keeps this relay's seats in the database, where the members of a room are counted.
package presence

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/tidewire/tidewire/internal/batch"
	"github.com/tidewire/tidewire/internal/bus"
	"github.com/tidewire/tidewire/internal/log"
	"github.com/tidewire/tidewire/internal/pause"
	"github.com/tidewire/tidewire/internal/status"
)

const (
	changesPerSecond = 2000
	// listedMembers bounds a room's listing; its total is always exact.
	listedMembers = 2000
)

// Rooms is one relay's share of all presence.
type Rooms struct {
	log     *log.Log
	relay   int64
	alive   context.Context
	changes *batch.Gatherer[*Seat, struct{}]
	lists   batch.Gatherer[log.Address, []byte]
	// inDoubt is true after a heartbeat that came too late, or whose answer was lost.
	inDoubt bool

	mu    sync.Mutex
	taken map[*Seat]struct{}
}

// Seat is a subscription's place in a room. What is written is its state at the time of writing,
// so a late or repeated write cannot undo a newer one.
type Seat struct{ state log.SeatChange }

// Member is who sits there.
func (s *Seat) Member() string { return s.state.Member }

// New returns rooms that keep trying to record each change until alive ends.
func New(alive context.Context, to *log.Log) *Rooms {
	r := &Rooms{log: to, relay: rand.Int64(), alive: alive, taken: map[*Seat]struct{}{}}
	r.changes = bus.Paced(changesPerSecond, func(seat *Seat) int { return len(seat.state.Info) }, r.write)
	r.lists = batch.Gatherer[log.Address, []byte]{Batch: 1000, Queue: 100_000, Timeout: log.CallTimeout, Run: r.list}
	return r
}

// Join seats a member, and waits for that to be recorded or for ctx.
func (r *Rooms) Join(ctx context.Context, room log.Address, member string, info []byte) *Seat {
	seat := &Seat{log.SeatChange{Seat: log.Seat{ID: rand.Int64(), Room: room, Member: member, Info: info}}}
	r.change(ctx, seat, log.Join)
	return seat
}

// Leave gives a seat up now.
func (r *Rooms) Leave(seat *Seat) { r.change(r.alive, seat, log.Leave) }

// Linger gives a seat up unless its member reconnects soon.
func (r *Rooms) Linger(seat *Seat) { r.change(r.alive, seat, log.Linger) }

// Members returns the JSON that lists a room.
func (r *Rooms) Members(ctx context.Context, room log.Address) ([]byte, error) {
	return r.lists.Do(ctx, room)
}

// Heartbeat keeps this relay's seats, and takes them again if they may have expired.
func (r *Rooms) Heartbeat(ctx context.Context, about status.Relay) error {
	known, err := r.log.Heartbeat(ctx, r.relay, about)
	if r.inDoubt = r.inDoubt || !known; err != nil || !r.inDoubt {
		return err
	}
	r.inDoubt = false
	r.mu.Lock()
	defer r.mu.Unlock()
	for seat := range r.taken {
		go r.record(r.alive, seat)
	}
	return nil
}

func (r *Rooms) change(ctx context.Context, seat *Seat, action log.SeatAction) {
	r.mu.Lock()
	if seat.state.Action = action; action == log.Join {
		r.taken[seat] = struct{}{}
	} else {
		delete(r.taken, seat)
	}
	r.mu.Unlock()
	r.record(ctx, seat)
}

func (r *Rooms) record(ctx context.Context, seat *Seat) {
	for ctx.Err() == nil {
		if _, err := r.changes.Do(ctx, seat); err == nil {
			return
		}
		pause.For(ctx, time.Second)
	}
}

func (r *Rooms) write(ctx context.Context, seats []*Seat) error {
	changes := make([]log.SeatChange, len(seats))
	r.mu.Lock()
	for i, seat := range seats {
		changes[i] = seat.state
	}
	r.mu.Unlock()
	return r.log.ChangePresence(ctx, r.relay, changes)
}

// list reads each room once, however many ask.
func (r *Rooms) list(ctx context.Context, rooms []log.Address) (answers [][]byte, err error) {
	read := map[log.Address][]byte{}
	for _, room := range rooms {
		if read[room] == nil {
			if read[room], err = r.log.RoomMembers(ctx, room, listedMembers); err != nil {
				return nil, err
			}
		}
		answers = append(answers, read[room])
	}
	return answers, nil
}
