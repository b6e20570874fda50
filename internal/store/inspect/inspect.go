// Package inspect has what every store says about its database: doctor's questions, and the rules for the messages table.
package inspect

import (
	"context"
	"fmt"
	"time"

	"github.com/tidewire/tidewire/internal/eventlog"
)

// ConnectionsPerRelay is the most that a relay opens.
const ConnectionsPerRelay = 5

// Inspection asks what a migration or a relay would find out. It only reads, and needs nothing installed.
// Its methods are called in this order. An error is a status.Problem, or a Warning.
type Inspection interface {
	// Server fails unless relays can work on the database that the URL leads to.
	Server(context.Context) (Server, error)
	// Installation checks Tidewire's own tables.
	Installation(context.Context) (version int, err error)
	// Table checks the messages table's shape. It may be absent if a migration would create it.
	Table(context.Context) (name string, absent bool, err error)
	// Grants fails unless the user may relay and, unless installed, migrate. Only a relay that publishes needs to insert.
	Grants(ctx context.Context, installed, publishes bool) error
	// Sequence checks and describes what numbers the messages.
	Sequence(context.Context) (found string, err error)
	// RecentWrites returns the table's last rows, newest first.
	RecentWrites(ctx context.Context, most int) ([]Write, error)
	// Trimming says why relays may delete no message, or returns "".
	Trimming(context.Context) (obstacle string, err error)
}

// Warning is a check's error when relays work, but perhaps not as meant.
type Warning string

func (w Warning) Error() string { return string(w) }

// Warnf formats a Warning.
func Warnf(format string, args ...any) error { return Warning(fmt.Sprintf(format, args...)) }

// FewConnections is the warning for a limit below ConnectionsPerRelay.
func FewConnections(user string, limit int) error {
	return Warnf("the connection limit for %s is %d, and a relay uses up to %d: its polling, replays and publishing will take turns, "+
		"and another relay may get no connection; raise the limit", user, limit, ConnectionsPerRelay)
}

// Server is where a URL leads.
type Server struct {
	Description string
	// ClockAhead is how far the server's clock is at least ahead of this one, and negative if it is behind.
	ClockAhead time.Duration
}

// Write is a row of the messages table, without its payload.
type Write struct {
	ID      int64
	Channel string
	Age     time.Duration
	Fault   eventlog.Fault
}

// NewWrite describes a row whose payload was read only if it is within the limit.
func NewWrite(id int64, row eventlog.Row, age time.Duration, tooLarge bool) Write {
	write := Write{ID: id, Channel: string(row.Channel), Age: age, Fault: eventlog.TooLarge}
	if !tooLarge {
		write.Fault = eventlog.Inspect(row.Payload)
	}
	return write
}
