package postgres

import (
	"cmp"
	"context"

	"github.com/tidewire/tidewire/internal/eventlog"
)

// Publish commits the publications together, in order, and returns how many were not repeats of a key.
func (s *Store) Publish(ctx context.Context, publications []eventlog.Publication) (published int, err error) {
	err = s.write(ctx, `call tidewire.commit_publish_all($1, $2, $3, $4, null)`, []any{
		column(publications, func(p eventlog.Publication) string { return p.Channel }),
		column(publications, func(p eventlog.Publication) []byte { return p.Payload }),
		column(publications, func(p eventlog.Publication) string { return p.IdempotencyKey }),
		column(publications, func(p eventlog.Publication) string { return p.Exclude }),
	}, &published)
	switch sqlState(err) {
	case lockNotAvailable, deadlockDetected:
		err = eventlog.ErrKeyInUse
	case undefinedSchema, undefinedFunction, undefinedTable:
		// The check knows why it is missing.
		err = cmp.Or(s.Check(ctx), err)
	}
	return published, err
}
