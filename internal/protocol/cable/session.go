package cable

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/tidewire/tidewire/internal/app"
	"github.com/tidewire/tidewire/internal/auth"
	"github.com/tidewire/tidewire/internal/hub"
	"github.com/tidewire/tidewire/internal/metrics"
	"github.com/tidewire/tidewire/internal/socket"
)

const (
	// A proxy goes on taking what is sent to a client that has died, so only an answer proves life.
	// These count the pings, three seconds apart, since the client last sent anything.
	probeAfter, deadAfter = 5, 15
)

// session is one connection. The reader is the goroutine that reads it. The worker runs its jobs in order,
// and exists only while there are any. The hub also calls it, in turns and for its last frames.
//
// With rails.cableURL one more goroutine reads the link to the app.
//
// Locks are taken in this order: working, the hub's, the session's mu, an outbox's.
type session struct {
	// These never change once the connection is open.
	server *Server
	peer   socket.Conn
	conn   *hub.Conn
	// extended is the protocol; stock is the client, which repeats a subscribe until it is answered.
	extended, stock bool
	// deflates says that messages may be compressed, in both directions.
	deflates bool
	resumer  *resumer
	// A Rails app is reached by rpc or over a link, or there is none.
	rpc  *app.RPCSession
	link *link

	// clock is used only in turns.
	clock sinceClock

	// Any goroutine may use these. account holds the message being read and the commands that wait.
	welcomed     atomic.Bool
	closeCause   atomic.Pointer[socket.CloseError]
	silentPings  atomic.Int32
	answersPings atomic.Bool
	account      socket.Account

	// These belong to the reader.
	input    socket.Input
	commands rate.Limiter
	reading  int

	// These belong to the worker. It holds working while it runs a job, but for waits, so that the link's
	// goroutine can take its place for a frame from the app.
	working    sync.Mutex
	login      auth.Login
	knownToApp bool
	endedAt    time.Time
	// replied counts the bytes of replies since the worker last saw the outbox empty.
	replied int
	// held are the subscriptions that are forwarded, opening, open or abandoned. abandoned counts the last kind.
	held      []*subscription
	abandoned int
	// whispers and presence are made when first needed.
	whispers, presence *rate.Limiter

	// mu guards the rest, and the state of each subscription.
	mu sync.Mutex
	// requested are the subscriptions that the client has asked for and not left, by identifier.
	requested map[string]*subscription
	// jobs[0] is running. idle, if the reader waits on it, is closed when no job is left.
	jobs []job
	idle chan struct{}
	// usesSince is set once the client has asked for history.
	usesSince     bool
	appAnsweredAt time.Time
}

// job is a step in a connection's life: its login, a command, or its end.
type job struct {
	run   func()
	bytes int
}

func (c *session) Connections() metrics.Gauge { return metrics.CableConnections }

// CanResume is false while a command is running, since its answer would be lost. Over a link, it is also false
// while the app is away, since the client could not log in again.
func (c *session) CanResume() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.link != nil && (c.link.pinned.Load() || !c.link.answers.Load()) {
		return false
	}
	return (c.extended || c.resumer != nil) && c.welcomed.Load() && len(c.jobs) == 0
}

func (c *session) Ping(t *hub.Turn) {
	switch c.silentPings.Add(1) {
	case probeAfter:
		t.Send(c.conn, socket.PingFrame)
	case deadAfter:
		if c.answersPings.Load() {
			c.conn.Close(hub.Silent)
		}
	}
	if !c.welcomed.Load() {
		return
	}
	if c.resumer != nil {
		c.resumer.ping(t, c)
		return
	}
	// At each ping the client notes the time, and after a reconnect asks for what came since. While it
	// is behind, that would skip messages, so it gets a frame that only keeps it alive.
	if c.isBehind(t) {
		t.Send(c.conn, pong)
		return
	}
	c.renewSID(t)
	t.Send(c.conn, c.server.ping.now())
}

func (c *session) isBehind(t *hub.Turn) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.usesSince {
		return false
	}
	for _, s := range c.requested {
		if s.state < open && (s.state != forwarded || s.awaited) {
			return true
		}
	}
	return len(c.jobs) > 0 || !t.UpToDate(c.conn)
}

func (c *session) whenIdle() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	idle := make(chan struct{})
	if len(c.jobs) == 0 {
		close(idle)
	} else {
		c.idle = idle
	}
	return idle
}

// dropCommands forgets the commands that have not begun.
func (c *session) dropCommands() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.jobs) > 0 {
		kept := slices.DeleteFunc(c.jobs[1:], func(waiting job) bool { return waiting.bytes > 0 })
		c.jobs = c.jobs[:1+len(kept)]
	}
}

// queue adds a job. If it is the first, the caller must work.
func (c *session) queue(next job) (first bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.jobs = append(c.jobs, next)
	return len(c.jobs) == 1
}

func (c *session) work(current job) {
	for {
		c.working.Lock()
		current.run()
		c.working.Unlock()
		c.server.Input.Charge(&c.account, -current.bytes)
		c.mu.Lock()
		c.jobs[0], c.jobs = job{}, c.jobs[1:]
		if len(c.jobs) == 0 {
			if c.idle != nil {
				close(c.idle)
			}
			c.jobs, c.idle = nil, nil
			c.mu.Unlock()
			return
		}
		current = c.jobs[0]
		c.mu.Unlock()
	}
}

// end is the last job.
func (c *session) end() {
	defer c.server.sessions.Done()
	c.stopDeadlines()
	for _, s := range c.held {
		if s.seat != nil {
			c.server.Rooms.Linger(s.seat)
		}
	}
	if c.link != nil && c.link.socket != nil {
		c.link.socket.Close()
	}
	c.disconnectByRPC()
}
