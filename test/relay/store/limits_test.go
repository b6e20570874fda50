package store_test

import (
	"fmt"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/status"
	"github.com/tidewire/tidewire/test/support/ledger"
	"github.com/tidewire/tidewire/test/support/postgres"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

var _ = Describe("A role with timeouts", func() {
	It("gets one commit of 20,000 rows delivered and trimmed under a statement_timeout of 50 ms", func() {
		const rows = 20_000
		db := EmptyDatabase()
		unlimited := Connect(db.AsSuperuser())
		alterRole(db, `set statement_timeout = '50ms'`)
		alterRole(db, `set lock_timeout = '1ms'`)
		alterRole(db, `set idle_in_transaction_session_timeout = '1ms'`)
		Migrate(db, relay.Options{})
		relays := StartRelays(2, db, relay.Options{Config: AllPublic})
		var book ledger.Ledger
		StartSubscriber(wire.Subscription{Protocol: wire.Extended, URL: relays[0].URL, Channels: []string{wire.Public("chat")},
			OnMessage: func(_ string, payload []byte) { book.RecordPayload(payload) }})
		fill(unlimited.Pool, "chat", 1, rows)
		Eventually(book.Tally).WithArguments(rows).Should(BeZero())

		for _, r := range relays {
			Expect(r.WriteConfig("tuning: {retention: 1s}")).To(Succeed())
		}
		Eventually(countRows(unlimited.Pool, "solid_cable_messages")).Should(BeZero())
	})

	It("has every read made in parts that fit", func() {
		const rows = 300
		db := install(EmptyDatabase())
		own, _, err := openStore(db.Database).Head(Soon())
		Expect(err).NotTo(HaveOccurred())
		fill(db.Pool, "chat", 1, rows)
		advance(db.Pool)
		// However fast the machine is, a call for more than 200 rows now takes too long.
		db.MustExec(`create function slow(rows bigint) returns void language sql as 'select pg_sleep(case when rows > 200 then 60 else 0 end)'`)
		for function, size := range map[string]string{
			"page": "batch", "load": "cardinality(ids)", "history_entries": "most", "locate": "cardinality(times)",
			"controls_for": "cardinality(afters)", "trim_at": "batch",
		} {
			definition := Scalar[string](db.Pool, `select pg_get_functiondef($1::text::regproc)`, "tidewire."+function)
			db.MustExec(strings.Replace(definition, "\nbegin\n", "\nbegin\n perform slow("+size+");\n", 1))
		}
		alterRole(db, `set statement_timeout = '100ms'`)
		store := openStore(db.Database)

		var entries []eventlog.Entry
		for at := own; len(entries) < rows; at = entries[len(entries)-1].Cursor {
			entries = append(entries, Must(store.Poll(Soon(), eventlog.Poll{Own: at})).Entries...)
		}
		messages := Must(store.Load(Soon(), own, entries, 100))
		Expect(messages).To(HaveLen(rows))
		starts := make([]eventlog.Start, rows)
		for i, message := range messages {
			Expect(string(message.Payload)).To(Equal(fmt.Sprintf(`{"n":%d}`, i+1)))
			starts[i].Cursor = message.Cursor
		}
		for i, cursor := range Must(store.Locate(Soon(), starts, time.Hour)) {
			Expect(cursor).To(Equal(entries[i].Cursor))
		}
		Expect(store.Recall(Soon(), make([]eventlog.Recall, rows), 1)).To(HaveLen(rows))

		span := eventlog.Span{ChannelHash: eventlog.ChannelHash("chat"), After: own.Position, Upto: own.Position + rows}
		Expect(store.Measure(Soon(), own, span, 1000)).To(HaveField("Messages", rows))
		Expect(store.Measure(Soon(), own, span, 250)).To(HaveField("Messages", 250))
		var replayed []*eventlog.Message
		for all := false; !all; span.After = replayed[len(replayed)-1].Position {
			var page []*eventlog.Message
			page, all, err = store.History(Soon(), own, span, eventlog.Size{Messages: 1000, Bytes: 1 << 20}, 100)
			Expect(err).NotTo(HaveOccurred())
			replayed = append(replayed, page...)
		}
		Expect(replayed).To(Equal(messages))

		for more := true; more; {
			_, more, err = store.Trim(Soon(), 0)
			Expect(err).NotTo(HaveOccurred())
		}
		Expect(countRows(db.Pool, "solid_cable_messages")()).To(BeZero())
	})

	It("waits its turn behind another relay, whatever its lock_timeout", func() {
		db := install(EmptyDatabase())
		other := db.Begin()
		Must(other.Exec(Soon(), `select tidewire.lock_log()`))
		alterRole(db, `set lock_timeout = '1ms'`)
		store, done := openStore(db.Database), make(chan error, 1)
		go func() { done <- store.Append(Soon(), []eventlog.Control{{Kind: "whisper"}}) }()
		Consistently(done).ShouldNot(Receive())
		Expect(other.Rollback(Soon())).To(Succeed())
		Expect(Next(done)).To(Succeed())
	})

	It("is told by doctor if no batch could fit", func() {
		db := install(EmptyDatabase())
		alterRole(db, `set statement_timeout = '9ms'`)
		Expect(doctor(db, "")).To(MatchRegexp(`FIX +server .*statement_timeout`))
	})
})

var _ = It("A relay that can have only one connection delivers, replays and publishes on it, and says so", func() {
	db := EmptyDatabase()
	Migrate(db, relay.Options{DatabaseURL: db.URL()})
	app := Connect(db.AsSuperuser())
	sessions := countRows(app.Pool, `pg_stat_activity where usename = '`+db.User+`'`)
	alterRole(db, `connection limit 1`)
	Eventually(sessions).Should(BeZero())
	Expect(doctor(db, "")).To(MatchRegexp(`warn +server +the connection limit for \w+ is 1,`))

	r := StartRelay(db, relay.Options{DatabaseURL: db.URL(), Config: AllPublic, Env: publishEnv})
	audience, since := gather(r), time.Now()
	Insert(app.Pool, "chat", "1")
	Expect(broadcast(r, item("2"))).To(Equal("201"))
	audience.expect("1", "2")
	Expect(askSince(r, since)).To(Equal([]string{"1", "2"}))
	Eventually(r.Status).Should(And(HaveField("Problem", BeNil()), HaveField("Log.Relays", HaveLen(1))))
	Expect(r.Logs()).To(ContainSubstring("the database allows no more connections"))
	Expect(doctor(db, "")).To(MatchRegexp(`FIX +server +too many connections for role .*raise that limit`))
})

var _ = DescribeTable("Row-level security is reported, and hides no message", func(table, policy string, reason status.Reason) {
	db := install(EmptyDatabase())
	app := Connect(db.AsSuperuser())
	running := StartRelay(db, relay.Options{Config: AllPublic + "tuning: {lateCommitWindow: 10ms}"})
	audience := gather(running)
	// The policy hides only what comes next, which would then look like a gap that can be closed.
	app.MustExec(`alter table ` + table + ` enable row level security, force row level security;
		create policy some_rows on ` + table + ` using (` + policy + `)`)
	Insert(app.Pool, "chat", "1")
	Insert(app.Pool, "chat", "2")

	late := LaunchRelay(Against(db, relay.Options{}))
	for _, r := range []*relay.Relay{running, late} {
		Eventually(r.Status).Should(HaveField("Problem", HaveValue(And(
			HaveField("Reason", reason), HaveField("Message", And(ContainSubstring("row-level security"), ContainSubstring(table)))))))
	}
	Expect(late.Ready()).To(BeFalse())
	Expect(doctor(db, "")).To(MatchRegexp(`FIX .*row-level security .*` + table))

	alterRole(db, `bypassrls`)
	audience.expect("1", "2")
	Expect(late.WaitReady(Soon())).To(Succeed())
},
	Entry("on the messages table", "solid_cable_messages", "payload <> '1'", status.MessagesTableUnsupported),
	Entry("on the log", "tidewire.log", "message_id is distinct from 1", status.PermissionDenied),
)

var _ = It("Row-level security on any of Tidewire's tables fails the check, and a consumer's call too", func() {
	db := install(EmptyDatabase())
	store := openStore(db.Database)
	Consume(db.Pool, "indexer", 1)
	for _, table := range Scalar[[]string](db.Pool, `select array_agg(tablename::text) from pg_tables where schemaname = 'tidewire'`) {
		db.MustExec(`alter table tidewire.` + table + ` enable row level security, force row level security`)
		Expect(store.Check(Soon())).To(MatchError(ContainSubstring("may hide rows in tidewire.%s ", table)))
		if table == "log" {
			Expect(db.Exec(Soon(), `select tidewire.consume('indexer', 1)`)).To(MatchError(ContainSubstring("row-level security")))
		}
		db.MustExec(`alter table tidewire.` + table + ` no force row level security`)
	}
	Expect(store.Check(Soon())).To(Succeed())
})

var _ = It("A relay behind PgBouncer recovers when the standby behind that is promoted", func() {
	primary, db := ownServer(postgres.Options{})
	standby := Must(primary.Standby(Soon()))
	DeferCleanup(standby.Close)
	pooled := ThroughPgBouncer(Connect(db.At(standby.Addr)))
	r := LaunchRelay(Against(pooled, relay.Options{Config: AllPublic}))
	expectProblem(r, status.DatabaseReadOnly)
	Expect(doctor(pooled, "")).To(MatchRegexp(`FIX +server .*standby`))

	Expect(standby.Promote(Soon())).To(Succeed())
	Expect(r.WaitReady(Soon())).To(Succeed())
	audience := gather(r)
	Insert(pooled.Pool, "chat", "1")
	audience.expect("1")
})

var _ = It("A publication that is added later stops nothing, and doctor names a table that it would stop", func() {
	db := install(EmptyDatabase())
	audience := gather(StartRelay(db, relay.Options{Config: AllPublic + "tuning: {lateCommitWindow: 10ms}"}))
	publishAllTables(db.Database)
	rollBack(db)
	Insert(db.Pool, "chat", "1")
	audience.expect("1")
	Eventually(openGaps).WithArguments(db.Pool).Should(BeZero())
	Migrate(db, relay.Options{})
	Expect(doctor(db, "")).NotTo(ContainSubstring("FIX"))

	db.MustExec(`alter table tidewire.parked replica identity default`)
	Expect(doctor(db, "")).To(MatchRegexp(`FIX +schema .*ALTER TABLE tidewire.parked REPLICA IDENTITY FULL`))
})
