package hub

import (
	"context"
	"slices"
	"time"

	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/metrics"
	"github.com/tidewire/tidewire/internal/socket"
)

// Form is one way to put a message on the wire. Subscriptions with equal forms share each frame,
// so a Form must be comparable.
type Form interface {
	Encode(*eventlog.Message) *socket.Frame
}

// Receiver is a protocol's side of a subscription.
type Receiver interface {
	// Deliver is called for each message, replayed or live, in the log's order.
	Deliver(*Turn, *eventlog.Message, *socket.Frame)
	// HistoryLost says that the history asked for cannot be given whole. The subscription goes on from a cursor.
	HistoryLost(t *Turn, from eventlog.Cursor)
	// CaughtUp is called when later messages will be live.
	CaughtUp(*Turn)
}

// Request describes a subscription.
type Request struct {
	Channel  string
	Form     Form
	Receiver Receiver
	// After is a cursor that this hub gave. Every later message is delivered, or the connection closed.
	After eventlog.Cursor
	// History, from the client, asks for earlier messages too.
	History *History
	// Silent says that the receiver sends the client nothing, so that it never waits for room.
	Silent bool
	// Inflates says that the form uses a message's Deflated, which is made only on channels where one does.
	Inflates bool
}

// History is a client's request for earlier messages.
type History struct {
	eventlog.Start
	// Reach is how old a message may be at most. If that withholds one, the receiver is told that history is lost.
	Reach time.Duration
}

// Subscription is one connection's interest in one channel.
type Subscription struct {
	member
	conn     *Conn
	receiver Receiver
	silent   bool
	counted  bool
	channel  *channel
	// A live subscription has a group; one that is catching up has a replay to stop.
	group      *group
	stopReplay context.CancelFunc
}

// Live reports, in a turn, whether the subscription has caught up.
func (s *Subscription) Live() bool { return s.group != nil }

type channel struct {
	name        string
	hash        int64
	groups      set[*group]
	replaying   set[*Subscription]
	recent      *recent
	subscribers int
	deliveries  int64
	// deflates outlasts the subscriber that set it, so that recent messages are compressed for its return.
	deflates bool
}

// group is a channel's live subscriptions of one form.
type group struct {
	member
	form          Form
	subscriptions set[*Subscription]
}

type groupKey struct {
	channel *channel
	form    Form
}

// Subscribe starts a subscription, live at once if there is nothing to catch up on.
func (t *Turn) Subscribe(conn *Conn, request Request) *Subscription {
	h := t.hub
	subscription := &Subscription{conn: conn, receiver: request.Receiver, silent: request.Silent}
	if conn.ClosedFor() != nil {
		return subscription
	}
	subscription.channel = h.channel(request.Channel)
	subscription.channel.subscribers++
	subscription.channel.deflates = subscription.channel.deflates || request.Inflates
	t.countSubscriptions(1)
	conn.subscriptions = append(conn.subscriptions, subscription)
	if request.Silent {
		conn.silentChannel = subscription.channel
	} else {
		subscription.counted = t.count(conn, request.Channel)
	}

	switch {
	case request.History == nil && request.After == h.anchor:
		t.goLive(subscription, request.Form)
	case request.History != nil && request.History.Start == eventlog.Start{Cursor: h.anchor}:
		metrics.Resumed.Inc()
		t.goLive(subscription, request.Form)
	default:
		t.startReplay(subscription, request)
	}
	return subscription
}

func (t *Turn) goLive(subscription *Subscription, form Form) {
	key := groupKey{subscription.channel, form}
	if subscription.group = t.hub.groups[key]; subscription.group == nil {
		subscription.group = &group{form: form}
		t.hub.groups[key] = subscription.group
		subscription.channel.groups.add(subscription.group)
	}
	subscription.group.subscriptions.add(subscription)
	subscription.receiver.CaughtUp(t)
}

func (t *Turn) leaveGroup(subscription *Subscription) {
	c, g := subscription.channel, subscription.group
	subscription.group = nil
	if g.subscriptions.remove(subscription); len(g.subscriptions) == 0 {
		c.groups.remove(g)
		delete(t.hub.groups, groupKey{c, g.form})
	}
}

// Unsubscribe ends a subscription; its receiver is not called again. It must not be called from Deliver.
func (t *Turn) Unsubscribe(subscription *Subscription) {
	h, c := t.hub, subscription.channel
	if c == nil {
		return
	}
	if subscription.Live() {
		t.leaveGroup(subscription)
	} else {
		t.endReplay(subscription)
	}
	if subscription.channel = nil; subscription.counted {
		h.census.Remove(subscription.conn, c.name)
	}
	subscription.conn.subscriptions = without(subscription.conn.subscriptions, subscription)
	t.countSubscriptions(-1)
	c.subscribers--
	h.dropIfUnused(c)
}

func (h *Hub) channel(name string) *channel {
	hash := eventlog.ChannelHash(name)
	for _, c := range h.channels[hash] {
		if c.name == name {
			return c
		}
	}
	c := &channel{name: name, hash: hash}
	h.channels[hash] = append(h.channels[hash], c)
	return c
}

func (h *Hub) dropIfUnused(c *channel) {
	if c.subscribers > 0 || c.recent != nil {
		return
	}
	if h.channels[c.hash] = without(h.channels[c.hash], c); len(h.channels[c.hash]) == 0 {
		delete(h.channels, c.hash)
	}
}

func (t *Turn) deliver(subscription *Subscription, message *eventlog.Message, frame *socket.Frame) {
	if message.Excluded == nil || !slices.Contains(message.Excluded, subscription.conn.address) {
		t.hub.deliveries++
		subscription.channel.deliveries++
		subscription.receiver.Deliver(t, message, frame)
	}
}

// Listener receives the control entries sent to one address.
type Listener struct {
	member
	conn    *Conn
	address eventlog.Address
	handle  func(*Turn, eventlog.Control)
}

// Listen calls handle for each later control entry to address, in its place among the messages.
// handle must not Listen or Unlisten. A listener ends with its connection, unless that is nil.
func (t *Turn) Listen(conn *Conn, address eventlog.Address, handle func(*Turn, eventlog.Control)) *Listener {
	if conn != nil && conn.ClosedFor() != nil {
		return nil
	}
	listener := &Listener{conn: conn, address: address, handle: handle}
	if t.hub.listeners[address] == nil {
		t.hub.listeners[address] = new(set[*Listener])
	}
	t.hub.listeners[address].add(listener)
	if conn != nil {
		conn.listeners = append(conn.listeners, listener)
	}
	return listener
}

// Listening returns the open connections that listen to an address, the oldest first.
func (t *Turn) Listening(address eventlog.Address) (conns []*Conn) {
	if listeners := t.hub.listeners[address]; listeners != nil {
		for _, listener := range *listeners {
			if listener.conn != nil && listener.conn.ClosedFor() == nil {
				conns = append(conns, listener.conn)
			}
		}
	}
	slices.SortFunc(conns, func(a, b *Conn) int { return a.opened.Compare(b.opened) })
	return conns
}

// Unlisten ends a listener, if there is one.
func (t *Turn) Unlisten(listener *Listener) {
	if listener == nil || listener.handle == nil {
		return
	}
	if listener.handle = nil; listener.conn != nil {
		listener.conn.listeners = without(listener.conn.listeners, listener)
	}
	others := t.hub.listeners[listener.address]
	if others.remove(listener); len(*others) == 0 {
		delete(t.hub.listeners, listener.address)
	}
}

// without removes an item that is there, and does not keep the order.
func without[T comparable](items []T, item T) []T {
	last := len(items) - 1
	items[slices.Index(items, item)] = items[last]
	clear(items[last:])
	return items[:last]
}
