package main

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/tidewire/tidewire/test/bench/load"
	"github.com/tidewire/tidewire/test/bench/systems"
)

// path picks a server's way to publish.
type path func(*systems.Server) load.Publish

func overHTTP(s *systems.Server) load.Publish { return s.PublishHTTP }

// inTransaction publishes between two spells in which the app does other work.
func inTransaction(before, after time.Duration) path {
	return func(s *systems.Server) load.Publish {
		return func(ctx context.Context, messages []load.Message) error {
			return pgx.BeginFunc(ctx, s.Pool, func(tx pgx.Tx) error {
				time.Sleep(before)
				for _, message := range messages {
					if _, err := tx.Exec(ctx, s.Statement, message.Channel, message.Payload); err != nil {
						return err
					}
				}
				time.Sleep(after)
				return nil
			})
		}
	}
}

// flood has publishers send as fast as they are answered. Each has a channel of its own, with one subscriber,
// which spreads the load over a broker's shards.
func flood(by path, publishers int) script {
	return func(ctx context.Context, t *trial) (err error) {
		feed, publish := load.NewFeed(publishers, smallPayload), by(t.server)
		var audience *load.Audience
		if t.server.WebSocket != nil {
			if audience, err = t.gather(ctx, feed, publishers, t.server.WebSocket); err != nil {
				return err
			}
		}
		if _, err := feed.Flood(ctx, publish, t.duration/4); err != nil {
			return err
		}
		if audience != nil {
			audience.Await(ctx, patience)
			audience.ForgetLatencies()
		}
		used, err := t.measure(func() error {
			rate, err := feed.Flood(ctx, publish, t.duration)
			t.Set(messageRate, rate)
			return err
		})
		if audience != nil {
			audience.Await(ctx, patience)
			t.setLatency(audience)
			t.Count(audience.Tallies()...)
		}
		t.setUsage(used)
		return err
	}
}

// whileTrimming adds how fast rows were deleted. A consumer holds them for the first half of the run,
// since trimming that has caught up can go no faster than publishing.
func whileTrimming(work script) script {
	return func(ctx context.Context, t *trial) error {
		t.duration *= 3
		if _, err := t.server.Pool.Exec(ctx, `SELECT tidewire.consume('brake', 1)`); err != nil {
			return err
		}
		var released time.Time
		var releasing errgroup.Group
		releasing.Go(func() error {
			time.Sleep(t.duration * 3 / 4) // A quarter is the warm-up.
			released = time.Now()
			_, err := t.server.Pool.Exec(ctx, `SELECT tidewire.drop_consumer('brake')`)
			return err
		})
		err := errors.Join(work(ctx, t), releasing.Wait())
		trimmed, unread := t.server.Relays[0].Metric("tidewire_trimmed_total")
		t.Set(trimRate, trimmed/time.Since(released).Seconds())
		return errors.Join(err, unread)
	}
}
