package postgres

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/url"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/tidewire/tidewire/test/support/process"
)

const superuser = "postgres"

// Endpoint is all that another process needs in order to use a Server.
type Endpoint struct {
	Version int
	Addr    string
	// Password is the superuser's.
	Password string
}

// Database is a way into one database: an address and a login.
type Database struct {
	Addr, Name, User, Password string
	server                     Endpoint
}

// Admin is the maintenance database, as the superuser.
func (e Endpoint) Admin() Database {
	return Database{Addr: e.Addr, Name: "postgres", User: superuser, Password: e.Password, server: e}
}

// CreateDatabase makes an empty database, owned by a new role that has no other rights.
func (e Endpoint) CreateDatabase(ctx context.Context) (Database, error) {
	db, err := e.Admin().CreateRole(ctx)
	if err != nil {
		return Database{}, err
	}
	db.Name = freshName("db_")
	return db, e.Admin().Exec(ctx, fmt.Sprintf("CREATE DATABASE %s OWNER %s", db.Name, db.User))
}

// CreateRole returns the same database as seen by a new role that has been granted nothing.
func (d Database) CreateRole(ctx context.Context) (Database, error) {
	d.User, d.Password = freshName("role_"), rand.Text()
	return d, d.server.Admin().Exec(ctx, fmt.Sprintf("CREATE ROLE %s LOGIN PASSWORD '%s'", d.User, d.Password))
}

func freshName(prefix string) string { return prefix + strings.ToLower(rand.Text()[:10]) }

// URL is the value for DATABASE_URL.
func (d Database) URL() string {
	return (&url.URL{
		Scheme: "postgres", User: url.UserPassword(d.User, d.Password), Host: d.Addr, Path: d.Name,
		RawQuery: "sslmode=disable",
	}).String()
}

// At is the same database and login at another address: a proxy, a standby or PgBouncer.
func (d Database) At(addr string) Database {
	d.Addr = addr
	return d
}

// AsSuperuser is the same database at the same address, as the superuser.
func (d Database) AsSuperuser() Database {
	d.User, d.Password = superuser, d.server.Password
	return d
}

// Exec runs statements in order, on a connection of their own.
func (d Database) Exec(ctx context.Context, statements ...string) error {
	return d.session(ctx, func(conn *pgx.Conn) error {
		for _, statement := range statements {
			if _, err := conn.Exec(ctx, statement); err != nil {
				return fmt.Errorf("%s: %w", statement, err)
			}
		}
		return nil
	})
}

func (d Database) scan(ctx context.Context, query string, into any) error {
	return d.session(ctx, func(conn *pgx.Conn) error { return conn.QueryRow(ctx, query).Scan(into) })
}

func (d Database) session(ctx context.Context, use func(*pgx.Conn) error) error {
	conn, err := pgx.Connect(ctx, d.URL())
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close(ctx) }()
	return use(conn)
}

// Dump returns pg_dump's script, which drops each object before it creates it.
func (d Database) Dump(ctx context.Context, flags ...string) (string, error) {
	return process.Run(ctx, d.server.command("pg_dump",
		append(flags, "--clean", "--if-exists", "--no-owner", "--no-publications", "--dbname", d.URL())...))
}

// Restore runs a dump in one transaction, in the database that it came from or in another.
func (d Database) Restore(ctx context.Context, dump string) error {
	cmd := d.server.command("psql", "--no-psqlrc", "--single-transaction", "--set", "ON_ERROR_STOP=1",
		"--file", "-", "--dbname", d.URL())
	cmd.Stdin = strings.NewReader(dump)
	_, err := process.Run(ctx, cmd)
	return err
}

// Drop deletes the database, whatever sessions and prepared transactions it still has.
func (d Database) Drop(ctx context.Context) error {
	admin := d.server.Admin()
	var rollbacks []string
	err := admin.scan(ctx, fmt.Sprintf(
		"SELECT array_agg(format('ROLLBACK PREPARED %%L', gid)) FROM pg_prepared_xacts WHERE database = '%s'", d.Name,
	), &rollbacks)
	if err == nil && len(rollbacks) > 0 {
		err = d.At(admin.Addr).AsSuperuser().Exec(ctx, rollbacks...)
	}
	if err != nil {
		return err
	}
	return admin.Exec(ctx, fmt.Sprintf("DROP DATABASE IF EXISTS %s WITH (FORCE)", d.Name))
}
