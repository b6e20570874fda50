package postgres

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"syscall"

	"github.com/tidewire/tidewire/test/support/process"
)

// PgBouncer pools one login's connections to one database, in transaction mode.
type PgBouncer struct {
	// Database is the way in through the pool.
	Database Database
	dir      string
	process  *process.Process
}

// Round robin moves a client between server connections, which exposes any reliance on a session.
const pgBouncerConfig = `[databases]
* = host=%s port=%s
[pgbouncer]
listen_addr = %s
listen_port = %s
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users
pool_mode = transaction
server_round_robin = 1
default_pool_size = 40
max_client_conn = 500
`

var pgBouncerUp = regexp.MustCompile(`process up`)

// StartPgBouncer puts PgBouncer in front of db.
func StartPgBouncer(ctx context.Context, db Database) (*PgBouncer, error) {
	addr, err := process.FreeAddr()
	if err != nil {
		return nil, err
	}
	b := &PgBouncer{Database: db.At(addr)}
	if b.dir, err = os.MkdirTemp("", "tidewire-pgbouncer-"); err != nil {
		return nil, err
	}
	if err := b.start(ctx, db); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return b, nil
}

func (b *PgBouncer) start(ctx context.Context, db Database) error {
	program, err := exec.LookPath("pgbouncer")
	if err != nil {
		// Debian's place for it is not on an ordinary user's PATH.
		if program, err = exec.LookPath("/usr/sbin/pgbouncer"); err != nil {
			return fmt.Errorf("install the package pgbouncer: %w", err)
		}
	}
	serverHost, serverPort, _ := net.SplitHostPort(db.Addr)
	host, port, _ := net.SplitHostPort(b.Database.Addr)
	if err := errors.Join(
		os.WriteFile(filepath.Join(b.dir, "config"), fmt.Appendf(nil, pgBouncerConfig, serverHost, serverPort, host, port), 0o600),
		os.WriteFile(filepath.Join(b.dir, "users"), fmt.Appendf(nil, "%q %q\n", db.User, db.Password), 0o600),
	); err != nil {
		return err
	}
	cmd := process.Unprivileged(program, "config")
	cmd.Dir = b.dir
	if b.process, err = process.Start(cmd); err != nil {
		return err
	}
	_, err = b.process.Await(ctx, pgBouncerUp)
	return err
}

// Close ends PgBouncer and every connection through it.
func (b *PgBouncer) Close() error {
	if b.process != nil {
		b.process.Stop(syscall.SIGKILL)
	}
	return os.RemoveAll(b.dir)
}
