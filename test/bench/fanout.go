package main

import (
	"cmp"
	"context"
	"math"
	"time"

	"github.com/tidewire/tidewire/test/bench/load"
	"github.com/tidewire/tidewire/test/bench/report"
	"github.com/tidewire/tidewire/test/bench/systems"
)

// transport picks a server's way to subscribe.
type transport func(*systems.Server) systems.Dialect

func webSocket(s *systems.Server) systems.Dialect   { return s.WebSocket }
func sse(s *systems.Server) systems.Dialect         { return s.SSE }
func plainEvents(s *systems.Server) systems.Dialect { return s.Events }
func withToken(s *systems.Server) systems.Dialect   { return s.WithToken }

// fanOut publishes at a steady rate, over all its channels, to subscribers who stay.
type fanOut struct {
	over        transport
	subscribers int
	rate        float64
	// The defaults are one channel and smallPayload.
	channels, bytes int
	// turbo sends HTML, and reports how many bytes it took.
	turbo bool
	// stalled is how many more subscribers there are, who read nothing.
	stalled int
}

func (f fanOut) run(ctx context.Context, t *trial) error {
	feed := load.NewFeed(max(1, f.channels), cmp.Or(f.bytes, smallPayload))
	if f.turbo {
		feed.Payload = load.TurboPayload
	}
	audience, err := t.gather(ctx, feed, f.subscribers, f.over(t.server))
	if err != nil {
		return err
	}
	if f.stalled > 0 {
		others, err := t.gather(ctx, feed, f.stalled, f.over(t.server))
		if err != nil {
			return err
		}
		others.StopReading()
	}
	deliver := func(duration time.Duration) error {
		err := feed.Pace(ctx, t.server.Publish, f.rate, duration)
		audience.Await(ctx, patience)
		return err
	}
	if err := deliver(t.duration / 8); err != nil {
		return err
	}
	audience.ForgetLatencies()
	warmUp, warmUpBytes := audience.Received(), audience.BytesRead()

	used, err := t.measure(func() error { return deliver(t.duration) })
	t.Set(cpuPerDelivery, microsEach(used.server, audience.Received()-warmUp))
	if f.turbo {
		t.Set(bytesPerDelivery, float64(audience.BytesRead()-warmUpBytes)/float64(audience.Received()-warmUp))
	}
	t.setLatency(audience)
	t.setUsage(used)
	t.Count(audience.Tallies()...)
	return err
}

// The search for capacity halves this range of messages a second, on a log scale, until it is 9% wide.
const (
	slowestRate, fastestRate = 100.0, 25_600.0
	halvings                 = 6
	latencyLimit             = 250 * time.Millisecond
)

// capacity reports the fastest step in which everything arrived, with p99 under latencyLimit.
func capacity(subscribers int) script {
	return func(ctx context.Context, t *trial) error {
		best := []report.Figure{{Metric: deliveryRate, Value: 0}}
		low, high := slowestRate, fastestRate
		for range halvings {
			rate := math.Sqrt(low * high)
			t.Figures = nil
			switch keptUp, err := t.tryRate(ctx, subscribers, rate); {
			case err != nil:
				return err
			case keptUp:
				low, best = rate, t.Figures
			default:
				high = rate
			}
			// A step that fails is cut short, so what it misses is late and not lost.
			t.Faults.Lost = 0
		}
		t.Figures = best
		return nil
	}
}

// tryRate uses a fresh channel and audience, so that the backlog of a failed step goes with its connections.
func (t *trial) tryRate(ctx context.Context, subscribers int, rate float64) (keptUp bool, err error) {
	feed := load.NewFeed(1, smallPayload)
	audience, err := t.gather(ctx, feed, subscribers, t.server.WebSocket)
	if err != nil {
		return false, err
	}
	defer audience.Close()
	used, err := t.measure(func() error {
		duration := t.duration / 2
		step, cancel := context.WithTimeout(ctx, duration+2*latencyLimit)
		defer cancel()
		if err := feed.Pace(step, t.server.Publish, rate, duration); err != nil && step.Err() == nil {
			return err
		}
		audience.Await(step, patience)
		keptUp = step.Err() == nil
		return ctx.Err()
	})
	t.Set(deliveryRate, rate*float64(subscribers))
	t.setLatency(audience)
	t.setUsage(used)
	t.Count(audience.Tallies()...)
	return keptUp && t.Faults.Lost == 0 && audience.Latency(99) < latencyLimit, err
}
