package cable

import (
	"encoding/json"
	"slices"
	"time"
)

// lastWords is how long a connection's waiting commands go on running after it has ended.
const lastWords = 5 * time.Second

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
		c.expect(cmd.Identifier)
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

// isHeard reports whether commands still run. What a client sent just before it left does, for a while.
func (c *session) isHeard() bool {
	if c.endedAt.IsZero() && c.conn.Context().Err() != nil {
		c.endedAt = time.Now()
	}
	return c.welcomed.Load() && !c.silenced.Load() && (c.endedAt.IsZero() || time.Since(c.endedAt) < lastWords)
}

func (c *session) run(cmd *command) {
	if !c.isHeard() {
		return
	}
	s := c.subscriptions[cmd.Identifier]
	if s == nil {
		switch {
		case cmd.Command == "subscribe" && c.conn.Context().Err() == nil:
			c.subscribe(cmd)
		case cmd.Command == "unsubscribe":
			c.waits.end(cmd.Identifier)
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
