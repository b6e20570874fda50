package eventlog

import "time"

// Row is what a store has read for an entry. Channel is nil if the row is gone, and Payload may be if it is too large.
type Row struct {
	Channel, Payload []byte
	Excluded         [][]byte
}

// Message puts the row at its entry's place, and finds out whether it can be delivered.
func (r Row) Message(entry Entry, sizeLimit int) *Message {
	message := &Message{Cursor: entry.Cursor, ID: entry.MessageID, Channel: string(r.Channel)}
	switch {
	// Another channel's row under this id means that ours was deleted and the id used again.
	case r.Channel == nil || ChannelHash(message.Channel) != entry.ChannelHash:
		message.Fault = Deleted
	case entry.Size > sizeLimit:
		message.Fault = TooLarge
	default:
		message.Fault = Inspect(r.Payload)
	}
	if message.Fault == "" {
		message.Payload = r.Payload
		for _, stored := range r.Excluded {
			message.Excluded = append(message.Excluded, ToAddress(stored))
		}
	}
	return message
}

// ToAddress reads an address as a store keeps it.
func ToAddress(stored []byte) (address Address) {
	copy(address[:], stored)
	return address
}

// SomeMissing reports whether the entries that follow a cursor leave any out.
// Positions are dense, so a hole is a control entry that expired before the relay read it.
func SomeMissing(own Cursor, entries []Entry) bool {
	n := len(entries)
	return n > 0 && entries[n-1].Position != own.Position+int64(n)
}

// GapAge remembers when the lowest gap was first seen, since no database records that.
type GapAge struct {
	lowest int64
	since  time.Time
}

// Seconds takes the gaps as they are now, and returns how long the lowest has been open.
func (g *GapAge) Seconds(open, lowest int64) float64 {
	now := time.Now()
	if lowest != g.lowest || open == 0 {
		g.lowest, g.since = lowest, now
	}
	return now.Sub(g.since).Seconds()
}
