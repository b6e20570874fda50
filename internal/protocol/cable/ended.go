package cable

import (
	"slices"
	"strconv"

	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/hub"
)

// When the app ends a subscription, the client is sent a rejection, and the stock client then forgets it.
// AnyCable's client takes a rejection only in answer to a subscribe. So it is given a sid that names the
// subscription, and is made to reconnect. Whichever relay it comes to rejects that subscribe.

// maxEnded bounds the subscriptions that a sid names.
const maxEnded = 64

// Ended leaves the rest to the worker. The hub has stopped this stream already.
func (s *stream) Ended(*hub.Turn) {
	c := s.session
	next := job{run: func() {
		if i := slices.IndexFunc(c.held, func(owner *subscription) bool { return slices.Contains(owner.streams, s) }); i >= 0 {
			c.held[i].revoke()
		}
	}}
	if c.queue(next) {
		go c.work(next)
	}
}

// revoke acts as if the client had unsubscribed, but tells the client first, since the app may be slow.
func (s *subscription) revoke() {
	c := s.session
	c.track(&command{Command: "unsubscribe", Identifier: s.identifier})
	c.server.Hub.Do(func(t *hub.Turn) {
		for _, each := range s.streams {
			t.Unsubscribe(each.subscription)
		}
		if t.Send(c.conn, s.identity.reply("reject_subscription")); !c.stock {
			c.clock.ended = append(c.clock.ended, s.digest())
			c.sendSID(t)
		}
	})
	s.unsubscribe()
	if !c.stock {
		// Other subscriptions that were ended in the same turn must get into the sid first.
		c.queue(job{run: func() { c.conn.Close(remote) }})
	}
}

func (s *subscription) digest() string {
	return strconv.FormatUint(uint64(eventlog.ChannelHash(s.identifier)), 36)
}

// wasEnded reports whether the client's sid names the subscription. It does so once, so that the page can subscribe anew.
func (s *subscription) wasEnded() (ended bool) {
	if c := s.session; c.clock.reconnected {
		digest := s.digest()
		c.server.Hub.Do(func(t *hub.Turn) {
			if ended = slices.Contains(c.clock.ended, digest); ended {
				c.clock.ended = slices.DeleteFunc(c.clock.ended, func(other string) bool { return other == digest })
				c.sendSID(t)
			}
		})
	}
	return ended
}
