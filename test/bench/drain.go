package main

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/tidewire/tidewire/test/bench/load"
	"github.com/tidewire/tidewire/test/support/ledger"
	"github.com/tidewire/tidewire/test/support/npm"
	"github.com/tidewire/tidewire/test/support/proxy"
)

const (
	drainChannel  = "drain"
	drainInterval = 50 * time.Millisecond
)

// drain has stock Action Cable clients, with resume.js, follow a stream while their relay drains into another.
// It measures the longest time that each of them goes without a message.
func drain(size int) script {
	return func(ctx context.Context, t *trial) (err error) {
		old, next := t.server.Relays[0], t.server.Relays[1]
		service, err := proxy.Start(old.Addr)
		if err != nil {
			return err
		}
		defer service.Close()
		crowd, err := npm.StartCrowd()
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, crowd.Close()) }()
		if err := crowd.Join(ctx, npm.ActionCable, service.URL, drainChannel, size); err != nil {
			return err
		}
		await := func(what string, done func(npm.Progress) bool) error {
			return next.Until(ctx, what, func() bool {
				least, err := crowd.Least(ctx)
				return err != nil || done(least)
			})
		}
		if err := await("everyone to subscribe", func(least npm.Progress) bool { return least.Subscribes > 0 }); err != nil {
			return err
		}

		service.SetTargets(next.Addr)
		stopping := time.AfterFunc(time.Second, func() { _ = old.Signal(syscall.SIGTERM) })
		defer stopping.Stop()
		sent, err := t.publishUntil(ctx, old.Exited())
		if err != nil {
			return err
		}
		if err := await("the last message", func(least npm.Progress) bool { return least.Last == sent }); err != nil {
			return err
		}
		members, err := crowd.Members(ctx)
		if err == nil {
			t.setPauses(members, sent)
		}
		return err
	}
}

// publishUntil goes on for two seconds past the end, so that the last client's pause ends with a message too.
func (t *trial) publishUntil(ctx context.Context, end <-chan struct{}) (sent int, err error) {
	ticks := time.Tick(drainInterval)
	for left := 2 * time.Second; left > 0 && err == nil; <-ticks {
		select {
		case <-end:
			left -= drainInterval
		default:
		}
		sent++
		err = t.server.Publish(ctx, []load.Message{{Channel: drainChannel, Payload: strconv.Itoa(sent)}})
	}
	return sent, err
}

func (t *trial) setPauses(members []npm.Member, sent int) {
	var pauses []float64
	for _, member := range members {
		var book ledger.Ledger
		for _, n := range member.Numbers {
			book.Record(n)
		}
		t.Count(book.Tally(sent))
		pauses = append(pauses, member.LongestPauseMs)
	}
	slices.Sort(pauses)
	t.Set(medianPause, pauses[len(pauses)/2])
	t.Set(longestPause, pauses[len(pauses)-1])
}
