package sqlite

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/status"
	"github.com/tidewire/tidewire/internal/store/inspect"
	"github.com/tidewire/tidewire/internal/store/sqlstore"
)

// solidCable is the table as Rails creates it, so that a Rails app can adopt it later.
const solidCable = `
	CREATE TABLE IF NOT EXISTS "%[1]s" ("id" integer PRIMARY KEY AUTOINCREMENT NOT NULL, "channel" blob(1024) NOT NULL,
	  "payload" blob(536870912) NOT NULL, "created_at" datetime(6) NOT NULL, "channel_hash" integer(8) NOT NULL);
	CREATE INDEX IF NOT EXISTS "index_%[1]s_on_channel" ON "%[1]s" ("channel");
	CREATE INDEX IF NOT EXISTS "index_%[1]s_on_channel_hash" ON "%[1]s" ("channel_hash");
	CREATE INDEX IF NOT EXISTS "index_%[1]s_on_created_at" ON "%[1]s" ("created_at")`

var autoincrement = regexp.MustCompile(`(?i)\bautoincrement\b`)

func (d *dialect) Table(ctx context.Context) (table *inspect.Table, err error) {
	if info, err := os.Stat(d.path); err == nil && !info.Mode().IsRegular() {
		return nil, status.Problemf(status.DatabaseNotFound, "%s is not a file: check the path in %s", d.path, config.DatabaseURLVar)
	}
	type column struct {
		name, kind, definition string
		mandatory, key         bool
	}
	var columns []column
	err = d.messages.Read(ctx, func(db sqlstore.Querier) (err error) {
		columns, err = sqlstore.Collect(ctx, db, `
			select lower(c.name), lower(c.type), t.sql, c."notnull" and c.dflt_value is null, c.pk > 0
			from sqlite_schema t, pragma_table_info(t.name) c where t.type = 'table' and t.name = ? collate nocase`,
			[]any{d.table}, func(c *column) []any { return []any{&c.name, &c.kind, &c.definition, &c.mandatory, &c.key} })
		return err
	})
	if err != nil || len(columns) == 0 {
		return nil, err
	}
	table = &inspect.Table{Name: d.table, Columns: map[string]string{}}
	for _, c := range columns {
		if table.Columns[c.name] = c.kind; c.mandatory {
			table.Mandatory = append(table.Mandatory, c.name)
		}
		if c.name == "id" && (!c.key || !autoincrement.MatchString(c.definition)) {
			return nil, status.Problemf(status.MessagesTableUnsupported, "table %s may use a deleted row's id again, which would lose messages: "+
				"create it with id integer PRIMARY KEY AUTOINCREMENT, as Rails does", d.table)
		}
	}
	return table, nil
}

func (d *dialect) Install(ctx context.Context, createTable bool) error {
	if createTable {
		if err := d.create(ctx, d.messages.file, 0o644); err != nil {
			return err
		}
		if err := d.messages.Write(ctx, func(tx sqlstore.Querier) error {
			_, err := tx.ExecContext(ctx, fmt.Sprintf(solidCable, d.table))
			return err
		}); err != nil {
			return err
		}
	}
	// The log is as private as the messages.
	info, err := os.Stat(d.path)
	if err != nil {
		return err
	}
	return d.create(ctx, d.log, info.Mode().Perm())
}

// create makes a file if there is none, and puts an empty one in WAL mode. The mode of a database in use is the app's to choose.
func (d *dialect) create(ctx context.Context, f *file, mode fs.FileMode) error {
	if err := f.touch(mode); err != nil {
		return err
	}
	for {
		err := f.Read(ctx, func(db sqlstore.Querier) error {
			var tables int
			err := db.QueryRowContext(ctx, `select count(*) from sqlite_schema`).Scan(&tables)
			if err == nil && tables == 0 {
				_, err = db.ExecContext(ctx, `pragma journal_mode = wal`)
			}
			return err
		})
		// That pragma does not wait for another migration's lock.
		if !d.IsLocked(err) || ctx.Err() != nil {
			return err
		}
		time.Sleep(10 * time.Millisecond)
	}
}

func (d *dialect) Server(ctx context.Context, _ config.Config) (inspect.Server, error) {
	var mode string
	table, err := d.Table(ctx)
	if errors.Is(err, d.messages.missing) {
		if _, err := os.Stat(filepath.Dir(d.path)); err != nil {
			return inspect.Server{}, err
		}
		return inspect.Server{Description: "SQLite; there is no file " + d.path + " yet"}, nil
	}
	// A fault of the table has a line of its own.
	if err == nil || status.ProblemOf(err).Reason.AboutSchema() {
		err = d.messages.Read(ctx, func(db sqlstore.Querier) error { return db.QueryRowContext(ctx, `pragma journal_mode`).Scan(&mode) })
	}
	if err == nil && table != nil && mode != "wal" {
		err = inspect.Warnf("%s has no write-ahead log, so the app's writes wait for each read by a relay: run PRAGMA journal_mode = WAL, as Rails does", d.path)
	}
	return inspect.Server{Description: fmt.Sprintf("SQLite; file %s, with journal mode %s", d.path, strings.ToUpper(mode))}, err
}

func (d *dialect) Grants(context.Context, bool, bool) error {
	paths := []string{filepath.Dir(d.messages.path())}
	for _, database := range []string{d.messages.path(), d.log.path()} {
		paths = append(paths, database, database+"-wal", database+"-shm")
	}
	for _, path := range paths {
		if err := unix.Access(path, unix.R_OK|unix.W_OK); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return status.Problemf(status.PermissionDenied, "cannot write %s: %v: %s", path, err, permissionsRemedy)
		}
	}
	return nil
}

func (d *dialect) Sequence(ctx context.Context) (found string, err error) {
	err = d.messages.Read(ctx, func(db sqlstore.Querier) error {
		now, err := d.readNumbering(ctx, db, 0, 0)
		found = fmt.Sprintf("ids commit in order, and are at %d", now.drawn)
		return err
	})
	return found, err
}
