package who

import (
	"context"
	"hash/maphash"
	"reflect"

	"golang.org/x/time/rate"

	"github.com/tidewire/tidewire/internal/auth"
	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/hub"
)

const (
	changesPerSecond = 2000
	// spareChanges may wait, beside one for each seat that is held.
	spareChanges = 20_000
)

// factRoom has the seats of all facts.
var factRoom = eventlog.RoomAddress(eventsChannel)

// seats holds one seat for each fact that is true on this relay. It is the hub's census.
type seats struct {
	Parts
	changes *queue[eventlog.SeatChange]
	// seed gives each member the same seat every time, and another on every other relay.
	seed maphash.Seed

	// These belong to the turn. holders counts what makes each fact true, under policy.
	policy  *auth.Policy
	holders map[fact]int
}

func newSeats(parts Parts) *seats {
	s := &seats{Parts: parts, changes: newQueue[eventlog.SeatChange](), seed: maphash.MakeSeed()}
	s.recount()
	return s
}

func (s *seats) run(ctx context.Context) {
	// Taking the earliest seats again later would put their events after newer ones.
	select {
	case <-s.Rooms.OnRecord():
	case <-ctx.Done():
	}
	pace := rate.NewLimiter(changesPerSecond, 2*changesPerSecond)
	for retakes := s.Rooms.Retakes(); ctx.Err() == nil; {
		batch := s.changes.take(ctx)
		if len(batch) > 0 && pace.WaitN(ctx, len(batch)) == nil {
			insist(ctx, "recording who is on watched channels", func(ctx context.Context) error { return s.Rooms.Write(ctx, batch) })
		}
		// Only this goroutine sets s.policy, so it reads it outside a turn.
		now, policy := s.Rooms.Retakes(), s.Policy()
		if now != retakes || !reflect.DeepEqual(policy.Watch, s.policy.Watch) || policy.StreamChannel("") != s.policy.StreamChannel("") {
			retakes = now
			s.recount()
		}
	}
}

// recount takes every seat anew under the settings in force, and leaves those that they no longer ask for.
func (s *seats) recount() {
	s.Hub.Do(func(t *hub.Turn) {
		before := s.holders
		s.policy, s.holders = s.Policy(), map[fact]int{}
		t.TakeCensus(s)
		for held := range before {
			if s.holders[held] == 0 {
				s.change(held, eventlog.Leave)
			}
		}
	})
}

// factsOf returns what a connection, or one of its subscriptions, makes true.
func (s *seats) factsOf(conn *hub.Conn, stored string) []fact {
	uid := conn.UID()
	switch channel, watched := s.policy.Watches(stored); {
	case stored == "" && uid != "" && s.policy.Watch.Connections:
		return []fact{{uid: uid}}
	case watched && uid != "":
		return []fact{{channel: channel}, {uid, channel}}
	case watched:
		return []fact{{channel: channel}}
	}
	return nil
}

func (s *seats) Add(conn *hub.Conn, channel string) bool {
	facts := s.factsOf(conn, channel)
	if len(facts) > 0 && s.changes.length() > spareChanges+len(s.holders) {
		// To serve the client without a seat would be a silent gap.
		conn.Close(hub.Overloaded)
		return false
	}
	for _, each := range facts {
		if s.holders[each]++; s.holders[each] == 1 {
			s.change(each, eventlog.Join)
		}
	}
	return len(facts) > 0
}

// Remove ends a fact at once only if a client has unsubscribed. Otherwise someone may be about to reconnect.
func (s *seats) Remove(conn *hub.Conn, channel string) {
	for _, each := range s.factsOf(conn, channel) {
		if s.holders[each]--; s.holders[each] > 0 {
			continue
		}
		if delete(s.holders, each); each.uid != "" && conn.ClosedFor() == nil {
			s.change(each, eventlog.Leave)
		} else {
			s.change(each, eventlog.Linger)
		}
	}
}

func (s *seats) change(changed fact, action eventlog.SeatAction) {
	member := changed.member()
	s.changes.add(eventlog.SeatChange{Action: action, Seat: eventlog.Seat{ID: int64(maphash.String(s.seed, member) >> 1), Room: factRoom, Member: member}})
}
