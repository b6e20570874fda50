package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/test/bench/load"
	"github.com/tidewire/tidewire/test/bench/meter"
	"github.com/tidewire/tidewire/test/bench/systems"
	"github.com/tidewire/tidewire/test/support/ledger"
	"github.com/tidewire/tidewire/test/support/wire"
)

// pollCost sends one channel about a message a poll, so that polls do all their steps, while the others stay quiet.
func pollCost(channels int) script {
	return func(ctx context.Context, t *trial) error {
		if err := t.subscribeQuietly(ctx, channels-1); err != nil {
			return err
		}
		feed := load.NewFeed(1, smallPayload)
		audience, err := t.gather(ctx, feed, 1, t.server.WebSocket)
		if err != nil {
			return err
		}
		rate := 1 / config.Default().Tuning.PollingInterval.Seconds()
		if err := feed.Pace(ctx, t.server.Publish, rate, t.duration/4); err != nil {
			return err
		}
		backends, err := t.backends(ctx)
		if err != nil {
			return err
		}
		used, err := t.measure(func() error {
			const polls = "tidewire_poll_duration_seconds_count"
			before, unreadBefore := t.server.Relays[0].Metric(polls)
			cpu := meter.Processes(append(backends, t.server.PIDs()...)...)
			err := feed.Pace(ctx, t.server.Publish, rate, t.duration)
			spent := cpu()
			after, unreadAfter := t.server.Relays[0].Metric(polls)
			t.Set(cpuPerPoll, microsEach(spent, int(after-before)))
			return cmp.Or(err, unreadBefore, unreadAfter)
		})
		t.setUsage(used)
		return errors.Join(err, t.verify(ctx, feed, audience))
	}
}

// backends are the database's processes that work for the relay. The publisher's is left out, since it would hide a change,
// but MySQL has only one.
func (t *trial) backends(ctx context.Context) (pids []int, err error) {
	switch {
	case t.server.Pool != nil:
		err = t.server.Pool.QueryRow(ctx, `SELECT array_agg(pid) FROM pg_stat_activity WHERE application_name = 'tidewire'`).Scan(&pids)
	case t.server.DatabasePID != 0:
		pids = []int{t.server.DatabasePID}
	}
	return pids, err
}

// subscribeQuietly subscribes to channels that get no message, over as few connections as the limit allows.
func (t *trial) subscribeQuietly(ctx context.Context, channels int) error {
	each, quiet := config.Default().Limits.Subscriptions, load.NewFeed(max(1, channels), 0)
	_, err := t.gather(ctx, quiet, (channels+each-1)/each, func(member int, _ string) load.Handshake {
		var subscribes []wire.Command
		for i := member * each; i < min(channels, (member+1)*each); i++ {
			subscribes = append(subscribes, systems.Subscribe(quiet.Channel(i)))
		}
		return systems.Cable(t.server.Relays[0].Addr, systems.Plain, subscribes...)
	})
	return err
}

// consume has consumers, each under its own name, take a backlog at the same time.
func consume(consumers, backlog int) script {
	return func(ctx context.Context, t *trial) error {
		books := make([]ledger.Ledger, consumers)
		// A consumer starts at the head, on its first call.
		for i := range books {
			if err := t.takeBatch(ctx, i, &books[i]); err != nil {
				return err
			}
		}
		if err := load.NewFeed(1, smallPayload).Fill(ctx, t.server.Publish, backlog); err != nil {
			return err
		}
		used, err := t.measure(func() error {
			var workers errgroup.Group
			for i := range books {
				workers.Go(func() (err error) {
					for progress := time.Now(); err == nil && books[i].Received() < backlog && time.Since(progress) < patience; {
						before := books[i].Received()
						if err = t.takeBatch(ctx, i, &books[i]); books[i].Received() > before {
							progress = time.Now()
						}
					}
					return err
				})
			}
			return workers.Wait()
		})
		t.Set(messageRate, float64(consumers*backlog)/used.elapsed.Seconds())
		t.setUsage(used)
		for i := range books {
			t.Count(books[i].Tally(backlog))
		}
		return err
	}
}

func (t *trial) takeBatch(ctx context.Context, consumer int, book *ledger.Ledger) error {
	var payload []byte
	rows, _ := t.server.Pool.Query(ctx, `SELECT payload FROM tidewire.consume($1, 500)`, fmt.Sprint("consumer-", consumer))
	_, err := pgx.ForEachRow(rows, []any{&payload}, func() error { // It returns the query's error too.
		book.Record(load.Number(payload))
		return nil
	})
	return err
}
