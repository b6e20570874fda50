package main

import (
	"context"
	"fmt"
	"time"

	"github.com/tidewire/tidewire/test/bench/load"
	"github.com/tidewire/tidewire/test/bench/report"
	"github.com/tidewire/tidewire/test/bench/systems"
	"github.com/tidewire/tidewire/test/support/backend"
)

// onOtherStores holds SQLite, MySQL and MariaDB to PostgreSQL's fan-out, to a flat cost for each poll, and to leaving publishers their rate.
func (o options) onOtherStores() []scenario {
	subscribers, channels, rows, gaps := o.scaled(1000), o.scaled(50_000), o.scaled(200_000), o.scaled(50_000)
	burst, reference := briefly(fanOut{over: webSocket, subscribers: subscribers, rate: 200}.run), systems.OnStore{Kind: backend.PostgreSQL}
	fan := scenario{
		group: "stores", name: "store-burst", title: titled("Burst on each store: %s subscribers × 200 msg/s", subscribers),
		cases: []testCase{{reference.Name(), reference, burst}},
	}
	poll := scenario{group: "stores", name: "store-poll", title: "Poll cost on each store, with a message a poll"}
	publish := scenario{
		group: "stores", name: "store-publish", title: "32 publishers in transactions that last 5 ms, or on SQLite one that never pauses",
	}

	for _, kind := range []*backend.Backend{backend.SQLite, backend.MySQL, backend.MariaDB} {
		plain, alone := systems.OnStore{Kind: kind}, systems.OnStore{Kind: kind, NoRelay: true}
		name := plain.Name()
		fan.cases = append(fan.cases, testCase{name, plain, burst})
		fan.targets = append(fan.targets, report.Target{Metric: cpuPerDelivery, Of: name, Against: []string{reference.Name()}, AtMost: 1.25})

		poll.cases = append(poll.cases, testCase{name, plain, briefly(pollCost(1))})
		loaded := func(size int, unit string, system systems.OnStore, channels int) {
			label := fmt.Sprintf("%s, %s %s", name, report.Count(size), unit)
			poll.cases = append(poll.cases, testCase{label, system, briefly(pollCost(channels))})
			poll.targets = append(poll.targets, report.Target{Metric: cpuPerPoll, Of: label, Against: []string{name}, AtMost: 1.5})
		}
		loaded(channels, "channels", plain, channels)
		loaded(rows, "rows", systems.OnStore{Kind: kind, Rows: rows}, 1)

		// Where one transaction writes at a time, there are no gaps, and publishers that pause would leave the database idle.
		work := flood(func(s *systems.Server) load.Publish { return s.Publish }, 1)
		if !kind.OneWriter {
			loaded(gaps, "gaps an hour old", systems.OnStore{Kind: kind, Rows: gaps, Gaps: true}, 1)
			work = flood(insertAndHold(plain, 5*time.Millisecond), 32)
		}
		publish.cases = append(publish.cases, testCase{name, plain, briefly(work)}, testCase{alone.Name(), alone, briefly(work)})
		publish.targets = append(publish.targets, report.Target{Metric: messageRate, Of: name, Against: []string{alone.Name()}, AtLeast: 0.8})
	}
	return []scenario{fan, publish, poll}
}

// insertAndHold publishes in a transaction that then does other work.
func insertAndHold(store systems.OnStore, hold time.Duration) path {
	return func(s *systems.Server) load.Publish {
		return func(ctx context.Context, messages []load.Message) error {
			tx, err := s.Database.BeginTx(ctx, nil)
			if err != nil {
				return err
			}
			defer func() { _ = tx.Rollback() }()
			if err := store.Insert(ctx, tx, messages); err != nil {
				return err
			}
			time.Sleep(hold)
			return tx.Commit()
		}
	}
}
