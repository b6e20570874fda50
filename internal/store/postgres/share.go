package postgres

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	// After the server has refused a connection, those that are open are shared for this long before it is asked again.
	shareFor   = 5 * time.Second
	sharePause = time.Millisecond
)

// sharing is a group of stores that use each other's connections when the server allows no more.
type sharing struct {
	stores []*Store

	mu        sync.Mutex
	refusedAt time.Time
}

// Share lets stores borrow each other's idle connections when the server refuses a new one, so that all of them
// work even on one connection. They also share what advances show of the server's clock. It must be called before they are used.
func Share(stores ...*Store) {
	group, clock := &sharing{stores: stores}, &serverClock{}
	for _, s := range stores {
		s.sharing, s.clock = group, clock
	}
}

func (s *Store) acquire(ctx context.Context) (*pgxpool.Conn, error) {
	for ctx.Err() == nil {
		if !s.sharing.active() {
			conn, err := s.pool().Acquire(ctx)
			if !noMoreConnections(err) || !s.sharing.begin(err) {
				return conn, err
			}
		}
		if conn := s.sharing.takeIdle(); conn != nil {
			return conn, nil
		}
		time.Sleep(sharePause)
	}
	return nil, ctx.Err()
}

func (g *sharing) active() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return time.Since(g.refusedAt) < shareFor && g.open() > 0
}

// begin reports whether there is a connection to share.
func (g *sharing) begin(refusal error) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	open := g.open()
	if open == 0 {
		return false
	}
	if time.Since(g.refusedAt) > time.Minute {
		slog.Warn("the database allows no more connections, so polling, replays and publishing take turns",
			"connections", open, "error", problemOf(refusal).Message)
	}
	g.refusedAt = time.Now()
	return true
}

func (g *sharing) open() (connections int32) {
	for _, s := range g.stores {
		stat := s.pool().Stat()
		connections += stat.AcquiredConns() + stat.IdleConns()
	}
	return connections
}

func (g *sharing) takeIdle() *pgxpool.Conn {
	for _, s := range g.stores {
		if conn := takeIdle(s.pool()); conn != nil {
			return conn
		}
	}
	return nil
}

// takeIdle neither waits nor connects.
func takeIdle(pool *pgxpool.Pool) *pgxpool.Conn {
	idle := pool.AcquireAllIdle(context.Background())
	if len(idle) == 0 {
		return nil
	}
	for _, spare := range idle[1:] {
		spare.Release()
	}
	return idle[0]
}
