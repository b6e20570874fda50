package hub

import (
	"cmp"
	"slices"
	"time"

	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/socket"
)

// This file is the whole policy for readers that do not keep up. Nothing ever waits for one.
//
// A connection is given messages while it has room. Without room, a subscription stops being live and becomes
// a replay, which the log serves a page at a time as the client reads. So a slow reader loses nothing, and
// holds little. It is closed only if it stops reading, or if backlogs still pass their limits.

const (
	// stallTimeout is how long a backlog may stand still.
	stallTimeout = 20 * time.Second
	// A replay's page is smaller while room is scarce, so that a socket can take it whole.
	pageBytes, scarcePageBytes = 256 << 10, 16 << 10
)

// Pausable is a Receiver that must know when its subscription stops being live. It has been sent everything
// up to the turn's cursor, and CaughtUp will be called again.
type Pausable interface {
	FellBehind(*Turn)
}

// totalRoom is smaller while the relay is short of memory.
func (h *Hub) totalRoom() int64 {
	total := int64(h.settings().Limits.TotalBacklogBytes)
	if h.ShortOfMemory() {
		return total / 4
	}
	return total
}

func (h *Hub) roomIsScarce() bool { return h.backlogs.Bytes() > h.totalRoom()/2 }

// hasRoom allows a connection half its limit. While room is scarce, it allows only those who have no backlog.
func (t *Turn) hasRoom(conn *Conn) bool {
	queued, backlogged := conn.out.Queued()
	return queued <= t.backlogLimit/2 && (!backlogged || !t.hub.roomIsScarce())
}

// pause turns a live subscription into a replay from the turn's cursor.
func (t *Turn) pause(subscription *Subscription) {
	request := Request{Channel: subscription.channel.name, Form: subscription.group.form, Receiver: subscription.receiver, After: t.Cursor()}
	t.leaveGroup(subscription)
	if pausable, ok := subscription.receiver.(Pausable); ok {
		pausable.FellBehind(t)
	}
	t.startReplay(subscription, request)
}

func (h *Hub) pageSize() eventlog.Size {
	bytes := min(pageBytes, h.settings().Limits.BacklogBytes/4)
	if h.roomIsScarce() {
		bytes = min(bytes, scarcePageBytes)
	}
	return eventlog.Size{Messages: 1 + bytes/messageOverhead, Bytes: bytes}
}

// stage queues a frame. What the log cannot give again, such as a reply or a whisper, may fill the other half
// of the connection's limit.
func (c *Conn) stage(frame *socket.Frame, limit int) (mustFlush bool) {
	mustFlush, backlog := c.out.Stage(frame)
	if backlog > limit {
		c.out.Discard()
		c.Close(TooSlow)
	}
	return mustFlush
}

// closeStalled closes the connections that have stopped reading.
func (h *Hub) closeStalled() {
	for _, backlog := range h.backlogs.All() {
		if backlog.Stalled > stallTimeout {
			backlog.Owner.(*Conn).reset()
		}
	}
}

// keepTotal closes connections until the others' backlogs fit, with room to spare so that it is seldom needed.
// Those who have held the most memory for the longest go first, rather than one who is busy with a large message.
func (h *Hub) keepTotal() {
	if h.backlogs.Bytes() <= h.totalRoom() || !h.evicting.TryLock() {
		return
	}
	defer h.evicting.Unlock()
	cost := func(backlog socket.Backlog) float64 {
		return float64(backlog.Bytes) * (backlog.Stalled.Seconds() + 0.25)
	}
	all := h.backlogs.All()
	slices.SortFunc(all, func(a, b socket.Backlog) int { return cmp.Compare(cost(b), cost(a)) })
	for _, backlog := range all {
		if h.backlogs.Bytes() > h.totalRoom()/8*7 {
			backlog.Owner.(*Conn).reset()
		}
	}
}

func (c *Conn) reset() {
	c.markClosed(TooSlow)
	c.out.Reset()
}
