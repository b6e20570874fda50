package main

import (
	"context"
	"errors"
	"time"

	"github.com/tidewire/tidewire/test/bench/load"
	"github.com/tidewire/tidewire/test/bench/report"
	"github.com/tidewire/tidewire/test/bench/systems"
)

var railsAlone, railsWithRelay = systems.Rails{}, systems.Rails{Relay: true}

// rssPerSocket is in the order of a Rails system's processes.
var rssPerSocket = []report.Metric{"Puma's RSS KiB per socket", "Relay's RSS KiB per socket"}

// withRails compares Rails alone with Rails behind a relay. CPU is that of both together.
func (o options) withRails() []scenario {
	both := func(work script) []testCase {
		return []testCase{{railsAlone.Name(), railsAlone, work}, {railsWithRelay.Name(), railsWithRelay, work}}
	}
	subscribers, sockets := o.scaled(750), o.scaled(3000)
	return []scenario{{
		group: "rails", name: "rails-fanout", title: titled("Rails: %s subscribers × 10 msg/s", subscribers),
		cases:   both(fanOut{over: webSocket, subscribers: subscribers, rate: 10}.run),
		targets: []report.Target{{Metric: cpuPerDelivery, Of: railsWithRelay.Name(), Against: []string{railsAlone.Name()}, AtMost: 0.2}},
	}, {
		group: "rails", name: "rails-idle", title: titled("Rails: %s idle sockets", sockets),
		cases: both(idleOnEachSide(sockets)),
	}, {
		group: "rails", name: "rails-herd", title: "Rails behind a relay: a herd that connects and subscribes",
		cases: sized("clients", func(n int) (systems.System, script) { return railsWithRelay, herd(webSocket, n) }, o.scaled(100), o.scaled(1000)),
	}}
}

// idleOnEachSide measures how much each process grows for sockets that have subscribed and then rested.
func idleOnEachSide(size int) script {
	return func(ctx context.Context, t *trial) error {
		before, err := t.eachRSS()
		if err != nil {
			return err
		}
		feed := load.NewFeed(1, smallPayload)
		audience, err := t.gather(ctx, feed, size, t.server.WebSocket)
		if err != nil {
			return err
		}
		used, _ := t.measure(func() error {
			time.Sleep(t.duration)
			return nil
		})
		after, err := t.eachRSS()
		for i := range after {
			t.Set(rssPerSocket[i], float64(after[i]-before[i])/1024/float64(size))
		}
		t.setUsage(used)
		return errors.Join(err, t.verify(ctx, feed, audience))
	}
}

func (t *trial) eachRSS() (sizes []int, err error) {
	for _, p := range t.server.Processes {
		size, err := p.RSS()
		if err != nil {
			return nil, err
		}
		sizes = append(sizes, size)
	}
	return sizes, nil
}
