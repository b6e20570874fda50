package relay_test

import (
	"crypto/rand"
	"fmt"

	"github.com/jackc/pgx/v5"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/status"
	"github.com/tidewire/tidewire/test/support/postgres"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

// logBuffers counts the pages that a statement touches, functions included, once caches are warm.
func logBuffers(tx pgx.Tx, sql string) int {
	GinkgoHelper()
	type plan struct {
		Plan struct {
			Hit  int `json:"Shared Hit Blocks"`
			Read int `json:"Shared Read Blocks"`
		}
	}
	least := 1 << 30
	for range 3 {
		counted := scalar[[]plan](tx, `explain (analyze, buffers, format json) `+sql)[0].Plan
		least = min(least, counted.Hit+counted.Read)
	}
	return least
}

// logPrepare leaves a row in a prepared transaction, and returns the statement that commits it.
func logPrepare(db *database, payload string) (id int64, commit string) {
	GinkgoHelper()
	conn, name := Must(db.Pool.Acquire(soon())), rand.Text()
	defer conn.Release()
	Must(conn.Exec(soon(), "begin"))
	id = insert(conn, "chat", payload)
	Must(conn.Exec(soon(), "prepare transaction '"+name+"'"))
	return id, "commit prepared '" + name + "'"
}

func logRollBack(db *database) {
	GinkgoHelper()
	tx := db.begin()
	insert(tx, "chat", `"never"`)
	Expect(tx.Rollback(soon())).To(Succeed())
}

// logDrawWithoutXID opens a transaction that has an id but no xid. Only the draws that write WAL take one.
func logDrawWithoutXID(db *database) (tx pgx.Tx, id int64) {
	GinkgoHelper()
	Eventually(func() bool {
		tx = db.begin()
		id = scalar[int64](tx, `select nextval('solid_cable_messages_id_seq')`)
		if scalar[bool](tx, `select pg_current_xact_id_if_assigned() is null`) {
			return true
		}
		Expect(tx.Rollback(soon())).To(Succeed())
		return false
	}).Should(BeTrue())
	return tx, id
}

const logAdvanceOnce = `select * from tidewire.advance('0', 10000)`

var _ = logOnEachSetup("The log", func(setup *logSetup) {
	var db *database
	BeforeEach(func() { db = setup.migrated() })

	It("does not keep a sequential scan that was planned on empty tables", func() {
		first := insert(db.Pool, "chat", "0")
		logAdvance(db.Pool)
		db.exec(`analyze solid_cable_messages, tidewire.log, tidewire.checkpoints, tidewire.parked, tidewire.exclusions`)
		// One transaction keeps one backend, and so its plans, even through PgBouncer.
		session := db.begin()
		cursor := scalar[string](session, `select head || ', ' || head_epoch from tidewire.advance('0', 1)`)
		statements := []string{
			logAdvanceOnce,
			fmt.Sprintf(`select * from tidewire.follow(%s, 1)`, cursor),
			fmt.Sprintf(`select * from tidewire.load(%s, '{%d}', 100)`, cursor, first),
			fmt.Sprintf(`select * from tidewire.history(%s, 0, 1, 100000, 10, 100, 100)`, cursor),
			`select tidewire.trim('1 day', '2 min', 100)`,
		}
		before := map[string]int{}
		for _, statement := range statements {
			logBuffers(session, statement)
			logBuffers(session, statement)
			before[statement] = logBuffers(session, statement)
		}
		logFill(db.Pool, "chat", 1, 20_000)
		logAdvance(session)
		Expect(scalar[int](session, `select pg_relation_size('tidewire.log') / 8192`)).To(BeNumerically(">", 150))
		for _, statement := range statements {
			Expect(logBuffers(session, statement)).To(BeNumerically("<", before[statement]+50), statement)
		}
	})

	It("keeps a poll's cost flat with one publisher open and 10,000 rollbacks behind it", func() {
		holder := db.begin()
		held := insert(holder, "chat", `"held"`)
		insert(db.Pool, "chat", "0")
		cost := func() int {
			logProve(db.Pool)
			tx := db.begin()
			defer func() { _ = tx.Rollback(soon()) }()
			return logBuffers(tx, logAdvanceOnce)
		}
		before := cost()
		db.exec(`do $$ begin for n in 1..10000 loop
			insert into solid_cable_messages values (default, 'chat', '0', now(), 0); rollback;
			insert into solid_cable_messages values (default, 'chat', '0', now(), 0); commit;
			end loop; end $$`)
		Expect(cost()).To(BeNumerically("<", before+15))
		Expect(logOpenGaps(db.Pool)).To(Equal(10_001))

		By("waking the parked gap in the statement that sees a later commit")
		Expect(holder.Commit(soon())).To(Succeed())
		later := insert(db.Pool, "chat", `"later"`)
		logAdvance(db.Pool)
		Expect(logIDs(db.Pool)[10_001:]).To(Equal([]int64{held, later}))
		Expect(logOpenGaps(db.Pool)).To(BeZero())
	})

	It("keeps the gap of a publisher that has drawn an id and has no xid yet", func() {
		tx, id := logDrawWithoutXID(db)
		quick := insert(db.Pool, "chat", "0")
		logProve(db.Pool)
		Must(tx.Exec(soon(), `insert into solid_cable_messages values ($1, 'chat', '0', now(), 0)`, id))
		logProve(db.Pool)
		Expect(tx.Commit(soon())).To(Succeed())
		logAdvance(db.Pool)
		Expect(logIDs(db.Pool)).To(Equal([]int64{quick, id}))
	})

	It("completes proofs although some prepared transaction always holds the sequence's lock", func() {
		_, commit := logPrepare(db, "0")
		for range 3 {
			logRollBack(db)
			passed := insert(db.Pool, "chat", "0")
			logProve(db.Pool)
			_, following := logPrepare(db, "0")
			db.exec(commit)
			commit = following
			logProve(db.Pool)
			Expect(logRows(db.Pool, fmt.Sprint(`tidewire.parked where lower(ids) < `, passed))()).To(BeZero())
			Expect(scalar[bool](db.Pool, `select isempty(gaps) from tidewire.checkpoints order by serial desc limit 1`)).To(BeTrue())
		}
		Expect(logIDs(db.Pool)).To(HaveLen(6))
	})

	It("closes nothing above the last id of a page that its limit cut short", func() {
		huge := db.begin()
		for n := range 4 {
			logFill(huge, "chat", 10*n, 10*n+9)
			insert(db.Pool, "chat", "0")
		}
		logProve(db.Pool)
		Expect(huge.Commit(soon())).To(Succeed())
		later := insert(db.Pool, "chat", "0")
		for scalar[bool](db.Pool, `select more from tidewire.advance('0', 3)`) {
		}
		Expect(logIDs(db.Pool)).To(HaveLen(45))
		Expect(logIDs(db.Pool)[4:]).To(Equal(scalar[[]int64](db.Pool,
			`select array(select id from solid_cable_messages where payload <> '0' or id = $1 order by id)`, later)))
	})

	It("is not blinded by an explicit id above the sequence, and lets the sequence reuse it", func() {
		db.exec(`insert into solid_cable_messages values (4, 'chat', '0', now(), 0)`)
		logProve(db.Pool)
		for range 2 {
			insert(db.Pool, "chat", "0")
			logProve(db.Pool)
		}
		db.exec(`delete from solid_cable_messages where id = 4`)
		for range 3 {
			insert(db.Pool, "chat", "0")
			logProve(db.Pool)
		}
		Expect(logIDs(db.Pool)).To(Equal([]int64{4, 1, 2, 3, 4, 5}))
	})

	It("starts on a table that has holes and an open publisher", func() {
		db := setup.empty()
		db.exec(postgres.SolidCable4)
		open := db.begin()
		insert(db.Pool, "chat", `"old"`)
		late := insert(open, "chat", `"late"`)
		logRollBack(db)
		insert(db.Pool, "chat", `"old"`)
		logProve(logInstall(db).Pool)
		Expect(open.Commit(soon())).To(Succeed())
		logProve(db.Pool)
		Expect(logIDs(db.Pool)).To(Equal([]int64{late}))
		Expect(logOpenGaps(db.Pool)).To(BeZero())
	})

	DescribeTable("starts afresh when ids come to mean other rows, even if nobody saw it happen", func(change string) {
		logFill(db.Pool, "chat", 1, 3)
		logAdvance(db.Pool)
		valid := scalar[string](db.Pool, `select format('select tidewire.is_valid_cursor(%s, %s)', head, head_epoch) from tidewire.advance('0', 1)`)
		db.exec(change)
		logFill(db.Pool, "other", 1, 5)

		By("trimming nothing by the old entries")
		Expect(scalar[int](db.Pool, `select tidewire.trim('0', '0', 100)`)).To(BeZero())
		Expect(logRows(db.Pool, "solid_cable_messages")()).To(Equal(5))

		logAdvance(db.Pool)
		Expect(scalar[bool](db.Pool, valid)).To(BeFalse())
		fresh := insert(db.Pool, "chat", "0")
		logAdvance(db.Pool)
		Expect(logIDs(db.Pool)).To(Equal([]int64{fresh}))
	},
		Entry("a new table", `drop table solid_cable_messages;`+postgres.SolidCable4),
		Entry("RESTART IDENTITY", `truncate solid_cable_messages restart identity`),
		Entry("setval", `delete from solid_cable_messages; select setval('solid_cable_messages_id_seq', 1, false)`),
	)

	It("refuses a sequence with CACHE above 1, naming a fix that works", func() {
		const fix = "ALTER SEQUENCE solid_cable_messages_id_seq CACHE 1 INCREMENT 1"
		db.exec(`alter sequence solid_cable_messages_id_seq cache 20`)
		Expect(runTidewire(against(db, relay.Options{}), "migrate").Stderr).To(ContainSubstring(fix))
		r := launchRelay(against(db, relay.Options{Config: allPublic}))
		Eventually(r.Status).Should(HaveField("Problem", HaveValue(And(
			HaveField("Reason", status.MessagesTableUnsupported), HaveField("Message", HaveSuffix(fix))))))
		Expect(r.Ready()).To(BeFalse())

		db.exec(fix)
		Expect(r.WaitReady(soon())).To(Succeed())
		reader := logSubscribe(wire.Plain, r.URL, "chat")
		insert(db.Pool, "chat", "1")
		reader.expect("1")
	})

	It("is delayed by no unrelated transaction, and names an open publisher in /status", func() {
		r := startRelay(db, relay.Options{Config: allPublic + "tuning: {lateCommitWindow: 50ms}"})
		reader := logSubscribe(wire.Plain, r.URL, "chat")
		unrelated := db.begin()
		Must(unrelated.Exec(soon(), `set transaction isolation level repeatable read; create table reports (n integer);
			select count(*) from solid_cable_messages`))
		logRollBack(db)
		insert(db.Pool, "chat", "1")
		reader.expect("1")
		Eventually(logOpenGaps).WithArguments(db.Pool).Should(BeZero())

		holder := db.begin()
		Must(holder.Exec(soon(), `set local application_name = 'importer'`))
		insert(holder, "chat", `"held"`)
		_, commit := logPrepare(db, `"prepared"`)
		insert(db.Pool, "chat", "2")
		reader.expect("1", "2")
		Eventually(r.Status).Should(HaveField("Log", And(HaveField("OpenGaps", BeEquivalentTo(1)), HaveField("Publishers", ConsistOf(
			And(HaveField("PID", scalar[int](holder, `select pg_backend_pid()`)), HaveField("Application", "importer"), HaveField("User", db.User)),
			HaveField("Prepared", WithTransform(func(name string) string { return "commit prepared '" + name + "'" }, Equal(commit))),
		)))))
		Expect(holder.Commit(soon())).To(Succeed())
		db.exec(commit)
		reader.expect("1", "2", `"held"`, `"prepared"`)
		Eventually(r.Status).Should(HaveField("Log.Publishers", BeEmpty()))
		// Behind PgBouncer, a statement cache would have failed by now.
		Expect(r.Logs()).NotTo(ContainSubstring(`"level":"ERROR"`))
	})
})
