// Package store opens the database that a URL names. A package beneath it keeps the log in each kind of database.
package store

import (
	"context"
	"time"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/hub"
	"github.com/tidewire/tidewire/internal/protocol/broadcast"
	"github.com/tidewire/tidewire/internal/protocol/transmit"
	"github.com/tidewire/tidewire/internal/status"
	"github.com/tidewire/tidewire/internal/store/inspect"
)

// Store is one installation of Tidewire in a database. Every error from it holds a status.Problem, or is one of package eventlog's.
type Store interface {
	hub.LiveStore
	hub.HistoryStore
	hub.PresenceStore
	transmit.Store
	broadcast.Store

	// Migrate installs or upgrades the schema, and returns the version that it then has. It may run twice at once, or be killed.
	Migrate(context.Context, config.Config) (version int, err error)
	// Inspect starts doctor's checks.
	Inspect(config.Config) inspect.Inspection

	// Observe lists the publishers open for longer than window, and the relays heard from within alive. Calls must not overlap.
	Observe(ctx context.Context, retention, window, alive time.Duration) (status.Log, error)
	// Trim deletes one batch of what has expired. With more, another batch is due.
	Trim(ctx context.Context, retention time.Duration) (deleted int, more bool, err error)
	// ExpirePresence removes a batch of seats whose grace has run out.
	ExpirePresence(context.Context) (more bool, err error)
	// InTheWay reports whether someone is waiting for this store's connections to close.
	InTheWay(context.Context) (bool, error)

	// Switch moves to another URL of the same kind. Calls under way finish on the old one.
	Switch(url string) error
	// Close waits for calls under way.
	Close()
}
