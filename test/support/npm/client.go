package npm

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/tidewire/tidewire/test/support/node"
)

// ErrRejected is a reject_subscription, or a Transmit subscribe answered with an error status.
var ErrRejected = errors.New("the subscription was rejected")

// Client is one instance of a client package.
type Client struct {
	// UID is a Transmit client's.
	UID string
	*record
}

// Subscription is one of a client's channels.
type Subscription struct {
	*record
	taken int
}

// StartSubscribe subscribes to an Action Cable identifier or a Transmit channel, and does not wait.
func (c *Client) StartSubscribe(ctx context.Context, channel string) (*Subscription, error) {
	s := &Subscription{record: c.driver.newRecord()}
	return s, c.driver.script.Call(ctx, "subscribe", node.Args{"handle": s.handle, "client": c.handle, "channel": channel}, nil)
}

// Subscribe is StartSubscribe, and then waits for the server's answer.
func (c *Client) Subscribe(ctx context.Context, channel string) (*Subscription, error) {
	s, err := c.StartSubscribe(ctx, channel)
	if err != nil {
		return nil, err
	}
	var outcome Event
	err = s.await(ctx, func() bool {
		i := slices.IndexFunc(s.events, func(event Event) bool { return event.Name != "disconnected" })
		if i >= 0 {
			outcome = s.events[i]
		}
		return i >= 0
	})
	switch {
	case err != nil || outcome.Name == "connected":
		return s, err
	case outcome.Name == "rejected":
		return s, fmt.Errorf("%w %s", ErrRejected, outcome.Data)
	default:
		return s, fmt.Errorf("the subscription %s %s", outcome.Name, outcome.Data)
	}
}

// PostTo sends a Transmit client's next POSTs to another base URL.
func (c *Client) PostTo(ctx context.Context, url string) error {
	return c.invoke(ctx, nil, "postTo", url)
}

// Close disconnects for good.
func (c *Client) Close(ctx context.Context) error { return c.invoke(ctx, nil, "close") }

// Messages is the JSON of everything that the app's handler has been given.
func (s *Subscription) Messages() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.messages)
}

// Next waits for the first of Messages that it has not yet returned.
func (s *Subscription) Next(ctx context.Context) (message string, err error) {
	err = s.await(ctx, func() bool {
		if s.taken == len(s.messages) {
			return false
		}
		message = s.messages[s.taken]
		s.taken++
		return true
	})
	return message, err
}

// Unsubscribe returns, for Transmit, once the server has acknowledged it.
func (s *Subscription) Unsubscribe(ctx context.Context) error {
	return s.invoke(ctx, nil, "unsubscribe")
}

// Perform calls an Action Cable channel's action.
func (s *Subscription) Perform(ctx context.Context, action string, data map[string]any) error {
	return s.invoke(ctx, nil, "perform", action, data)
}

// Whisper sends data to the other subscribers. It and presence need AnyCableExtended.
func (s *Subscription) Whisper(ctx context.Context, data any) error {
	return s.invoke(ctx, nil, "whisper", data)
}

// Join enters the channel's presence set.
func (s *Subscription) Join(ctx context.Context, id string, info any) error {
	return s.invoke(ctx, nil, "join", id, info)
}

// Leave undoes Join.
func (s *Subscription) Leave(ctx context.Context) error { return s.invoke(ctx, nil, "leave") }

// Presence is each member's info by id. The client asks once, and then follows joins and leaves.
func (s *Subscription) Presence(ctx context.Context) (members map[string]any, err error) {
	err = s.invoke(ctx, &members, "presence")
	return members, err
}
