package main

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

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

// resume has a herd return with cursors, to a relay that had no subscriber for what it missed on each channel.
func resume(size, channels, missed int) script {
	return func(ctx context.Context, t *trial) error {
		feed := load.NewFeed(channels, smallPayload)
		cursors, err := t.cursorsOf(ctx, feed, channels)
		if err != nil {
			return err
		}
		if err := feed.Fill(ctx, t.server.Publish, channels*missed); err != nil {
			return err
		}
		return t.stampede(ctx, feed, size, func(_ int, stream string) load.Handshake {
			subscribe := systems.Subscribe(stream)
			subscribe.History = &wire.History{Streams: map[string]wire.Position{stream: cursors[stream]}}
			return systems.Cable(t.server.Relays[0].Addr, systems.Extended, subscribe)
		})
	}
}

// cursorsOf publishes a message on each channel, and reads its position as a client does.
func (t *trial) cursorsOf(ctx context.Context, feed *load.Feed, channels int) (map[string]wire.Position, error) {
	cursors := make([]wire.Position, channels)
	var readers errgroup.Group
	for i := range cursors {
		readers.Go(func() error {
			cable, err := wire.DialCable(ctx, t.server.Relays[0].URL, wire.Options{Extended: true})
			if err != nil {
				return err
			}
			defer cable.Close()
			if err := cable.Send(systems.Subscribe(feed.Channel(i))); err != nil {
				return err
			}
			if _, err := awaitFrame(ctx, cable, func(frame wire.Frame) bool { return frame.Type == "confirm_subscription" }); err != nil {
				return err
			}
			if err := t.server.Publish(ctx, []load.Message{{Channel: feed.Channel(i), Payload: "{}"}}); err != nil {
				return err
			}
			frame, err := awaitFrame(ctx, cable, func(frame wire.Frame) bool { return frame.Epoch != "" })
			cursors[i] = frame.Position
			return err
		})
	}
	err, byChannel := readers.Wait(), map[string]wire.Position{}
	for i, cursor := range cursors {
		byChannel[feed.Channel(i)] = cursor
	}
	return byChannel, err
}

func awaitFrame(ctx context.Context, cable *wire.Cable, wanted func(wire.Frame) bool) (wire.Frame, error) {
	for {
		select {
		case frame, open := <-cable.Frames:
			if !open {
				return frame, errors.New("the relay closed the connection")
			} else if wanted(frame) {
				return frame, nil
			}
		case <-ctx.Done():
			return wire.Frame{}, ctx.Err()
		}
	}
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
