package wire

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
)

// Protocol chooses the real client that a Subscriber imitates.
type Protocol string

// Plain has no cursor, and so misses what is sent while it is away.
const (
	Plain    Protocol = "plain"
	Extended Protocol = "extended"
	Transmit Protocol = "transmit"
)

// Subscription says what a Subscriber follows.
type Subscription struct {
	Protocol Protocol
	URL      string
	// PostURL is where Transmit's POSTs go. The default is URL.
	PostURL string
	// Channels are Action Cable identifiers, or Transmit channel names.
	Channels []string
	// OnMessage runs on the reading goroutine.
	OnMessage func(channel string, payload []byte)
	// RetryDelay, if set, replaces the real client's wait of several seconds before a reconnect.
	RetryDelay time.Duration
	Options
}

// Subscriber stays subscribed across connections, and gives up where the real client would.
type Subscriber struct {
	subscription Subscription
	subscribed   chan struct{}
	reading

	mu          sync.Mutex
	connected   bool
	connections []time.Time
	notices     []string
	lastFault   error
}

// imitation is one protocol's state between connections.
type imitation interface {
	// follow runs one connection to its end.
	follow(ctx context.Context) error
	// backOff is the wait before the next connection, or false if the client gives up.
	backOff() (time.Duration, bool)
}

// errFinal marks an ending after which the real client does not reconnect.
var errFinal = errors.New("the client does not retry")

// Subscribe returns once every channel is confirmed. The context bounds only that wait.
func Subscribe(ctx context.Context, subscription Subscription) (*Subscriber, error) {
	s := &Subscriber{subscription: subscription, subscribed: make(chan struct{})}
	var client imitation
	switch subscription.Protocol {
	case Plain, Extended:
		client = newAnyCable(s)
	case Transmit:
		client = newTransmitClient(s)
	default:
		return nil, fmt.Errorf("unknown protocol %q", subscription.Protocol)
	}
	s.start(func(ctx context.Context) error { return s.run(ctx, client) })
	select {
	case <-s.subscribed:
		return s, nil
	case <-s.done:
		return nil, s.err
	case <-ctx.Done():
		s.stop()
		return nil, fmt.Errorf("not subscribed: %w", errors.Join(ctx.Err(), s.lastFault))
	}
}

func (s *Subscriber) run(ctx context.Context, client imitation) error {
	for {
		err := client.follow(ctx)
		s.mu.Lock()
		s.connected = false
		s.mu.Unlock()
		if ctx.Err() != nil {
			return ctx.Err()
		}
		s.lastFault = err
		delay, retries := client.backOff()
		if !retries || errors.Is(err, errFinal) {
			return fmt.Errorf("gave up: %w", err)
		}
		if s.subscription.RetryDelay > 0 {
			delay = s.subscription.RetryDelay
		}
		select {
		case <-time.After(delay):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (s *Subscriber) confirmed() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.connected = true
	if s.connections = append(s.connections, time.Now()); len(s.connections) == 1 {
		close(s.subscribed)
	}
}

func (s *Subscriber) notice(text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.notices = append(s.notices, text)
}

func (s *Subscriber) deliver(channel string, payload []byte) {
	if s.subscription.OnMessage != nil {
		s.subscription.OnMessage(channel, payload)
	}
}

// Connected tells whether every channel is confirmed on a live connection.
func (s *Subscriber) Connected() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.connected
}

// Reconnects has the time at which each connection after the first was confirmed.
func (s *Subscriber) Reconnects() []time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.connections[1:])
}

// Notices has what a faultless resume never brings: "reject_history", "unexpected confirmation",
// a failed POST, or the name and data of a Transmit event that is for none of the channels.
func (s *Subscriber) Notices() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.notices)
}

// Close drops the connection for good.
func (s *Subscriber) Close() { s.stop() }
