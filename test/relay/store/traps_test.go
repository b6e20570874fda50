package store_test

import (
	"crypto/rand"
	"fmt"

	"github.com/jackc/pgx/v5"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/status"
	"github.com/tidewire/tidewire/test/support/postgres"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

// buffers counts the pages that a statement touches, functions included, once caches are warm.
func buffers(tx pgx.Tx, sql string) int {
	GinkgoHelper()
	type plan struct {
		Plan struct {
			Hit  int `json:"Shared Hit Blocks"`
			Read int `json:"Shared Read Blocks"`
		}
	}
	least := 1 << 30
	for range 3 {
		counted := Scalar[[]plan](tx, `explain (analyze, buffers, format json) `+sql)[0].Plan
		least = min(least, counted.Hit+counted.Read)
	}
	return least
}

// prepare leaves a row in a prepared transaction, and returns the statement that commits it.
func prepare(db *Database, payload string) (id int64, commit string) {
	GinkgoHelper()
	conn, name := Must(db.Pool.Acquire(Soon())), rand.Text()
	defer conn.Release()
	Must(conn.Exec(Soon(), "begin"))
	id = Insert(conn, "chat", payload)
	Must(conn.Exec(Soon(), "prepare transaction '"+name+"'"))
	return id, "commit prepared '" + name + "'"
}

func rollBack(db *Database) {
	GinkgoHelper()
	tx := db.Begin()
	Insert(tx, "chat", `"never"`)
	Expect(tx.Rollback(Soon())).To(Succeed())
}

// drawWithoutXID opens a transaction that has an id but no xid. Only the draws that write WAL take one.
func drawWithoutXID(db *Database) (tx pgx.Tx, id int64) {
	GinkgoHelper()
	Eventually(func() bool {
		tx = db.Begin()
		id = Scalar[int64](tx, `select nextval('solid_cable_messages_id_seq')`)
		if Scalar[bool](tx, `select pg_current_xact_id_if_assigned() is null`) {
			return true
		}
		Expect(tx.Rollback(Soon())).To(Succeed())
		return false
	}).Should(BeTrue())
	return tx, id
}

const advanceOnce = `select * from tidewire.advance('0', 10000)`

var _ = onEachSetup("The log", func(setup *setup) {
	var db *Database
	BeforeEach(func() { db = setup.migrated() })

	It("does not keep a sequential scan that was planned on empty tables", func() {
		first := Insert(db.Pool, "chat", "0")
		advance(db.Pool)
		db.MustExec(`analyze solid_cable_messages, tidewire.log, tidewire.checkpoints, tidewire.parked, tidewire.exclusions`)
		// One transaction keeps one backend, and so its plans, even through PgBouncer.
		session := db.Begin()
		cursor := Scalar[string](session, `select head || ', ' || head_epoch from tidewire.advance('0', 1)`)
		statements := []string{
			advanceOnce,
			fmt.Sprintf(`select * from tidewire.follow(%s, 1)`, cursor),
			fmt.Sprintf(`select * from tidewire.load(%s, '{%d}', 100)`, cursor, first),
			fmt.Sprintf(`select * from tidewire.history(%s, 0, 1, 100000, 10, 100, 100)`, cursor),
			`select tidewire.trim('1 day', '2 min', 100)`,
		}
		before := map[string]int{}
		for _, statement := range statements {
			buffers(session, statement)
			buffers(session, statement)
			before[statement] = buffers(session, statement)
		}
		fill(db.Pool, "chat", 1, 20_000)
		advance(session)
		Expect(Scalar[int](session, `select pg_relation_size('tidewire.log') / 8192`)).To(BeNumerically(">", 150))
		for _, statement := range statements {
			Expect(buffers(session, statement)).To(BeNumerically("<", before[statement]+50), statement)
		}
	})

	It("keeps a poll's cost flat with one publisher open and 10,000 rollbacks behind it", func() {
		holder := db.Begin()
		held := Insert(holder, "chat", `"held"`)
		Insert(db.Pool, "chat", "0")
		cost := func() int {
			prove(db.Pool)
			tx := db.Begin()
			defer func() { _ = tx.Rollback(Soon()) }()
			return buffers(tx, advanceOnce)
		}
		before := cost()
		db.MustExec(`do $$ begin for n in 1..10000 loop
			insert into solid_cable_messages values (default, 'chat', '0', now(), 0); rollback;
			insert into solid_cable_messages values (default, 'chat', '0', now(), 0); commit;
			end loop; end $$`)
		Expect(cost()).To(BeNumerically("<", before+15))
		Expect(openGaps(db.Pool)).To(Equal(10_001))

		By("waking the parked gap in the statement that sees a later commit")
		Expect(holder.Commit(Soon())).To(Succeed())
		later := Insert(db.Pool, "chat", `"later"`)
		advance(db.Pool)
		Expect(ids(db.Pool)[10_001:]).To(Equal([]int64{held, later}))
		Expect(openGaps(db.Pool)).To(BeZero())
	})

	It("keeps the gap of a publisher that has drawn an id and has no xid yet", func() {
		tx, id := drawWithoutXID(db)
		quick := Insert(db.Pool, "chat", "0")
		prove(db.Pool)
		Must(tx.Exec(Soon(), `insert into solid_cable_messages values ($1, 'chat', '0', now(), 0)`, id))
		prove(db.Pool)
		Expect(tx.Commit(Soon())).To(Succeed())
		advance(db.Pool)
		Expect(ids(db.Pool)).To(Equal([]int64{quick, id}))
	})

	It("completes proofs although some prepared transaction always holds the sequence's lock", func() {
		_, commit := prepare(db, "0")
		for range 3 {
			rollBack(db)
			passed := Insert(db.Pool, "chat", "0")
			prove(db.Pool)
			_, following := prepare(db, "0")
			db.MustExec(commit)
			commit = following
			prove(db.Pool)
			Expect(countRows(db.Pool, fmt.Sprint(`tidewire.parked where lower(ids) < `, passed))()).To(BeZero())
			Expect(Scalar[bool](db.Pool, `select isempty(gaps) from tidewire.checkpoints order by serial desc limit 1`)).To(BeTrue())
		}
		Expect(ids(db.Pool)).To(HaveLen(6))
	})

	It("closes nothing above the last id of a page that its limit cut short", func() {
		huge := db.Begin()
		for n := range 4 {
			fill(huge, "chat", 10*n, 10*n+9)
			Insert(db.Pool, "chat", "0")
		}
		prove(db.Pool)
		Expect(huge.Commit(Soon())).To(Succeed())
		later := Insert(db.Pool, "chat", "0")
		for Scalar[bool](db.Pool, `select more from tidewire.advance('0', 3)`) {
		}
		Expect(ids(db.Pool)).To(HaveLen(45))
		Expect(ids(db.Pool)[4:]).To(Equal(Scalar[[]int64](db.Pool,
			`select array(select id from solid_cable_messages where payload <> '0' or id = $1 order by id)`, later)))
	})

	It("is not blinded by an explicit id above the sequence, and lets the sequence reuse it", func() {
		db.MustExec(`insert into solid_cable_messages values (4, 'chat', '0', now(), 0)`)
		prove(db.Pool)
		for range 2 {
			Insert(db.Pool, "chat", "0")
			prove(db.Pool)
		}
		db.MustExec(`delete from solid_cable_messages where id = 4`)
		for range 3 {
			Insert(db.Pool, "chat", "0")
			prove(db.Pool)
		}
		Expect(ids(db.Pool)).To(Equal([]int64{4, 1, 2, 3, 4, 5}))
	})

	It("starts on a table that has holes and an open publisher", func() {
		db := setup.empty()
		db.MustExec(postgres.SolidCable4)
		open := db.Begin()
		Insert(db.Pool, "chat", `"old"`)
		late := Insert(open, "chat", `"late"`)
		rollBack(db)
		Insert(db.Pool, "chat", `"old"`)
		prove(install(db).Pool)
		Expect(open.Commit(Soon())).To(Succeed())
		prove(db.Pool)
		Expect(ids(db.Pool)).To(Equal([]int64{late}))
		Expect(openGaps(db.Pool)).To(BeZero())
	})

	DescribeTable("starts afresh when ids come to mean other rows, even if nobody saw it happen", func(change string) {
		fill(db.Pool, "chat", 1, 3)
		advance(db.Pool)
		valid := Scalar[string](db.Pool, `select format('select tidewire.is_valid_cursor(%s, %s)', head, head_epoch) from tidewire.advance('0', 1)`)
		db.MustExec(change)
		fill(db.Pool, "other", 1, 5)

		By("trimming nothing by the old entries")
		Expect(Scalar[int](db.Pool, `select tidewire.trim('0', '0', 100)`)).To(BeZero())
		Expect(countRows(db.Pool, "solid_cable_messages")()).To(Equal(5))

		advance(db.Pool)
		Expect(Scalar[bool](db.Pool, valid)).To(BeFalse())
		fresh := Insert(db.Pool, "chat", "0")
		advance(db.Pool)
		Expect(ids(db.Pool)).To(Equal([]int64{fresh}))
	},
		Entry("a new table", `drop table solid_cable_messages;`+postgres.SolidCable4),
		Entry("RESTART IDENTITY", `truncate solid_cable_messages restart identity`),
		Entry("setval", `delete from solid_cable_messages; select setval('solid_cable_messages_id_seq', 1, false)`),
	)

	It("refuses a sequence with CACHE above 1, naming a fix that works", func() {
		const fix = "ALTER SEQUENCE solid_cable_messages_id_seq CACHE 1 INCREMENT 1"
		db.MustExec(`alter sequence solid_cable_messages_id_seq cache 20`)
		Expect(RunTidewire(Against(db, relay.Options{}), "migrate").Stderr).To(ContainSubstring(fix))
		r := LaunchRelay(Against(db, relay.Options{Config: AllPublic}))
		Eventually(r.Status).Should(HaveField("Problem", HaveValue(And(
			HaveField("Reason", status.MessagesTableUnsupported), HaveField("Message", HaveSuffix(fix))))))
		Expect(r.Ready()).To(BeFalse())

		db.MustExec(fix)
		Expect(r.WaitReady(Soon())).To(Succeed())
		reader := StartReader(wire.Plain, r.URL, "chat")
		Insert(db.Pool, "chat", "1")
		reader.Expect("1")
	})

	It("is delayed by no unrelated transaction, and names an open publisher in /status", func() {
		r := StartRelay(db, relay.Options{Config: AllPublic + "tuning: {lateCommitWindow: 50ms}"})
		reader := StartReader(wire.Plain, r.URL, "chat")
		unrelated := db.Begin()
		Must(unrelated.Exec(Soon(), `set transaction isolation level repeatable read; create table reports (n integer);
			select count(*) from solid_cable_messages`))
		rollBack(db)
		Insert(db.Pool, "chat", "1")
		reader.Expect("1")
		Eventually(openGaps).WithArguments(db.Pool).Should(BeZero())

		holder := db.Begin()
		Must(holder.Exec(Soon(), `set local application_name = 'importer'`))
		Insert(holder, "chat", `"held"`)
		_, commit := prepare(db, `"prepared"`)
		Insert(db.Pool, "chat", "2")
		reader.Expect("1", "2")
		Eventually(r.Status).Should(HaveField("Log", And(HaveField("OpenGaps", BeEquivalentTo(1)), HaveField("Publishers", ConsistOf(
			And(HaveField("PID", Scalar[int](holder, `select pg_backend_pid()`)), HaveField("Application", "importer"), HaveField("User", db.User)),
			HaveField("Prepared", WithTransform(func(name string) string { return "commit prepared '" + name + "'" }, Equal(commit))),
		)))))
		Expect(holder.Commit(Soon())).To(Succeed())
		db.MustExec(commit)
		reader.Expect("1", "2", `"held"`, `"prepared"`)
		Eventually(r.Status).Should(HaveField("Log.Publishers", BeEmpty()))
		// Behind PgBouncer, a statement cache would have failed by now.
		Expect(r.Logs()).NotTo(ContainSubstring(`"level":"ERROR"`))
	})
})
