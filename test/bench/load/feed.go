package load

import (
	"context"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

const largestBatch = 1000

// Message is a payload for a channel.
type Message struct{ Channel, Payload string }

// Publish sends messages in order, in one request or transaction, and returns once they are accepted.
type Publish func(context.Context, []Message) error

// Feed numbers the messages of channels that nothing else uses.
type Feed struct {
	// Payload makes each message, and may be replaced before the first.
	Payload func(n int, sent time.Time, size int) string

	name string
	size int
	sent []int
}

var feeds atomic.Int64

// NewFeed makes payloads of size bytes.
func NewFeed(channels, size int) *Feed {
	return &Feed{Payload: Payload, name: fmt.Sprint("room", feeds.Add(1)), size: size, sent: make([]int, channels)}
}

// Channel names channel i, in rotation.
func (f *Feed) Channel(i int) string { return fmt.Sprint(f.name, "-", i%len(f.sent)) }

// Sent counts the messages of channel i, in rotation.
func (f *Feed) Sent(i int) int { return f.sent[i%len(f.sent)] }

// Next is the next message of channel i, in rotation. It counts as sent.
func (f *Feed) Next(i int, sent time.Time) Message {
	f.sent[i%len(f.sent)]++
	return Message{f.Channel(i), f.Payload(f.Sent(i), sent, f.size)}
}

// Pace publishes rate messages a second, one at a time. If it falls behind, it sends all that are
// due together, and their latency counts from when they were due: a slow server cannot ease its own load.
func (f *Feed) Pace(ctx context.Context, publish Publish, rate float64, duration time.Duration) error {
	start, count := time.Now(), int(math.Ceil(rate*duration.Seconds()))
	// Golden-ratio offsets meet every phase of a server's polling equally, and keep messages 0.6 slots apart.
	due := func(i int) time.Time {
		_, offset := math.Modf(float64(i) * math.Phi)
		return start.Add(time.Duration((float64(i) + offset) / rate * float64(time.Second)))
	}
	for i := 0; i < count; {
		var batch []Message
		if wait := time.Until(due(i)); wait > 0 {
			time.Sleep(wait)
			batch = append(batch, f.Next(i, time.Now()))
			i++
		}
		for ; i < count && len(batch) < largestBatch && time.Until(due(i)) <= 0; i++ {
			batch = append(batch, f.Next(i, due(i)))
		}
		if err := publish(ctx, batch); err != nil {
			return err
		}
	}
	return nil
}

// Fill publishes count messages as fast as it can.
func (f *Feed) Fill(ctx context.Context, publish Publish, count int) error {
	for i := 0; i < count; {
		var batch []Message
		for ; i < count && len(batch) < largestBatch; i++ {
			batch = append(batch, f.Next(i, time.Now()))
		}
		if err := publish(ctx, batch); err != nil {
			return err
		}
	}
	return nil
}

// Flood gives each channel a publisher that sends one message after another. It returns how many they sent a second.
func (f *Feed) Flood(ctx context.Context, publish Publish, duration time.Duration) (rate float64, err error) {
	var count atomic.Int64
	start := time.Now()
	publishers, ctx := errgroup.WithContext(ctx)
	for i := range f.sent {
		publishers.Go(func() error {
			for ; time.Since(start) < duration; count.Add(1) {
				if err := publish(ctx, []Message{f.Next(i, time.Now())}); err != nil {
					return err
				}
			}
			return nil
		})
	}
	err = publishers.Wait()
	return float64(count.Load()) / time.Since(start).Seconds(), err
}
