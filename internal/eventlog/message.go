package eventlog

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"strings"
	"unicode/utf8"
)

// MaxChannelBytes is the length of Solid Cable's channel column.
const MaxChannelBytes = 1024

// maxNesting is package json's limit.
const maxNesting = 10_000

// Message is a row of the messages table at its place in the log.
type Message struct {
	Cursor
	ID      int64
	Channel string
	// Payload is JSON in UTF-8, unless there is a Fault.
	Payload []byte
	// Deflated is the payload compressed, if the hub has found that worth doing. A store leaves it nil.
	Deflated []byte
	Excluded []Address
	Fault    Fault
}

// Fault is why a row cannot be delivered.
type Fault string

// The faults, as /status and the metrics name them.
const (
	NotJSON   Fault = "not_json"
	NotUTF8   Fault = "not_utf8"
	Encrypted Fault = "encrypted"
	TooLarge  Fault = "too_large"
	// Deleted is the one fault that loses something: the row went before it was read.
	Deleted Fault = "deleted"
)

// Faults lists them all.
var Faults = []Fault{NotJSON, NotUTF8, Encrypted, TooLarge, Deleted}

// messagePackSignature starts what Solid Cable's encryption stores.
var messagePackSignature = []byte{0xCC, 0x80}

// Inspect returns why a payload cannot go into a frame, or "" if it can.
func Inspect(payload []byte) Fault {
	switch {
	case bytes.HasPrefix(payload, messagePackSignature):
		return Encrypted
	case !utf8.Valid(payload):
		return NotUTF8
	case json.Valid(payload):
		return ""
	case strings.Contains(json.Unmarshal(payload, new(json.RawMessage)).Error(), "exceeded max depth"):
		return TooLarge
	}
	return NotJSON
}

// ChannelHash is Solid Cable's. It only prefilters: messages are routed by name.
func ChannelHash(channel string) int64 {
	sum := sha256.Sum256([]byte(channel))
	return int64(binary.BigEndian.Uint64(sum[:]))
}

// ValidateChannel refuses a name that no row can have.
func ValidateChannel(channel string) error {
	if channel == "" || len(channel) > MaxChannelBytes || !utf8.ValidString(channel) || strings.Contains(channel, "\x00") {
		return fmt.Errorf("a channel name must be 1 to %d bytes of text", MaxChannelBytes)
	}
	return nil
}
