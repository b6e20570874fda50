package store_test

import (
	"fmt"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/config"
	pgstore "github.com/tidewire/tidewire/internal/store/postgres"
	"github.com/tidewire/tidewire/test/support/postgres"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

var versions = []int{15, 18}

// setup is one way to reach a server.
type setup struct {
	server            postgres.Endpoint
	pooled, published bool
}

// onEachSetup declares specs for each version of PostgreSQL, and once more through PgBouncer.
// Those of the oldest version run under a publication of all tables, as change capture makes.
func onEachSetup(subject string, specs func(*setup)) bool {
	for _, version := range versions {
		Describe(fmt.Sprintf("%s, on PostgreSQL %d,", subject, version), Ordered, ContinueOnFailure, func() {
			setup := &setup{published: version == versions[0]}
			BeforeAll(func() {
				if setup.server = Shared.Postgres; setup.server.Version != version {
					setup.server = StartPostgres(postgres.Options{Version: version}).Endpoint
				}
			})
			specs(setup)
		})
	}
	return Describe(subject+", through PgBouncer,", func() {
		setup := &setup{pooled: true}
		BeforeEach(func() { setup.server = Shared.Postgres })
		specs(setup)
	})
}

func (s *setup) empty() *Database {
	GinkgoHelper()
	created := Must(s.server.CreateDatabase(Soon()))
	DeferCleanup(func() error { return created.Drop(Soon()) })
	if s.published {
		publishAllTables(created)
	}
	if s.pooled {
		return ThroughPgBouncer(Connect(created))
	}
	return Connect(created)
}

func publishAllTables(db postgres.Database) {
	GinkgoHelper()
	Expect(db.AsSuperuser().Exec(Soon(), `create publication everything for all tables`)).To(Succeed())
}

// alterRole changes the role of db, for its new sessions.
func alterRole(db *Database, change string) {
	GinkgoHelper()
	Expect(db.AsSuperuser().Exec(Soon(), `alter role `+db.User+` `+change)).To(Succeed())
}

// openStore is a relay's way into db, with no relay around it.
func openStore(db postgres.Database) *pgstore.Store {
	GinkgoHelper()
	store := Must(pgstore.Open(db.URL(), config.Default().Database, 1))
	DeferCleanup(store.Close)
	return store
}

// doctor returns what that command prints.
func doctor(db *Database, settings string) string {
	GinkgoHelper()
	return RunTidewire(relay.Options{DatabaseURL: db.URL(), Config: AllPublic + settings}, "doctor").Stdout
}

// askSince subscribes to chat with history from a time, and returns the payloads and notices up to the end of that history.
func askSince(r *relay.Relay, since time.Time) (received []string) {
	GinkgoHelper()
	cable := DialCable(r.URL, wire.Options{Extended: true})
	defer cable.Close()
	Expect(cable.Send(wire.Command{Command: "subscribe", Identifier: wire.Public("chat"), History: &wire.History{Since: since.Unix()}})).To(Succeed())
	for {
		switch frame := Next(cable.Frames); frame.Type {
		case "":
			received = append(received, string(frame.Message))
		case "confirm_history":
			return received
		case "reject_history", "disconnect":
			return append(received, frame.Type)
		}
	}
}

// nextSecond waits for the next whole second, since clients give times in seconds.
func nextSecond() time.Time {
	next := time.Now().Truncate(time.Second).Add(time.Second)
	time.Sleep(time.Until(next))
	return next
}

func (s *setup) migrated() *Database {
	GinkgoHelper()
	return install(s.empty())
}

// install migrates without starting a process.
func install(db *Database) *Database {
	GinkgoHelper()
	store := Must(pgstore.Open(db.URL(), config.Default().Database, 1))
	defer store.Close()
	Must(store.Migrate(Soon(), config.Default()))
	return db
}

// ownServer is a migrated database on a server that the spec may break.
func ownServer(options postgres.Options) (*postgres.Server, *Database) {
	GinkgoHelper()
	server := StartPostgres(options)
	return server, install(Connect(Must(server.CreateDatabase(Soon()))))
}

// advance does what a relay does, with no lateCommitWindow, until all that is visible is in the log.
func advance(on postgres.Querier) {
	GinkgoHelper()
	for Scalar[bool](on, `select more from tidewire.advance('0', 10000)`) {
	}
}

// prove advances often enough to put every gap through the proof.
func prove(on postgres.Querier) {
	GinkgoHelper()
	for range 4 {
		advance(on)
	}
}

// ids lists the rows in the log, in its order.
func ids(on postgres.Querier) []int64 {
	GinkgoHelper()
	return Scalar[[]int64](on, `select array(select message_id from tidewire.log
		where message_id is not null and position > (select position from tidewire.origin) order by position)`)
}

// openGaps counts gaps, hot and parked.
func openGaps(on postgres.Querier) int {
	GinkgoHelper()
	return Scalar[int](on, `select (tidewire.observe('1 day', '1s') ->> 'openGaps')::integer`)
}

// fill inserts the ledger's messages from one number to another, in one statement.
func fill(on postgres.Querier, channel string, from, to int) {
	GinkgoHelper()
	Scalar[int](on, `with inserted as (
		insert into solid_cable_messages (channel, payload, channel_hash, created_at)
		select $1, convert_to('{"n":' || n || '}', 'UTF8'), $2, now() at time zone 'UTC' from generate_series($3::integer, $4) n
		returning 1) select count(*) from inserted`, []byte(channel), postgres.ChannelHash(channel), from, to)
}

func countRows(on postgres.Querier, table string) func() int {
	return func() int { return Scalar[int](on, `select count(*) from `+table) }
}

// expectWaiting waits until a number of the database's sessions are blocked by a lock.
func expectWaiting(db *Database, sessions int) {
	GinkgoHelper()
	Eventually(countRows(db.Pool, `pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'`)).
		Should(BeNumerically(">=", sessions))
}
