package sqlstore

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/tidewire/tidewire/internal/status"
)

// heartbeatGap allows for the messages that arrive between one heartbeat and the next.
const heartbeatGap = 3 * time.Second

// Heartbeat says that a relay is alive, and records its retention. Unless it was known, its seats may have expired.
func (s *Store) Heartbeat(ctx context.Context, relay int64, about status.Relay) (known bool, err error) {
	description, err := json.Marshal(about)
	if err != nil {
		return false, status.Problemf(status.DatabaseError, "the relay cannot describe itself: %v", err)
	}
	retention := int64(about.RetentionSeconds * 1e6)
	cluster := sha256.Sum256([]byte(cmp.Or(about.Cluster, fmt.Sprint("relay ", relay))))
	err = s.writeLog(ctx, func(ctx context.Context, w *writer) error {
		if err := w.row(ctx, `select count(*) from @relays@ where id = ? and seen_at >= ?`, relay, w.now-grace).Scan(&known); err != nil {
			return err
		}
		if err := w.exec(ctx, `replace into @relays@ values (?, ?, ?, ?)`, relay, w.now, retention, description); err != nil {
			return err
		}
		if err := w.exec(ctx, `delete from @retentions@ where holds_until < ?`, min(w.now, about.At.UnixMicro())); err != nil {
			return err
		}
		holdsUntil := max(w.now, about.At.UnixMicro()) + retention + heartbeatGap.Microseconds()
		return w.exec(ctx, `replace into @retentions@ values (?, ?, ?)`, cluster[:], retention, holdsUntil)
	})
	return known && err == nil, err
}

// longestRetention is what the clusters that share the log have asked for. Running relays count one by one,
// because those of one cluster disagree while its setting changes.
func longestRetention(ctx context.Context, c conn, now int64) (longest int64, err error) {
	err = c.row(ctx, `
		select coalesce(max(retention), 0)
		from (select retention from @retentions@ where holds_until > ? union all select retention from @relays@) asked`, now).Scan(&longest)
	return longest, err
}

// Observe gives the gaps, and the relays heard from within alive. Calls must not overlap.
func (s *Store) Observe(ctx context.Context, _, _, alive time.Duration) (observed status.Log, err error) {
	err = s.use(ctx, func(ctx context.Context, i *installation) error {
		h, err := i.readHead(ctx)
		if err != nil {
			return err
		}
		open, lowest, err := i.dialect.Gaps(ctx, h.state)
		if err != nil {
			return err
		}
		observed = status.Log{Head: h.Position, OpenGaps: open, OldestGapSeconds: s.lowestGap.Seconds(open, lowest)}
		return i.log.read(ctx, func(c conn) error {
			descriptions, err := collect(ctx, c, `select description from @relays@ where seen_at > ?`,
				[]any{i.dialect.Now().Add(-alive).UnixMicro()}, whole[[]byte])
			observed.Relays = make([]status.Relay, len(descriptions))
			for n, description := range descriptions {
				err = cmp.Or(err, json.Unmarshal(description, &observed.Relays[n]))
			}
			return err
		})
	})
	slices.SortStableFunc(observed.Relays, func(a, b status.Relay) int { return cmp.Compare(a.Replica, b.Replica) })
	return observed, err
}
