package hub

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/tidewire/tidewire/internal/auth"
	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/metrics"
)

// gatherBytes bounds the history that one query brings into memory.
const gatherBytes = 8 << 20

var errTooLong = errors.New("the history is longer than limits.replayMessages")

// replay brings one subscription from the past to the live flow.
type replay struct {
	Request
	hub          *Hub
	subscription *Subscription
	shares       *replayShares
	recent       *recent
	hash         int64
	// position is how far the subscription has been sent.
	position int64
	live     bool
}

// replayShares lets a connection's replays take turns, so that it counts as one however many it has.
type replayShares struct {
	reads, pages *fairShare
	// filling is held by the one replay that is waiting for room, or filling it.
	filling chan struct{}
}

func (t *Turn) startReplay(subscription *Subscription, request Request) {
	conn, c := subscription.conn, subscription.channel
	t.hub.openRecent(c)
	if conn.replays++; conn.shares == nil {
		conn.shares = &replayShares{newFairShare(), newFairShare(), make(chan struct{}, 1)}
	}
	ctx, stop := context.WithCancel(conn.ctx)
	subscription.stopReplay = stop
	go (&replay{Request: request, hub: t.hub, subscription: subscription, shares: conn.shares, recent: c.recent, hash: c.hash}).run(ctx)
}

func (t *Turn) endReplay(subscription *Subscription) {
	subscription.stopReplay()
	subscription.stopReplay = nil
	subscription.conn.replays--
	subscription.channel.recent.readers--
	subscription.channel.recent.lastRead = time.Now()
}

func (r *replay) run(ctx context.Context) {
	if r.History != nil {
		switch outcome, err := r.sendHistory(ctx); {
		case err == nil:
			outcome.Inc()
			return
		case errors.Is(err, errTooLong):
			metrics.ResumeTooLong.Inc()
		case errors.Is(err, eventlog.ErrNotInLog):
			metrics.ResumeNotInLog.Inc()
		default:
			r.fail(ctx, err)
			return
		}
		r.inTurn(ctx, func(t *Turn) { r.Receiver.HistoryLost(t, r.After) })
	}
	r.position = r.After.Position
	_, err := r.gather(ctx, 0)
	if err == nil {
		err = r.catchUp(ctx)
	}
	r.fail(ctx, err)
}

// fail closes the connection if the replay stopped before the subscription was live or had ended.
func (r *replay) fail(ctx context.Context, err error) {
	if errors.Is(err, eventlog.ErrNotInLog) {
		r.subscription.conn.Close(MessagesLost)
	} else if err != nil && ctx.Err() == nil {
		r.subscription.conn.Close(Unavailable)
	}
}

func (r *replay) sendHistory(ctx context.Context) (outcome metrics.Counter, err error) {
	start, outcome, err := r.findStart(ctx)
	if err != nil {
		return nil, err
	}
	r.position = min(start.Position, r.After.Position)
	limit := r.hub.settings().Limits.ReplayMessages
	count, err := r.gather(ctx, limit)
	if err != nil {
		return nil, err
	}
	if count > limit {
		return nil, errTooLong
	}
	// The client is told first: once it has a later message, its cursor would hide the gap.
	if outcome != metrics.Resumed {
		r.inTurn(ctx, func(t *Turn) { r.Receiver.HistoryLost(t, start) })
	}
	return outcome, r.catchUp(ctx)
}

// findStart returns where the client asked to start or, if that is beyond its reach, where its reach ends.
func (r *replay) findStart(ctx context.Context) (_ eventlog.Cursor, outcome metrics.Counter, _ error) {
	asked, err := r.locate(ctx, r.History.Start)
	limit, limited := r.endOfReach(ctx)
	switch {
	case limited && err != nil && !r.History.Since.IsZero():
		return limit, metrics.ResumeNotInLog, nil
	case !limited || err != nil || asked.Position >= limit.Position:
		return asked, metrics.Resumed, cmp.Or(err, ctx.Err())
	}
	var skipped eventlog.Size
	err = r.read(ctx, func(ctx context.Context) (err error) {
		skipped, err = r.hub.history.store.Measure(ctx, r.hub.Cursor(), eventlog.Span{ChannelHash: r.hash, After: asked.Position, Upto: limit.Position}, 1)
		return err
	})
	if skipped.Messages > 0 {
		return limit, metrics.ResumeWithheld, err
	}
	return limit, metrics.Resumed, err
}

// endOfReach returns the last entry that is too old for the client, if there may be one after its start.
func (r *replay) endOfReach(ctx context.Context) (_ eventlog.Cursor, limited bool) {
	if r.History.Reach == 0 {
		return r.After, true
	}
	// Rounding lets a crowd share the look-up.
	earliest := time.Now().Add(-r.History.Reach).Round(100 * time.Millisecond)
	if r.History.Reach == auth.Unlimited || r.History.Since.After(earliest) {
		return eventlog.Cursor{}, false
	}
	last, err := r.locate(ctx, eventlog.Start{Since: earliest})
	if err != nil || last.Position > r.After.Position {
		last = r.After
	}
	return last, !errors.Is(err, eventlog.ErrNotInLog)
}

// inTurn runs work unless the subscription has ended.
func (r *replay) inTurn(ctx context.Context, work func(*Turn)) {
	r.hub.Do(func(t *Turn) {
		if ctx.Err() == nil {
			work(t)
		}
	})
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
	if span, _, inRecent := r.beforeRecent(); span.After >= span.Upto {
		return inRecent, nil
	}
	err = r.read(ctx, func(ctx context.Context) error {
		// Replays take it in turns, so that all but the first of a crowd find the work done.
		return holding(ctx, r.recent.growing, func() error {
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
				h.Do(func(*Turn) {
					// After a restart of the log, the same positions mean other messages.
					if r.subscription.conn.ClosedFor() == nil {
						h.prependRecent(r.recent, span, messages)
					}
				})
			}
			return err
		})
	})
	return count, err
}

// catchUp sends page after page, each once the reader has taken the last, until the subscription is live.
func (r *replay) catchUp(ctx context.Context) (err error) {
	for err == nil && !r.live {
		if r.Silent {
			err = r.sendPage(ctx)
			continue
		}
		err = holding(ctx, r.shares.filling, func() error {
			return cmp.Or(r.subscription.conn.out.Drained(ctx), r.sendPage(ctx))
		})
	}
	return err
}

func (r *replay) sendPage(ctx context.Context) (err error) {
	h := r.hub
	if span, _, _ := r.beforeRecent(); span.After < span.Upto {
		return r.read(ctx, func(call context.Context) error {
			span, own, _ := r.beforeRecent()
			messages, all, err := h.history.store.History(call, own, span, h.pageSize(), h.settings().Limits.PayloadBytes)
			var sent int
			if err == nil {
				r.inTurn(ctx, func(t *Turn) { sent, err = r.send(t, messages) })
			}
			if err == nil && all && sent == len(messages) {
				r.position = max(r.position, span.Upto)
			}
			return err
		})
	}

	return h.history.pages.run(ctx, r.shares.pages, func() error {
		r.inTurn(ctx, func(t *Turn) {
			if r.position < r.recent.after {
				return
			}
			rest, n := r.recent.since(r.position), 0
			for bytes := h.pageSize().Bytes; n < len(rest) && bytes > 0; n++ {
				bytes -= weight(rest[n])
			}
			// No message can pass between the last recent one and going live, since both are in this turn.
			if n, err = r.send(t, rest[:n]); err == nil && n == len(rest) {
				r.live = true
				t.endReplay(r.subscription)
				t.goLive(r.subscription, r.Form)
			}
		})
		return err
	})
}

// send delivers the first message, and then as many as the connection has room for.
func (r *replay) send(t *Turn, messages []*eventlog.Message) (sent int, _ error) {
	for _, message := range messages {
		switch {
		case sent > 0 && !r.Silent && !t.hasRoom(r.subscription.conn):
			return sent, nil
		case message.Fault == "" && message.Channel == r.Channel:
			t.deliver(r.subscription, message, r.Form.Encode(message))
		case message.Fault == eventlog.Deleted:
			return sent, eventlog.ErrNotInLog
		}
		if r.position = message.Position; r.position > r.After.Position {
			r.After = message.Cursor
		}
		sent++
	}
	return sent, nil
}
