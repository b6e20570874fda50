package backend

import (
	"context"
	"database/sql"
	"fmt"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib" // It registers the driver pgx.

	"github.com/tidewire/tidewire/test/support/postgres"
)

// PostgreSQL has the default version of package postgres.
var PostgreSQL = &Backend{
	Name: "PostgreSQL",
	Start: func(ctx context.Context, options Options) (Server, error) {
		server, err := postgres.Start(ctx, postgres.Options{Durable: options.Durable})
		return postgresServer{server}, err
	},
	Parameter:  func(n int) string { return fmt.Sprint("$", n) },
	SolidCable: postgres.SolidCable4, Truncate: `TRUNCATE solid_cable_messages RESTART IDENTITY`,
	Prefix: "tidewire.", LongAgo: `'2001-01-01'`,
	TwoPhase: func(name string) TwoPhase {
		name = "'" + name + "'"
		return TwoPhase{"BEGIN", []string{"PREPARE TRANSACTION " + name}, "COMMIT PREPARED " + name, "ROLLBACK PREPARED " + name}
	},
	InsertSlowly: func(ctx context.Context, conn *sql.Conn, channel string, payloads []string, stall time.Duration) error {
		_, err := conn.ExecContext(ctx, `INSERT INTO solid_cable_messages (channel, payload, channel_hash, created_at)
			SELECT $1, convert_to(payload || pg_sleep(CASE n WHEN 2 THEN $4::float8 ELSE 0 END)::text, 'UTF8'), $2, now() AT TIME ZONE 'UTC'
			FROM unnest($3::text[]) WITH ORDINALITY batch (payload, n)`, []byte(channel), postgres.ChannelHash(channel), payloads, stall.Seconds())
		return err
	},
}

type postgresServer struct{ *postgres.Server }

func (s postgresServer) CreateDatabase(ctx context.Context) (*Database, error) {
	db, err := s.Server.CreateDatabase(ctx)
	if err != nil {
		return nil, err
	}
	pool, err := sql.Open("pgx", db.URL())
	if err != nil {
		return nil, err
	}
	pool.SetMaxIdleConns(32)
	return &Database{Pool: pool, LogPool: pool, Addr: db.Addr, URLAt: func(addr string) string { return db.At(addr).URL() }}, nil
}
