package eventlog

import "time"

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
