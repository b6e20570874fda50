package postgres

import (
	"context"
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tidewire/tidewire/internal/eventlog"
)

// lease is the watcher's promise to announce each new head until a certain time.
type lease struct {
	ends time.Time
	// frequent is true if the watcher looks at least as often as this relay would poll.
	frequent bool
}

func (l *lease) holds() bool { return l != nil && l.frequent && time.Now().Before(l.ends) }

// listener hears the watcher on the connection that polls, so a notice cannot be lost while polls still work.
type listener struct {
	conn *pgx.Conn
	// head is the last one announced, until a poll has acted on it.
	head *eventlog.Cursor
	// idleSince is when the connection was last read for notices.
	idleSince time.Time
}

// noticeChannel fits PostgreSQL's limit on names, whatever the schema's.
func (s *Store) noticeChannel() string {
	return fmt.Sprintf("tidewire_%.8x", sha256.Sum256([]byte(s.names.Schema)))
}

// Await returns when ctx ends, or sooner with a notice from the watcher. It must be called between any two polls.
func (s *Store) Await(ctx context.Context, pollingInterval time.Duration) {
	defer func() { s.listener.idleSince = time.Now() }()
	if conn := s.listeningConn(); conn != nil {
		defer conn.Release()
		s.readNotices(ctx, conn.Conn(), pollingInterval)
		return
	}
	s.lease.Store(nil)
	<-ctx.Done()
}

// listeningConn takes the connection that polls, unless it cannot listen, or other work needs it between polls.
func (s *Store) listeningConn() *pgxpool.Conn {
	conn, l := takeIdle(s.pool()), &s.listener
	if conn == nil {
		return nil
	}
	if conn.Conn() != l.conn {
		s.listen(conn)
		*l = listener{conn: conn.Conn(), idleSince: time.Now()}
		s.lease.Store(nil)
	}
	if !hasOwnSession(conn) || s.sharing.active() {
		conn.Release()
		return nil
	}
	s.lease.CompareAndSwap(nil, &lease{})
	return conn
}

const ownSessionKey = "own session"

// listen starts listening, unless a pooler is in between, which would give the session's notices to other clients.
func (s *Store) listen(conn *pgxpool.Conn) {
	ctx, cancel := context.WithTimeout(context.Background(), connectTimeout)
	defer cancel()
	// A pooler makes up the process id that it tells its clients.
	var pid uint32
	if wire := conn.Conn().PgConn(); conn.QueryRow(ctx, `select pg_backend_pid()`).Scan(&pid) == nil && pid == wire.PID() {
		_, err := conn.Exec(ctx, "listen "+s.noticeChannel()+"; set default_transaction_isolation = 'read committed'")
		wire.CustomData()[ownSessionKey] = err == nil
	}
}

// hasOwnSession is true of a connection on which listen has succeeded.
func hasOwnSession(conn *pgxpool.Conn) bool {
	return conn.Conn().PgConn().CustomData()[ownSessionKey] == true
}

// readNotices waits for one notice, and takes any others that came with the last poll's answer.
func (s *Store) readNotices(ctx context.Context, conn *pgx.Conn, pollingInterval time.Duration) {
	ctx, stopWaiting := context.WithCancel(ctx)
	defer stopWaiting()
	// A notice may have lain unread for this long, and its lease is that much shorter.
	unread := time.Since(s.listener.idleSince)
	for {
		notice, _ := conn.WaitForNotification(ctx)
		if notice == nil {
			break
		}
		var head eventlog.Cursor
		var secondsLeft, secondsApart float64
		if _, err := fmt.Sscan(notice.Payload, &head.Position, &head.Epoch, &secondsLeft, &secondsApart); err == nil {
			left := min(time.Duration(secondsLeft*float64(time.Second)), longestLease)
			s.lease.Store(&lease{ends: time.Now().Add(left - unread), frequent: secondsApart <= pollingInterval.Seconds()})
			s.listener.head = &head
			stopWaiting()
		}
	}
	if conn.IsClosed() {
		s.lease.Store(nil)
	}
}
