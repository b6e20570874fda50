package eventlog

import (
	"errors"
	"fmt"
	"strings"
)

// ErrTooLarge refuses a payload that no relay would deliver.
var ErrTooLarge = errors.New("the payload is too large")

// ErrKeyInUse means that nothing was published, and that it is safe to try again.
var ErrKeyInUse = errors.New("an open transaction holds the idempotency key, or has locked the table: try again")

// Publication is a message to insert.
type Publication struct {
	Channel string
	Payload []byte
	// IdempotencyKey and Exclude, a uid or sid that must not get the message, are optional.
	IdempotencyKey, Exclude string
}

// Validate refuses what the database would refuse, which would fail a whole batch, or a relay could not deliver.
func (p Publication) Validate(sizeLimit int) error {
	switch fault := Inspect(p.Payload); {
	case len(p.Payload) > sizeLimit:
		return fmt.Errorf("%w: limits.payloadBytes is %d", ErrTooLarge, sizeLimit)
	case fault == TooLarge:
		return fmt.Errorf("%w: it nests deeper than %d", ErrTooLarge, maxNesting)
	case fault != "":
		return errors.New(`the payload is not JSON in UTF-8; text needs its quotes, as in "hello"`)
	case strings.Contains(p.IdempotencyKey+p.Exclude, "\x00"):
		return errors.New("a key or a connection's id cannot hold a NUL")
	}
	return ValidateChannel(p.Channel)
}
