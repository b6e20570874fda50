package eventlog

import (
	"strconv"
	"strings"
	"time"
)

// Cursor names an entry. It is valid only while the entry at Position still has that Epoch.
type Cursor struct {
	Epoch    Epoch
	Position int64
}

// Epoch is the random token of one append.
type Epoch int64

func (e Epoch) String() string { return strconv.FormatUint(uint64(e), 36) }

// ParseEpoch reverses String. Any other text gives an epoch that no entry has, but by chance.
func ParseEpoch(text string) Epoch {
	token, _ := strconv.ParseUint(text, 36, 64)
	return Epoch(token)
}

func (c Cursor) String() string { return c.Epoch.String() + "." + strconv.FormatInt(c.Position, 10) }

// ParseCursor reverses String.
func ParseCursor(text string) (Cursor, bool) {
	epoch, position, _ := strings.Cut(text, ".")
	cursor := Cursor{Epoch: ParseEpoch(epoch)}
	cursor.Position, _ = strconv.ParseInt(position, 10, 64)
	return cursor, cursor.Position >= 0 && cursor.String() == text
}

// Start is where a replay should begin: after Cursor or, if Since is set, at that time.
type Start struct {
	Cursor Cursor
	Since  time.Time
}

// Span is a channel's messages after one position, up to and including another.
type Span struct {
	ChannelHash int64
	After, Upto int64
}

// Size is an amount of history.
type Size struct{ Messages, Bytes int }
