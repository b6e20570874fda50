package systems

import (
	"context"
	"errors"
	"strings"

	"github.com/tidewire/tidewire/test/bench/load"
	"github.com/tidewire/tidewire/test/support/backend"
	"github.com/tidewire/tidewire/test/support/relay"
)

// OnStore is one relay on any kind of database, with default settings. Its publishers INSERT as Solid Cable does.
type OnStore struct {
	Kind *backend.Backend
	// NoRelay leaves only Solid Cable's table.
	NoRelay bool
	// Rows are in the table and the log from the start. With Gaps, which takes MySQL, each follows an id that was skipped an hour ago.
	Rows int
	Gaps bool
}

func (o OnStore) Name() string {
	if o.NoRelay {
		return strings.ToLower(o.Kind.Name) + "-no-relay"
	}
	return strings.ToLower(o.Kind.Name)
}

func (OnStore) Available(*Lab) bool { return true }

// stores are the servers that OnStore has started, and the databases that it has filled.
type stores struct {
	servers map[*backend.Backend]backend.Server
	filled  map[OnStore]*backend.Database
}

// CloseStores ends the servers that OnStore has started.
func (l *Lab) CloseStores() (err error) {
	for _, db := range l.stores.filled {
		err = errors.Join(err, db.Close())
	}
	for _, server := range l.stores.servers {
		err = errors.Join(err, server.Close())
	}
	l.stores = stores{}
	return err
}

func (s *stores) server(ctx context.Context, kind *backend.Backend) (backend.Server, error) {
	if s.servers == nil {
		s.servers, s.filled = map[*backend.Backend]backend.Server{}, map[OnStore]*backend.Database{}
	}
	if s.servers[kind] == nil {
		server, err := kind.Start(ctx, backend.Options{Durable: true})
		if err != nil {
			return nil, err
		}
		s.servers[kind] = server
	}
	return s.servers[kind], nil
}

func (o OnStore) start(ctx context.Context, lab *Lab, s *Server) error {
	server, err := lab.stores.server(ctx, o.Kind)
	if err != nil {
		return err
	}
	db, filled := lab.stores.filled[o]
	if !filled {
		if db, err = server.CreateDatabase(ctx); err != nil {
			return err
		}
		if o.Rows > 0 {
			lab.stores.filled[o] = db
		} else {
			s.closers = append(s.closers, db.Close)
		}
		if err := db.Exec(ctx, o.Kind.SolidCable); err != nil {
			return err
		}
	}
	s.Database, s.DatabasePID = db.Pool, server.PID()
	s.Publish = func(ctx context.Context, messages []load.Message) error { return o.Insert(ctx, db.Pool, messages) }
	if o.NoRelay {
		return nil
	}

	options := relay.Options{DatabaseURL: db.URL(), Config: `auth: {publicChannels: ["*"]}`, Profiling: lab.Profiling}
	if err := lab.Relay.Migrate(ctx, options); err != nil {
		return err
	}
	r, err := lab.Relay.Serve(ctx, options)
	if err != nil {
		return err
	}
	s.Relays, s.Processes, s.closers = append(s.Relays, r), append(s.Processes, r.Process), append(s.closers, r.Close)
	s.WebSocket = cableAt(r.Addr)
	if err := r.WaitReady(ctx); err != nil || filled || o.Rows == 0 {
		return err
	}
	return o.fill(ctx, db, r)
}

// Insert writes messages of one channel in one statement.
func (o OnStore) Insert(ctx context.Context, on backend.Execer, messages []load.Message) error {
	payloads := make([]string, len(messages))
	for n, message := range messages {
		payloads[n] = message.Payload
	}
	return o.Kind.Insert(ctx, on, messages[0].Channel, payloads...)
}

// fill adds the rows, and waits until the relay has logged them and parked their gaps.
func (o OnStore) fill(ctx context.Context, db *backend.Database, r *relay.Relay) error {
	conn, err := db.Pool.Conn(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	exec := func(statement string, args ...any) {
		if err == nil {
			_, err = conn.ExecContext(ctx, statement, args...)
		}
	}
	err = o.Kind.Insert(ctx, conn, "old", "{}")
	if o.Gaps {
		exec(`SET auto_increment_increment = 2`)
	}
	for rows := 1; rows < o.Rows; rows *= 2 {
		exec(`INSERT INTO solid_cable_messages (channel, payload, channel_hash, created_at)
			SELECT channel, payload, channel_hash, created_at FROM solid_cable_messages LIMIT ?`, o.Rows-rows)
	}
	if err == nil {
		err = r.Until(ctx, "the rows to be logged", func() bool {
			report, err := r.Status()
			return err == nil && report.Position > int64(o.Rows) && report.Log.Head > int64(o.Rows) && report.Log.OpenGaps == 0
		})
	}
	if o.Gaps {
		exec(`SET auto_increment_increment = 1`)
		// Gaps that are an hour old each come due once in the next hour. A new revision voids a search that has read them already.
		exec(`BEGIN`)
		exec(`UPDATE tidewire_head SET revision = 1`)
		exec(`UPDATE tidewire_parked SET parked_at = parked_at - 3600, due_at = unix_timestamp() + crc32(first_id) % 3600`)
		exec(`COMMIT`)
	}
	return err
}
