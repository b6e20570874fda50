package log

import (
	"context"
	"time"

	"github.com/tidewire/tidewire/internal/status"
)

const trimBatch = 5000

// Trim deletes one batch of what has expired, unless another relay is at it. With more, another batch is due.
func (l *Log) Trim(ctx context.Context, retention time.Duration) (deleted int, more bool, err error) {
	err = l.db.Transact(ctx, l.sql(`select tidewire.trim($1, $2, $3)`), []any{retention, ControlRetention, trimBatch}, &deleted)
	return deleted, deleted >= trimBatch/2, err
}

// Observer reports on the shared state. The database does not show every role how old a gap
// or a transaction is, so it remembers when it first saw each.
type Observer struct {
	Log *Log

	lowestGap      int64
	lowestGapSince time.Time
	firstSeen      map[string]time.Time
}

// Observe lists the publishers open for longer than window, and the relays heard from within alive.
func (o *Observer) Observe(ctx context.Context, retention, window, alive time.Duration) (status.Log, error) {
	var found struct {
		status.Log
		LowestGap      int64
		OpenPublishers []struct {
			status.Publisher
			Transaction string
		}
	}
	if err := o.Log.db.Transact(ctx, o.Log.sql(`select tidewire.observe($1, $2)`), []any{retention, alive}, &found); err != nil {
		return status.Log{}, err
	}

	now := time.Now()
	if found.LowestGap != o.lowestGap || found.OpenGaps == 0 {
		o.lowestGap, o.lowestGapSince = found.LowestGap, now
	}
	found.OldestGapSeconds = now.Sub(o.lowestGapSince).Seconds()

	firstSeen := map[string]time.Time{}
	for _, open := range found.OpenPublishers {
		since, known := o.firstSeen[open.Transaction]
		if !known {
			since = now
		}
		firstSeen[open.Transaction] = since
		if open.OpenSeconds = max(open.OpenSeconds, now.Sub(since).Seconds()); open.OpenSeconds > window.Seconds() {
			found.Publishers = append(found.Publishers, open.Publisher)
		}
	}
	o.firstSeen = firstSeen
	return found.Log, nil
}
