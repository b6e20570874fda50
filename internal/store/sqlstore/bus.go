package sqlstore

import (
	"context"
	"maps"
	"slices"

	"github.com/tidewire/tidewire/internal/eventlog"
)

// Append commits control entries, in order.
func (s *Store) Append(ctx context.Context, controls []eventlog.Control) error {
	return s.writeLog(ctx, func(ctx context.Context, w *writer) error { return w.appendControls(ctx, controls) })
}

// Recall answers each request with its latest entries, oldest first.
func (s *Store) Recall(ctx context.Context, requests []eventlog.Recall, most int) ([][]eventlog.Recalled, error) {
	type control struct {
		eventlog.Recalled
		address  []byte
		position int64
	}
	byAddress := map[eventlog.Address][]control{}
	for _, request := range requests {
		byAddress[request.Address] = nil
	}
	err := s.readLog(ctx, func(ctx context.Context, c conn) error {
		// Only the start of each body is read, so that the size of an answer is not up to clients.
		found, err := collectIn(ctx, c, `
			select c.address, c.position, c.kind, c.body, c.anchor, coalesce(a.epoch, 0)
			from (
			  select address, position, kind, substr(body, 1, 16) body, anchor, row_number() over (partition by address order by position desc) n
			  from @log@ where address in @list@) c
			left join @log@ a on a.position = c.anchor where c.n <= ? order by c.position`,
			column(slices.Collect(maps.Keys(byAddress)), func(address eventlog.Address) any { return address[:] }),
			func(c *control) []any {
				return []any{&c.address, &c.position, &c.Kind, &c.Body, &c.Anchor.Position, &c.Anchor.Epoch}
			}, most)
		for _, c := range found {
			address := eventlog.ToAddress(c.address)
			byAddress[address] = append(byAddress[address], c)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	answers := make([][]eventlog.Recalled, len(requests))
	for n, request := range requests {
		for _, c := range byAddress[request.Address] {
			if c.position > request.After {
				answers[n] = append(answers[n], c.Recalled)
			}
		}
	}
	return answers, nil
}
