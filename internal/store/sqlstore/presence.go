package sqlstore

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"slices"

	"github.com/tidewire/tidewire/internal/eventlog"
)

const expireBatch = 1000

var grace = eventlog.PresenceGrace.Microseconds()

// seat is a row of the table presence.
type seat struct {
	id, relay, leavesAt int64
	room, info          []byte
	member              string
}

const seatColumns = `seat, relay_id, leaves_at, room, info, member_id`

func (s *seat) fields() []any {
	return []any{&s.id, &s.relay, &s.leavesAt, &s.room, &s.info, &s.member}
}

// digest names the member within the room.
func (s *seat) digest() [32]byte { return sha256.Sum256(append(slices.Clip(s.room), s.member...)) }

// record is how clients are told of a member.
type record struct {
	Type string           `json:"type,omitempty"`
	ID   string           `json:"id"`
	Info *json.RawMessage `json:"info,omitempty"`
}

// seating is the seats of some members, as a transaction changes them.
type seating struct {
	members map[[32]byte][]seat
	// changed has the ids of the seats to write or to delete.
	changed map[int64]bool
	events  []eventlog.Control
}

// readSeating reads every seat of the members who have these.
func (w *writer) readSeating(ctx context.Context, of []seat) (*seating, error) {
	s := &seating{members: map[[32]byte][]seat{}, changed: map[int64]bool{}}
	var digests []any
	for _, one := range of {
		digest := one.digest()
		if _, listed := s.members[digest]; !listed {
			s.members[digest], digests = nil, append(digests, digest[:])
		}
	}
	seats, err := collectIn(ctx, w.conn, `select `+seatColumns+` from @presence@ where member_digest in @list@`, digests, (*seat).fields)
	for _, one := range seats {
		s.members[one.digest()] = append(s.members[one.digest()], one)
	}
	return s, err
}

// move applies a join or a leave, and announces a member's first join and last leave.
func (s *seating) move(one seat, joins bool) {
	digest := one.digest()
	wasPresent := len(s.members[digest]) > 0
	seats := slices.DeleteFunc(s.members[digest], func(other seat) bool {
		// Lingering seats have served their purpose once the member is back.
		gone := other.id == one.id || joins && other.leavesAt != 0
		if gone {
			s.changed[other.id] = true
		}
		return gone
	})
	event := record{Type: "leave", ID: one.member}
	if joins {
		seats, s.changed[one.id] = append(seats, one), true
		event.Type, event.Info = "join", new(json.RawMessage(one.info))
	}
	if s.members[digest] = seats; wasPresent != (len(seats) > 0) {
		body, _ := json.Marshal(event) // Info was checked when it arrived.
		s.events = append(s.events, eventlog.Control{Kind: eventlog.PresenceKind, Address: eventlog.ToAddress(one.room), Body: body})
	}
}

func (s *seating) linger(one seat, until int64) {
	seats := s.members[one.digest()]
	if n := slices.IndexFunc(seats, func(other seat) bool { return other.id == one.id }); n >= 0 {
		seats[n].leavesAt, s.changed[one.id] = until, true
	}
}

func (w *writer) saveSeating(ctx context.Context, s *seating) error {
	var ids []any
	for id := range s.changed {
		ids = append(ids, id)
	}
	var rows [][]any
	for digest, seats := range s.members {
		for _, one := range seats {
			if s.changed[one.id] {
				rows = append(rows, []any{one.id, one.relay, one.leavesAt, one.room, one.info, []byte(one.member), digest[:]})
			}
		}
	}
	if err := w.execIn(ctx, `delete from @presence@ where seat in @list@`, ids); err != nil {
		return err
	}
	if err := w.insert(ctx, `@presence@ (`+seatColumns+`, member_digest)`, rows); err != nil {
		return err
	}
	return w.appendControls(ctx, s.events)
}

// ChangePresence applies changes in order and announces each member's first join and last leave.
func (s *Store) ChangePresence(ctx context.Context, relay int64, changes []eventlog.SeatChange) error {
	seats := make([]seat, len(changes))
	for n, change := range changes {
		seats[n] = seat{id: change.ID, relay: relay, room: change.Room[:], info: change.Info, member: change.Member}
	}
	return s.writeLog(ctx, func(ctx context.Context, w *writer) error {
		var onRecord bool
		if err := w.row(ctx, `select count(*) from @relays@ where id = ?`, relay).Scan(&onRecord); err != nil {
			return err
		}
		seating, err := w.readSeating(ctx, seats)
		if err != nil {
			return err
		}
		for n, change := range changes {
			switch {
			case change.Action == eventlog.Linger:
				seating.linger(seats[n], w.now+grace)
			// Nothing would expire the seat of a relay that is not on record. Its next heartbeat has it join again.
			case change.Action == eventlog.Leave || onRecord:
				seating.move(seats[n], change.Action == eventlog.Join)
			}
		}
		return w.saveSeating(ctx, seating)
	})
}

// ExpirePresence removes a batch of seats whose grace has run out, or whose relay has not been heard from for as long.
func (s *Store) ExpirePresence(ctx context.Context) (more bool, err error) {
	err = s.writeLog(ctx, func(ctx context.Context, w *writer) error {
		// A time too far in the future was written while the clock was ahead, and counts as past.
		const silent = `seen_at not between ? and ?`
		since, farAhead := w.now-grace, w.now+2*grace
		expired, err := collect(ctx, w.conn, `
			select `+seatColumns+` from @presence@ where leaves_at between 1 and ? or leaves_at > ?
			union all
			select `+seatColumns+` from @presence@ where relay_id in (select id from @relays@ where `+silent+`) and leaves_at = 0
			limit ?`, []any{w.now, farAhead, since, farAhead, expireBatch}, (*seat).fields)
		if err != nil {
			return err
		}
		seating, err := w.readSeating(ctx, expired)
		if err != nil {
			return err
		}
		for _, one := range expired {
			seating.move(one, false)
		}
		if err := w.saveSeating(ctx, seating); err != nil {
			return err
		}
		if more = len(expired) == expireBatch; more {
			return nil
		}
		return w.exec(ctx, `delete from @relays@ where `+silent, since, farAhead)
	})
	return more, err
}

// RoomMembers returns the JSON that answers a presence command, listing at most most members.
func (s *Store) RoomMembers(ctx context.Context, room eventlog.Address, most int) (members []byte, err error) {
	err = s.readLog(ctx, func(ctx context.Context, c conn) error {
		listing := struct {
			Type    string   `json:"type"`
			Total   int      `json:"total"`
			Records []record `json:"records"`
		}{Type: "info", Records: []record{}}
		seats, err := collect(ctx, c, `
			select member_id, info, total
			from (select min(seat) seat, count(*) over () total from @presence@ where room = ? group by member_digest limit ?) listed
			join @presence@ p on p.seat = listed.seat order by member_id`,
			[]any{room[:], most}, func(s *seat) []any { return []any{&s.member, &s.info, &listing.Total} })
		if err != nil {
			return err
		}
		for _, one := range seats {
			listing.Records = append(listing.Records, record{ID: one.member, Info: new(json.RawMessage(one.info))})
		}
		members, err = json.Marshal(listing)
		return err
	})
	return members, err
}
