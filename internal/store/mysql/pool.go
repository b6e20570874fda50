package mysql

import (
	"cmp"
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	"fmt"
	"sync/atomic"
	"time"

	driver "github.com/go-sql-driver/mysql"

	"github.com/tidewire/tidewire/internal/store/sqlstore"
)

// sessionSettings leave nothing that matters to the server's defaults. READ COMMITTED takes no gap locks, which
// would make publishers wait. The network timeouts end a session whose relay has frozen inside a statement.
// Only MySQL reads the first comment, and only MariaDB the second: both turn off a cache.
const sessionSettings = `
	set session transaction isolation level read committed;
	set autocommit = 1, completion_type = 0, time_zone = '+00:00', sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION',
	  sql_safe_updates = 0, sql_select_limit = 18446744073709551615,
	  lock_wait_timeout = 4, innodb_lock_wait_timeout = 4, net_read_timeout = 3, net_write_timeout = 3
	  /*!80003 , information_schema_stats_expiry = 0 */ /*M! , query_cache_type = 0 */`

// A frozen relay can keep a transaction's locks for idleSeconds, which leaves a busy one time to encode large payloads.
// The log's lock holds up every relay, so it is taken away before the others have stopped waiting for it.
const idleSeconds, logIdleSeconds = 10, 2

// connector makes connections to the server that a URL names, if that server will do.
type connector struct{ url string }

func (connector) Driver() sqldriver.Driver { return driver.MySQLDriver{} }

// Connect parses the URL each time, because the certificates that it names may have been renewed.
func (c connector) Connect(ctx context.Context) (sqldriver.Conn, error) {
	settings, err := parseURL(c.url)
	if err != nil {
		return nil, err
	}
	// With interpolation, a statement takes one round trip. A packet limit of 0 stands for the server's.
	settings.InterpolateParams, settings.MultiStatements, settings.MaxAllowedPacket, settings.Logger = true, true, 0, &driver.NopLogger{}
	if err := settings.Apply(driver.Charset("utf8mb4", "utf8mb4_bin")); err != nil {
		return nil, err
	}
	plain, err := driver.NewConnector(settings)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	conn, err := plain.Connect(ctx)
	if err != nil {
		return nil, explainConnecting(err)
	}
	// The check needs these settings, and explains better why a server does not take them.
	_, err = conn.(sqldriver.ExecerContext).ExecContext(ctx, sessionSettings, nil)
	if err = cmp.Or(checkServer(ctx, conn.(sqldriver.QueryerContext)), err); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

// pool is the one database, which holds both the messages and the log.
type pool struct {
	*sql.DB
	size int
	// clockAhead is how far the server's clock was ahead of this one when the last transaction began.
	clockAhead atomic.Int64
}

func newPool(url string, size int) *pool {
	p := &pool{DB: sql.OpenDB(connector{url}), size: size}
	p.SetMaxOpenConns(size)
	p.SetMaxIdleConns(size)
	p.SetConnMaxIdleTime(time.Minute)
	return p
}

func (p *pool) closeIdle() {
	p.SetMaxIdleConns(0)
	p.SetMaxIdleConns(p.size)
}

// lender is the pool as an sqlstore.Database.
type lender struct {
	*pool
	idleSeconds int
}

func (l lender) Read(_ context.Context, work func(sqlstore.Querier) error) error { return work(l.DB) }

func (l lender) Write(ctx context.Context, work func(sqlstore.Querier) error) error {
	return l.transact(ctx, "read committed", l.idleSeconds, work)
}

// transact has the server end the session if the transaction is left idle.
func (p *pool) transact(ctx context.Context, isolation string, idleSeconds int, work func(sqlstore.Querier) error) error {
	conn, err := p.Conn(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()

	err = p.readClock(ctx, conn, fmt.Sprintf(`set wait_timeout = %d; set transaction isolation level %s; begin;`, idleSeconds, isolation))
	if err == nil {
		err = work(conn)
	}
	if err == nil {
		_, err = conn.ExecContext(ctx, `commit; set wait_timeout = default`)
	}
	if err != nil {
		// Dropping the connection rolls back even once ctx has ended, and leaves no setting behind for the next caller.
		_ = conn.Raw(func(any) error { return sqldriver.ErrBadConn })
	}
	return err
}

// readClock sends some statements, and asks for the time in the same round trip, whose length is no part of the difference.
func (p *pool) readClock(ctx context.Context, conn sqlstore.Querier, statements string) error {
	var micros int64
	asked := time.Now()
	if err := conn.QueryRowContext(ctx, statements+` select `+microseconds("utc_timestamp(6)")).Scan(&micros); err != nil {
		return err
	}
	now := time.UnixMicro(micros)
	p.clockAhead.Store(int64(max(time.Until(now), 0) + min(now.Sub(asked), 0)))
	return nil
}

// microseconds is SQL for a time in UTC as microseconds since 1970.
func microseconds(time string) string {
	return `timestampdiff(microsecond, '1970-01-01', ` + time + `)`
}
