package hub

import (
	"slices"

	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/socket"
)

// deflate compresses the large messages that a subscriber here could take that way. It is for messages that
// have just been read from the store, which no turn has seen yet, and does its work outside the hub's lock.
func (h *Hub) deflate(messages []*eventlog.Message) {
	for _, message := range messages {
		if len(message.Payload) >= socket.LeastDeflated && message.Fault == "" && h.wantsDeflated(message.Channel) {
			message.Deflated = socket.Deflate(message.Payload)
		}
	}
}

func (h *Hub) wantsDeflated(name string) bool {
	hash := eventlog.ChannelHash(name)
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.ContainsFunc(h.channels[hash], func(c *channel) bool { return c.deflates })
}
