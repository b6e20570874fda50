package eventlog

import "time"

// Poll asks a store to advance, and then for what follows a relay's own cursor.
type Poll struct {
	Own Cursor
	// Thorough advances even if a cheap look finds no row. Only that notices a replaced table.
	Thorough         bool
	LateCommitWindow time.Duration

	// The store may load some messages in the same call, up to Bytes of them. Wanted has the hashes of their
	// channels, and is nil if there are too many to list.
	Wanted           []int64
	Bytes, SizeLimit int
}

// Page answers a Poll.
type Page struct {
	// Entries are the next ones, with none left out.
	Entries []Entry
	// Messages belong to some of the entries. The others need a call to Load.
	Messages []*Message
	// More means that the advance or the page stopped early.
	More bool
}
