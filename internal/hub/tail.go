package hub

import (
	"slices"
	"sort"
	"time"

	"github.com/tidewire/tidewire/internal/log"
)

const (
	maxTailBytes, maxAllTailBytes = 8 << 20, 24 << 20
	// messageOverhead is what a message costs beside its payload.
	messageOverhead = 160
	tailLifetime    = 10 * time.Second
)

// tail is a channel's latest messages, with none missing up to the hub's position. It exists while
// clients resume: it is where a replay meets the live flow, and it lets a crowd share one query.
type tail struct {
	// after is the position that the messages follow.
	after    int64
	messages []*log.Message
	bytes    int

	readers  int
	lastRead time.Time
	// growing is held by the one reader that is extending the tail into the past.
	growing chan struct{}
}

func (h *Hub) openTail(c *channel) {
	if c.tail == nil {
		c.tail = &tail{after: h.own.Position, growing: make(chan struct{}, 1)}
		h.tails[c] = struct{}{}
	}
	c.tail.readers++
}

func (t *tail) since(position int64) []*log.Message {
	return t.messages[sort.Search(len(t.messages), func(i int) bool { return t.messages[i].Position > position }):]
}

func weight(message *log.Message) int { return len(message.Payload) + messageOverhead }

func (h *Hub) tailFits(t *tail, more int) bool {
	return t.bytes+more <= maxTailBytes && h.tailBytes+more <= maxAllTailBytes
}

func (h *Hub) resizeTail(t *tail, by int) {
	t.bytes += by
	h.tailBytes += by
}

// extendTail adds a live message, at the cost of the oldest if need be.
func (h *Hub) extendTail(c *channel, message *log.Message) {
	t := c.tail
	if t == nil {
		return
	}
	t.messages = append(t.messages, message)
	h.resizeTail(t, weight(message))
	for len(t.messages) > 0 && !h.tailFits(t, 0) {
		oldest := t.messages[0]
		t.after, t.messages[0], t.messages = oldest.Position, nil, t.messages[1:]
		h.resizeTail(t, -weight(oldest))
	}
}

// prependTail adds all of a span's messages, if the tail still starts where the span ends.
func (h *Hub) prependTail(t *tail, span log.Span, messages []*log.Message) {
	if t.after == span.Upto {
		t.after, t.messages = span.After, slices.Concat(messages, t.messages)
		for _, message := range messages {
			h.resizeTail(t, weight(message))
		}
	}
}

func (h *Hub) clearTail(t *tail) {
	t.after, t.messages = h.own.Position, nil
	h.resizeTail(t, -t.bytes)
}

func (h *Hub) dropIdleTails() {
	for c := range h.tails {
		if c.tail.readers == 0 && time.Since(c.tail.lastRead) > tailLifetime {
			h.clearTail(c.tail)
			c.tail = nil
			delete(h.tails, c)
			h.dropIfUnused(c)
		}
	}
}
