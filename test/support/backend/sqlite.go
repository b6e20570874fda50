package backend

import (
	"context"
	"crypto/rand"
	"database/sql"
	"os"
	"path/filepath"

	_ "modernc.org/sqlite" // It registers the driver sqlite.
)

// SQLite is a file with the settings that Rails gives it.
var SQLite = &Backend{
	Name: "SQLite", OneWriter: true,
	Start: func(context.Context, Options) (Server, error) {
		dir, err := os.MkdirTemp("", "tidewire-sqlite-")
		return folder(dir), err
	},
	SolidCable: `
		CREATE TABLE "solid_cable_messages" ("id" integer PRIMARY KEY AUTOINCREMENT NOT NULL, "channel" blob(1024) NOT NULL,
			"payload" blob(536870912) NOT NULL, "created_at" datetime(6) NOT NULL, "channel_hash" integer(8) NOT NULL);
		CREATE INDEX "index_solid_cable_messages_on_channel" ON "solid_cable_messages" ("channel");
		CREATE INDEX "index_solid_cable_messages_on_channel_hash" ON "solid_cable_messages" ("channel_hash");
		CREATE INDEX "index_solid_cable_messages_on_created_at" ON "solid_cable_messages" ("created_at");`,
	Truncate: `BEGIN IMMEDIATE; DELETE FROM solid_cable_messages; DELETE FROM sqlite_sequence; COMMIT`,
	Prefix:   "tidewire_", LongAgo: "1",
}

// folder is the Server of SQLite.
type folder string

func (f folder) CreateDatabase(context.Context) (*Database, error) {
	path := filepath.Join(string(f), rand.Text()+".sqlite3")
	const settings = "?_busy_timeout=60000&_txlock=immediate&_journal_mode=wal&_synchronous=normal"
	pool, err := sql.Open("sqlite", path+settings)
	if err != nil {
		return nil, err
	}
	pool.SetMaxIdleConns(32)
	log, err := sql.Open("sqlite", path+".tidewire"+settings)
	return &Database{Pool: pool, LogPool: log, Path: path, URLAt: func(string) string { return "sqlite3:" + path }}, err
}

func (folder) Restart(context.Context) error { return nil }
func (folder) PID() int                      { return 0 }
func (f folder) Close() error                { return os.RemoveAll(string(f)) }
