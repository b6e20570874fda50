// Package relayspec has the steps that the suites in test/relay share. They run real relay processes
// Against a real PostgreSQL. It is meant to be dot-imported, like Gomega.
//
//	db := NewDatabase()
//	r := StartRelay(db, relay.Options{Config: AllPublic})
//	cable := SubscribeCable(r.URL, wire.Options{}, wire.Public("chat"))
//	Insert(db.Pool, "chat", `"hello"`)
//	Expect(Next(cable.Frames).Message).To(MatchJSON(`"hello"`))
//
// Everything that a step starts ends with the spec. A race or a panic in a relay fails it.
package relayspec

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
	// Patience bounds each wait. It is long because no spec asserts speed.
	Patience  = time.Minute
	AllPublic = "auth: {publicChannels: ['*']}\n"
)

// Shared is set up once, for all parallel processes.
var Shared struct {
	Postgres postgres.Endpoint
	Binary   relay.Binary
}

// RunRelaySpecs runs a package's specs, after building the relay and starting the shared server.
func RunRelaySpecs(t *testing.T, name string) {
	SynchronizedBeforeSuite(func(ctx context.Context) []byte {
		Shared.Binary = Must(relay.Build(ctx, relay.WithRaceDetector))
		Shared.Postgres = StartPostgres(postgres.Options{}).Endpoint
		return Must(json.Marshal(Shared))
	}, func(encoded []byte) {
		Expect(json.Unmarshal(encoded, &Shared)).To(Succeed())
	})
	RegisterFailHandler(Fail)
	SetDefaultEventuallyTimeout(Patience)
	SetDefaultEventuallyPollingInterval(20 * time.Millisecond)
	SetDefaultConsistentlyDuration(500 * time.Millisecond)
	RunSpecs(t, name)
}

// Soon is a context for one step.
func Soon() context.Context { return Within(Patience) }

// Next receives without polling, and fails if the channel closes or stays empty.
func Next[T any](items <-chan T) (item T) {
	GinkgoHelper()
	select {
	case received, open := <-items:
		Expect(open).To(BeTrue(), "the connection ended")
		return received
	case <-time.After(Patience):
		Fail("nothing arrived")
		return item
	}
}

// Database is a way into a database, with a pool of connections that take that way.
type Database struct {
	postgres.Database
	Pool *pgxpool.Pool
}

// NewDatabase is a migrated database on the shared server.
func NewDatabase() *Database {
	GinkgoHelper()
	db := EmptyDatabase()
	Migrate(db, relay.Options{})
	return db
}

// EmptyDatabase is a database on the shared server that has no tables yet.
func EmptyDatabase() *Database {
	GinkgoHelper()
	db := Must(Shared.Postgres.CreateDatabase(Soon()))
	DeferCleanup(func() error { return db.Drop(Soon()) })
	return Connect(db)
}

// StartPostgres gives a spec a server of its own, to restart or to break:
//
//	db := Connect(Must(server.CreateDatabase(soon())))
func StartPostgres(options postgres.Options) *postgres.Server {
	GinkgoHelper()
	server := Must(postgres.Start(Soon(), options))
	DeferCleanup(server.Close)
	return server
}

// Connect opens a pool, as in Connect(db.At(proxy.Addr)) or Connect(db.AsSuperuser()).
func Connect(db postgres.Database) *Database {
	GinkgoHelper()
	pool := Must(pgxpool.New(context.Background(),
		db.URL()+"&pool_max_conns=32&default_query_exec_mode=cache_describe"))
	DeferCleanup(pool.Close)
	return &Database{Database: db, Pool: pool}
}

// ThroughPgBouncer is db behind PgBouncer in transaction mode.
func ThroughPgBouncer(db *Database) *Database {
	GinkgoHelper()
	bouncer := Must(postgres.StartPgBouncer(Soon(), db.Database))
	DeferCleanup(bouncer.Close)
	return Connect(bouncer.Database)
}

func (db *Database) MustExec(sql string, args ...any) {
	GinkgoHelper()
	Must(db.Pool.Exec(Soon(), sql, args...))
}

// Begin opens a transaction, which is rolled back if the spec leaves it open.
func (db *Database) Begin() pgx.Tx {
	GinkgoHelper()
	tx := Must(db.Pool.Begin(Soon()))
	DeferCleanup(func() { _ = tx.Rollback(Soon()) })
	return tx
}

// Scalar is the one value that a query returns.
func Scalar[T any](on postgres.Querier, sql string, args ...any) (value T) {
	GinkgoHelper()
	Expect(on.QueryRow(Soon(), sql, args...).Scan(&value)).To(Succeed())
	return value
}

// Insert broadcasts as Solid Cable does, on a pool or a transaction, and returns the row's id.
func Insert(on postgres.Querier, channel, payload string) int64 {
	GinkgoHelper()
	return Must(postgres.Insert(Soon(), on, channel, payload))
}

// Against points options at db, unless they have a URL of their own.
func Against(db *Database, options relay.Options) relay.Options {
	if os.Getenv("TIDEWIRE_TEST_PGBOUNCER") != "" && options.DatabaseURL == "" && db.Addr == Shared.Postgres.Addr {
		db = ThroughPgBouncer(db)
	}
	options.DatabaseURL = cmp.Or(options.DatabaseURL, db.URL())
	return options
}

func Migrate(db *Database, options relay.Options) {
	GinkgoHelper()
	Expect(Shared.Binary.Migrate(Soon(), Against(db, options))).To(Succeed())
}

// RunTidewire runs a command to its end, whatever its exit code.
func RunTidewire(options relay.Options, args ...string) relay.Result {
	GinkgoHelper()
	return Must(Shared.Binary.Run(Soon(), options, args...))
}

// StartTidewire runs a command in the background.
func StartTidewire(options relay.Options, args ...string) *relay.Command {
	GinkgoHelper()
	command := Must(Shared.Binary.Start(options, args...))
	DeferCleanup(command.Close)
	return command
}

// LaunchRelay returns a relay that listens but may never be ready. A failed spec shows its log.
func LaunchRelay(options relay.Options) *relay.Relay {
	GinkgoHelper()
	r := Must(Shared.Binary.Serve(Soon(), options))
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

// StartRelay returns a ready relay.
func StartRelay(db *Database, options relay.Options) *relay.Relay {
	GinkgoHelper()
	return StartRelays(1, db, options)[0]
}

func StartRelays(count int, db *Database, options relay.Options) []*relay.Relay {
	GinkgoHelper()
	return StartRelaysWith(count, Against(db, options))
}

// StartRelaysWith returns ready relays, on the database that the options name.
func StartRelaysWith(count int, options relay.Options) []*relay.Relay {
	GinkgoHelper()
	relays := make([]*relay.Relay, count)
	for i := range relays {
		relays[i] = LaunchRelay(options)
	}
	for _, r := range relays {
		Expect(r.WaitReady(Soon())).To(Succeed())
	}
	return relays
}

// StartProxy forwards to each host:port in turn.
func StartProxy(targets ...string) *proxy.Proxy {
	GinkgoHelper()
	p := Must(proxy.Start(targets...))
	DeferCleanup(p.Close)
	return p
}

// DialCable returns a connection from which nothing has been taken.
func DialCable(url string, options wire.Options) *wire.Cable {
	GinkgoHelper()
	cable := Must(wire.DialCable(Soon(), url, options))
	DeferCleanup(cable.Close)
	return cable
}

// SubscribeCable returns a connection past its welcome and the confirmation of each identifier.
func SubscribeCable(url string, options wire.Options, identifiers ...string) *wire.Cable {
	GinkgoHelper()
	cable := DialCable(url, options)
	Expect(Next(cable.Frames)).To(HaveField("Type", "welcome"))
	for _, identifier := range identifiers {
		Expect(cable.Subscribe(identifier)).To(Succeed())
		Expect(Next(cable.Frames)).To(And(HaveField("Type", "confirm_subscription"), HaveField("Identifier", identifier)))
	}
	return cable
}

// OpenStream returns a Transmit stream that is subscribed to each channel.
func OpenStream(url string, options wire.Options, channels ...string) *wire.Stream {
	GinkgoHelper()
	stream := Must(wire.OpenStream(Soon(), url, options))
	DeferCleanup(stream.Close)
	for _, channel := range channels {
		Expect(stream.Subscribe(Soon(), url, channel)).To(Equal(http.StatusNoContent))
	}
	return stream
}

// StartSubscriber returns a confirmed client that reconnects and resumes by itself.
func StartSubscriber(subscription wire.Subscription) *wire.Subscriber {
	GinkgoHelper()
	subscriber := Must(wire.Subscribe(Soon(), subscription))
	DeferCleanup(subscriber.Close)
	return subscriber
}
