package cable

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/tidewire/tidewire/internal/hub"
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

func readCommand(message []byte, received time.Time) (cmd *command, ok bool) {
	cmd = &command{received: received}
	return cmd, json.Unmarshal(message, cmd) == nil
}

// parse turns a frame into a job. Like Rails, it passes over what it does not understand.
func (c *session) parse(message []byte, received time.Time) (next job, ok bool) {
	cmd, ok := readCommand(message, received)
	if !ok {
		return next, false
	}
	next = job{command: cmd.Command, identifier: cmd.Identifier, run: func() { c.run(cmd) }}
	switch cmd.Command {
	case "ping":
		c.conn.Send(pong)
		return next, false
	case "subscribe":
		waiting, confirmed := c.standing(cmd.Identifier)
		if waiting {
			return next, false
		}
		if len(cmd.History) > 0 && c.extended {
			c.usesSince.Store(true)
		}
		if !confirmed {
			c.expect(cmd.Identifier)
		}
	}
	return next, true
}

// standing tells a new subscribe from one that is waiting already, or was confirmed.
// Both clients repeat themselves while they wait, and each must get one answer.
func (c *session) standing(identifier string) (waiting, confirmed bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, last := range slices.Backward(c.jobs) {
		if last.identifier == identifier && (last.command == "subscribe" || last.command == "unsubscribe") {
			return last.command == "subscribe", false
		}
	}
	return false, c.subscriptions[identifier] != nil
}

// refusing comes before a rejection is sent. A subscribe that follows that is a new one, and needs its own answer.
func (c *session) refusing(identifier string) {
	c.waits.end(identifier)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.jobs[0].command = ""
}

// isHeard reports whether commands still run. What a client sent just before it left does, for a while.
func (c *session) isHeard() bool {
	if c.endedAt.IsZero() && c.conn.Context().Err() != nil {
		c.endedAt = time.Now()
	}
	// Whoever is thrown out gets nothing more done, and what follows an unanswered call could overtake it.
	reason := c.conn.ClosedFor()
	return c.welcomed.Load() && (reason == nil || reason == hub.Gone || reason == hub.Restarting) && (c.endedAt.IsZero() || time.Since(c.endedAt) < lastWords)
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
