package postgres

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/status"
)

// Append commits control entries, in order.
func (s *Store) Append(ctx context.Context, controls []eventlog.Control) error {
	// A statement_timeout can strike just after the commit, so only a lock_timeout makes it safe to try again.
	return outlast(ctx, func(ctx context.Context) error {
		return s.write(ctx, `call tidewire.commit_append_controls($1, $2, $3)`, []any{
			column(controls, func(c eventlog.Control) string { return c.Kind }),
			column(controls, func(c eventlog.Control) []byte { return c.Address[:] }),
			column(controls, func(c eventlog.Control) []byte { return c.Body }),
		})
	}, lockNotAvailable)
}

// Recall answers each request with its latest entries, oldest first.
func (s *Store) Recall(ctx context.Context, requests []eventlog.Recall, most int) ([][]eventlog.Recalled, error) {
	return inParts(ctx, &s.batches.recall, requests, func(ctx context.Context, part []eventlog.Recall) ([][]eventlog.Recalled, error) {
		answers := make([][]eventlog.Recalled, len(part))
		_, err := collect(ctx, s, `select * from tidewire.controls_for($1, $2, $3)`, []any{
			column(part, func(r eventlog.Recall) []byte { return r.Address[:] }),
			column(part, func(r eventlog.Recall) int64 { return r.After }),
			most,
		}, func(found pgx.CollectableRow) (n int, err error) {
			var control eventlog.Recalled
			if err = found.Scan(&n, &control.Kind, &control.Body, &control.Anchor.Position, &control.Anchor.Epoch); err == nil {
				answers[n-1] = append(answers[n-1], control)
			}
			return n, err
		})
		return answers, err
	})
}

// ChangePresence applies changes in order and announces each member's first join and last leave.
func (s *Store) ChangePresence(ctx context.Context, relay int64, changes []eventlog.SeatChange) error {
	_, err := inParts(ctx, &s.batches.presence, changes, func(ctx context.Context, part []eventlog.SeatChange) ([]struct{}, error) {
		return nil, s.write(ctx, `call tidewire.commit_change_presence($1, $2, $3, $4, $5, $6, $7)`, []any{
			relay, eventlog.PresenceGrace,
			column(part, func(c eventlog.SeatChange) string { return string(c.Action) }),
			column(part, func(c eventlog.SeatChange) []byte { return c.Room[:] }),
			column(part, func(c eventlog.SeatChange) string { return c.Member }),
			column(part, func(c eventlog.SeatChange) int64 { return c.ID }),
			column(part, func(c eventlog.SeatChange) []byte { return c.Info }),
		})
	})
	return err
}

// RoomMembers returns the JSON that answers a presence command, listing at most most members.
func (s *Store) RoomMembers(ctx context.Context, room eventlog.Address, most int) (members []byte, err error) {
	err = s.readPatiently(ctx, `select tidewire.room_members($1, $2)`, []any{room[:], most}, &members)
	return members, err
}

// ExpirePresence removes a batch of seats whose grace has run out.
func (s *Store) ExpirePresence(ctx context.Context) (more bool, err error) {
	err = s.batches.expire.fit(ctx, 1000, func(ctx context.Context, size int) error {
		return s.write(ctx, `call tidewire.commit_expire_presence($1, $2, null)`, []any{eventlog.PresenceGrace, size}, &more)
	})
	return more, err
}

// Heartbeat says that a relay is alive, and records its retention. Unless it was known, its seats may have expired.
func (s *Store) Heartbeat(ctx context.Context, relay int64, about status.Relay) (known bool, err error) {
	err = s.write(ctx, `call tidewire.commit_heartbeat($1, $2, $3, null)`, []any{relay, eventlog.PresenceGrace, about}, &known)
	return known, err
}
