package store_test

import (
	"regexp"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/status"
	"github.com/tidewire/tidewire/test/support/postgres"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
)

var _ = onEachSetup("New messages flow, stale cursors are refused and no channel gets another's", func(setup *setup) {
	var (
		db        *Database
		witnesses *Witnesses
	)
	BeforeEach(func() {
		db = setup.migrated()
		db.MustExec(`select tidewire.consume('indexer', 1)`)
		witnesses = Witness(StartRelay(db, relay.Options{Config: AllPublic}))
	})
	AfterEach(func() {
		Expect(db.Exec(Soon(), `select tidewire.consume('indexer', 1)`)).To(MatchError(ContainSubstring("no longer part of the log")))
	})

	It("after a dump is restored", func() {
		direct := db.At(setup.server.Addr)
		dump := Must(direct.Dump(Soon()))
		witnesses.Read(db)
		witnesses.Survive(func() Broadcaster {
			Expect(direct.Restore(Soon(), dump)).To(Succeed())
			return db
		})
	})

	It("after a dump is restored step by step, under the eyes of a relay", func() {
		direct := db.At(setup.server.Addr)
		// psql's guards come in pairs, which the split would part.
		dump := regexp.MustCompile(`(?m)^\\(un)?restrict .*`).ReplaceAllString(Must(direct.Dump(Soon())), "")
		witnesses.Read(db)
		half := strings.Index(dump, "COPY tidewire.log ")
		witnesses.Survive(func() Broadcaster {
			Expect(direct.Restore(Soon(), dump[:half])).To(Succeed())
			r := LaunchRelay(Against(db, relay.Options{}))
			Eventually(r.Logs).Should(ContainSubstring("wait for the restore to finish"))
			Expect(db.Exec(Soon(), `select tidewire.append_controls('{whisper}', '{room}', '{body}')`)).NotTo(Succeed())
			Expect(direct.Restore(Soon(), dump[half:])).To(Succeed())
			Expect(r.WaitReady(Soon())).To(Succeed())
			return db
		})
	})

	It("after the table is dropped and recreated", func() {
		witnesses.Read(db)
		db.MustExec(`drop table solid_cable_messages`)
		expectProblem(witnesses.Relay, status.MessagesTableMissing)
		witnesses.Survive(func() Broadcaster {
			db.MustExec(postgres.SolidCable4)
			return db
		})
	})

	It("after ids are restarted", func() {
		witnesses.Read(db)
		witnesses.Survive(func() Broadcaster {
			db.MustExec(`truncate solid_cable_messages restart identity`)
			return db
		})
	})
})

var _ = DescribeTable("A standby is refused until it is promoted; if it lagged, new messages flow and stale cursors are refused", func(version int) {
	primary, db := ownServer(postgres.Options{Version: version})
	standby := Must(primary.Standby(Soon()))
	DeferCleanup(standby.Close)
	network := StartProxy(primary.Addr)
	r := StartRelay(db, relay.Options{DatabaseURL: db.At(network.Addr).URL(), Config: AllPublic})
	witnesses := Witness(r)
	Expect(standby.Detach(Soon(), primary)).To(Succeed())
	witnesses.Read(db)

	network.SetTargets(standby.Addr)
	primary.Crash()
	expectProblem(r, status.DatabaseReadOnly)
	promoted := Connect(db.At(standby.Addr))
	Expect(promoted.Exec(Soon(), advanceOnce)).To(MatchError(ContainSubstring("read-only")))
	witnesses.Survive(func() Broadcaster {
		Expect(standby.Promote(Soon())).To(Succeed())
		// The old cursors' positions exist again, with other epochs.
		fill(promoted.Pool, "secret", 1, 5)
		advance(promoted.Pool)
		return promoted
	})
}, Entry("on PostgreSQL 15", 15), Entry("on PostgreSQL 18", 18))

var _ = It("A relay finds the primary again when its server turns read-only", func() {
	db := install(EmptyDatabase())
	// Directly, since a pooler's sessions would keep the setting below.
	r := StartRelay(db, relay.Options{Config: AllPublic, DatabaseURL: db.URL()})
	audience := gather(r)
	admin := Shared.Postgres.Admin()
	Expect(admin.Exec(Soon(), `alter database `+db.Name+` set default_transaction_read_only = on`,
		`select pg_terminate_backend(pid) from pg_stat_activity where application_name = 'tidewire' and datname = '`+db.Name+`'`)).To(Succeed())
	expectProblem(r, status.DatabaseReadOnly)
	Expect(admin.Exec(Soon(), `alter database `+db.Name+` reset default_transaction_read_only`)).To(Succeed())
	Insert(db.Pool, "chat", "1")
	audience.expect("1")
})
