// Package mysql runs real MySQL and MariaDB servers, and writes to them as Solid Cable does.
//
//	server, err := mysql.Start(ctx, mysql.Options{Flavor: mysql.MariaDB})
//	defer server.Close()
//	db, err := server.CreateDatabase(ctx)
//	err = db.Exec(ctx, mysql.SolidCable4)
//	pool := db.Open()
//	id, err := mysql.Insert(ctx, pool, "chat", `{"text":"hello"}`)
package mysql

import (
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
	"strings"
	"syscall"
	"time"

	"github.com/tidewire/tidewire/test/support/process"
)

// Flavor is a kind of server.
type Flavor string

// The flavors that hack/tools.sh installs.
const (
	MySQL   Flavor = "MySQL"
	MariaDB Flavor = "MariaDB"
)

// Flavors lists them all.
var Flavors = []Flavor{MySQL, MariaDB}

// Options describe a server.
type Options struct {
	Flavor Flavor
	// Durable flushes each commit to the disk, as a benchmark should.
	Durable bool
	// Settings override the server's options, such as "auto-increment-increment".
	Settings map[string]string
}

// Server is a MySQL or MariaDB on a loopback port, with its data in a temporary folder.
type Server struct {
	Endpoint
	options Options
	dir     string
	daemon  *process.Process
}

// Start creates a server and waits until it accepts connections.
func Start(ctx context.Context, options Options) (*Server, error) {
	s := &Server{Endpoint: Endpoint{Flavor: options.Flavor, Password: rand.Text()}, options: options}
	_, err := os.Stat(s.program())
	if err != nil {
		return nil, fmt.Errorf("run `hack/tools.sh mysql` first: %w", err)
	}
	if s.Addr, err = process.FreeAddr(); err != nil {
		return nil, err
	}
	if s.dir, err = os.MkdirTemp("", "tidewire-mysql-"); err != nil {
		return nil, err
	}
	s.Socket = filepath.Join(s.dir, "socket")
	if err = s.initialize(ctx); err == nil {
		err = s.Start(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// initialize makes the system tables, and the script with which each start leaves one superuser, who has a password.
func (s *Server) initialize(ctx context.Context) error {
	script := fmt.Sprintf(`CREATE USER IF NOT EXISTS %s IDENTIFIED BY '%s';
		GRANT ALL ON *.* TO %[1]s WITH GRANT OPTION;
		DROP USER IF EXISTS root@localhost;
		`, superuser, s.Password)
	if err := errors.Join(os.WriteFile(s.path("init.sql"), []byte(script), 0o600), os.Mkdir(s.path("data"), 0o700)); err != nil {
		return err
	}
	cmd := s.command("--initialize-insecure")
	if s.Flavor == MariaDB {
		tables, err := os.ReadFile(filepath.Join(s.home(), "share/mysql/mysql_system_tables.sql"))
		if err != nil {
			return err
		}
		cmd = s.command("--bootstrap")
		cmd.Stdin = strings.NewReader("CREATE DATABASE mysql;\nUSE mysql;\n" + string(tables))
	}
	_, err := process.Run(ctx, cmd)
	return err
}

var accepting = regexp.MustCompile(`ready for connections`)

// Start brings a stopped or crashed server back at the same address.
func (s *Server) Start(ctx context.Context) error {
	host, port, _ := net.SplitHostPort(s.Addr)
	settings := map[string]string{
		"bind-address": host, "port": port, "socket": s.Socket, "init-file": s.path("init.sql"),
		"skip-name-resolve": "ON", "max-connections": "500", "loose-mysqlx": "OFF",
	}
	maps.Copy(settings, s.options.Settings)
	cmd := s.command()
	for name, value := range settings {
		cmd.Args = append(cmd.Args, "--"+name+"="+value)
	}
	daemon, err := process.Start(cmd)
	if err != nil {
		return err
	}
	s.daemon = daemon
	_, err = daemon.Await(ctx, accepting)
	return err
}

// Stop shuts the server down cleanly, ending its sessions.
func (s *Server) Stop() { s.daemon.Stop(syscall.SIGTERM) }

// Crash kills the server, which recovers from its redo log when it next starts.
func (s *Server) Crash() { s.daemon.Stop(syscall.SIGKILL) }

// Restart is Stop and then Start.
func (s *Server) Restart(ctx context.Context) error {
	s.Stop()
	return s.Start(ctx)
}

// CPU is the time that the server has used since it last started.
func (s *Server) CPU() (time.Duration, error) { return s.daemon.CPU() }

// PID is the server's.
func (s *Server) PID() int { return s.daemon.PID() }

// Authority is the file of the CA that signed a MySQL server's certificate. MariaDB makes none.
func (s *Server) Authority() string { return s.path("data/ca.pem") }

// Close ends the server and deletes its data.
func (s *Server) Close() error {
	if s.daemon != nil {
		s.Crash()
	}
	return os.RemoveAll(s.dir)
}

func (s *Server) path(name string) string { return filepath.Join(s.dir, name) }

func (s *Server) home() string {
	if s.Flavor == MariaDB {
		return process.InCheckout(".tools/mariadb/usr")
	}
	return process.InCheckout(".tools/mysql")
}

func (s *Server) program() string {
	if s.Flavor == MariaDB {
		return filepath.Join(s.home(), "sbin/mariadbd")
	}
	return filepath.Join(s.home(), "bin/mysqld")
}

func (s *Server) command(args ...string) *exec.Cmd {
	// Each flavor ignores the options marked loose that it does not know.
	common := []string{"--no-defaults", "--basedir=" + s.home(), "--datadir=" + s.path("data"), "--tmpdir=" + s.dir, "--innodb-use-native-aio=OFF"}
	if !s.options.Durable {
		// A commit still reaches the kernel, so a crash of the server loses nothing.
		common = append(common, "--innodb-flush-log-at-trx-commit=2", "--sync-binlog=0", "--innodb-flush-method=nosync",
			"--innodb-doublewrite=OFF", "--performance-schema=OFF", "--innodb-log-file-size=16M", "--loose-debug-no-sync",
			// On a busy machine, a commit would wait for each of these threads to be scheduled.
			"--loose-innodb-log-writer-threads=OFF")
	}
	cmd := process.Unprivileged(s.program(), append(common, args...)...)
	libraries, _ := filepath.Glob(filepath.Join(s.home(), "lib/*-linux-gnu"))
	cmd.Env = []string{"LC_ALL=C", "LD_LIBRARY_PATH=" + strings.Join(libraries, ":")}
	return cmd
}
