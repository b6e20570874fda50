package cable

import (
	"encoding/json"
	"time"

	"github.com/tidewire/tidewire/internal/auth"
	"github.com/tidewire/tidewire/internal/hub"
	"github.com/tidewire/tidewire/internal/metrics"
)

const (
	// commandGrace is how long a connection's waiting commands go on running after it has ended.
	commandGrace       = 5 * time.Second
	maxIdentifierBytes = 4096
	// unreadReplyBytes is how much of its identifiers a client is sent back before it must have read them.
	unreadReplyBytes = 64 << 10
)

// command is a frame from the client. The optional parts are parsed where they are used,
// so that a bad one does not cost the rest.
type command struct {
	Command    string          `json:"command"`
	Identifier string          `json:"identifier"`
	Data       json.RawMessage `json:"data"`
	History    json.RawMessage `json:"history"`
	Presence   json.RawMessage `json:"presence"`
	Resume     json.RawMessage `json:"resume"`

	received time.Time
	size     int
}

func readCommand(message []byte, received time.Time) (cmd *command, ok bool) {
	cmd = &command{received: received, size: len(message)}
	return cmd, json.Unmarshal(message, cmd) == nil
}

// parse returns the job that a frame needs, if any, and whether the frame repeats a subscribe that still waits.
// Like Rails, it passes over what it does not understand.
func (c *session) parse(message []byte, received time.Time) (run func(), repeat bool) {
	cmd, ok := readCommand(message, received)
	if !ok {
		return nil, false
	}
	// Even a rejection would have to repeat the identifier, so one that is too long gets no answer.
	if cmd.Command == "subscribe" && isTooLong(cmd.Identifier) {
		metrics.RefusedBadRequest.Inc()
		(&auth.Refusal{Cause: "a subscribe's identifier is longer than 4,096 bytes"}).Log()
		return nil, false
	}
	s, was := c.track(cmd)
	switch {
	case cmd.Command == "ping":
		c.answerPing(pong)
	case cmd.Command != "subscribe" || was == ended || was == failed:
		return func() { c.run(s, cmd) }, false
	case was == forwarded:
		return s.repeatOverLink, true
	case was == open:
		s.confirmAgain()
	default:
		return nil, true
	}
	return nil, false
}

// isTooLong measures an identifier as a JSON string, in which a byte takes six at most.
func isTooLong(identifier string) bool {
	return len(identifier) > maxIdentifierBytes || len(identifier) >= maxIdentifierBytes/6 && len(quote(identifier)) > maxIdentifierBytes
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

// paceReplies comes before a command whose reply repeats an identifier. A client that does not read is thus
// left with waiting commands, which count against it alone, and not with replies in the shared backlog.
func (c *session) paceReplies(s *subscription) {
	const envelopeBytes = 64
	if c.replied += len(s.identifier) + envelopeBytes; c.replied > unreadReplyBytes {
		c.conn.AwaitDrained()
		c.replied = 0
	}
}

func (c *session) run(s *subscription, cmd *command) {
	if s != nil && cmd.Command != "message" && cmd.Command != "whisper" && cmd.Command != "unsubscribe" {
		c.paceReplies(s)
	}
	switch {
	// An action waits here while the app is away, so that a resuming client is not told that it has run.
	case cmd.Command == "message" && c.link != nil && !c.awaitLink():
	case !c.runsCommands() || cmd.Command == "message" && !c.resumer.takeAction() || s == nil:
	case cmd.Command == "subscribe" && c.conn.ClosedFor() == nil:
		s.subscribe(cmd)
	case cmd.Command == "unsubscribe":
		s.unsubscribe()
	case cmd.Command == "message" && (s.is(open) || s.is(forwarded)):
		s.perform(cmd)
	case !s.is(open):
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
