// These specs hold every store to the same promises. A file named for a database has what is particular to it.
package stores_test

import (
	"testing"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/store"
	"github.com/tidewire/tidewire/test/support/backend"
	"github.com/tidewire/tidewire/test/support/ledger"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

func TestStores(t *testing.T) { RunRelaySpecs(t, "Stores") }

var (
	chat     = wire.Public("chat")
	extended = wire.Options{Extended: true}
)

// servers are this process's own, so a spec may restart one. Each starts when it is first needed.
var servers = map[*backend.Backend]backend.Server{}

var _ = AfterSuite(func() {
	for _, server := range servers {
		Expect(server.Close()).To(Succeed())
	}
})

// database is one spec's.
type database struct {
	*backend.Backend
	*backend.Database
	server backend.Server
}

// onEachBackend declares specs for each backend, on a migrated database.
func onEachBackend(subject string, specs func(*database)) bool {
	for _, kind := range backend.All {
		on(kind, subject, specs)
	}
	return true
}

// onEachMySQL is onEachBackend, for MySQL and MariaDB.
func onEachMySQL(subject string, specs func(*database)) bool {
	return on(backend.MySQL, subject, specs) && on(backend.MariaDB, subject, specs)
}

// on declares specs for one backend. Until a spec runs, the database has only its Backend.
func on(kind *backend.Backend, subject string, specs func(*database)) bool {
	return Describe(subject+", on "+kind.Name+",", Label(kind.Name), func() {
		db := &database{Backend: kind}
		BeforeEach(func() {
			*db = *emptyDatabase(kind)
			Must(db.openStore().Migrate(Soon(), config.Default()))
		})
		specs(db)
	})
}

func emptyDatabase(kind *backend.Backend) *database {
	GinkgoHelper()
	if servers[kind] == nil {
		servers[kind] = Must(kind.Start(Soon(), backend.Options{}))
	}
	created := Must(servers[kind].CreateDatabase(Soon()))
	DeferCleanup(created.Close)
	return &database{kind, created, servers[kind]}
}

// openStore is a relay's way in, with no relay around it.
func (db *database) openStore() store.Store {
	GinkgoHelper()
	opened := Must(store.Open(db.URL(), config.Default().Database))
	DeferCleanup(opened.Close)
	return opened
}

func (db *database) against(options relay.Options) relay.Options {
	options.DatabaseURL = db.URL()
	return options
}

func (db *database) startRelay(options relay.Options) *relay.Relay {
	GinkgoHelper()
	return db.startRelays(1, options)[0]
}

func (db *database) startRelays(count int, options relay.Options) []*relay.Relay {
	GinkgoHelper()
	return StartRelaysWith(count, db.against(options))
}

func (db *database) mustExec(statements ...string) {
	GinkgoHelper()
	Expect(db.Exec(Soon(), statements...)).To(Succeed())
}

func (db *database) Broadcast(channel string, payloads ...string) {
	GinkgoHelper()
	Expect(db.Insert(Soon(), db.Pool, channel, payloads...)).To(Succeed())
}

// hold inserts a message that commits when the function is called. With one writer, the insert waits until then too.
func (db *database) hold(channel, payload string) (commit func()) {
	GinkgoHelper()
	if db.OneWriter {
		return func() { db.Broadcast(channel, payload) }
	}
	tx := Must(db.Pool.BeginTx(Soon(), nil))
	DeferCleanup(func() { _ = tx.Rollback() })
	Expect(db.Insert(Soon(), tx, channel, payload)).To(Succeed())
	return func() { Expect(tx.Commit()).To(Succeed()) }
}

// messages counts the rows of the app's table.
func (db *database) messages() (count int, err error) {
	err = db.Pool.QueryRowContext(Soon(), `select count(*) from solid_cable_messages`).Scan(&count)
	return count, err
}

// entries counts the rows of the log.
func (db *database) entries() (count int, err error) {
	err = db.LogPool.QueryRowContext(Soon(), `select count(*) from `+db.Prefix+`log`).Scan(&count)
	return count, err
}

// numbered is the ledger's payloads from one number to another.
func numbered(first, last, size int) (payloads []string) {
	for n := first; n <= last; n++ {
		payloads = append(payloads, ledger.Payload(n, size))
	}
	return payloads
}
