package main

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/tidewire/tidewire/test/bench/load"
	"github.com/tidewire/tidewire/test/bench/report"
	"github.com/tidewire/tidewire/test/bench/systems"
	"github.com/tidewire/tidewire/test/support/wire"
)

const (
	walPerMessage report.Metric = "WAL bytes per message"
	subscribeTime report.Metric = "Subscribe ms"

	// farRoundTrip is the time to a database in another region and back.
	farRoundTrip = 100 * time.Millisecond
	// settling lets relays choose a watcher, and run each chore once: the first round opens a connection and plans its queries.
	settling = 4 * time.Second
)

// wakingScenarios are about how soon a message leaves, and what relays cost the database.
func (o options) wakingScenarios() []scenario {
	onRelays := func(name, title string, work func(relays int) script) scenario {
		cases := sized("relays", func(n int) (systems.System, script) { return systems.Tidewire{Relays: n}, settled(work(n)) }, 1, 10)
		return scenario{name: name, title: title, cases: cases,
			targets: []report.Target{{Metric: databaseCPU, Of: cases[1].label, Against: []string{cases[0].label}, AtMost: 2}}}
	}
	three, far := systems.Tidewire{Relays: 3}, systems.Tidewire{RoundTrip: farRoundTrip}
	return []scenario{{
		name: "tokens", title: "A token stream: 20 msg/s to one client on each of 3 relays",
		cases: []testCase{
			{tidewire.Name(), three, settled(fanOut{over: webSocket, subscribers: 3, rate: 20}.run)},
			{"insert-and-notify", plainInsert, insertAndNotify(20)},
		},
		targets: []report.Target{{Metric: p50, Of: tidewire.Name(), Against: []string{"insert-and-notify"}, AtMost: 3}},
	},
		onRelays("idle-database", "Idle relays, each with a subscriber", idleRelays),
		onRelays("busy-database", "200 msg/s, each relay with a subscriber", func(relays int) script {
			return fanOut{over: webSocket, subscribers: relays, rate: 200}.run
		}), {
			name: "wal", title: "WAL for a 200 B message, 20 msg/s, 3 relays",
			cases:   []testCase{{tidewire.Name(), three, settled(wal(20))}, {plainInsert.Name(), plainInsert, wal(20)}},
			targets: []report.Target{atMost(walPerMessage, 1.6, plainInsert)},
		}, {
			name: "far", title: "A round trip of 100 ms to the database: 10 msg/s, and a subscribe meanwhile",
			cases:   []testCase{{tidewire.Name(), far, settled(deliverAndSubscribe)}},
			targets: []report.Target{atMost(p50, 2.5*millis(farRoundTrip)), atMost(subscribeTime, 2.5*millis(farRoundTrip))},
		}, {
			name: "far-resume", title: titled("The same round trip: %s clients resume, each on a channel of its own", o.scaled(300)),
			cases:   []testCase{{tidewire.Name(), far, settled(resume(o.scaled(300), o.scaled(300), 5))}},
			targets: []report.Target{atMost(elapsed, 2000)},
		},
	}
}

func settled(work script) script {
	return func(ctx context.Context, t *trial) error {
		time.Sleep(settling)
		return work(ctx, t)
	}
}

// idleRelays measures relays with a subscriber each and nothing to send.
func idleRelays(relays int) script {
	return func(ctx context.Context, t *trial) error {
		feed := load.NewFeed(1, smallPayload)
		audience, err := t.gather(ctx, feed, relays, t.server.WebSocket)
		if err != nil {
			return err
		}
		used, err := t.measure(func() error {
			time.Sleep(2 * t.duration)
			return nil
		})
		t.setUsage(used)
		return errors.Join(err, t.verify(ctx, feed, audience))
	}
}

// insertAndNotify is the floor for any broker in PostgreSQL: a commit that a listener hears.
func insertAndNotify(rate float64) script {
	return func(ctx context.Context, t *trial) error {
		listener, err := t.server.Pool.Acquire(ctx)
		if err != nil {
			return err
		}
		defer listener.Release()
		if _, err := listener.Exec(ctx, "LISTEN floor"); err != nil {
			return err
		}
		var waits []time.Duration
		err = load.NewFeed(1, smallPayload).Pace(ctx, func(ctx context.Context, messages []load.Message) error {
			began := time.Now()
			_, err := t.server.Pool.Exec(ctx, "WITH inserted AS ("+t.server.Statement+") SELECT pg_notify('floor', $2)", messages[0].Channel, messages[0].Payload)
			if err == nil {
				_, err = listener.Conn().WaitForNotification(ctx)
			}
			waits = append(waits, time.Since(began))
			return err
		}, rate, t.duration)
		t.Set(p50, medianMillis(waits))
		return err
	}
}

// wal counts all that the server writes while messages flow, which includes the relays' upkeep.
func wal(rate float64) script {
	return func(ctx context.Context, t *trial) error {
		feed := load.NewFeed(1, smallPayload)
		// The first write to each page after a checkpoint logs the whole page.
		err := feed.Pace(ctx, t.server.Publish, rate, t.duration/3)
		var start string
		var written float64
		warmUp := feed.Sent(0)
		err = cmp.Or(err, t.server.Pool.QueryRow(ctx, "SELECT pg_current_wal_insert_lsn()::text").Scan(&start))
		err = cmp.Or(err, feed.Pace(ctx, t.server.Publish, rate, t.duration))
		err = cmp.Or(err, t.server.Pool.QueryRow(ctx, "SELECT pg_current_wal_insert_lsn() - $1::text::pg_lsn", start).Scan(&written))
		t.Set(walPerMessage, written/float64(feed.Sent(0)-warmUp))
		return err
	}
}

// deliverAndSubscribe times deliveries, and then subscribes, one after another, while messages still flow.
func deliverAndSubscribe(ctx context.Context, t *trial) error {
	const rate = 10
	if err := (fanOut{over: webSocket, subscribers: 1, rate: rate}).run(ctx, t); err != nil {
		return err
	}
	cable, err := wire.DialCable(ctx, t.server.Relays[0].URL, wire.Options{})
	if err != nil {
		return err
	}
	defer cable.Close()
	publishing := make(chan error, 1)
	go func() { publishing <- load.NewFeed(1, smallPayload).Pace(ctx, t.server.Publish, rate, t.duration) }()
	var waits []time.Duration
	for quiet := load.NewFeed(1000, 0); len(publishing) == 0; {
		// A subscribe that follows another at once would always find the poller free.
		time.Sleep(time.Duration(len(waits)) * farRoundTrip / 7 % farRoundTrip)
		began := time.Now()
		if err := cable.Send(systems.Subscribe(quiet.Channel(len(waits)))); err != nil {
			return err
		}
		if _, err := awaitFrame(ctx, cable, func(frame wire.Frame) bool { return frame.Type == "confirm_subscription" }); err != nil {
			return err
		}
		waits = append(waits, time.Since(began))
	}
	t.Set(subscribeTime, medianMillis(waits))
	return <-publishing
}
