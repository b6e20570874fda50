// Package systems starts the servers under test, each on loopback, and knows how to talk to them.
package systems

import (
	"context"
	"database/sql"
	"errors"
	"net"
	"os/exec"
	"slices"
	"syscall"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tidewire/tidewire/test/bench/load"
	"github.com/tidewire/tidewire/test/support/postgres"
	"github.com/tidewire/tidewire/test/support/process"
	"github.com/tidewire/tidewire/test/support/relay"
)

// publishKey guards HTTP publishing on every server.
const publishKey = "benchmark-publish-key"

// Lab is what all runs share.
type Lab struct {
	Postgres *postgres.Server
	Relay    relay.Binary
	// Centrifugo and AnyCable are the paths of the peers, if there are any.
	Centrifugo, AnyCable string
	Profiling            bool

	// filled keeps large databases, by their number of rows, from one repetition to the next.
	filled map[int]postgres.Database
	stores stores
}

// System is a server with its settings.
type System interface {
	Name() string
	// Available is false for a peer whose program was not given.
	Available(*Lab) bool
	start(context.Context, *Lab, *Server) error
}

// Dialect is how a member of an audience subscribes to a channel.
type Dialect func(member int, channel string) load.Handshake

// Server is a running System. What it does not offer is nil.
type Server struct {
	Processes []*process.Process
	Relays    []*relay.Relay
	Pool      *pgxpool.Pool
	// Database takes the place of Pool on any store.
	Database *sql.DB
	// DatabasePID is that of the database's server, and 0 for a file.
	DatabasePID int

	WebSocket, SSE Dialect
	// Events is GET /events, and WithToken a WebSocket that logs in with an identity provider's token.
	Events, WithToken Dialect
	// Publish is the system's usual way: SQL where it has that, or else HTTP.
	Publish, PublishHTTP load.Publish
	// Statement publishes payload $2 to channel $1.
	Statement string

	closers []func() error
}

// Start runs a fresh server, with a database of its own.
func (l *Lab) Start(ctx context.Context, system System) (*Server, error) {
	s := &Server{DatabasePID: l.Postgres.PID()}
	if err := system.start(ctx, l, s); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// PIDs are those of the server's processes.
func (s *Server) PIDs() (pids []int) {
	for _, p := range s.Processes {
		pids = append(pids, p.PID())
	}
	return pids
}

// Close ends the server and drops its database.
func (s *Server) Close() (err error) {
	for _, closer := range slices.Backward(s.closers) {
		err = errors.Join(err, closer())
	}
	return err
}

func (s *Server) createDatabase(ctx context.Context, lab *Lab) (postgres.Database, error) {
	db, err := lab.Postgres.CreateDatabase(ctx)
	if err == nil {
		s.closers = append(s.closers, func() error { return db.Drop(context.WithoutCancel(ctx)) })
	}
	return db, err
}

// run starts a program and waits until it listens at addr.
func (s *Server) run(ctx context.Context, cmd *exec.Cmd, addr string) error {
	// Away from any config file that the program would look for.
	cmd.Dir = "/"
	p, err := process.Start(cmd)
	if err != nil {
		return err
	}
	s.Processes = append(s.Processes, p)
	s.closers = append(s.closers, func() error {
		p.Stop(syscall.SIGKILL)
		return nil
	})
	return p.Until(ctx, addr, func() bool {
		conn, err := net.Dial("tcp", addr)
		return err == nil && conn.Close() == nil
	})
}
