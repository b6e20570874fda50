package log

import (
	"context"
	"errors"
	"fmt"
	"strings"
)

// ErrTooLarge refuses a payload that no relay would deliver.
var ErrTooLarge = errors.New("the payload is too large")

// Publication is a message to insert.
type Publication struct {
	Channel string
	Payload []byte
	// IdempotencyKey and Exclude, a uid or sid that must not get the message, are optional.
	IdempotencyKey, Exclude string
}

// Validate refuses what the database would refuse, which would fail a whole batch, or a relay could not deliver.
func (p Publication) Validate(sizeLimit int) error {
	switch {
	case len(p.Payload) > sizeLimit:
		return fmt.Errorf("%w: it has %d bytes and limits.payloadBytes is %d", ErrTooLarge, len(p.Payload), sizeLimit)
	case Inspect(p.Payload) != "":
		return errors.New(`the payload is not JSON in UTF-8; text needs its quotes, as in "hello"`)
	case strings.Contains(p.IdempotencyKey+p.Exclude, "\x00"):
		return errors.New("a key or a connection's id cannot hold a NUL")
	}
	return ValidateChannel(p.Channel)
}

// Publish commits the publications together, in order, and returns how many were not repeats of a key.
func (l *Log) Publish(ctx context.Context, publications []Publication) (published int, err error) {
	err = l.db.Transact(ctx, l.sql(`
		select count(tidewire.publish(channel, convert_from(payload, 'UTF8')::json, nullif(key, ''), array_remove(array[excluded], '')))
		from unnest($1::text[], $2::bytea[], $3::text[], $4::text[]) batch (channel, payload, key, excluded)`), []any{
		column(publications, func(p Publication) string { return p.Channel }),
		column(publications, func(p Publication) []byte { return p.Payload }),
		column(publications, func(p Publication) string { return p.IdempotencyKey }),
		column(publications, func(p Publication) string { return p.Exclude }),
	}, &published)
	return published, err
}
