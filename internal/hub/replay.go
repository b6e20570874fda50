package hub

import (
	"context"
	"errors"
	"time"

	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/metrics"
)

var errTooLong = errors.New("the history is longer than limits.replayMessages")

// replay brings one subscription from the past to the live flow.
type replay struct {
	Request
	hub          *Hub
	subscription *Subscription
	queue        *replayQueue
	recent       *recent
	hash         int64
	// ctx ends when the subscription is live, or has ended.
	ctx context.Context

	// position is how far the subscription has been sent, once it has begun.
	position int64
	begun    bool
	// outcome is set while the history that the client asked for is being sent.
	outcome metrics.Counter
}

// replayQueue runs one connection's replays on one goroutine, a page from each in turn. So a connection
// costs the same, and gets the same share of the store, however many subscriptions it has.
type replayQueue struct {
	// replays belongs to the turn. The first is the one that is running.
	replays []*replay
	// reads and pages are the connection's accounts with the fair queues of those names.
	reads, pages time.Duration
}

func (t *Turn) startReplay(subscription *Subscription, request Request) {
	conn, c := subscription.conn, subscription.channel
	t.hub.openRecent(c)
	c.replaying.add(subscription)
	conn.replays++
	r := &replay{Request: request, hub: t.hub, subscription: subscription, queue: &conn.queue, recent: c.recent, hash: c.hash}
	if request.Silent {
		// It must not wait behind replays that wait for the client.
		r.queue = &replayQueue{}
	}
	r.ctx, subscription.stopReplay = context.WithCancel(conn.ctx)
	if r.queue.replays = append(r.queue.replays, r); len(r.queue.replays) == 1 {
		go r.queue.run(r)
	}
}

func (t *Turn) endReplay(subscription *Subscription) {
	subscription.stopReplay()
	subscription.stopReplay = nil
	subscription.channel.replaying.remove(subscription)
	subscription.conn.replays--
	subscription.channel.recent.readers--
	subscription.channel.recent.lastRead = time.Now()
}

func (q *replayQueue) run(next *replay) {
	for h := next.hub; next != nil; {
		next.step(next.ctx)
		h.mu.Lock()
		if q.replays[0], q.replays = nil, q.replays[1:]; next.ctx.Err() == nil {
			q.replays = append(q.replays, next)
		}
		if next = nil; len(q.replays) > 0 {
			next = q.replays[0]
		} else {
			q.replays = nil
		}
		h.mu.Unlock()
	}
}

// step sends a page once the reader has taken the last. If the client's history cannot be given whole, it says
// so and goes on from the cursor of the subscribe. If what came after that cannot be given, it closes.
func (r *replay) step(ctx context.Context) {
	conn, err := r.subscription.conn, ctx.Err()
	if !r.Silent {
		err = conn.out.Drained(ctx)
	}
	if err == nil && !r.begun {
		r.begun, err = true, r.begin(ctx)
	}
	if err == nil {
		err = r.sendPage(ctx)
	}
	gone := errors.Is(err, eventlog.ErrNotInLog)
	switch {
	case err == nil || ctx.Err() != nil:
	case r.History != nil && (gone || errors.Is(err, errTooLong)):
		if gone {
			metrics.ResumeNotInLog.Inc()
		} else {
			metrics.ResumeTooLong.Inc()
		}
		r.inTurn(ctx, func(t *Turn) { r.Receiver.HistoryLost(t, r.After) })
		r.History, r.outcome, r.begun = nil, nil, false
	case gone:
		conn.Close(MessagesLost)
	default:
		conn.Close(Unavailable)
	}
}

func (r *replay) begin(ctx context.Context) error {
	if r.position = r.After.Position; r.History == nil {
		_, err := r.gather(ctx, 0)
		return err
	}
	start, outcome, err := r.findStart(ctx)
	if err != nil {
		return err
	}
	r.position, r.outcome = min(start.Position, r.position), outcome
	limit := r.hub.settings().Limits.ReplayMessages
	if count, err := r.gather(ctx, limit); err != nil {
		return err
	} else if count > limit {
		return errTooLong
	}
	// The client is told first: once it has a later message, its cursor would hide the gap.
	if outcome != metrics.Resumed {
		r.inTurn(ctx, func(t *Turn) { r.Receiver.HistoryLost(t, start) })
	}
	return nil
}

// inTurn runs work unless the subscription has ended.
func (r *replay) inTurn(ctx context.Context, work func(*Turn)) {
	r.hub.Do(func(t *Turn) {
		if ctx.Err() == nil {
			work(t)
		}
	})
}

func (r *replay) sendPage(ctx context.Context) (err error) {
	h := r.hub
	if span, _, _ := r.beforeRecent(); span.After < span.Upto {
		return r.read(ctx, func(call context.Context) error {
			span, own, _ := r.beforeRecent()
			messages, all, err := h.history.store.History(call, own, span, h.pageSize(), h.settings().Limits.PayloadBytes)
			var sent int
			if err == nil {
				h.deflate(messages)
				r.inTurn(ctx, func(t *Turn) { sent, err = r.send(t, messages) })
			}
			if err == nil && all && sent == len(messages) {
				r.position = max(r.position, span.Upto)
			}
			return err
		})
	}

	return h.history.pages.run(ctx, &r.queue.pages, func() error {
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
				if r.outcome != nil {
					r.outcome.Inc()
				}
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
