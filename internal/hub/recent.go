package hub

import (
	"context"
	"slices"
	"sort"
	"time"

	"github.com/tidewire/tidewire/internal/eventlog"
)

const (
	maxRecentBytes, maxAllRecentBytes = 16 << 20, 24 << 20
	// messageOverhead is what a message costs beside its payload.
	messageOverhead = 160
	// gatherBytes bounds the history that one query brings into memory.
	gatherBytes    = 8 << 20
	recentLifetime = 10 * time.Second
)

// recent is a channel's latest messages, with none missing up to the hub's position. It exists while
// clients resume: it is where a replay meets the live flow, and it lets a crowd share one query.
type recent struct {
	// after is the position that the messages follow.
	after    int64
	messages []*eventlog.Message
	bytes    int

	readers  int
	lastRead time.Time
	// growing is held by the one reader that is extending the recent messages into the past.
	growing chan struct{}
}

func (h *Hub) openRecent(c *channel) {
	if c.recent == nil {
		c.recent = &recent{after: h.anchor.Position, growing: make(chan struct{}, 1)}
		h.recents[c] = struct{}{}
	}
	c.recent.readers++
}

func (r *recent) since(position int64) []*eventlog.Message {
	return r.messages[sort.Search(len(r.messages), func(i int) bool { return r.messages[i].Position > position }):]
}

func weight(message *eventlog.Message) int {
	return len(message.Payload) + len(message.Deflated) + messageOverhead
}

func (h *Hub) recentFits(r *recent, more int) bool {
	return r.bytes+more <= maxRecentBytes && h.recentBytes+more <= maxAllRecentBytes
}

func (h *Hub) resizeRecent(r *recent, by int) {
	r.bytes += by
	h.recentBytes += by
}

// extendRecent adds a live message, at the cost of the oldest if need be.
func (h *Hub) extendRecent(c *channel, message *eventlog.Message) {
	r := c.recent
	if r == nil {
		return
	}
	r.messages = append(r.messages, message)
	h.resizeRecent(r, weight(message))
	for len(r.messages) > 0 && !h.recentFits(r, 0) {
		oldest := r.messages[0]
		r.after, r.messages[0], r.messages = oldest.Position, nil, r.messages[1:]
		h.resizeRecent(r, -weight(oldest))
	}
}

// prependRecent adds all of a span's messages, if they fit and the recent messages still start where the span ends.
func (r *replay) prependRecent(span eventlog.Span, messages []*eventlog.Message) {
	bytes := 0
	for _, message := range messages {
		bytes += weight(message)
	}
	// After a restart of the log, which closes every connection, the same positions mean other messages.
	if r.recent.after == span.Upto && r.hub.recentFits(r.recent, bytes) && r.subscription.conn.ClosedFor() == nil {
		r.recent.after, r.recent.messages = span.After, slices.Concat(messages, r.recent.messages)
		r.hub.resizeRecent(r.recent, bytes)
	}
}

func (h *Hub) clearRecent(r *recent) {
	r.after, r.messages = h.anchor.Position, nil
	h.resizeRecent(r, -r.bytes)
}

func (h *Hub) dropIdleRecents() {
	for c := range h.recents {
		if c.recent.readers == 0 && time.Since(c.recent.lastRead) > recentLifetime {
			h.clearRecent(c.recent)
			c.recent = nil
			delete(h.recents, c)
			h.dropIfUnused(c)
		}
	}
}

// beforeRecent returns what must be read from the log to reach the recent messages, and a cursor to read it under.
func (r *replay) beforeRecent() (span eventlog.Span, own eventlog.Cursor, inRecent int) {
	r.hub.mu.Lock()
	defer r.hub.mu.Unlock()
	return eventlog.Span{ChannelHash: r.hash, After: r.position, Upto: r.recent.after}, r.hub.anchor, len(r.recent.since(r.position))
}

// gather counts the messages to send, to just past limit, and adds them to the recent ones if they fit.
func (r *replay) gather(ctx context.Context, limit int) (count int, err error) {
	h := r.hub
	if span, _, _ := r.beforeRecent(); span.After < span.Upto && h.history.prefetcher != nil {
		_, _ = h.history.prefetches.Do(ctx, waitingReplay{r, r.position})
	}
	if span, _, inRecent := r.beforeRecent(); span.After >= span.Upto {
		return inRecent, nil
	}
	err = r.read(ctx, func(ctx context.Context) error {
		// Replays take it in turns, so that all but the first of a crowd find the work done.
		r.recent.growing <- struct{}{}
		defer func() { <-r.recent.growing }()
		span, own, inRecent := r.beforeRecent()
		if count = inRecent; span.After >= span.Upto {
			return nil
		}
		most := max(limit, gatherBytes/messageOverhead) + 1
		size, err := h.history.store.Measure(ctx, own, span, most)
		count = inRecent + size.Messages
		bytes := size.Bytes + size.Messages*messageOverhead
		h.mu.Lock()
		fits := bytes <= gatherBytes && h.recentFits(r.recent, bytes)
		h.mu.Unlock()
		var messages []*eventlog.Message
		if err == nil && fits && size.Messages > 0 {
			whole := eventlog.Size{Messages: most, Bytes: gatherBytes}
			messages, fits, err = h.history.store.History(ctx, own, span, whole, h.settings().Limits.PayloadBytes)
		}
		if err == nil && fits {
			h.deflate(messages)
			h.Do(func(*Turn) { r.prependRecent(span, messages) })
		}
		return err
	})
	return count, err
}
