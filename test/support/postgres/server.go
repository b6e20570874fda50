// Package postgres runs real PostgreSQL servers, and writes to them as Solid Cable does.
//
//	server, err := postgres.Start(ctx, postgres.Options{Version: 18})
//	defer server.Close()
//	db, err := server.CreateDatabase(ctx)
//	pool, err := pgxpool.New(ctx, db.URL())
//	_, err = pool.Exec(ctx, postgres.SolidCable4)
//	id, err := postgres.Insert(ctx, pool, "chat", `{"text":"hello"}`)
package postgres

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"syscall"
	"time"

	"github.com/tidewire/tidewire/test/support/process"
)

// Options describe a server. The zero value suits tests.
type Options struct {
	// Version is 15 or 18. The default is TIDEWIRE_TEST_POSTGRES, or else 18.
	Version int
	// Durable leaves fsync on, as a benchmark should.
	Durable bool
	// Settings override postgresql.conf.
	Settings map[string]string
}

// Server is a PostgreSQL on a loopback port, with its data in a temporary folder.
type Server struct {
	Endpoint
	options    Options
	dir        string
	postmaster *process.Process
}

// Start creates a server and waits until it accepts connections.
func Start(ctx context.Context, options Options) (*Server, error) {
	if options.Version == 0 {
		var err error
		if options.Version, err = strconv.Atoi(cmp.Or(os.Getenv("TIDEWIRE_TEST_POSTGRES"), "18")); err != nil {
			return nil, fmt.Errorf("TIDEWIRE_TEST_POSTGRES must be 15 or 18: %w", err)
		}
	}
	return create(ctx, options, rand.Text(), func(s *Server) error {
		passwordFile := filepath.Join(s.dir, "password")
		if err := os.WriteFile(passwordFile, []byte(s.Password), 0o600); err != nil {
			return err
		}
		initdb := s.command("initdb", "--pgdata", s.data(), "--username", superuser,
			"--pwfile", passwordFile, "--auth", "scram-sha-256", "--encoding", "UTF8", "--locale", "C", "--no-sync")
		// Under the race detector, the usual 4,096 rounds cost each login 10 ms. The setting came with PostgreSQL 16.
		if options.Version >= 16 && !options.Durable {
			initdb.Args = append(initdb.Args, "--set", "scram_iterations=1")
		}
		_, err := process.Run(ctx, initdb)
		return err
	})
}

// Standby starts a streaming replica from a base backup.
func (s *Server) Standby(ctx context.Context) (*Server, error) {
	return create(ctx, s.options, s.Password, func(standby *Server) error {
		_, err := process.Run(ctx, s.command("pg_basebackup", "--dbname", s.Admin().URL(), "--pgdata", standby.data(),
			"--write-recovery-conf", "--checkpoint", "fast", "--no-sync"))
		return err
	})
}

func create(ctx context.Context, options Options, password string, fill func(*Server) error) (*Server, error) {
	s := &Server{Endpoint: Endpoint{Version: options.Version, Password: password}, options: options}
	_, err := os.Stat(s.program("postgres"))
	if err != nil {
		return nil, fmt.Errorf("run `hack/tools.sh postgres` first: %w", err)
	}
	if s.Addr, err = process.FreeAddr(); err != nil {
		return nil, err
	}
	if s.dir, err = os.MkdirTemp("", "tidewire-postgres-"); err != nil {
		return nil, err
	}
	if err = fill(s); err == nil {
		err = s.Start(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

var accepting = regexp.MustCompile(`database system is ready to accept`)

// Start brings a stopped or crashed server back at the same address.
func (s *Server) Start(ctx context.Context) error {
	host, port, _ := net.SplitHostPort(s.Addr)
	settings := map[string]string{
		"listen_addresses":          host,
		"port":                      port,
		"unix_socket_directories":   "",
		"fsync":                     strconv.FormatBool(s.options.Durable),
		"max_connections":           "300",
		"max_prepared_transactions": "100",
		"shared_preload_libraries":  "pg_stat_statements",
	}
	maps.Copy(settings, s.options.Settings)
	cmd := s.command("postgres", "-D", s.data())
	for name, value := range settings {
		cmd.Args = append(cmd.Args, "-c", name+"="+value)
	}
	// Unlike SIGKILL, this ends the backends and frees shared memory.
	cmd.SysProcAttr.Pdeathsig = syscall.SIGQUIT
	postmaster, err := process.Start(cmd)
	if err != nil {
		return err
	}
	s.postmaster = postmaster
	_, err = postmaster.Await(ctx, accepting)
	return err
}

// Stop shuts the server down cleanly, ending its sessions.
func (s *Server) Stop() { s.postmaster.Stop(syscall.SIGINT) }

// Crash ends the server with no checkpoint, losing the WAL that it had not yet written.
func (s *Server) Crash() { s.postmaster.Stop(syscall.SIGQUIT) }

// Restart is Stop and then Start.
func (s *Server) Restart(ctx context.Context) error {
	s.Stop()
	return s.Start(ctx)
}

// Detach makes a standby lag: it replays what its primary has written so far, and receives no more.
func (s *Server) Detach(ctx context.Context, primary *Server) error {
	var written string
	if err := primary.Admin().scan(ctx, "SELECT pg_current_wal_flush_lsn()::text", &written); err != nil {
		return err
	}
	if err := s.until(ctx, fmt.Sprintf("SELECT pg_last_wal_replay_lsn() >= '%s'", written)); err != nil {
		return err
	}
	if err := s.Admin().Exec(ctx, "ALTER SYSTEM SET primary_conninfo = ''", "SELECT pg_reload_conf()"); err != nil {
		return err
	}
	return s.until(ctx, "SELECT NOT EXISTS (SELECT FROM pg_stat_wal_receiver)")
}

// Promote turns a standby into a primary.
func (s *Server) Promote(ctx context.Context) error {
	if err := s.Admin().Exec(ctx, "SELECT pg_promote(wait => false)"); err != nil {
		return err
	}
	return s.until(ctx, "SELECT NOT pg_is_in_recovery()")
}

func (s *Server) until(ctx context.Context, query string) error {
	return s.postmaster.Until(ctx, query, func() (holds bool) {
		return s.Admin().scan(ctx, query, &holds) == nil && holds
	})
}

// CPU is the time that the server and its backends have used since it last started.
func (s *Server) CPU() (time.Duration, error) { return s.postmaster.CPU() }

// PID is the postmaster's.
func (s *Server) PID() int { return s.postmaster.PID() }

// Logs is the server's log since it last started.
func (s *Server) Logs() string { return s.postmaster.Stderr() }

// Close ends the server and deletes its data.
func (s *Server) Close() error {
	if s.postmaster != nil {
		s.Crash()
	}
	return os.RemoveAll(s.dir)
}

func (s *Server) data() string { return filepath.Join(s.dir, "data") }

func (e Endpoint) program(name string) string {
	return process.InCheckout(".tools", fmt.Sprint("postgres-", e.Version), "bin", name)
}

func (e Endpoint) command(name string, args ...string) *exec.Cmd {
	cmd := process.Unprivileged(e.program(name), args...)
	// The caller's locale and PG* variables must not matter.
	cmd.Env = []string{"LC_ALL=C", "PATH=" + os.Getenv("PATH")}
	return cmd
}
