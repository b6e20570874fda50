package hub

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/tidewire/tidewire/internal/auth"
	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/metrics"
	"github.com/tidewire/tidewire/internal/status"
)

const (
	// A burst is taken in steps, which bound the payloads held and the frames queued at one time.
	stepBytes  = 1 << 20
	stepFrames = 500_000
	// Each identifier has frames of its own, and clients choose the identifiers.
	stepEncodedBytes, frameOverhead = 8 << 20, 128
	// mostListed keeps the cost of a poll from growing with the number of channels.
	mostListed = 64
)

// follow dispatches a page of entries, and reports whether there are more.
func (h *Hub) follow(ctx context.Context, thorough bool) (more bool, err error) {
	settings := h.settings()
	var page eventlog.Page
	if err := h.poller.call(ctx, func(ctx context.Context) (err error) {
		// Only this goroutine moves h.own, so it reads it without the lock.
		page, err = h.poller.store.Poll(ctx, eventlog.Poll{
			Own: h.own, Thorough: thorough, LateCommitWindow: settings.Tuning.LateCommitWindow.Duration,
			Wanted: h.wantedHashes(), Bytes: h.step(), SizeLimit: settings.Limits.PayloadBytes,
		})
		return err
	}); err != nil {
		return false, err
	}
	h.deflate(page.Messages)
	loaded := map[int64]*eventlog.Message{}
	for _, message := range page.Messages {
		loaded[message.Position] = message
	}
	for entries := page.Entries; len(entries) > 0; {
		if err := h.load(ctx, entries, loaded); err != nil {
			return false, err
		}
		h.Do(func(t *Turn) { entries = t.dispatch(entries, loaded) })
	}
	return page.More, nil
}

// wantedHashes lists the channels that have subscribers here, unless they are many.
func (h *Hub) wantedHashes() []int64 {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.channels) > mostListed {
		return nil
	}
	return slices.AppendSeq(make([]int64, 0, len(h.channels)), maps.Keys(h.channels))
}

// step is how many bytes of messages are loaded at a time. A reader who keeps up must have room for them all.
func (h *Hub) step() int { return min(stepBytes, h.settings().Limits.BacklogBytes/4) }

// load adds, by position, a step's worth of the messages that have subscribers here.
func (h *Hub) load(ctx context.Context, entries []eventlog.Entry, loaded map[int64]*eventlog.Message) error {
	limits, step := h.settings().Limits, h.step()
	var wanted []eventlog.Entry
	h.mu.Lock()
	for bytes := 0; len(entries) > 0 && bytes < step; entries = entries[1:] {
		if entry := entries[0]; h.wants(entry) {
			bytes += entry.Size + frameOverhead
			if loaded[entry.Position] == nil {
				wanted = append(wanted, entry)
			}
		}
	}
	h.mu.Unlock()
	if len(wanted) == 0 {
		return nil
	}
	return h.poller.call(ctx, func(ctx context.Context) error {
		messages, err := h.poller.store.Load(ctx, h.own, wanted, limits.PayloadBytes)
		h.deflate(messages)
		for _, message := range messages {
			loaded[message.Position] = message
		}
		return err
	})
}

func (h *Hub) wants(entry eventlog.Entry) bool {
	return entry.MessageID != 0 && h.channels[entry.ChannelHash] != nil
}

// dispatch applies entries in order and returns the rest. It stops at a message that is wanted but not
// loaded, which is how a subscription made since the load, even by an entry just before, misses nothing.
func (t *Turn) dispatch(entries []eventlog.Entry, loaded map[int64]*eventlog.Message) []eventlog.Entry {
	h := t.hub
	for i, entry := range entries {
		message := loaded[entry.Position]
		if t.staged >= stepFrames || t.encoded >= stepEncodedBytes || message == nil && h.wants(entry) {
			return entries[i:]
		}
		if entry.Control.Kind != "" {
			h.own = entry.Cursor
			t.notify(entry.Control)
			continue
		}
		// The cursors move afterwards, so that a subscription which is paused starts again before this message.
		if delete(loaded, entry.Position); h.wants(entry) {
			t.publish(entry.ChannelHash, message)
		}
		h.own, h.anchor = entry.Cursor, entry.Cursor
	}
	return nil
}

func (t *Turn) notify(control eventlog.Control) {
	if listeners := t.hub.listeners[control.Address]; listeners != nil {
		for _, listener := range *listeners {
			// Listeners that share a frame count once, so that a crowded room gets many entries in each write.
			before := t.latest
			if listener.handle(t, control); t.latest != before {
				t.encoded += frameOverhead + len(t.latest.Head)
			}
		}
	}
}

func (t *Turn) publish(hash int64, message *eventlog.Message) {
	if message.Fault != "" {
		t.hub.countFault(message)
	}
	for _, c := range t.hub.channels[hash] {
		// A deleted row has only its hash left to say whose it was.
		if c.name != message.Channel && message.Fault != eventlog.Deleted {
			continue
		}
		var slow []*Subscription
		for _, g := range c.groups {
			switch message.Fault {
			case "":
				frame := g.form.Encode(message)
				if frame != nil {
					t.encoded += frameOverhead + len(frame.Head)
				}
				for _, subscription := range g.subscriptions {
					if subscription.silent || t.hasRoom(subscription.conn) {
						t.deliver(subscription, message, frame)
					} else {
						slow = append(slow, subscription)
					}
				}
			case eventlog.Deleted:
				for _, subscription := range g.subscriptions {
					subscription.conn.Close(MessagesLost)
				}
			}
		}
		for _, subscription := range slow {
			t.pause(subscription)
		}
		t.hub.extendRecent(c, message)
	}
}

func (h *Hub) countFault(message *eventlog.Message) {
	cause := string(message.Fault)
	before := h.undeliverable[cause]
	// A stream of bad rows must not become a stream of log lines.
	if time.Since(before.LastAt) > time.Minute {
		slog.Warn("a row cannot be delivered", "cause", cause, "id", message.ID)
	}
	h.undeliverable[cause] = status.Undeliverable{Count: before.Count + 1, LastID: message.ID, LastAt: time.Now()}
	metrics.Undeliverable[message.Fault].Inc()
}

// startAtHead gives up the hub's cursor. Nothing more can be promised to the connections made under it.
func (h *Hub) startAtHead(ctx context.Context) error {
	head, anchor, err := h.poller.store.Head(ctx)
	if err != nil {
		return err
	}
	key, err := h.poller.store.CursorKey(ctx)
	if err != nil {
		return err
	}
	h.sealer.Store(auth.NewSealer(key))
	if h.own.Position > 0 {
		slog.Warn("the log no longer has this relay's position, so its clients must reconnect: "+
			"the database failed over or was restored, the messages table was replaced, or the relay fell behind retention",
			"position", h.own.Position, "head", head.Position)
	}
	h.history.forget()
	h.Do(func(*Turn) {
		h.own, h.anchor = head, anchor
		h.starts.Add(1)
		for _, conn := range h.conns {
			conn.Close(MessagesLost)
		}
		for c := range h.recents {
			h.clearRecent(c.recent)
		}
	})
	return nil
}
