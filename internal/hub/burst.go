package hub

import (
	"slices"

	"github.com/tidewire/tidewire/internal/eventlog"
)

// burstEntries is the size of a burst: so many entries at once that the relay sends them faster than clients can read.
const burstEntries = eventlog.AdvanceBatch

// Pausable is a Receiver that must know when its subscription stops being live. CaughtUp will be called again.
type Pausable interface {
	FellBehind(*Turn)
}

// leaveBehind has readers that cannot keep up with a burst of entries fetch the rest at their own pace.
func (t *Turn) leaveBehind(entries []eventlog.Entry) {
	seen := map[int64]bool{}
	for _, entry := range entries {
		if seen[entry.ChannelHash] {
			continue
		}
		seen[entry.ChannelHash] = true
		for _, c := range t.hub.channels[entry.ChannelHash] {
			for _, g := range slices.Clone(c.groups) {
				for _, subscription := range slices.Clone(g.subscriptions) {
					if conn := subscription.conn; conn.out.FarBehind() && conn.ClosedFor() == nil {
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
	if pausable, ok := subscription.receiver.(Pausable); ok {
		pausable.FellBehind(t)
	}
	t.startReplay(subscription, request)
}
