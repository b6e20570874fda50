package hub

import "github.com/tidewire/tidewire/internal/eventlog"

// This file shows package who the hub's clients, whatever their protocol.

// Named is a Client that keeps a name through its reconnects.
type Named interface {
	UID() string
}

// Endable is a Receiver that can tell its client that a subscription has been ended, so that resuming does not bring it back.
type Endable interface {
	Ended(*Turn)
}

// Census is told, in turns, of connections and subscriptions. For a connection itself, the channel is empty.
type Census interface {
	// Add reports whether Remove is to be called.
	Add(conn *Conn, channel string) bool
	Remove(conn *Conn, channel string)
}

// TakeCensus sets the hub's one census, and adds all that is there now.
func (t *Turn) TakeCensus(census Census) {
	t.hub.census = census
	for _, conn := range t.hub.conns {
		conn.counted = t.count(conn, "")
		for _, subscription := range conn.subscriptions {
			subscription.counted = !subscription.silent && t.count(conn, subscription.channel.name)
		}
	}
}

func (t *Turn) count(conn *Conn, channel string) bool {
	return t.hub.census != nil && t.hub.census.Add(conn, channel)
}

// UID is empty unless the client is Named.
func (c *Conn) UID() string {
	if named, ok := c.client.(Named); ok {
		return named.UID()
	}
	return ""
}

// SilentChannel returns, in a turn, the channel on which the connection takes orders about its user, if there is one.
func (c *Conn) SilentChannel() string {
	if c.silentChannel == nil {
		return ""
	}
	return c.silentChannel.name
}

// Conn is the connection that has the subscription.
func (s *Subscription) Conn() *Conn { return s.conn }

// Connections counts the hub's.
func (t *Turn) Connections() int { return len(t.hub.conns) }

// Subscriptions returns those that bring a channel to a client, whether live or catching up.
func (t *Turn) Subscriptions(name string) (found []*Subscription) {
	add := func(subscriptions set[*Subscription]) {
		for _, subscription := range subscriptions {
			if !subscription.silent && subscription.conn.ClosedFor() == nil {
				found = append(found, subscription)
			}
		}
	}
	for _, c := range t.hub.channels[eventlog.ChannelHash(name)] {
		if c.name == name {
			add(c.replaying)
			for _, g := range c.groups {
				add(g.subscriptions)
			}
		}
	}
	return found
}

// End ends a subscription that its client still wants.
func (t *Turn) End(subscription *Subscription) {
	t.Unsubscribe(subscription)
	if endable, ok := subscription.receiver.(Endable); ok {
		endable.Ended(t)
	}
}

// Entry is the cursor of the control entry that a listener is being given. It is the same on every relay.
func (t *Turn) Entry() eventlog.Cursor { return t.hub.own }

// Starts counts the times that the hub has started from the log's head, and so passed over what came before.
func (h *Hub) Starts() int64 { return h.starts.Load() }
