package sqlstore

import (
	"context"
	"database/sql"
	"time"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/status"
	"github.com/tidewire/tidewire/internal/store/inspect"
)

// Opener checks a URL and returns its dialect, which connects on first use, with at most so many connections to each database.
type Opener func(url string, names config.Database, connections int) (Dialect, error)

// Dialect is all that is particular to one kind of database. Its methods may be called at the same time, and
// return the driver's errors as they are, or a status.Problem.
type Dialect interface {
	Syntax() Syntax
	// Log holds the tables of migrations/, and Messages the app's table. Syntax says whether they are one database.
	Log() Database
	Messages() Database
	// Now is the database's clock, by which all relays time entries and seats. It must not wait for the database,
	// so it may be this process's clock and a difference that was measured lately.
	Now() time.Time

	// Table describes the messages table, or returns nil if there is none. It is the first call of every check and
	// migration, so it also refuses a server or a table on which Find could lose a row.
	// If the whole database is absent and Install can create it, the problem's reason is MessagesTableMissing.
	Table(context.Context) (*inspect.Table, error)
	// Install creates what the dialect itself needs, such as a file or tables for Found.Save, and with createTable
	// the messages table. It may run twice at once, or be killed.
	Install(ctx context.Context, createTable bool) error

	// Find looks for rows that have committed and are not in the log yet. No lock is held meanwhile, and it changes
	// nothing: what it returns is saved only if no other relay has saved anything since the search's state.
	Find(context.Context, Search) (Found, error)
	// Continues reports whether ids still mean the rows that they meant in a state. It is called in a transaction of
	// Messages that then deletes rows by id, so the table must not be replaceable between the two.
	Continues(ctx context.Context, messages Querier, state []byte) (bool, error)
	// Gaps counts the ranges of ids in which a row may yet commit, and gives the start of the lowest.
	Gaps(ctx context.Context, state []byte) (open, lowest int64, err error)

	// These three are doctor's, and are those of inspect.Inspection. The store answers its other questions.
	Server(context.Context, config.Config) (inspect.Server, error)
	Grants(ctx context.Context, installed, publishes bool) error
	Sequence(context.Context) (found string, err error)

	// Explain turns one of the driver's errors into one line with a reason and a remedy.
	Explain(error) *status.Problem
	// IsMissingTable is true if a statement named a table that does not exist.
	IsMissingTable(error) bool
	// IsLocked is true if a transaction gave up waiting for a lock, or was chosen to end a deadlock.
	IsLocked(error) bool

	// Reconnect drops connections, which may lead to a dead or demoted server.
	Reconnect()
	// Close waits for calls under way.
	Close()
}

// Database lends connections. The store never asks for one while it holds another, and closes each
// statement's rows before it sends the next.
type Database interface {
	// Read runs statements that each commit by themselves, and each see all that was committed before them.
	// Migrations use it too.
	Read(context.Context, func(Querier) error) error
	// Write runs statements in one durable transaction, which it rolls back if they fail.
	//
	// A transaction on Log starts by locking the one row of the table head, and never touches the messages table.
	// A relay may freeze in the middle of one, so a server should end a transaction that has been idle for a few seconds.
	// A transaction on Messages publishes or trims. It must lock no more than the rows that it writes.
	Write(context.Context, func(Querier) error) error
}

// Querier is a pool, a connection or a transaction. Parameters are written as ?, and a statement may have some thousands.
type Querier interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
}

// Syntax is the SQL in which databases differ.
type Syntax struct {
	// Messages is the app's table, quoted. Prefix starts the name of each of Tidewire's, which is put in backticks.
	Messages, Prefix string
	// OneDatabase is true if those are side by side.
	OneDatabase bool

	// Integer has 64 bits. Key is up to 32 bytes and can be indexed. Blob is any number of bytes.
	Integer, Key, Blob string
	// TableOptions follows the closing parenthesis of CREATE TABLE.
	TableOptions string
	// Types are those that the messages table's columns may have.
	Types inspect.Types

	// ForUpdate makes a SELECT lock its rows. It is empty if a transaction locks the whole database.
	ForUpdate string
	// InsertIgnore starts an INSERT that skips a row whose key is taken, up to the word INTO.
	InsertIgnore string
	// DeleteMessages takes a JSON array of ids. It must not scan the table, or it would wait for open transactions.
	DeleteMessages string
	// CreatedAt turns the column created_at, which is in UTC, into whole microseconds since 1970, or null if it is no time.
	CreatedAt string
}

// Search is what Find is asked.
type Search struct {
	// State is that of the last Found that was saved, by any relay. It is empty in a new log, which must start afresh.
	State []byte
	// Thorough must notice that ids have come to mean other rows. It is set at least once a second,
	// and other searches should cost as little as they can.
	Thorough         bool
	LateCommitWindow time.Duration
	// Most is how many rows it may return.
	Most int
}

// Found is saved in one transaction, or not at all. Nothing is written if it has only the state that was given.
type Found struct {
	// Afresh says that ids now mean other rows. Every earlier cursor becomes invalid. Rows up to the id
	// OldRows that no later search returns are never delivered, and are trimmed by their own created_at.
	Afresh  bool
	OldRows int64

	// Rows enter the log in this order. With More, the search stopped early.
	Rows []Row
	More bool

	// State is the dialect's own, and the next search's. It is rewritten with each append, so it should be small.
	State []byte
	// Save may be nil. It runs in the transaction on Log, for state that needs tables of its own.
	Save func(context.Context, Querier) error
}

// Row is a committed message.
type Row struct {
	ID      int64
	Channel []byte
	// Size is the payload's, in bytes.
	Size int
}
