package who

import (
	"context"
	"encoding/json"
	"slices"
	"sync/atomic"

	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/hub"
)

const (
	// eventsChannel is internal by its name, so no client can read it.
	eventsChannel = "$$tidewire/who"
	maxWaiting    = 100_000
)

// publisher turns the store's announcements, which expire, into messages, which wait for the app. Every relay
// publishes each one under the same idempotency key. So it is stored once, and needs no relay in particular.
type publisher struct {
	Parts
	cluster *cluster
	events  *queue[eventlog.Publication]
	dropped atomic.Bool
}

func newPublisher(parts Parts, asked *cluster) *publisher {
	p := &publisher{Parts: parts, cluster: asked, events: newQueue[eventlog.Publication]()}
	p.Hub.Do(func(t *hub.Turn) { t.Listen(nil, factRoom, p.hear) })
	return p
}

func (p *publisher) hear(t *hub.Turn, entry eventlog.Control) {
	var announced struct{ Type, ID string }
	switch {
	case entry.Kind != eventlog.PresenceKind || json.Unmarshal(entry.Body, &announced) != nil:
	case p.events.length() >= maxWaiting:
		p.dropped.Store(true)
	default:
		p.events.add(publication(parseFact(announced.ID).event(announced.Type == "join"), t.Entry().String()))
	}
}

func publication(told event, key string) eventlog.Publication {
	payload, _ := json.Marshal(told) // Strings always encode.
	return eventlog.Publication{Channel: eventsChannel, Payload: payload, IdempotencyKey: key}
}

func (p *publisher) run(ctx context.Context) {
	for starts := int64(0); ctx.Err() == nil; {
		batch := p.events.take(ctx)
		gap := p.dropped.Swap(false)
		if now := p.Hub.Starts(); now != starts {
			starts, gap = now, gap || p.Policy().Watch.Enabled() && !p.followsAnother(ctx)
		}
		if gap {
			batch = slices.Insert(batch, 0, publication(event{Event: "gap"}, ""))
		}
		if len(batch) > 0 {
			insist(ctx, "publishing who is on watched channels", func(ctx context.Context) error {
				_, err := p.Store.Publish(ctx, batch)
				return err
			})
		}
	}
}

// followsAnother reports whether an older relay is running, and so has heard the announcements that this one passed over.
func (p *publisher) followsAnother(ctx context.Context) bool {
	answers, _, _ := p.cluster.ask(ctx, question{}) // In doubt, the app is told of a gap.
	return slices.ContainsFunc(answers, func(given answer) bool { return given.StartedAt.Before(p.Self.StartedAt) })
}
