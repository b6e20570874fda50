package relay_test

import (
	"fmt"
	"slices"
	"sync"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/config"
	pool "github.com/tidewire/tidewire/internal/postgres"
	"github.com/tidewire/tidewire/internal/schema"
	"github.com/tidewire/tidewire/test/support/postgres"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

var logVersions = []int{15, 18}

// logSetup is one way to reach a server.
type logSetup struct {
	server postgres.Endpoint
	pooled bool
}

// logOnEachSetup declares specs for each version of PostgreSQL, and once more through PgBouncer.
func logOnEachSetup(subject string, specs func(*logSetup)) bool {
	for _, version := range logVersions {
		Describe(fmt.Sprintf("%s, on PostgreSQL %d,", subject, version), Ordered, ContinueOnFailure, func() {
			setup := &logSetup{}
			BeforeAll(func() {
				if setup.server = shared.Postgres; setup.server.Version != version {
					setup.server = startPostgres(postgres.Options{Version: version}).Endpoint
				}
			})
			specs(setup)
		})
	}
	return Describe(subject+", through PgBouncer,", func() {
		setup := &logSetup{pooled: true}
		BeforeEach(func() { setup.server = shared.Postgres })
		specs(setup)
	})
}

func (s *logSetup) empty() *database {
	GinkgoHelper()
	created := Must(s.server.CreateDatabase(soon()))
	DeferCleanup(func() error { return created.Drop(soon()) })
	if s.pooled {
		return throughPgBouncer(connect(created))
	}
	return connect(created)
}

func (s *logSetup) migrated() *database {
	GinkgoHelper()
	return logInstall(s.empty())
}

// logInstall migrates without starting a process.
func logInstall(db *database) *database {
	GinkgoHelper()
	connection := Must(pool.Open(db.URL(), 1))
	defer connection.Close()
	Must(schema.Migrate(soon(), connection, config.Default()))
	return db
}

// logOwnServer is a migrated database on a server that the spec may break.
func logOwnServer(options postgres.Options) (*postgres.Server, *database) {
	GinkgoHelper()
	server := startPostgres(options)
	return server, logInstall(connect(Must(server.CreateDatabase(soon()))))
}

// logAdvance does what a relay does, with no lateCommitWindow, until all that is visible is in the log.
func logAdvance(on postgres.Querier) {
	GinkgoHelper()
	for scalar[bool](on, `select more from tidewire.advance('0', 10000)`) {
	}
}

// logProve advances often enough to put every gap through the proof.
func logProve(on postgres.Querier) {
	GinkgoHelper()
	for range 4 {
		logAdvance(on)
	}
}

// logIDs lists the rows in the log, in its order.
func logIDs(on postgres.Querier) []int64 {
	GinkgoHelper()
	return scalar[[]int64](on, `select array(select message_id from tidewire.log
		where message_id is not null and position > (select position from tidewire.origin) order by position)`)
}

// logOpenGaps counts gaps, hot and parked.
func logOpenGaps(on postgres.Querier) int {
	GinkgoHelper()
	return scalar[int](on, `select (tidewire.observe('1 day', '1s') ->> 'openGaps')::integer`)
}

// logFill inserts the ledger's messages from one number to another, in one statement.
func logFill(on postgres.Querier, channel string, from, to int) {
	GinkgoHelper()
	scalar[int](on, `with inserted as (
		insert into solid_cable_messages (channel, payload, channel_hash, created_at)
		select $1, convert_to('{"n":' || n || '}', 'UTF8'), $2, now() at time zone 'UTC' from generate_series($3::integer, $4) n
		returning 1) select count(*) from inserted`, []byte(channel), postgres.ChannelHash(channel), from, to)
}

func logRows(on postgres.Querier, table string) func() int {
	return func() int { return scalar[int](on, `select count(*) from `+table) }
}

// logReader is a subscriber that keeps what it is sent.
type logReader struct {
	*wire.Subscriber
	mu       sync.Mutex
	payloads []string
}

func logSubscribe(protocol wire.Protocol, url, channel string) *logReader {
	GinkgoHelper()
	if protocol != wire.Transmit {
		channel = wire.Public(channel)
	}
	reader := &logReader{}
	reader.Subscriber = startSubscriber(wire.Subscription{
		Protocol: protocol, URL: url, Channels: []string{channel}, RetryDelay: 50 * time.Millisecond,
		OnMessage: func(_ string, payload []byte) {
			reader.mu.Lock()
			defer reader.mu.Unlock()
			reader.payloads = append(reader.payloads, string(payload))
		},
	})
	return reader
}

func (r *logReader) Payloads() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.payloads)
}

// expect waits until exactly these have arrived.
func (r *logReader) expect(payloads ...string) {
	GinkgoHelper()
	Eventually(r.Payloads).Should(Equal(payloads))
}

// logWaiting waits until a number of the database's sessions are blocked by a lock.
func logWaiting(db *database, sessions int) {
	GinkgoHelper()
	Eventually(logRows(db.Pool, `pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'`)).
		Should(BeNumerically(">=", sessions))
}
