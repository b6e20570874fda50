package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"io/fs"
	"net/url"
	"os"
	"sync"
	"time"

	"github.com/tidewire/tidewire/internal/store/sqlstore"
)

const (
	// busyTimeout is how many milliseconds a statement waits for another process's lock. It is less than a poll may take.
	busyTimeout = "4000"
	// quietTime is how long a write-ahead log must have been left alone before it is emptied.
	quietTime = time.Second
)

// file is the database at a path. It follows the path when another file takes its place.
//
// Nothing else in this process may open the file: closing any descriptor of it would release SQLite's locks.
type file struct {
	// path is asked each time, since it may lead through a link that has changed.
	path func() string
	// synchronous is the value of that pragma.
	synchronous string
	connections int
	// missing is the problem while there is no file.
	missing error

	mu     sync.Mutex
	opened *opened
}

// opened is a pool of connections to one file.
type opened struct {
	*sql.DB
	info fs.FileInfo
	// wal is the write-ahead log as last seen beside this file, or nil.
	wal fs.FileInfo
	// users holds the pool open.
	users sync.WaitGroup
}

// use lends the pool of the file that is at the path now.
func (f *file) use(work func(*opened) error) error {
	current, err := f.acquire()
	if err != nil {
		return err
	}
	defer current.users.Done()
	return work(current)
}

func (f *file) acquire() (*opened, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	path := f.path()
	wal, _ := os.Stat(path + "-wal")
	info, err := os.Stat(path)
	if f.opened != nil && !os.SameFile(info, f.opened.info) {
		// A write-ahead log that was left behind belongs in the old file. SQLite would apply it to the new one.
		if before := f.opened.wal; os.SameFile(wal, before) && wal.Size() == before.Size() && wal.ModTime().Equal(before.ModTime()) {
			_ = f.opened.emptyWAL() // Nothing else can be done about it.
		}
		f.release()
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, f.missing
	case err != nil:
		return nil, err
	case f.opened == nil:
		options := url.Values{"mode": {"rw"}, "_txlock": {"immediate"}, "_busy_timeout": {busyTimeout}, "_synchronous": {f.synchronous}}
		pool, err := sql.Open("sqlite", (&url.URL{Scheme: "file", Path: path, RawQuery: options.Encode()}).String())
		if err != nil {
			return nil, err
		}
		pool.SetMaxOpenConns(f.connections)
		pool.SetMaxIdleConns(f.connections)
		f.opened = &opened{DB: pool, info: info}
	}
	f.opened.wal = wal
	f.opened.users.Add(1)
	return f.opened, nil
}

// release closes the pool once its calls have ended, and returns a function that waits for that. The caller holds mu.
func (f *file) release() (wait func()) {
	var closing sync.WaitGroup
	if old := f.opened; old != nil {
		closing.Go(func() {
			old.users.Wait()
			_ = old.Close() // Everything has been committed or rolled back.
		})
	}
	f.opened = nil
	return closing.Wait
}

// close drops the connections, and returns a function that waits for that. The next call opens the file again.
func (f *file) close() (wait func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.release()
}

// touch creates the file, empty, unless it exists. In that case it opens nothing.
func (f *file) touch(mode fs.FileMode) error {
	created, err := os.OpenFile(f.path(), os.O_CREATE|os.O_EXCL, mode)
	if errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	return created.Close()
}

// Read runs statements that each commit by themselves.
func (f *file) Read(_ context.Context, work func(sqlstore.Querier) error) error {
	return f.use(func(db *opened) error { return work(db) })
}

// Write runs a transaction that takes the file's write lock at its start.
func (f *file) Write(ctx context.Context, work func(sqlstore.Querier) error) error {
	return f.use(func(db *opened) error {
		tx, err := db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer func() { _ = tx.Rollback() }()
		if err := work(tx); err != nil {
			return err
		}
		return tx.Commit()
	})
}

// emptyQuietWAL does what SQLite would when the app closes the file, if no relay had it open.
// Otherwise, a file restored while the app is stopped would have the old one's last writes applied to it.
func (f *file) emptyQuietWAL() {
	if wal, err := os.Stat(f.path() + "-wal"); err == nil && wal.Size() > 0 && time.Since(wal.ModTime()) > quietTime {
		// Delivery does not depend on it. But a failure may have left a connection without its timeout.
		if f.use((*opened).emptyWAL) != nil {
			f.close()
		}
	}
}

// emptyWAL copies the pages without the write lock, and then takes that only to truncate. It waits for nobody, since writers would wait too.
func (o *opened) emptyWAL() error {
	_, err := o.ExecContext(context.Background(),
		`pragma busy_timeout = 0; pragma wal_checkpoint(passive); pragma wal_checkpoint(truncate); pragma busy_timeout = `+busyTimeout)
	return err
}

// After a write to the app's file, a relay leaves the lock to others for restFactor times as long as it held it, up to longestRest.
const restFactor, longestRest = 4, time.Second

// appFile is a file whose writers must not be crowded out. SQLite has no queue: they only try again from time to time.
type appFile struct {
	*file
	// turn holds one token while the next write may begin.
	turn chan struct{}
}

func newAppFile(f *file) *appFile {
	turn := make(chan struct{}, 1)
	turn <- struct{}{}
	return &appFile{f, turn}
}

// Write runs a transaction, after the rest that the last one has earned.
func (f *appFile) Write(ctx context.Context, work func(sqlstore.Querier) error) error {
	select {
	case <-f.turn:
	case <-ctx.Done():
		return ctx.Err()
	}
	var rest time.Duration
	var locked time.Time
	err := f.file.Write(ctx, func(tx sqlstore.Querier) error {
		locked = time.Now()
		return work(tx)
	})
	if !locked.IsZero() {
		rest = min(restFactor*time.Since(locked), longestRest)
	}
	time.AfterFunc(rest, func() { f.turn <- struct{}{} })
	return err
}
