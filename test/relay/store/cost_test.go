package store_test

import (
	"fmt"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/test/support/postgres"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
)

var _ = onEachSetup("The cost of a call", func(setup *setup) {
	It("does not grow with the rows that have expired while a snapshot is open", func() {
		const rows = 30_000
		db := setup.empty()
		db.MustExec(postgres.SolidCable4)
		fill(db.Pool, "old", 1, rows)
		install(db)
		db.MustExec(`select tidewire.consume('lost', 1); update tidewire.consumers set epoch = 0`)
		fill(db.Pool, "chat", 1, rows)
		advance(db.Pool)
		db.MustExec(fmt.Sprintf(`
			insert into tidewire.idempotency_keys select sha256(n::text::bytea), now() - n * interval '1 ms' from generate_series(1, %[1]d) n;
			insert into tidewire.exclusions select now() - interval '1 day' - n * interval '1 ms', -n, '{}' from generate_series(1, %[1]d) n;
			insert into tidewire.checkpoints select serial + n, source, drawn, high, gaps, cut, cut_at, suspects, holders, witness
			from (select * from tidewire.checkpoints order by serial desc limit 1) latest, generate_series(1, %[1]d) n;
			select tidewire.append_controls(array_agg('whisper'::text), array_agg('room'::bytea), array_agg(''::bytea)) from generate_series(1, %[1]d)`, rows))
		expired := Scalar[string](db.Pool, `select format('array[%s], array[%s]', position, epoch) from tidewire.log where position = $1`, rows-1)

		dump := db.Begin()
		Must(dump.Exec(Soon(), `set transaction isolation level repeatable read; select count(*) from solid_cable_messages`))
		for trim(db.Pool, 5000) > 0 {
		}
		for table, left := range map[string]int{
			"solid_cable_messages": 0, "tidewire.log": 2, "tidewire.checkpoints": 1, "tidewire.idempotency_keys": 0, "tidewire.exclusions": 0,
		} {
			Expect(countRows(db.Pool, table)()).To(Equal(left), table)
		}
		Insert(db.Pool, "chat", "0")
		advance(db.Pool)

		session := db.Begin()
		cursor := Scalar[string](session, `select head || ', ' || head_epoch from tidewire.advance('0', 1)`)
		// Walking any one table's dead rows would touch more than 300 pages.
		for statement, pages := range map[string]int{
			`select * from tidewire.peek()`: 30,
			advanceOnce:                     60,
			`select * from tidewire.locate('{0}', '{0}', array[now()], '1 day')`:                         60,
			fmt.Sprintf(`select * from tidewire.locate(%s, '{null}', '1 day')`, expired):                 60,
			fmt.Sprintf(`select * from tidewire.history(%s, 0, %d, 1000000, 9, 9, 9)`, cursor, 2*rows+2): 60,
			`select tidewire.observe('1 day', '1s')`:                                                     60,
			`select tidewire.trim('1 day', '2 min', 5000)`:                                               150,
			`select tidewire.trim('0', '0', 5000)`:                                                       150,
		} {
			Expect(buffers(session, statement)).To(BeNumerically("<", pages), statement)
		}
	})

	It("does not grow with the holes of a table on which the log started while publishers were open", func() {
		db := setup.empty()
		db.MustExec(postgres.SolidCable4)
		first, second := db.Begin(), db.Begin()
		low := Insert(first, "chat", "0")
		other := Insert(second, "chat", "0")
		fill(db.Pool, "old", 1, 20_000)
		high := Insert(first, "chat", "0")
		Insert(db.Pool, "old", "0")
		db.MustExec(`delete from solid_cable_messages where id % 4 = 0 and id < $1`, high)
		install(db)
		Expect(openGaps(db.Pool)).To(BeNumerically("~", 5000, 2))
		cost := func() int {
			tx := db.Begin()
			defer func() { _ = tx.Rollback(Soon()) }()
			return buffers(tx, `select * from tidewire.advance('1 hour', 100)`)
		}
		Expect(cost()).To(BeNumerically("<", 60))

		By("reading the holes a page at a time when one ends, and keeping the order")
		Expect(first.Commit(Soon())).To(Succeed())
		later := Insert(db.Pool, "chat", "0")
		Expect(cost()).To(BeNumerically("<", 1000))
		for Scalar[bool](db.Pool, `select more from tidewire.advance('0', 300)`) {
		}
		Expect(ids(db.Pool)).To(Equal([]int64{low, high, later}))
		Expect(second.Commit(Soon())).To(Succeed())
		advance(db.Pool)
		Expect(ids(db.Pool)).To(Equal([]int64{low, high, later, other}))
		Expect(openGaps(db.Pool) + countRows(db.Pool, "tidewire.parked")()).To(BeZero())
	})
})
