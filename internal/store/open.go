package store

import (
	"context"
	"regexp"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/status"
	"github.com/tidewire/tidewire/internal/store/mysql"
	"github.com/tidewire/tidewire/internal/store/postgres"
	"github.com/tidewire/tidewire/internal/store/sqlite"
	"github.com/tidewire/tidewire/internal/store/sqlstore"
)

const (
	// A connection that timed out takes 15 s to close, and the next poll must not wait for its place.
	pollingConnections = 2
	// These are for everything but polling, and are opened only as needed.
	sharedConnections = 3
)

// kind is a kind of database.
type kind struct {
	name string
	// urls matches the start of its URLs.
	urls *regexp.Regexp
	// open returns a store for each size of pool.
	open func(url string, names config.Database, sizes ...int) ([]Store, error)
}

// kinds is searched in order. PostgreSQL takes what is left, because libpq's keyword form has no scheme.
var kinds = []*kind{
	{"SQLite", config.SQLiteURL, openDialect(sqlite.Open)},
	{"MySQL", regexp.MustCompile(`(?i)^(mysql2?|trilogy|mariadb):`), openDialect(mysql.Open)},
	{"PostgreSQL", regexp.MustCompile(``), openPostgreSQL},
}

func kindOf(url string) (found *kind) {
	for _, found = range kinds {
		if found.urls.MatchString(config.Unquote(url)) {
			break
		}
	}
	return found
}

// Open checks a URL, and returns a store that makes one connection on first use.
func Open(url string, names config.Database) (Store, error) {
	stores, err := kindOf(url).open(url, names, 1)
	if err != nil {
		return nil, err
	}
	return stores[0], nil
}

// OpenForRelay returns two stores on one database, so that polling never waits for a connection behind other work.
func OpenForRelay(url string, names config.Database) (polling, shared Store, err error) {
	stores, err := kindOf(url).open(url, names, pollingConnections, sharedConnections)
	if err != nil {
		return nil, nil, err
	}
	return stores[0], stores[1], nil
}

// CheckSwitch says why a relay that runs on one URL cannot move to another.
func CheckSwitch(ctx context.Context, from, to string, names config.Database) error {
	if before, after := kindOf(from), kindOf(to); before != after {
		return status.Problemf(status.InvalidDatabaseURL, "a change from %s to %s takes a restart", before.name, after.name)
	}
	trial, err := Open(to, names)
	if err != nil {
		return err
	}
	defer func() { go trial.Close() }()
	return trial.Check(ctx)
}

// openDialect opens the stores that share package sqlstore.
func openDialect(dialect sqlstore.Opener) func(string, config.Database, ...int) ([]Store, error) {
	return func(url string, names config.Database, sizes ...int) (stores []Store, err error) {
		for _, size := range sizes {
			opened, err := sqlstore.Open(dialect, url, names, size)
			if err != nil {
				return nil, err
			}
			stores = append(stores, opened)
		}
		return stores, nil
	}
}

func openPostgreSQL(url string, names config.Database, sizes ...int) (stores []Store, err error) {
	group := make([]*postgres.Store, len(sizes))
	for i, size := range sizes {
		if group[i], err = postgres.Open(url, names, int32(size)); err != nil {
			return nil, err
		}
		stores = append(stores, group[i])
	}
	postgres.Share(group...)
	return stores, nil
}
