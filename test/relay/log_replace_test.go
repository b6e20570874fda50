package relay_test

import (
	"regexp"
	"strings"
	"syscall"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/status"
	"github.com/tidewire/tidewire/test/support/postgres"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

// logWitnesses have read "chat" up to a point that the database is about to lose.
type logWitnesses struct {
	relay            *relay.Relay
	plain            *wire.Cable
	extended, stream *logReader
}

func logWitness(r *relay.Relay) *logWitnesses {
	GinkgoHelper()
	return &logWitnesses{
		relay: r, plain: subscribeCable(r.URL, wire.Options{}, wire.Public("chat")),
		extended: logSubscribe(wire.Extended, r.URL, "chat"), stream: logSubscribe(wire.Transmit, r.URL, "chat"),
	}
}

func (w *logWitnesses) read(db *database) {
	GinkgoHelper()
	logFill(db.Pool, "chat", 1, 2)
	w.extended.expect(`{"n":1}`, `{"n":2}`)
	w.stream.expect(`{"n":1}`, `{"n":2}`)
	next(w.plain.Frames)
	next(w.plain.Frames)
}

// survive has another channel take over the old ids and positions while the relay is not looking.
func (w *logWitnesses) survive(replace func() *database) {
	GinkgoHelper()
	Expect(w.relay.Signal(syscall.SIGSTOP)).To(Succeed())
	db := replace()
	logFill(db.Pool, "secret", 101, 110)
	Expect(w.relay.Signal(syscall.SIGCONT)).To(Succeed())

	Expect(next(w.plain.Frames)).To(And(HaveField("Type", "disconnect"), HaveField("Reconnect", true)))
	Eventually(w.extended.Notices).Should(ContainElement("reject_history"))
	Eventually(w.stream.Notices).Should(ContainElement(ContainSubstring("history_lost")))
	insert(db.Pool, "chat", `"new"`)
	w.extended.expect(`{"n":1}`, `{"n":2}`, `"new"`)
	w.stream.expect(`{"n":1}`, `{"n":2}`, `"new"`)
}

var _ = logOnEachSetup("New messages flow, stale cursors are refused and no channel gets another's", func(setup *logSetup) {
	var (
		db        *database
		witnesses *logWitnesses
	)
	BeforeEach(func() {
		db = setup.migrated()
		db.exec(`select tidewire.consume('indexer', 1)`)
		witnesses = logWitness(startRelay(db, relay.Options{Config: allPublic}))
	})
	AfterEach(func() {
		Expect(db.Exec(soon(), `select tidewire.consume('indexer', 1)`)).To(MatchError(ContainSubstring("no longer part of the log")))
	})

	It("after a dump is restored", func() {
		direct := db.At(setup.server.Addr)
		dump := Must(direct.Dump(soon()))
		witnesses.read(db)
		witnesses.survive(func() *database {
			Expect(direct.Restore(soon(), dump)).To(Succeed())
			return db
		})
	})

	It("after a dump is restored step by step, under the eyes of a relay", func() {
		direct := db.At(setup.server.Addr)
		// psql's guards come in pairs, which the split would part.
		dump := regexp.MustCompile(`(?m)^\\(un)?restrict .*`).ReplaceAllString(Must(direct.Dump(soon())), "")
		witnesses.read(db)
		half := strings.Index(dump, "COPY tidewire.log ")
		witnesses.survive(func() *database {
			Expect(direct.Restore(soon(), dump[:half])).To(Succeed())
			r := launchRelay(against(db, relay.Options{}))
			Eventually(r.Logs).Should(ContainSubstring("wait for the restore to finish"))
			Expect(db.Exec(soon(), `select tidewire.append_controls('{whisper}', '{room}', '{body}')`)).NotTo(Succeed())
			Expect(direct.Restore(soon(), dump[half:])).To(Succeed())
			Expect(r.WaitReady(soon())).To(Succeed())
			return db
		})
	})

	It("after the table is dropped and recreated", func() {
		witnesses.read(db)
		db.exec(`drop table solid_cable_messages`)
		logExpectProblem(witnesses.relay, status.MessagesTableMissing)
		witnesses.survive(func() *database {
			db.exec(postgres.SolidCable4)
			return db
		})
	})

	It("after ids are restarted", func() {
		witnesses.read(db)
		witnesses.survive(func() *database {
			db.exec(`truncate solid_cable_messages restart identity`)
			return db
		})
	})
})

var _ = DescribeTable("A standby is refused until it is promoted; if it lagged, new messages flow and stale cursors are refused", func(version int) {
	primary, db := logOwnServer(postgres.Options{Version: version})
	standby := Must(primary.Standby(soon()))
	DeferCleanup(standby.Close)
	network := startProxy(primary.Addr)
	r := startRelay(db, relay.Options{DatabaseURL: db.At(network.Addr).URL(), Config: allPublic})
	witnesses := logWitness(r)
	Expect(standby.Detach(soon(), primary)).To(Succeed())
	witnesses.read(db)

	network.SetTargets(standby.Addr)
	primary.Crash()
	logExpectProblem(r, status.DatabaseReadOnly)
	promoted := connect(db.At(standby.Addr))
	Expect(promoted.Exec(soon(), logAdvanceOnce)).To(MatchError(ContainSubstring("read-only")))
	witnesses.survive(func() *database {
		Expect(standby.Promote(soon())).To(Succeed())
		// The old cursors' positions exist again, with other epochs.
		logFill(promoted.Pool, "secret", 1, 5)
		logAdvance(promoted.Pool)
		return promoted
	})
}, Entry("on PostgreSQL 15", 15), Entry("on PostgreSQL 18", 18))

var _ = It("A relay finds the primary again when its server turns read-only", func() {
	db := logInstall(emptyDatabase())
	// Directly, since a pooler's sessions would keep the setting below.
	r := startRelay(db, relay.Options{Config: allPublic, DatabaseURL: db.URL()})
	audience := logGather(r)
	admin := shared.Postgres.Admin()
	Expect(admin.Exec(soon(), `alter database `+db.Name+` set default_transaction_read_only = on`,
		`select pg_terminate_backend(pid) from pg_stat_activity where application_name = 'tidewire' and datname = '`+db.Name+`'`)).To(Succeed())
	logExpectProblem(r, status.DatabaseReadOnly)
	Expect(admin.Exec(soon(), `alter database `+db.Name+` reset default_transaction_read_only`)).To(Succeed())
	insert(db.Pool, "chat", "1")
	audience.expect("1")
})
