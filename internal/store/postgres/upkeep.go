package postgres

import (
	"context"
	"time"

	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/status"
)

const trimBatch = 5000

// Trim deletes one batch of what has expired, unless another relay is at it. With more, another batch is due.
func (s *Store) Trim(ctx context.Context, retention time.Duration) (deleted int, more bool, err error) {
	var obstacle *string
	err = s.batches.trim.fit(ctx, trimBatch, func(ctx context.Context, size int) error {
		return s.write(ctx, `call tidewire.commit_trim($1, $2, $3, $4, null, null, null)`,
			[]any{time.Now(), retention, eventlog.ControlRetention, size}, &deleted, &more, &obstacle)
	})
	if err == nil && obstacle != nil {
		err = status.Problemf(status.PermissionDenied, "%s", *obstacle)
	}
	return deleted, more, err
}

// firstSeen is when Observe first saw each gap and transaction. The database does not show every role their age.
type firstSeen struct {
	lowestGap    eventlog.GapAge
	transactions map[string]time.Time
}

// Observe lists the publishers open for longer than window, and the relays heard from within alive. Calls must not overlap.
func (s *Store) Observe(ctx context.Context, retention, window, alive time.Duration) (status.Log, error) {
	o := &s.firstSeen
	var found struct {
		status.Log
		LowestGap      int64
		OpenPublishers []struct {
			status.Publisher
			Transaction string
		}
	}
	if err := s.readPatiently(ctx, `select tidewire.observe($1, $2)`, []any{retention, alive}, &found); err != nil {
		return status.Log{}, err
	}

	now := time.Now()
	found.OldestGapSeconds = o.lowestGap.Seconds(found.OpenGaps, found.LowestGap)

	openSince := map[string]time.Time{}
	for _, open := range found.OpenPublishers {
		since, known := o.transactions[open.Transaction]
		if !known {
			since = now
		}
		openSince[open.Transaction] = since
		if open.OpenSeconds = max(open.OpenSeconds, now.Sub(since).Seconds()); open.OpenSeconds > window.Seconds() {
			found.Publishers = append(found.Publishers, open.Publisher)
		}
	}
	o.transactions = openSince
	return found.Log, nil
}
