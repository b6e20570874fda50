package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/tidewire/tidewire/test/bench/load"
	"github.com/tidewire/tidewire/test/bench/report"
	"github.com/tidewire/tidewire/test/support/postgres"
)

const (
	cpuPerQuestion report.Metric = "CPU µs per question, relays and database"
	untilOccupied  report.Metric = "Until all are occupied ms"
)

// askWho asks for a channel's subscribers, one question after another, and checks each answer.
func askWho(size int) script {
	return func(ctx context.Context, t *trial) error {
		feed := load.NewFeed(1, smallPayload)
		audience, err := t.gather(ctx, feed, size, t.server.WebSocket)
		if err != nil {
			return err
		}
		var times []time.Duration
		used, err := t.measure(func() error {
			for start := time.Now(); len(times) == 0 || time.Since(start) < t.duration; {
				asked := time.Now()
				body, err := t.server.Ask(ctx, "/_subscribers?channel="+feed.Channel(0))
				times = append(times, time.Since(asked))
				var answer struct{ Count int }
				if err != nil || json.Unmarshal(body, &answer) != nil || answer.Count != size {
					return errors.Join(fmt.Errorf("counted %d of %d subscribers", answer.Count, size), err)
				}
			}
			return nil
		})
		t.Set(cpuPerQuestion, microsEach(used.server+used.database, len(times)))
		t.Set(p50, medianMillis(times))
		t.setUsage(used)
		return errors.Join(err, t.verify(ctx, feed, audience))
	}
}

// occupy gives each watched channel a subscriber, and then takes them all away. It cuts short the grace before they are empty.
func occupy(size int) script {
	return func(ctx context.Context, t *trial) error {
		audience, err := t.newAudience(load.NewFeed(size, 0), size)
		if err != nil {
			return err
		}
		told := func(event string) error {
			return t.awaitCount(ctx, size, `SELECT count(*) FROM solid_cable_messages WHERE channel_hash = $1 AND position($2 in payload) > 0`,
				postgres.ChannelHash("$$tidewire/who"), []byte(`"event":"`+event+`"`))
		}
		t.awaitRest()
		used, err := t.measure(func() error {
			began := time.Now()
			if err := audience.Join(ctx, herdAtOnce, t.server.WebSocket); err != nil {
				return err
			}
			if err := told("occupied"); err != nil {
				return err
			}
			t.Set(untilOccupied, millis(time.Since(began)))

			audience.Close()
			if err := t.awaitCount(ctx, size, `SELECT count(leaves_at) FROM tidewire.presence`); err != nil {
				return err
			}
			if _, err := t.server.Pool.Exec(ctx, `UPDATE tidewire.presence SET leaves_at = now()`); err != nil {
				return err
			}
			return told("empty")
		})
		t.Set(cpuPerClient, microsEach(used.server, size))
		t.setUsage(used)
		return errors.Join(err, told("occupied"))
	}
}

// awaitCount waits until a query counts exactly so many.
func (t *trial) awaitCount(ctx context.Context, wanted int, query string, arguments ...any) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for count := 0; count != wanted; time.Sleep(50 * time.Millisecond) {
		if err := t.server.Pool.QueryRow(ctx, query, arguments...).Scan(&count); err != nil {
			return fmt.Errorf("counted %d and not %d: %w", count, wanted, err)
		}
	}
	return nil
}
