package hub

import (
	"slices"

	"github.com/tidewire/tidewire/internal/log"
)

// burstEntries is how far behind the log a hub must be for its pace to be none that a reader should have to keep.
const burstEntries = log.AdvanceBatch

// Laggard is a Receiver that must know when its subscription stops being live. CaughtUp will be called again.
type Laggard interface {
	FellBehind(*Turn)
}

// leaveBehind has readers that cannot keep up with a burst of entries fetch the rest at their own pace.
func (t *Turn) leaveBehind(entries []log.Entry) {
	seen := map[int64]bool{}
	for _, entry := range entries {
		if seen[entry.ChannelHash] {
			continue
		}
		seen[entry.ChannelHash] = true
		for _, c := range t.hub.channels[entry.ChannelHash] {
			for _, g := range slices.Clone(c.groups) {
				for _, subscription := range slices.Clone(g.subscriptions) {
					if conn := subscription.conn; conn.out.FarBehind() && !conn.closed.Load() {
						t.fallBehind(subscription)
					}
				}
			}
		}
	}
}

func (t *Turn) fallBehind(subscription *Subscription) {
	request := Request{Channel: subscription.channel.name, Form: subscription.group.form, Receiver: subscription.receiver, After: t.Cursor()}
	t.leaveGroup(subscription)
	if laggard, ok := subscription.receiver.(Laggard); ok {
		laggard.FellBehind(t)
	}
	t.startReplay(subscription, request)
}
