package cable

import (
	"errors"
	"io"
	"os"
	"time"

	"github.com/gobwas/ws"
	"golang.org/x/time/rate"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/hub"
	"github.com/tidewire/tidewire/internal/socket"
)

const (
	// What a half-read message and a waiting command cost beside their text.
	readOverhead, jobOverhead = 8 << 10, 512
	// A connection's waiting commands may hold this much, or eight of the largest.
	waitingBytes = 2 << 20
	// yieldTimeout bounds how long a connection goes unread, since until then a hang-up goes unnoticed too.
	yieldTimeout = 10 * time.Second

	// The stock client repeats each unanswered subscribe twice a second, so a repeat counts for less.
	repeatsPerCommand = 16
	// A client that compresses can send a large command at no cost to itself, so such a command counts for more.
	inflatedBytesPerRepeat = 1 << 10

	tryAgainLater ws.StatusCode = 1013
)

var (
	errTooLarge = &socket.CloseError{Code: ws.StatusMessageTooBig, Cause: "the command is larger than limits.commandBytes"}
	errTooFast  = &socket.CloseError{Code: ws.StatusPolicyViolation, Cause: "commands come faster than limits.commandsPerSecond"}
	errTooMany  = &socket.CloseError{Code: ws.StatusPolicyViolation, Cause: "too many commands are waiting"}
	errTooLate  = &socket.CloseError{Code: ws.StatusPolicyViolation, Cause: "the rest of the message did not arrive in time"}
	errNoRoom   = &socket.CloseError{Code: tryAgainLater, Cause: "the relay has no room for more unfinished commands"}
)

// newCommandLimiter counts in repeated subscribes. Its burst lets a page subscribe to all its streams at once.
func newCommandLimiter(limits config.Limits) *rate.Limiter {
	burst := max(2*limits.Subscriptions, limits.CommandsPerSecond)
	return rate.NewLimiter(rate.Limit(repeatsPerCommand*limits.CommandsPerSecond), repeatsPerCommand*burst)
}

// await is the reader, and all that an idle connection runs. Reading a message grows its stack, so it then
// becomes the worker or ends, and a new goroutine with the smallest stack waits for the next message.
func (c *session) await() {
	var next job
	err := c.input.Await()
	if err == nil {
		next, err = c.readJob()
	}
	if err != nil {
		c.hangUp(err)
		return
	}
	first := next.run != nil && c.queue(next)
	go c.await()
	if first {
		c.work(next)
	}
}

// readJob reads a message. One that needs nothing more done gives the zero job.
func (c *session) readJob() (job, error) {
	// Until a client has answered a ping frame, the count runs on, so that even a talkative one is sent its first.
	if c.answersPings.Load() {
		c.silentPings.Store(0)
	}
	if err := c.yield(); err != nil {
		return job{}, err
	}
	defer func() {
		c.server.Input.Charge(&c.account, -c.reading)
		c.reading = 0
	}()
	if err := c.Reserve(readOverhead, 0); err != nil {
		return job{}, err
	}
	message, err := socket.ReadMessage(&c.input, c, c.deflates)
	if err != nil {
		return job{}, err
	}
	received, cost := time.Now(), repeatsPerCommand
	run, repeat := c.parse(message, received)
	if repeat && len(message) <= maxIdentifierBytes {
		cost = 1
	} else if c.deflates {
		cost = max(cost, min(len(message)/inflatedBytesPerRepeat, c.commands.Burst()))
	}
	if !c.commands.AllowN(received, cost) {
		return job{}, errTooFast
	}
	if run == nil {
		return job{}, nil
	}
	next := job{run, len(message) + jobOverhead}
	c.reading -= next.bytes
	return next, nil
}

// yield leaves commands in the socket while input is short of room and this connection has some waiting already.
func (c *session) yield() error {
	if !c.server.Input.NearlyFull() {
		return nil
	}
	select {
	case <-c.whenIdle():
	case <-c.conn.Context().Done():
	case <-time.After(yieldTimeout):
		return errNoRoom
	}
	return nil
}

// Reserve accounts for input before it is read.
func (c *session) Reserve(n, total int) error {
	limit := c.server.Policy().Limits.CommandBytes
	if total > limit {
		return errTooLarge
	}
	c.reading += n
	switch held, ok := c.server.Input.Charge(&c.account, n); {
	case !ok:
		return errNoRoom
	case held > max(8*limit, waitingBytes):
		return errTooMany
	}
	return nil
}

// Evict gives up the commands that wait, and the one half read.
func (c *session) Evict() {
	c.dropCommands()
	c.closeFor(errNoRoom)
	_ = c.peer.Close()
}

// Pinged answers a WebSocket ping.
func (c *session) Pinged(payload []byte) { c.answerPing(socket.PongFrame(payload)) }

// answerPing sends nothing behind a backlog, where the answers would only pile up.
func (c *session) answerPing(answer *socket.Frame) {
	if !c.conn.Backlogged() {
		c.conn.Send(answer)
	}
}

// Ponged notes that this client's silence would mean something. Some never answer, and Rails keeps those.
func (c *session) Ponged() {
	c.silentPings.Store(0)
	c.answersPings.Store(true)
}

func (c *session) hangUp(err error) {
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = errTooLate
	}
	if cause, ok := errors.AsType[*socket.CloseError](err); ok && !c.resumer.switched() {
		c.closeFor(cause)
		// The close frame would be lost to a reset if the socket closed on unread input. The outbox ends this wait.
		// Await lifts the message's deadline, which may have passed and would end the wait before the frame is sent.
		if c.input.Await() == nil {
			_, _ = io.Copy(io.Discard, &c.input)
		}
	}
	_ = c.peer.Close()
	c.conn.Release()
	if last := (job{run: c.end}); c.queue(last) {
		c.work(last)
	}
}

func (c *session) closeFor(cause *socket.CloseError) {
	c.closeCause.Store(cause)
	switch {
	case cause.Cause == "":
		c.conn.Close(hub.Gone)
	case cause.Code == tryAgainLater:
		c.conn.Close(hub.Overloaded)
	case cause.Code == ws.StatusMessageTooBig || cause.Code == ws.StatusPolicyViolation:
		c.conn.Close(overLimit)
	default:
		c.conn.Close(brokeProtocol)
	}
}
