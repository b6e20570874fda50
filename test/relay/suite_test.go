// Package relay_test runs real relay processes against a real PostgreSQL.
//
//	db := newDatabase()
//	r := startRelay(db, relay.Options{Config: allPublic})
//	cable := subscribeCable(r.URL, wire.Options{}, wire.Public("chat"))
//	insert(db.Pool, "chat", `"hello"`)
//	Expect(next(cable.Frames).Message).To(MatchJSON(`"hello"`))
//
// Everything that a helper starts ends with the spec. A race or a panic in a relay fails it.
package relay_test

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/test/support/postgres"
	"github.com/tidewire/tidewire/test/support/proxy"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

const (
	// patience bounds each wait. It is long because no spec asserts speed.
	patience  = time.Minute
	allPublic = "auth: {publicChannels: ['*']}\n"
)

// shared is set up once, for all parallel processes.
var shared struct {
	Postgres postgres.Endpoint
	Binary   relay.Binary
}

func TestRelay(t *testing.T) {
	RegisterFailHandler(Fail)
	SetDefaultEventuallyTimeout(patience)
	SetDefaultEventuallyPollingInterval(20 * time.Millisecond)
	SetDefaultConsistentlyDuration(500 * time.Millisecond)
	RunSpecs(t, "Relay")
}

var _ = SynchronizedBeforeSuite(func(ctx context.Context) []byte {
	shared.Binary = Must(relay.Build(ctx, relay.WithRaceDetector))
	shared.Postgres = startPostgres(postgres.Options{}).Endpoint
	return Must(json.Marshal(shared))
}, func(encoded []byte) {
	Expect(json.Unmarshal(encoded, &shared)).To(Succeed())
})

// soon is a context for one step.
func soon() context.Context { return Within(patience) }

// next receives without polling, and fails if the channel closes or stays empty.
func next[T any](items <-chan T) (item T) {
	GinkgoHelper()
	select {
	case received, open := <-items:
		Expect(open).To(BeTrue(), "the connection ended")
		return received
	case <-time.After(patience):
		Fail("nothing arrived")
		return item
	}
}

// database is a way into a database, with a pool of connections that take that way.
type database struct {
	postgres.Database
	Pool *pgxpool.Pool
}

// newDatabase is a migrated database on the shared server.
func newDatabase() *database {
	GinkgoHelper()
	db := emptyDatabase()
	migrate(db, relay.Options{})
	return db
}

// emptyDatabase is a database on the shared server that has no tables yet.
func emptyDatabase() *database {
	GinkgoHelper()
	db := Must(shared.Postgres.CreateDatabase(soon()))
	DeferCleanup(func() error { return db.Drop(soon()) })
	return connect(db)
}

// startPostgres gives a spec a server of its own, to restart or to break:
//
//	db := connect(Must(server.CreateDatabase(soon())))
func startPostgres(options postgres.Options) *postgres.Server {
	GinkgoHelper()
	server := Must(postgres.Start(soon(), options))
	DeferCleanup(server.Close)
	return server
}

// connect opens a pool, as in connect(db.At(proxy.Addr)) or connect(db.AsSuperuser()).
func connect(db postgres.Database) *database {
	GinkgoHelper()
	pool := Must(pgxpool.New(context.Background(),
		db.URL()+"&pool_max_conns=32&default_query_exec_mode=cache_describe"))
	DeferCleanup(pool.Close)
	return &database{Database: db, Pool: pool}
}

// throughPgBouncer is db behind PgBouncer in transaction mode.
func throughPgBouncer(db *database) *database {
	GinkgoHelper()
	bouncer := Must(postgres.StartPgBouncer(soon(), db.Database))
	DeferCleanup(bouncer.Close)
	return connect(bouncer.Database)
}

func (db *database) exec(sql string, args ...any) {
	GinkgoHelper()
	Must(db.Pool.Exec(soon(), sql, args...))
}

// begin opens a transaction, which is rolled back if the spec leaves it open.
func (db *database) begin() pgx.Tx {
	GinkgoHelper()
	tx := Must(db.Pool.Begin(soon()))
	DeferCleanup(func() { _ = tx.Rollback(soon()) })
	return tx
}

// scalar is the one value that a query returns.
func scalar[T any](on postgres.Querier, sql string, args ...any) (value T) {
	GinkgoHelper()
	Expect(on.QueryRow(soon(), sql, args...).Scan(&value)).To(Succeed())
	return value
}

// insert broadcasts as Solid Cable does, on a pool or a transaction, and returns the row's id.
func insert(on postgres.Querier, channel, payload string) int64 {
	GinkgoHelper()
	return Must(postgres.Insert(soon(), on, channel, payload))
}

// against points options at db, unless they have a URL of their own.
func against(db *database, options relay.Options) relay.Options {
	if os.Getenv("TIDEWIRE_TEST_PGBOUNCER") != "" && options.DatabaseURL == "" && db.Addr == shared.Postgres.Addr {
		db = throughPgBouncer(db)
	}
	options.DatabaseURL = cmp.Or(options.DatabaseURL, db.URL())
	return options
}

func migrate(db *database, options relay.Options) {
	GinkgoHelper()
	Expect(shared.Binary.Migrate(soon(), against(db, options))).To(Succeed())
}

// runTidewire runs a command to its end, whatever its exit code.
func runTidewire(options relay.Options, args ...string) relay.Result {
	GinkgoHelper()
	return Must(shared.Binary.Run(soon(), options, args...))
}

// startTidewire runs a command in the background.
func startTidewire(options relay.Options, args ...string) *relay.Command {
	GinkgoHelper()
	command := Must(shared.Binary.Start(options, args...))
	DeferCleanup(command.Close)
	return command
}

// launchRelay returns a relay that listens but may never be ready. A failed spec shows its log.
func launchRelay(options relay.Options) *relay.Relay {
	GinkgoHelper()
	r := Must(shared.Binary.Serve(soon(), options))
	DeferCleanup(func() error {
		err := r.Close()
		if CurrentSpecReport().Failed() {
			logs := r.Logs()
			GinkgoWriter.Printf("The log of relay %s ends:\n%s\n", r.Addr, logs[max(0, len(logs)-8<<10):])
		}
		return err
	})
	return r
}

// startRelay returns a ready relay.
func startRelay(db *database, options relay.Options) *relay.Relay {
	GinkgoHelper()
	return startRelays(1, db, options)[0]
}

func startRelays(count int, db *database, options relay.Options) []*relay.Relay {
	GinkgoHelper()
	relays := make([]*relay.Relay, count)
	for i := range relays {
		relays[i] = launchRelay(against(db, options))
	}
	for _, r := range relays {
		Expect(r.WaitReady(soon())).To(Succeed())
	}
	return relays
}

// startProxy forwards to each host:port in turn.
func startProxy(targets ...string) *proxy.Proxy {
	GinkgoHelper()
	p := Must(proxy.Start(targets...))
	DeferCleanup(p.Close)
	return p
}

// dialCable returns a connection from which nothing has been taken.
func dialCable(url string, options wire.Options) *wire.Cable {
	GinkgoHelper()
	cable := Must(wire.DialCable(soon(), url, options))
	DeferCleanup(cable.Close)
	return cable
}

// subscribeCable returns a connection past its welcome and the confirmation of each identifier.
func subscribeCable(url string, options wire.Options, identifiers ...string) *wire.Cable {
	GinkgoHelper()
	cable := dialCable(url, options)
	Expect(next(cable.Frames)).To(HaveField("Type", "welcome"))
	for _, identifier := range identifiers {
		Expect(cable.Subscribe(identifier)).To(Succeed())
		Expect(next(cable.Frames)).To(And(HaveField("Type", "confirm_subscription"), HaveField("Identifier", identifier)))
	}
	return cable
}

// openStream returns a Transmit stream that is subscribed to each channel.
func openStream(url string, options wire.Options, channels ...string) *wire.Stream {
	GinkgoHelper()
	stream := Must(wire.OpenStream(soon(), url, options))
	DeferCleanup(stream.Close)
	for _, channel := range channels {
		Expect(stream.Subscribe(soon(), url, channel)).To(Equal(http.StatusNoContent))
	}
	return stream
}

// startSubscriber returns a confirmed client that reconnects and resumes by itself.
func startSubscriber(subscription wire.Subscription) *wire.Subscriber {
	GinkgoHelper()
	subscriber := Must(wire.Subscribe(soon(), subscription))
	DeferCleanup(subscriber.Close)
	return subscriber
}
