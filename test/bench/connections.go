package main

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/tidewire/tidewire/test/bench/load"
	"github.com/tidewire/tidewire/test/bench/systems"
	"github.com/tidewire/tidewire/test/support/wire"
)

// herdAtOnce stays within the kernel's accept queue, whose overflow would time its retransmissions instead.
const herdAtOnce = 2000

// idle measures how much a server grows for connections that have subscribed and then rested.
func idle(over transport, size int) script {
	return func(ctx context.Context, t *trial) error {
		before, err := t.server.Processes[0].RSS()
		if err != nil {
			return err
		}
		feed := load.NewFeed(1, smallPayload)
		audience, err := t.gather(ctx, feed, size, over(t.server))
		if err != nil {
			return err
		}
		var after int
		used, err := t.measure(func() (err error) {
			time.Sleep(t.duration)
			after, err = t.server.Processes[0].RSS()
			return err
		})
		t.Set(rssPerClient, float64(after-before)/1024/float64(size))
		t.setUsage(used)
		return errors.Join(err, t.verify(ctx, feed, audience))
	}
}

// herd has everyone connect and subscribe at once.
func herd(over transport, size int) script {
	return func(ctx context.Context, t *trial) error {
		return t.stampede(ctx, load.NewFeed(1, smallPayload), size, over(t.server))
	}
}

// stampede ends when everyone is subscribed and has all that the feed has sent.
func (t *trial) stampede(ctx context.Context, feed *load.Feed, size int, dialect systems.Dialect) error {
	audience, err := t.newAudience(feed, size)
	if err != nil {
		return err
	}
	t.awaitRest()
	used, err := t.measure(func() error {
		err := audience.Join(ctx, herdAtOnce, dialect)
		audience.Await(ctx, patience)
		return err
	})
	if err != nil {
		return err
	}
	t.setCrowdCost(used, size)
	return t.verify(ctx, feed, audience)
}

func (t *trial) setCrowdCost(used usage, size int) {
	t.Set(cpuPerClient, microsEach(used.server, size))
	t.Set(elapsed, millis(used.elapsed))
	t.setUsage(used)
}

// throughApp subscribes to a channel that the app runs.
func throughApp(s *systems.Server) systems.Dialect {
	return func(_ int, channel string) load.Handshake {
		subscribe := wire.Command{Command: "subscribe", Identifier: wire.Identifier(systems.AppChannel, "room", channel)}
		return systems.Cable(s.Relays[0].Addr, systems.Plain, subscribe)
	}
}

// resume has a herd return with a cursor, to a relay that had no subscriber for what it missed.
func resume(size, missed int) script {
	return func(ctx context.Context, t *trial) error {
		feed := load.NewFeed(1, smallPayload)
		stream := feed.Channel(0)
		cursor, err := t.cursorOf(ctx, stream)
		if err != nil {
			return err
		}
		if err := feed.Fill(ctx, t.server.Publish, missed); err != nil {
			return err
		}
		subscribe := systems.Subscribe(stream)
		subscribe.History = &wire.History{Streams: map[string]wire.Position{stream: cursor}}
		return t.stampede(ctx, feed, size, func(int, string) load.Handshake {
			return systems.Cable(t.server.Relays[0].Addr, systems.Extended, subscribe)
		})
	}
}

// cursorOf publishes a message and reads its position as a client does.
func (t *trial) cursorOf(ctx context.Context, stream string) (cursor wire.Position, err error) {
	cable, err := wire.DialCable(ctx, t.server.Relays[0].URL, wire.Options{Extended: true})
	if err != nil {
		return cursor, err
	}
	defer cable.Close()
	for err = cable.Send(systems.Subscribe(stream)); err == nil; {
		select {
		case frame, open := <-cable.Frames:
			switch {
			case !open:
				err = errors.New("the relay closed the connection before it gave a cursor")
			case frame.Type == "confirm_subscription":
				err = t.server.Publish(ctx, []load.Message{{Channel: stream, Payload: "{}"}})
			case frame.Epoch != "":
				return frame.Position, nil
			}
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	return cursor, err
}

// presence has every subscriber of a room join it at once, and ends when each has heard of all.
func presence(size int) script {
	return func(ctx context.Context, t *trial) error {
		feed := load.NewFeed(1, 0)
		audience, err := t.gather(ctx, feed, size, func(_ int, room string) load.Handshake {
			return systems.Cable(t.server.Relays[0].Addr, systems.Extended, systems.Subscribe(room))
		})
		if err != nil {
			return err
		}
		used, err := t.measure(func() error {
			for member := range size {
				info := feed.Next(0, time.Now())
				if err := audience.Send(member, systems.CableFrame(wire.Command{
					Command: "join", Identifier: wire.Public(info.Channel),
					Presence: map[string]any{"id": member, "info": json.RawMessage(info.Payload)},
				})); err != nil {
					return err
				}
			}
			audience.Await(ctx, patience)
			return nil
		})
		t.setCrowdCost(used, size)
		t.Count(audience.Tallies()...)
		// Joins from different connections have no order to keep.
		t.Faults.OutOfOrder = 0
		return err
	}
}
