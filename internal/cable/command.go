package cable

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/tidewire/tidewire/internal/hub"
)

// answerWithin is just under the ten seconds after which AnyCable's client gives a subscription up
// for good. A connection whose subscribe is still unanswered is closed, so that the client tries again.
const answerWithin = 9 * time.Second

// command is a frame from the client. The optional parts are parsed where they are used,
// so that a bad one does not cost the rest.
type command struct {
	Command    string          `json:"command"`
	Identifier string          `json:"identifier"`
	Data       json.RawMessage `json:"data"`
	History    json.RawMessage `json:"history"`
	Presence   json.RawMessage `json:"presence"`

	received time.Time
}

// parse turns a frame into a job. Like Rails, it passes over what it does not understand.
func (c *session) parse(message []byte, received time.Time) (next job, ok bool) {
	cmd := &command{received: received}
	if json.Unmarshal(message, cmd) != nil {
		return next, false
	}
	next = job{command: cmd.Command, identifier: cmd.Identifier, run: func() { c.run(cmd) }}
	switch cmd.Command {
	case "ping":
		c.conn.Send(pong)
		return next, false
	case "subscribe":
		if c.isSubscribing(cmd.Identifier) {
			return next, false
		}
		if len(cmd.History) > 0 && c.extended {
			c.usesSince.Store(true)
		}
		if !c.stock {
			overdue := time.AfterFunc(answerWithin, func() { c.conn.Close(hub.Unavailable) })
			next.run = func() {
				defer overdue.Stop()
				c.run(cmd)
			}
		}
	}
	return next, true
}

// isSubscribing reports whether the last waiting word on an identifier is to subscribe.
// Both clients repeat themselves while they wait, and each must get one answer.
func (c *session) isSubscribing(identifier string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, waiting := range slices.Backward(c.jobs) {
		if waiting.identifier == identifier && (waiting.command == "subscribe" || waiting.command == "unsubscribe") {
			return waiting.command == "subscribe"
		}
	}
	return false
}

func (c *session) run(cmd *command) {
	if !c.welcomed.Load() {
		return
	}
	s := c.subscriptions[cmd.Identifier]
	if s == nil {
		if cmd.Command == "subscribe" && c.conn.Context().Err() == nil {
			c.subscribe(cmd)
		}
		return
	}
	switch cmd.Command {
	case "subscribe":
		s.repeat()
	case "unsubscribe":
		s.unsubscribe()
	case "message":
		s.perform(cmd)
	case "whisper":
		s.whisper(cmd.Data)
	}
	if !c.extended {
		return
	}
	switch cmd.Command {
	case "history":
		s.rewind(cmd)
	case "join":
		s.joinAs(cmd.Presence)
	case "leave":
		s.leave()
	case "presence":
		s.listMembers()
	}
}
