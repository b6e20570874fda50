package store_test

import (
	"fmt"
	"regexp"
	"strings"
	"sync"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/status"
	pgstore "github.com/tidewire/tidewire/internal/store/postgres"
	"github.com/tidewire/tidewire/test/support/ledger"
	"github.com/tidewire/tidewire/test/support/postgres"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	"github.com/tidewire/tidewire/test/support/release"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

var buildRelease = sync.OnceValues(func() (relay.Binary, error) { return release.Build(Within(10 * time.Minute)) })

// migrateAsReleased installs the schema with the last release's own program.
func migrateAsReleased(db *Database, settings string) relay.Binary {
	GinkgoHelper()
	released := Must(buildRelease())
	Expect(released.Migrate(Soon(), relay.Options{DatabaseURL: db.URL(), Config: settings})).To(Succeed())
	return released
}

func serveAsReleased(released relay.Binary, db *Database) *relay.Relay {
	GinkgoHelper()
	r := Must(released.Serve(Soon(), relay.Options{DatabaseURL: db.URL(), Config: AllPublic + "tuning: {lateCommitWindow: 10ms}"}))
	DeferCleanup(r.Close)
	Expect(r.WaitReady(Soon())).To(Succeed())
	return r
}

// definitions is the schema as pg_dump writes it.
func definitions(db *Database) string {
	GinkgoHelper()
	// Each dump has a random key.
	return regexp.MustCompile(`(?m)^\\(un)?restrict .*$`).ReplaceAllString(Must(db.Dump(Soon(), "--schema-only", "--no-privileges")), "")
}

var _ = Describe("A database of the last release", func() {
	It("is whole after the migration, while the old relay goes on delivering under the grants that it had", func() {
		owner := EmptyDatabase()
		owner.MustExec(`alter default privileges revoke execute on functions from public`)
		released := migrateAsReleased(owner, "")
		role := Connect(Must(owner.CreateRole(Soon())))
		owner.MustExec(strings.ReplaceAll(`grant usage on schema tidewire to $role;
			grant select, insert, update, delete on all tables in schema tidewire, public to $role;
			grant execute on all functions in schema tidewire to $role;
			grant select, usage on sequence solid_cable_messages_id_seq to $role`, "$role", role.User))
		old := serveAsReleased(released, role)

		By("filling it with history, a consumer, a key, presence and an open gap")
		Consume(owner.Pool, "indexer", 1, "news")
		news := wire.Public("news")
		member := SubscribeCable(old.URL, wire.Options{Extended: true}, news)
		Expect(member.Send(wire.Command{Command: "join", Identifier: news, Presence: map[string]any{"id": "ann"}})).To(Succeed())
		Expect(Next(member.Frames).Type).To(Equal("presence"))
		owner.MustExec(`select tidewire.publish('news', '1'), tidewire.publish('news', '2', 'once')`)
		first := Next(member.Frames)
		Expect(string(Next(member.Frames).Message)).To(Equal("2"))
		Expect(Consume(owner.Pool, "indexer", 1, "news")).To(Equal([]string{"1"}))
		open := owner.Begin()
		Insert(open, "news", "3")
		var book ledger.Ledger
		steady := StartSubscriber(wire.Subscription{Protocol: wire.Plain, URL: old.URL, Channels: []string{wire.Public("chat")},
			OnMessage: func(_ string, payload []byte) { book.RecordPayload(payload) }})
		stop := PublishNumbers(owner, 5*time.Millisecond)
		Eventually(countRows(owner.Pool, "tidewire.parked")).ShouldNot(BeZero())

		By("migrating while a consumer and a publisher are open, and a dump holds its locks for a while")
		consumer, dump := owner.Begin(), owner.Begin()
		Expect(Consume(consumer, "indexer", 1, "news")).To(Equal([]string{"2"}))
		Must(dump.Exec(Soon(), `lock table tidewire.installation, tidewire.parked, tidewire.log, solid_cable_messages in access share mode`))
		migration := StartTidewire(relay.Options{DatabaseURL: owner.URL()}, "migrate")
		expectWaiting(owner, 1)
		during := gather(old)
		Next(during.cable.Frames)
		during.cable.Close()
		during.stream.Close()
		Expect(migration.Exited()).NotTo(BeClosed())
		Expect(dump.Rollback(Soon())).To(Succeed())
		Expect(migration.Wait(Soon())).To(BeZero(), migration.Stderr)
		Expect(consumer.Rollback(Soon())).To(Succeed())

		By("finding all of it, through the old relay and a new one")
		fresh := StartRelay(role, relay.Options{Config: "auth: {publicChannels: ['*'], presenceChannels: [news], historyWindow: 1h}"})
		Expect(open.Commit(Soon())).To(Succeed())
		Expect(string(Next(member.Frames).Message)).To(Equal("3"))
		Expect(Scalar[*int64](owner.Pool, `select tidewire.publish('news', '"again"', 'once')`)).To(BeNil())
		Expect(Consume(owner.Pool, "indexer", 10, "news")).To(Equal([]string{"2", "3"}))
		for _, r := range []*relay.Relay{old, fresh} {
			back := DialCable(r.URL, wire.Options{Extended: true})
			Expect(back.Send(wire.Command{Command: "subscribe", Identifier: news,
				History: &wire.History{Streams: map[string]wire.Position{first.StreamID: first.Position}}})).To(Succeed())
			var frames []string
			for range 5 {
				frame := Next(back.Frames)
				frames = append(frames, frame.Type+string(frame.Message))
			}
			Expect(frames).To(Equal([]string{"welcome", "confirm_subscription", "2", "3", "confirm_history"}))
			Expect(back.Send(wire.Command{Command: "presence", Identifier: news})).To(Succeed())
			Expect(string(Next(back.Frames).Message)).To(ContainSubstring(`"ann"`))
		}
		Eventually(book.Tally).WithArguments(stop()).Should(BeZero())
		Expect(steady.Reconnects()).To(BeEmpty())
		expectChores(owner)
		for _, r := range []*relay.Relay{old, fresh} {
			Eventually(r.Status).Should(HaveField("Log", And(HaveField("Relays", HaveLen(2)), HaveField("UpkeepError", ""), HaveField("OpenGaps", BeZero()))))
			Expect(r.Logs()).NotTo(Or(ContainSubstring(`"level":"ERROR"`), ContainSubstring("permission denied")))
		}

		By("having the definitions of a new installation, which the old program leaves alone")
		owner.MustExec(`alter default privileges grant execute on functions to public`)
		migrateAsReleased(owner, "")
		Expect(definitions(owner)).To(Equal(definitions(install(EmptyDatabase()))))
	})

	It("is mended by the migration when a publication has stopped its relay", func() {
		db := EmptyDatabase()
		old := serveAsReleased(migrateAsReleased(db, ""), db)
		audience := gather(old)
		publishAllTables(db.Database)
		rollBack(db)
		Insert(db.Pool, "chat", "1")
		expectProblem(old, status.DatabaseError)
		Insert(db.Pool, "chat", "2")
		Migrate(db, relay.Options{})
		audience.expect("1", "2")
	})

	It("keeps its messages from a newer schema on the same table, and its stopped relay's retention through the migration", func() {
		const other = "database: {schema: other}"
		db := EmptyDatabase()
		migrateAsReleased(db, other)
		db.MustExec(`select other.heartbeat(1, '20s', '{"retentionSeconds": 604800}')`)
		fill(install(db).Pool, "chat", 1, 10)
		advance(db.Pool)
		_, _, err := openStore(db.Database).Trim(Soon(), 0)
		Expect(err).To(MatchError(ContainSubstring("run tidewire migrate for that schema too")))

		Migrate(db, relay.Options{Config: other})
		db.MustExec(`delete from other.relays`)
		trimAll(db.Pool)
		Expect(countRows(db.Pool, "solid_cable_messages")()).To(Equal(10))
	})
})

var _ = Describe("A schema without its data", func() {
	dumpOf := func(db *Database) string { return Must(db.Dump(Soon(), "--schema-only")) }

	DescribeTable("is mended by the migration", func(script func() string) {
		db, dump := EmptyDatabase(), script()
		Expect(db.Restore(Soon(), dump)).To(Succeed())
		r := LaunchRelay(Against(db, relay.Options{Config: AllPublic}))
		expectProblem(r, status.SchemaMissing)
		Expect(doctor(db, "")).To(MatchRegexp(`FIX +schema .*run tidewire migrate`))

		Migrate(db, relay.Options{})
		Expect(r.WaitReady(Soon())).To(Succeed())
		audience := gather(r)
		Insert(db.Pool, "chat", "1")
		audience.expect("1")
		Expect(definitions(db)).To(Equal(definitions(install(EmptyDatabase()))))
	},
		Entry("from a dump of this version", func() string { return dumpOf(install(EmptyDatabase())) }),
		Entry("from a dump of the last release", func() string {
			db := EmptyDatabase()
			migrateAsReleased(db, "")
			return dumpOf(db)
		}),
		Entry("from a schema.rb that has only its name", func() string { return `create schema tidewire;` }),
		Entry("from a schema.rb that has some of its tables", func() string {
			return postgres.SolidCable4 + `create schema tidewire;
				create table tidewire.installation (version integer not null, messages_schema text not null, messages_table text not null);
				create table tidewire.leftovers (message_id bigint primary key);`
		}),
	)

	It("is left alone while a restore is still to bring the data", func() {
		db := EmptyDatabase()
		Expect(db.Restore(Soon(), Must(install(EmptyDatabase()).Dump(Soon(), "--section", "pre-data")))).To(Succeed())
		expectFailure(RunTidewire(Against(db, relay.Options{}), "migrate"), status.MessagesTableUnsupported, "wait for the restore to finish")
		Expect(countRows(db.Pool, "tidewire.installation")()).To(BeZero())
	})
})

var _ = It("Functions of a later version are never overwritten, and those of an earlier one are refused until they are", func() {
	db := install(EmptyDatabase())
	label := func(version int) {
		db.MustExec(fmt.Sprintf(`create or replace function tidewire.versions(out tables integer, out functions integer)
			language sql as 'select %d, %d'`, pgstore.SchemaVersion, version))
	}
	label(pgstore.FunctionsVersion + 1)
	db.MustExec(`alter function tidewire.peek cost 7`)
	later := definitions(db)
	Expect(definitions(install(db))).To(Equal(later))
	store := openStore(db.Database)
	Expect(store.Check(Soon())).To(Succeed())

	label(pgstore.FunctionsVersion - 1)
	Expect(status.ProblemOf(store.Check(Soon())).Reason).To(Equal(status.SchemaOutdated))
	Expect(definitions(install(db))).NotTo(ContainSubstring("COST 7"))
	Expect(store.Check(Soon())).To(Succeed())
})
