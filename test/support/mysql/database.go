package mysql

import (
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	"net/url"
	"strings"

	driver "github.com/go-sql-driver/mysql"
)

const superuser = "admin"

// Endpoint is all that another process needs in order to use a Server.
type Endpoint struct {
	Flavor Flavor
	// Addr is host:port, and Socket is the path of the Unix socket.
	Addr, Socket string
	// Password is the superuser's.
	Password string
}

// Database is a way into one database: an address and a login.
type Database struct {
	Addr, Name, User, Password string
	server                     Endpoint
}

// Admin is the system database, as the superuser.
func (e Endpoint) Admin() Database {
	return Database{Addr: e.Addr, Name: "mysql", User: superuser, Password: e.Password, server: e}
}

// CreateDatabase makes an empty database, and a user who has every grant on it and none elsewhere.
func (e Endpoint) CreateDatabase(ctx context.Context) (Database, error) {
	db := e.Admin()
	db.Name = freshName("db")
	if err := e.Admin().Exec(ctx, "CREATE DATABASE "+db.Name+" CHARACTER SET utf8mb4"); err != nil {
		return Database{}, err
	}
	return db.CreateUser(ctx, "ALL")
}

// CreateUser returns the same database as seen by a new user, who has only these grants on it, such as "SELECT, INSERT".
func (d Database) CreateUser(ctx context.Context, grants string) (Database, error) {
	d.User, d.Password = freshName("user"), rand.Text()
	return d, d.server.Admin().Exec(ctx,
		fmt.Sprintf("CREATE USER %s IDENTIFIED BY '%s'", d.User, d.Password),
		fmt.Sprintf("GRANT %s ON %s.* TO %s", grants, d.Name, d.User))
}

func freshName(prefix string) string { return prefix + strings.ToLower(rand.Text()[:10]) }

// URL is the value for DATABASE_URL.
func (d Database) URL() string {
	return (&url.URL{Scheme: "mysql2", User: url.UserPassword(d.User, d.Password), Host: d.Addr, Path: d.Name}).String()
}

// At is the same database and login at another address, such as a proxy's.
func (d Database) At(addr string) Database {
	d.Addr = addr
	return d
}

// AsSuperuser is the same database at the same address, as the superuser.
func (d Database) AsSuperuser() Database {
	d.User, d.Password = superuser, d.server.Password
	return d
}

// Open returns a pool, which connects on first use. The caller closes it.
func (d Database) Open() *sql.DB {
	settings := driver.NewConfig()
	settings.Addr, settings.DBName, settings.User, settings.Passwd = d.Addr, d.Name, d.User, d.Password
	settings.InterpolateParams, settings.Logger = true, &driver.NopLogger{}
	connector, err := driver.NewConnector(settings)
	if err != nil {
		panic(err) // Only settings that are constant here can be refused.
	}
	pool := sql.OpenDB(connector)
	pool.SetMaxIdleConns(32)
	return pool
}

// Exec runs statements in order, on a connection of their own.
func (d Database) Exec(ctx context.Context, statements ...string) error {
	pool := d.Open()
	defer func() { _ = pool.Close() }()
	for _, statement := range statements {
		if _, err := pool.ExecContext(ctx, statement); err != nil {
			return fmt.Errorf("%s: %w", statement, err)
		}
	}
	return nil
}
