package systems

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"time"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/test/bench/load"
	"github.com/tidewire/tidewire/test/support/postgres"
	"github.com/tidewire/tidewire/test/support/proxy"
	"github.com/tidewire/tidewire/test/support/relay"
)

// Tidewire's zero value is one relay on an empty database, with default settings and public channels.
type Tidewire struct {
	Relays int
	// Retention, if set, replaces the default.
	Retention time.Duration
	// App has channels run in a stand-in for Rails, over RPC.
	App bool
	// Watch has the app told when any channel becomes occupied or empty.
	Watch bool
	// Provider requires a token from a stand-in for an identity provider.
	Provider bool
	// Rows are in the table and the log from the start.
	Rows int
	// RoundTrip, if set, is how long the relays' packets take to the database and back.
	RoundTrip time.Duration
	// Binary, if set, replaces the checkout's own build.
	Binary relay.Binary
}

func (Tidewire) Name() string        { return "tidewire" }
func (Tidewire) Available(*Lab) bool { return true }

func (t Tidewire) start(ctx context.Context, lab *Lab, s *Server) error {
	db, err := t.database(ctx, lab, s)
	if err != nil {
		return err
	}
	options := relay.Options{
		DatabaseURL: db.URL(), Config: `auth: {publicChannels: ["*"], presenceChannels: ["*"]}`,
		Env: map[string]string{config.PublishKeyVar: publishKey},
	}
	binary := cmp.Or(t.Binary, lab.Relay)
	if err := binary.Migrate(ctx, options); err != nil {
		return err
	}
	if t.Retention > 0 {
		options.Config += fmt.Sprintf("\ntuning: {retention: %s}", t.Retention)
	}
	if t.App {
		options.Config += fmt.Sprintf("\nrails: {rpcURL: %q, rpcChannels: [%s]}", s.serveApp(), AppChannel)
		options.Env[config.RPCKeyVar] = publishKey
	}
	if t.Watch {
		options.Config += "\nwatch: {channels: ['*']}"
	}
	var token string
	if t.Provider {
		if token, err = s.serveProvider(options.Env); err != nil {
			return err
		}
	}
	if t.RoundTrip > 0 {
		far, err := proxy.Start(db.Addr)
		if err != nil {
			return err
		}
		s.closers = append(s.closers, func() error {
			far.Close()
			return nil
		})
		far.Delay(t.RoundTrip / 2)
		options.DatabaseURL = db.At(far.Addr).URL()
	}
	options.Profiling = lab.Profiling

	var addrs []string
	for range max(1, t.Relays) {
		r, err := binary.Serve(ctx, options)
		if err != nil {
			return err
		}
		s.Relays, s.Processes, s.closers = append(s.Relays, r), append(s.Processes, r.Process), append(s.closers, r.Close)
		addrs = append(addrs, r.Addr)
	}
	for _, r := range s.Relays {
		if err := r.WaitReady(ctx); err != nil {
			return err
		}
	}
	s.WebSocket, s.SSE, s.PublishHTTP = cableAt(addrs...), transmitAt(addrs), broadcastTo(addrs[0])
	s.Events, s.WithToken = eventsAt(addrs), cableWithToken(addrs[0], token)
	if err := s.publishBySQL(ctx, db, `SELECT tidewire.publish($1, $2)`); err != nil {
		return err
	}
	return t.fill(ctx, lab, s, db)
}

func (t Tidewire) database(ctx context.Context, lab *Lab, s *Server) (postgres.Database, error) {
	if db, ok := lab.filled[t.Rows]; ok {
		return db, nil
	}
	if t.Rows > 0 {
		return lab.Postgres.CreateDatabase(ctx)
	}
	return s.createDatabase(ctx, lab)
}

// fill adds the rows, waits until the relay has logged them, and leaves PostgreSQL nothing to tidy.
func (t Tidewire) fill(ctx context.Context, lab *Lab, s *Server, db postgres.Database) error {
	if _, done := lab.filled[t.Rows]; done || t.Rows == 0 {
		return nil
	}
	const step = 250_000
	for left := t.Rows; left > 0; left -= step {
		if _, err := s.Pool.Exec(ctx, `INSERT INTO solid_cable_messages (channel, payload, channel_hash, created_at)
			SELECT 'old', '{}', $1, now() FROM generate_series(1, $2::integer)`, postgres.ChannelHash("old"), min(left, step)); err != nil {
			return err
		}
	}
	if err := s.Relays[0].Until(ctx, "the rows to be logged", func() bool {
		report, err := s.Relays[0].Status()
		return err == nil && report.Position >= int64(t.Rows)
	}); err != nil {
		return err
	}
	if lab.filled == nil {
		lab.filled = map[int]postgres.Database{}
	}
	lab.filled[t.Rows] = db
	return db.AsSuperuser().Exec(ctx, "VACUUM ANALYZE", "CHECKPOINT")
}

// transmitAt opens a member's stream on one relay and subscribes through the next.
func transmitAt(addrs []string) Dialect {
	header := http.Header{"Content-Type": {"application/json"}}
	return func(member int, channel string) load.Handshake {
		uid, addr, next := rand.Text(), addrs[member%len(addrs)], addrs[(member+1)%len(addrs)]
		return load.Handshake{
			Addr:  addr,
			Steps: []load.Step{{Send: load.OpenEvents(addr, "/__transmit/events?uid="+uid), Await: ":ok"}},
			Then: func(ctx context.Context) error {
				return post(ctx, "http://"+next+"/__transmit/subscribe", header, map[string]string{"uid": uid, "channel": channel})
			},
		}
	}
}
