package sqlstore

import (
	"context"
	"time"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/store/inspect"
)

// inspection answers doctor's questions. Package inspect says what each one asks.
type inspection struct {
	*installation
	settings config.Config
}

// Inspect starts doctor's checks.
func (s *Store) Inspect(settings config.Config) inspect.Inspection {
	return inspection{s.current.Load(), settings}
}

func (i inspection) Server(ctx context.Context) (inspect.Server, error) {
	server, err := i.dialect.Server(ctx, i.settings)
	return server, i.explain(err)
}

func (i inspection) Installation(ctx context.Context) (int, error) {
	version, err := i.usableVersion(ctx)
	return version, i.explain(err)
}

func (i inspection) Table(ctx context.Context) (name string, absent bool, err error) {
	absent, err = i.checkTable(ctx, i.settings)
	return i.names.Table, absent, i.explain(err)
}

func (i inspection) Grants(ctx context.Context, installed, publishes bool) error {
	return i.explain(i.dialect.Grants(ctx, installed, publishes))
}

func (i inspection) Sequence(ctx context.Context) (string, error) {
	found, err := i.dialect.Sequence(ctx)
	return found, i.explain(err)
}

func (i inspection) RecentWrites(ctx context.Context, most int) (writes []inspect.Write, err error) {
	type recent struct {
		eventlog.Row
		id, createdAt int64
		size          int
	}
	limit := i.settings.Limits.PayloadBytes
	err = i.messages.read(ctx, func(c conn) error {
		now := i.dialect.Now()
		rows, err := collect(ctx, c, `
			select id, channel, coalesce(@created_at@, ?), coalesce(octet_length(payload), 0), case when octet_length(payload) <= ? then payload end
			from @messages@ order by id desc limit ?`, []any{now.UnixMicro(), limit, most},
			func(r *recent) []any { return []any{&r.id, &r.Channel, &r.createdAt, &r.size, &r.Payload} })
		for _, r := range rows {
			writes = append(writes, inspect.NewWrite(r.id, r.Row, now.Sub(time.UnixMicro(r.createdAt)), r.size > limit))
		}
		return err
	})
	return writes, i.explain(err)
}

// Trimming has no obstacle here, because one installation does not ask another on the same table.
func (inspection) Trimming(context.Context) (string, error) { return "", nil }
