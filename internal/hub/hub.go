// Package hub follows the log and hands its messages to connections. Subscribing, replay, backlog
// and drain are written here once; a protocol only says what its frames look like.
//
// Locks are taken in this order: a replay's place in the queues, recent.growing, Hub.mu, a protocol's own, an outbox's.
// docs/architecture.md says which goroutines there are.
package hub

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tidewire/tidewire/internal/auth"
	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/socket"
	"github.com/tidewire/tidewire/internal/status"
)

// Hub is one relay's connections and its place in the log. The fields from mu on, and all channels,
// subscriptions and listeners, belong to the turn: only a holder of mu may use them.
type Hub struct {
	settings func() *config.Settings
	backlogs socket.Backlogs
	// evicting is held while connections are closed to keep backlogs within their total.
	evicting      sync.Mutex
	shortOfMemory atomic.Bool
	grown         chan struct{}
	poller        poller
	history       history

	// closedAt is when a drain stops admitting.
	closedAt atomic.Pointer[time.Time]
	sealer   atomic.Pointer[auth.Sealer]
	starts   atomic.Int64

	mu sync.Mutex
	// own is the last entry followed, and anchor the last one whose cursor clients may keep.
	// Only the poller changes them.
	own, anchor eventlog.Cursor
	conns       set[*Conn]
	channels    map[int64][]*channel
	groups      map[groupKey]*group
	listeners   map[eventlog.Address]*set[*Listener]
	recents     map[*channel]struct{}
	recentBytes int
	census      Census
	// fewestSubscriptions is the lowest count since watchMemory was last woken.
	subscriptions, fewestSubscriptions int
	deliveries                         int64
	undeliverable                      map[string]status.Undeliverable
}

// New polls through live, which nothing else should use, and reads history through past.
func New(live LiveStore, past HistoryStore, settings func() *config.Settings) *Hub {
	h := &Hub{
		settings:      settings,
		grown:         make(chan struct{}, 1),
		channels:      map[int64][]*channel{},
		groups:        map[groupKey]*group{},
		listeners:     map[eventlog.Address]*set[*Listener]{},
		recents:       map[*channel]struct{}{},
		undeliverable: map[string]status.Undeliverable{},
	}
	h.poller.init(live)
	h.history.init(h, past)
	return h
}

// Turn is exclusive use of the hub at one place in the log. What is sent in a turn reaches each
// connection in that order, in one write, when the turn ends. Nothing in a turn may wait.
type Turn struct {
	hub          *Hub
	backlogLimit int
	staged       int
	encoded      int
	latest       *socket.Frame
	pending      []*socket.Outbox
}

var turns = sync.Pool{New: func() any { return new(Turn) }}

// Do runs a turn.
func (h *Hub) Do(work func(*Turn)) {
	turn := turns.Get().(*Turn)
	turn.hub, turn.backlogLimit = h, h.settings().Limits.BacklogBytes
	turn.run(work)

	flush(turn.pending)
	h.keepTotal()
	clear(turn.pending)
	*turn = Turn{pending: turn.pending[:0]}
	turns.Put(turn)
}

// run ends the process if work panics. The HTTP server would recover, and leave the hub locked and half changed,
// while a relay that exits has its clients resume elsewhere.
func (t *Turn) run(work func(*Turn)) {
	defer func() {
		if cause := recover(); cause != nil {
			fmt.Fprintf(os.Stderr, "panic: %v\n\n%s", cause, debug.Stack())
			os.Exit(2)
		}
	}()
	t.hub.mu.Lock()
	work(t)
	t.hub.mu.Unlock()
}

// flush spreads a large fan-out over the cores, since writing is nearly all of its cost.
func flush(outboxes []*socket.Outbox) {
	const worthACore = 256
	if len(outboxes) < 2*worthACore {
		flushEach(outboxes)
		return
	}
	var writers sync.WaitGroup
	for share := range slices.Chunk(outboxes, max(worthACore, len(outboxes)/runtime.GOMAXPROCS(0)+1)) {
		writers.Go(func() { flushEach(share) })
	}
	writers.Wait()
}

func flushEach(outboxes []*socket.Outbox) {
	for _, out := range outboxes {
		out.Flush()
	}
}

// Send queues a frame for a connection.
func (t *Turn) Send(conn *Conn, frame *socket.Frame) {
	t.staged, t.latest = t.staged+1, frame
	if conn.stage(frame, t.backlogLimit) {
		t.pending = append(t.pending, conn.out)
	}
}

// Cursor is where live subscriptions stand: they have been sent everything up to it.
func (t *Turn) Cursor() eventlog.Cursor { return t.hub.anchor }

// Cursor is where a subscription made now would start.
func (h *Hub) Cursor() eventlog.Cursor {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.anchor
}

// Sealer seals the cursors of this log. It is there before the first connection is.
func (h *Hub) Sealer() *auth.Sealer { return h.sealer.Load() }

// Report fills in what the hub knows.
func (h *Hub) Report() status.Report {
	report := status.Report{Problem: cmp.Or(h.Problem(), h.history.problem()), LagSeconds: h.Lag().Seconds(), BacklogBytes: h.backlogs.Bytes()}
	report.Draining = h.closedAt.Load() != nil
	// An outage does not end readiness, since no other relay would do better.
	report.Ready = !h.poller.last.Load().advanced.IsZero() && !report.Draining
	h.mu.Lock()
	defer h.mu.Unlock()
	report.Position = h.own.Position
	report.Connections = len(h.conns)
	report.Subscriptions = h.subscriptions
	report.Deliveries = h.deliveries
	report.Undeliverable = maps.Clone(h.undeliverable)
	return report
}

// Activity describes a channel since its first subscriber on this relay.
type Activity struct {
	Channel     string `json:"channel"`
	Subscribers int    `json:"subscribers"`
	Deliveries  int64  `json:"deliveries"`
}

// Busiest returns the n channels with the most deliveries.
func (h *Hub) Busiest(n int) (busiest []Activity) {
	h.mu.Lock()
	for _, sameHash := range h.channels {
		for _, c := range sameHash {
			busiest = append(busiest, Activity{c.name, c.subscribers, c.deliveries})
		}
	}
	h.mu.Unlock()
	slices.SortFunc(busiest, func(a, b Activity) int {
		return cmp.Or(cmp.Compare(b.Deliveries, a.Deliveries), cmp.Compare(b.Subscribers, a.Subscribers), cmp.Compare(a.Channel, b.Channel))
	})
	return busiest[:min(n, len(busiest))]
}
