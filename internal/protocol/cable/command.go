package cable

import (
	"encoding/json"
	"time"

	"github.com/tidewire/tidewire/internal/hub"
)

// commandGrace is how long a connection's waiting commands go on running after it has ended.
const commandGrace = 5 * time.Second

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

// parse returns the job that a frame needs, if any, and whether the frame repeats a subscribe that still waits.
// Like Rails, it passes over what it does not understand.
func (c *session) parse(message []byte, received time.Time) (run func(), repeat bool) {
	cmd, ok := readCommand(message, received)
	if !ok {
		return nil, false
	}
	s, was := c.track(cmd)
	switch {
	case cmd.Command == "ping":
		c.conn.Send(pong)
	case cmd.Command != "subscribe" || was == ended || was == failed:
		return func() { c.run(s, cmd) }, false
	case was == open:
		s.confirmAgain()
	default:
		return nil, true
	}
	return nil, false
}

// runsCommands reports whether commands still run. What a client sent just before it left does, for a while.
func (c *session) runsCommands() bool {
	if c.endedAt.IsZero() && c.conn.Context().Err() != nil {
		c.endedAt = time.Now()
	}
	// Nothing more runs for a client that was logged out, nor after an unanswered call, which it could overtake.
	reason := c.conn.ClosedFor()
	return c.welcomed.Load() && (reason == nil || reason == hub.Gone || reason == hub.Restarting) && (c.endedAt.IsZero() || time.Since(c.endedAt) < commandGrace)
}

func (c *session) run(s *subscription, cmd *command) {
	switch {
	case s == nil || !c.runsCommands():
	case cmd.Command == "subscribe" && c.conn.ClosedFor() == nil:
		s.subscribe(cmd)
	case cmd.Command == "unsubscribe":
		s.unsubscribe()
	case !s.is(open):
	case cmd.Command == "message":
		s.perform(cmd)
	case cmd.Command == "whisper":
		s.whisper(cmd.Data)
	case !c.extended:
	case cmd.Command == "history":
		s.rewind(cmd)
	case cmd.Command == "join":
		s.joinAs(cmd.Presence)
	case cmd.Command == "leave":
		s.leave()
	case cmd.Command == "presence":
		s.listMembers()
	}
}
