package backend

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"time"

	"github.com/tidewire/tidewire/test/support/mysql"
	"github.com/tidewire/tidewire/test/support/postgres"
)

// MySQL and MariaDB take the same SQL.
var MySQL, MariaDB = ofFlavor(mysql.MySQL), ofFlavor(mysql.MariaDB)

func ofFlavor(flavor mysql.Flavor) *Backend {
	return &Backend{
		Name: string(flavor),
		Start: func(ctx context.Context, options Options) (Server, error) {
			server, err := mysql.Start(ctx, mysql.Options{Flavor: flavor, Durable: options.Durable})
			return mysqlServer{server}, err
		},
		SolidCable: mysql.SolidCable4, Truncate: `TRUNCATE solid_cable_messages`,
		Prefix: "tidewire_", LongAgo: "1",
		TwoPhase: func(name string) TwoPhase {
			name = "'" + name + "'"
			return TwoPhase{"XA START " + name, []string{"XA END " + name, "XA PREPARE " + name}, "XA COMMIT " + name, "XA ROLLBACK " + name}
		},
		// InnoDB reserves the ids of all the rows as it writes the first.
		InsertSlowly: func(ctx context.Context, conn *sql.Conn, channel string, payloads []string, stall time.Duration) error {
			rows, args := make([]string, len(payloads)), []any{}
			for n, payload := range payloads {
				rows[n], args = `(?, ?, ?, utc_timestamp(6))`, append(args, channel, payload, postgres.ChannelHash(channel))
			}
			rows[1] = fmt.Sprintf(`(?, ?, ? + sleep(%f), utc_timestamp(6))`, stall.Seconds())
			_, err := conn.ExecContext(ctx, insertInto+strings.Join(rows, ", "), args...)
			return err
		},
	}
}

type mysqlServer struct{ *mysql.Server }

func (s mysqlServer) CreateDatabase(ctx context.Context) (*Database, error) {
	db, err := s.Server.CreateDatabase(ctx)
	if err != nil {
		return nil, err
	}
	pool := db.Open()
	return &Database{Pool: pool, LogPool: pool, Addr: db.Addr, MySQL: db, URLAt: func(addr string) string { return db.At(addr).URL() }}, nil
}
