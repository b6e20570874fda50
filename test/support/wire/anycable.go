package wire

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"time"
)

const (
	pingInterval = 3 * time.Second
	// staleAfter is longer than the real client's two pings, so that a busy machine is not taken for a cut.
	staleAfter = 10 * pingInterval
)

// anyCable imitates @anycable/core, which keeps the last position without comparing it.
// It does not repeat an unanswered subscribe, drop falsy messages, or send its session id.
type anyCable struct {
	*Subscriber
	// since is the client's clock at its start, and then at the last ping.
	since int64
	// positions are by identifier and stream.
	positions map[string]map[string]Position
	pending   map[string]bool
	attempts  int
	welcomed  bool
}

func newAnyCable(s *Subscriber) *anyCable {
	s.subscription.Extended = s.subscription.Protocol == Extended
	c := &anyCable{Subscriber: s, since: time.Now().Unix(), positions: map[string]map[string]Position{}, pending: map[string]bool{}}
	for _, identifier := range s.subscription.Channels {
		c.positions[identifier] = map[string]Position{}
	}
	return c
}

func (c *anyCable) backOff() (time.Duration, bool) {
	base := float64(pingInterval << min(c.attempts, 10))
	c.attempts++
	return time.Duration(base * (1 + rand.Float64()) * (0.5 + rand.Float64())), true
}

func (c *anyCable) follow(ctx context.Context) error {
	handshake, cancel := context.WithTimeout(ctx, staleAfter)
	socket, err := DialSocket(handshake, c.subscription.URL, c.subscription.Options)
	cancel()
	if err != nil {
		return err
	}
	defer closeWith(ctx, socket)()
	c.welcomed = false
	for {
		_ = socket.SetReadDeadline(time.Now().Add(staleAfter))
		data, err := socket.Next()
		if err != nil {
			return err
		}
		var frame Frame
		if err := json.Unmarshal(data, &frame); err != nil {
			return fmt.Errorf("frame %.200q: %w: %w", data, err, errFinal)
		}
		if err := c.receive(socket, frame); err != nil {
			return err
		}
	}
}

func (c *anyCable) receive(socket *Socket, frame Frame) error {
	switch frame.Type {
	case "":
		if streams := c.positions[frame.Identifier]; streams != nil && frame.StreamID != "" && frame.Epoch != "" {
			streams[frame.StreamID] = frame.Position
		}
		c.deliver(frame.Identifier, frame.Message)
	case "ping":
		c.since = time.Now().Unix()
	case "welcome":
		if !c.welcomed {
			c.attempts, c.welcomed = 0, true
			return c.subscribe(socket)
		}
	case "confirm_subscription":
		if !c.pending[frame.Identifier] {
			c.notice("unexpected confirmation")
			return socket.Unsubscribe(frame.Identifier)
		}
		if delete(c.pending, frame.Identifier); len(c.pending) == 0 {
			c.confirmed()
		}
	case "reject_history":
		c.notice(frame.Type)
	case "reject_subscription":
		return fmt.Errorf("%s was rejected: %w", frame.Identifier, errFinal)
	case "disconnect":
		if !frame.Reconnect {
			return fmt.Errorf("disconnected as %s: %w", frame.Reason, errFinal)
		}
		return fmt.Errorf("disconnected as %s", frame.Reason)
	}
	return nil
}

func (c *anyCable) subscribe(socket *Socket) error {
	for _, identifier := range c.subscription.Channels {
		command := Command{Command: "subscribe", Identifier: identifier}
		if c.subscription.Extended {
			command.History = &History{Since: c.since, Streams: c.positions[identifier]}
		}
		c.pending[identifier] = true
		if err := socket.Send(command); err != nil {
			return err
		}
	}
	return nil
}
