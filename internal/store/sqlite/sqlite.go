// Package sqlite is the dialect of a SQLite file that relays on one host share with the app.
// The log is in a second file beside it, so that only publishing and trimming write to the app's.
// The driver is SQLite itself, translated to Go, so it takes the same locks as the app's copy.
package sqlite

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"strings"
	"time"

	"modernc.org/sqlite"
	codes "modernc.org/sqlite/lib"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/status"
	"github.com/tidewire/tidewire/internal/store/inspect"
	"github.com/tidewire/tidewire/internal/store/sqlstore"
)

// dialect implements sqlstore.Dialect, which says what each method is for.
type dialect struct {
	path string
	// table is the messages table's name, and quoted is that as SQL.
	table, quoted string
	prefix        string
	messages      *appFile
	log           *file
}

// Open checks a URL. The files are opened on first use.
func Open(url string, names config.Database, connections int) (sqlstore.Dialect, error) {
	path, err := parseURL(url)
	if err != nil {
		return nil, err
	}
	if strings.Contains(names.Table, ".") {
		return nil, status.Problemf(status.InvalidConfig, "config: SQLite has no schemas, so database.table must be a plain name, not %s", names.Table)
	}
	// Relays that reach one file through different links must share one log.
	resolved := func() string {
		if target, err := filepath.EvalSymlinks(path); err == nil {
			return target
		}
		return path
	}
	return &dialect{
		path: path, table: names.Table, quoted: "`" + names.Table + "`", prefix: names.Schema + "_",
		// A publisher is told that its message is committed, so that must outlast a power cut.
		messages: newAppFile(&file{path: resolved, synchronous: "full", connections: connections, missing: status.Problemf(status.MessagesTableMissing,
			"there is no file %s: correct the path in %s, or create it with bin/rails db:prepare or tidewire migrate", path, config.DatabaseURLVar)}),
		// An append that a power cut takes back is made again, with another epoch.
		log: &file{path: func() string { return resolved() + "." + names.Schema }, synchronous: "normal", connections: connections,
			missing: inspect.NotInstalled(names.Schema)},
	}, nil
}

func (d *dialect) Syntax() sqlstore.Syntax {
	integer, blob := []string{"integer", "bigint"}, []string{"blob", "binary", "varbinary"}
	return sqlstore.Syntax{
		Messages: d.quoted, Prefix: d.prefix, Integer: "integer", Key: "blob", Blob: "blob", InsertIgnore: "insert or ignore",
		DeleteMessages: `delete from ` + d.quoted + ` where id in (select value from json_each(?))`,
		Types:          inspect.Types{ID: integer, Channel: blob, Payload: blob, ChannelHash: integer, CreatedAt: []string{"datetime", "timestamp", "text"}},
		// The column holds whatever an INSERT gave it: text in several forms, or a number of seconds or days.
		CreatedAt: `cast(unixepoch(created_at, 'auto', 'subsec') * 1e6 as integer)`,
	}
}

func (d *dialect) Log() sqlstore.Database      { return d.log }
func (d *dialect) Messages() sqlstore.Database { return d.messages }
func (d *dialect) Now() time.Time              { return time.Now() }

func (d *dialect) Reconnect() {
	d.messages.close()
	d.log.close()
}

func (d *dialect) Close() {
	d.messages.close()()
	d.log.close()()
}

// code returns an error's primary result code, or 0 if SQLite did not give it.
func code(err error) int {
	if failure, ok := errors.AsType[*sqlite.Error](err); ok {
		return failure.Code() & 0xFF
	}
	return 0
}

func (d *dialect) IsMissingTable(err error) bool {
	return code(err) == codes.SQLITE_ERROR && strings.Contains(err.Error(), "no such table")
}

func (d *dialect) IsLocked(err error) bool { return code(err) == codes.SQLITE_BUSY }

func (d *dialect) Explain(err error) *status.Problem {
	_, aboutPath := errors.AsType[*fs.PathError](err)
	switch code := code(err); {
	case code == codes.SQLITE_BUSY:
		return status.Problemf(status.DatabaseUnreachable,
			"another process keeps %s or %s locked: look for an open transaction, or a relay that is suspended", d.path, d.log.path())
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled), code == codes.SQLITE_INTERRUPT:
		return status.ErrTimedOut
	case errors.Is(err, fs.ErrPermission), code == codes.SQLITE_CANTOPEN, code == codes.SQLITE_READONLY, code == codes.SQLITE_PERM:
		return status.Problemf(status.PermissionDenied, "cannot use %s: %v: %s", d.path, err, permissionsRemedy)
	case aboutPath:
		return status.Problemf(status.DatabaseNotFound, "%v: check the path in %s", err, config.DatabaseURLVar)
	case code == codes.SQLITE_NOTADB:
		return status.Problemf(status.DatabaseUnsupported,
			"%s or %s is not a SQLite database, or is encrypted: check the path in %s", d.path, d.log.path(), config.DatabaseURLVar)
	case code == codes.SQLITE_CORRUPT:
		return status.Problemf(status.DatabaseError, "%s or %s is damaged: check each with PRAGMA integrity_check", d.path, d.log.path())
	}
	return status.Problemf(status.DatabaseError, "SQLite answered: %v", err)
}

const permissionsRemedy = "run as the app's user, who must be able to write the file, those beside it and their folder"
