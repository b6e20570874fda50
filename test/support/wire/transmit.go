package wire

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	browserRetry         = 3 * time.Second
	maxReconnectAttempts = 5
)

// transmitClient imitates @adonisjs/transmit-client on a browser's EventSource.
type transmitClient struct {
	*Subscriber
	options  Options
	retry    time.Duration
	attempts int
	// created is true once the first POSTs have succeeded: the real client repeats only those.
	created bool
}

func newTransmitClient(s *Subscriber) *transmitClient {
	c := &transmitClient{Subscriber: s, options: s.subscription.Options, retry: browserRetry}
	c.options.UID = cmp.Or(c.options.UID, rand.Text())
	return c
}

func (c *transmitClient) backOff() (time.Duration, bool) {
	c.attempts++
	return c.retry, c.attempts <= maxReconnectAttempts
}

func (c *transmitClient) follow(ctx context.Context) error {
	source, err := DialEventSource(ctx, c.subscription.URL, c.options)
	if _, refused := errors.AsType[StatusError](err); refused {
		return fmt.Errorf("%w: %w", err, errFinal)
	} else if err != nil {
		return err
	}
	c.attempts = 0
	ctx, cancel := context.WithCancelCause(ctx)
	defer closeWith(ctx, source)()

	// The POSTs go out while the stream is read, since one may be answered only after its replay.
	var posting sync.WaitGroup
	options := c.options
	posting.Go(func() {
		switch err := c.subscribe(ctx, options); {
		case err == nil:
			c.created = true
			c.confirmed()
		case !c.created:
			cancel(fmt.Errorf("%w: %w", err, errFinal))
		case ctx.Err() == nil:
			c.notice(err.Error())
		}
	})
	cancel(c.read(source))
	posting.Wait()
	c.options.LastEventID, c.retry = source.LastEventID, cmp.Or(source.Retry, c.retry)
	if err := context.Cause(ctx); c.created || errors.Is(err, errFinal) {
		return err
	}
	return fmt.Errorf("the stream ended before the first subscribe did: %w", errFinal)
}

func (c *transmitClient) subscribe(ctx context.Context, options Options) error {
	faults := make([]error, len(c.subscription.Channels))
	var posts sync.WaitGroup
	for i, channel := range c.subscription.Channels {
		posts.Go(func() {
			code, err := Post(ctx, cmp.Or(c.subscription.PostURL, c.subscription.URL), "subscribe", channel, options)
			if err == nil && code/100 != 2 {
				err = StatusError(code)
			}
			if err != nil {
				faults[i] = fmt.Errorf("subscribe to %s: %w", channel, err)
			}
		})
	}
	posts.Wait()
	return errors.Join(faults...)
}

func (c *transmitClient) read(source *EventSource) error {
	for {
		event, err := source.Next()
		if _, malformed := errors.AsType[*json.SyntaxError](err); malformed {
			return fmt.Errorf("%w: %w", err, errFinal)
		}
		switch {
		case err != nil:
			return err
		case event.Name == "" && slices.Contains(c.subscription.Channels, event.Channel):
			c.deliver(event.Channel, event.Payload)
		case event.Channel != pingChannel:
			c.notice(strings.TrimSpace(event.Name + " " + event.Data))
		}
	}
}
