package cable

import (
	"bytes"
	"context"
	"encoding/json"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/tidewire/tidewire/internal/auth"
	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/hub"
	"github.com/tidewire/tidewire/internal/metrics"
	"github.com/tidewire/tidewire/internal/socket"
)

const (
	whisperKind = "whisper"
	// Whispers past a connection's rate or size are dropped.
	whispersPerSecond, whisperBurst = 30, 60
	maxWhisperBytes                 = 4096
	// whisperLifetime is how long one may wait for the database; later it would be stale.
	whisperLifetime = time.Second

	maxMemberBytes, maxInfoBytes = 255, 4096
	// Every viewer is sent a join, so it counts once more for each bytesPerJoin of its info.
	presencePerSecond, presenceBurst, bytesPerJoin = 5, 200, 256
	presenceField                                  = `"type":"presence",`
)

var presenceError = []byte(`{"type":"error"}`)

// room is a stream whose subscribers hear of each other, over the bus.
type room struct {
	stream   string
	listener *hub.Listener
}

func (s *subscription) address(of room) eventlog.Address {
	return eventlog.RoomAddress(s.session.server.Policy().StreamChannel(of.stream))
}

// enterRooms moves the subscription to these rooms, and out of any other.
func (s *subscription) enterRooms(t *hub.Turn, rooms auth.Rooms) {
	enter := func(current *room, stream string, listen bool, handle func(*hub.Turn, eventlog.Control)) {
		if current.stream == stream {
			return
		}
		t.Unlisten(current.listener)
		if *current = (room{stream: stream}); stream != "" && listen {
			current.listener = t.Listen(s.session.conn, s.address(*current), handle)
		}
	}
	enter(&s.whisperRoom, rooms.Whisper, true, s.receiveWhisper)
	// The stock client would take a presence event for a message.
	enter(&s.presenceRoom, rooms.Presence, s.session.extended, s.receivePresence)
}

// A whisper's body is its sender's address and then its data.
func (s *subscription) whisper(data json.RawMessage) {
	c := s.session
	if s.whisperRoom.stream == "" || len(data) == 0 {
		return
	}
	if c.whispers == nil {
		c.whispers = rate.NewLimiter(whispersPerSecond, whisperBurst)
	}
	if len(data) > maxWhisperBytes || !c.whispers.Allow() || c.server.Hub.Problem() != nil {
		metrics.RefusedWhisper.Inc()
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), whisperLifetime)
	defer cancel()
	sender := c.conn.Address()
	if _, err := c.server.Whispers.Do(ctx, eventlog.Control{Kind: whisperKind, Address: s.address(s.whisperRoom), Body: append(sender[:], data...)}); err != nil {
		metrics.RefusedWhisper.Inc()
	}
}

func (s *subscription) receiveWhisper(t *hub.Turn, control eventlog.Control) {
	own := s.session.conn.Address()
	if control.Kind == whisperKind && len(control.Body) > len(own) && !bytes.HasPrefix(control.Body, own[:]) {
		t.Send(s.session.conn, s.session.server.roomFrame.of(s.identity, "", control.Body[len(own):]))
	}
}

func (s *subscription) receivePresence(t *hub.Turn, control eventlog.Control) {
	if control.Kind != eventlog.PresenceKind {
		return
	}
	if frame := s.session.server.roomFrame.of(s.identity, presenceField, control.Body); s.heldBack != nil {
		s.heldBack = append(s.heldBack, frame)
	} else {
		t.Send(s.session.conn, frame)
	}
}

// joinAs joins the room as the member that a client's command describes, if it describes one.
func (s *subscription) joinAs(raw json.RawMessage) {
	if !s.session.extended || len(raw) == 0 {
		return
	}
	var member struct {
		ID   json.RawMessage `json:"id"`
		Info json.RawMessage `json:"info"`
	}
	if json.Unmarshal(raw, &member) != nil || member.ID == nil {
		return
	}
	if !s.mayUsePresence(1 + len(member.Info)/bytesPerJoin) {
		return
	}
	var number json.Number
	if id := asText(member.ID); id != "" || json.Unmarshal(member.ID, &number) != nil {
		s.join(id, member.Info)
	} else {
		s.join(number.String(), member.Info)
	}
}

// mayUsePresence charges the connection for a command of its own, or answers it with an error.
func (s *subscription) mayUsePresence(cost int) bool {
	c := s.session
	if s.presenceRoom.stream != "" && c.presence == nil {
		c.presence = rate.NewLimiter(presencePerSecond, presenceBurst)
	}
	allowed := s.presenceRoom.stream != "" && c.presence.AllowN(time.Now(), cost)
	if !allowed {
		s.refusePresence()
	}
	return allowed
}

func (s *subscription) join(member string, info []byte) {
	if len(info) == 0 {
		info = nil
	}
	if s.presenceRoom.stream == "" || member == "" || s.member != "" && member != s.member ||
		len(member) > maxMemberBytes || strings.Contains(member, "\x00") ||
		len(info) > maxInfoBytes || info != nil && eventlog.Inspect(info) != "" {
		s.refusePresence()
		return
	}
	if s.seat != nil && s.seat.Member() == member {
		return
	}
	s.leave()
	s.seat = s.session.server.Rooms.Join(s.session.conn.Context(), s.address(s.presenceRoom), member, info)
}

func (s *subscription) leave() {
	if s.seat != nil {
		s.session.server.Rooms.Leave(s.seat)
		s.seat = nil
	}
}

// listMembers holds events back meanwhile: the client would ignore one that overtook the list and was newer.
func (s *subscription) listMembers() {
	c := s.session
	if !s.mayUsePresence(1) {
		return
	}
	c.server.Hub.Do(func(*hub.Turn) { s.heldBack = []*socket.Frame{} })
	members, err := c.server.Rooms.Members(c.conn.Context(), s.address(s.presenceRoom))
	if err != nil {
		members = presenceError
	}
	c.server.Hub.Do(func(t *hub.Turn) {
		t.Send(c.conn, s.identity.message(presenceField, members))
		for _, event := range s.heldBack {
			t.Send(c.conn, event)
		}
		s.heldBack = nil
	})
}

func (s *subscription) refusePresence() {
	metrics.RefusedPresence.Inc()
	if s.session.extended {
		s.session.conn.Send(s.identity.message(presenceField, presenceError))
	}
}
