package hub

import (
	"context"

	"github.com/tidewire/tidewire/internal/eventlog"
)

// Most clients that resume have missed little. One call reads that for many of them, so that a crowd on many
// channels does not pay a round trip each.
const prefetchBatch = 256

var shortHistory = eventlog.Size{Messages: 100, Bytes: gatherBytes / prefetchBatch}

// Prefetcher is a HistoryStore that can read many spans in one call.
type Prefetcher interface {
	// ShortHistories returns all the messages of those spans that fit in a page.
	ShortHistories(ctx context.Context, own eventlog.Cursor, spans []eventlog.Span, page eventlog.Size, sizeLimit int) (map[eventlog.Span][]*eventlog.Message, error)
}

// prefetch adds what replays have missed to their channels' recent messages, where that is little.
// Each replay then reads what is still missing by itself, and meets any error there.
func (h *Hub) prefetch(ctx context.Context, replays []waitingReplay) ([]struct{}, error) {
	// A channel is read once, for the replay that is furthest behind.
	furthest := map[*recent]waitingReplay{}
	for _, p := range replays {
		if other, seen := furthest[p.recent]; !seen || p.after < other.after {
			furthest[p.recent] = p
		}
	}
	var spans []eventlog.Span
	var readers []waitingReplay
	h.mu.Lock()
	own := h.anchor
	for _, p := range furthest {
		if p.after < p.recent.after {
			spans, readers = append(spans, eventlog.Span{ChannelHash: p.hash, After: p.after, Upto: p.recent.after}), append(readers, p)
		}
	}
	h.mu.Unlock()
	if len(spans) == 0 {
		return nil, nil
	}

	short, err := h.history.prefetcher.ShortHistories(ctx, own, spans, shortHistory, h.settings().Limits.PayloadBytes)
	if err == nil {
		for _, messages := range short {
			h.deflate(messages)
		}
		h.Do(func(*Turn) {
			for i, span := range spans {
				if messages, whole := short[span]; whole {
					readers[i].prependRecent(span, messages)
				}
			}
		})
	}
	return nil, err
}

// waitingReplay waits for a batch. It may go on without it, so its position is copied.
type waitingReplay struct {
	*replay
	after int64
}
