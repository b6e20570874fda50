package store_test

import (
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/test/support/ledger"
	"github.com/tidewire/tidewire/test/support/postgres"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

// trim runs one batch, in which everything has expired.
func trim(on postgres.Querier, batch int) int {
	GinkgoHelper()
	return Scalar[int](on, `select tidewire.trim('0', '0', $1)`, batch)
}

func trimAll(on postgres.Querier) {
	GinkgoHelper()
	for trim(on, 100) > 0 {
	}
}

var _ = onEachSetup("Trimming", func(setup *setup) {
	var (
		db       *Database
		messages func() int
	)
	BeforeEach(func() {
		db = setup.migrated()
		messages = countRows(db.Pool, "solid_cable_messages")
		fill(db.Pool, "chat", 1, 100)
		advance(db.Pool)
	})

	It("goes by the database's clock, takes only what is in the log, and leaves the last cursor valid", func() {
		db.MustExec(`insert into solid_cable_messages values (default, 'chat', '0', '2001-01-01', 0)`)
		advance(db.Pool)
		db.MustExec(`select tidewire.trim('1 hour', '1 hour', 1000)`)
		Expect(messages()).To(Equal(101))

		valid := Scalar[string](db.Pool, `select format('select tidewire.is_valid_cursor(%s, %s)', head, head_epoch) from tidewire.advance('0', 1)`)
		db.MustExec(`insert into solid_cable_messages values (default, 'chat', '"unseen"', '2001-01-01', 0)`)
		trimAll(db.Pool)
		Expect(Scalar[string](db.Pool, `select string_agg(convert_from(payload, 'UTF8'), '') from solid_cable_messages`)).To(Equal(`"unseen"`))
		Expect(Scalar[bool](db.Pool, valid)).To(BeTrue())
	})

	It("works in bounded batches, blocks nobody, and resumes from what committed when interrupted", func() {
		trim(db.Pool, 10)
		Expect(messages()).To(Equal(90))

		interrupted := db.Begin()
		Expect(trim(interrupted, 10)).NotTo(BeZero())
		Insert(db.Pool, "chat", "0")
		advance(db.Pool)
		Expect(trim(db.Pool, 10)).To(BeZero())
		Expect(interrupted.Exec(Soon(), `select pg_terminate_backend(pg_backend_pid())`)).Error().To(HaveOccurred())
		Expect(messages()).To(Equal(91))

		Eventually(trim).WithArguments(db.Pool, 10).ShouldNot(BeZero())
		Expect(Scalar[int](db.Pool, `select min(id) from solid_cable_messages`)).To(Equal(21))
		trimAll(db.Pool)
		Expect(messages()).To(BeZero())
	})

	It("works alongside Rails' own, and comes back for rows that Rails locked and left", func() {
		db.MustExec(`delete from solid_cable_messages where id <= 10`)
		rails := db.Begin()
		Must(rails.Exec(Soon(), `select id from solid_cable_messages order by id limit 20 for update skip locked`))
		trimAll(db.Pool)
		Expect(messages()).To(Equal(20))
		Expect(rails.Rollback(Soon())).To(Succeed())
		trimAll(db.Pool)
		Expect(messages() + countRows(db.Pool, "tidewire.leftovers")()).To(BeZero())
	})

	It("costs no more when Rails has deleted every row of the log", func() {
		cost := func() int {
			tx := db.Begin()
			defer func() { _ = tx.Rollback(Soon()) }()
			return buffers(tx, `select tidewire.trim('1 day', '2 min', 100)`)
		}
		before := cost()
		fill(db.Pool, "chat", 1, 5000)
		advance(db.Pool)
		db.MustExec(`delete from solid_cable_messages`)
		Expect(cost()).To(BeNumerically("<", before+50))
	})
})

var _ = Describe("Relays", func() {
	const brief = AllPublic + "tuning: {retention: 1s}"

	It("trim with no traffic: messages, rows older than the installation, checkpoints, control entries and keys", func() {
		db := EmptyDatabase()
		db.MustExec(postgres.SolidCable4)
		fill(db.Pool, "chat", 1, 12_000)
		install(db)
		for range 3 {
			db.MustExec(`select tidewire.publish('chat', '0', gen_random_uuid()::text, '{someone}')`)
			advance(db.Pool)
			db.MustExec(`select tidewire.append_controls('{whisper}', '{room}', '{body}')`)
		}
		StartRelays(2, db, relay.Options{Config: brief})
		for table, left := range map[string]int{
			"solid_cable_messages": 0, "tidewire.checkpoints": 1, "tidewire.idempotency_keys": 0, "tidewire.exclusions": 0,
			// The last cursor of a client, and that of a relay.
			"tidewire.log": 2,
		} {
			Eventually(countRows(db.Pool, table)).Should(Equal(left), table)
		}
	})

	It("clear a backlog under sustained publishing, while a subscriber misses nothing", func() {
		const backlog = 60_000
		db := install(EmptyDatabase())
		fill(db.Pool, "other", 1, backlog)
		advance(db.Pool)
		db.MustExec(`update tidewire.log set appended_at = appended_at - interval '2 days'`)
		// A consumer holds the expired rows until publishing is under way.
		db.MustExec(`insert into tidewire.consumers select 'brake', null, position, epoch, '1' from tidewire.log where position = 1`)
		r := StartRelays(2, db, relay.Options{Config: AllPublic})[0]
		var book ledger.Ledger
		StartSubscriber(wire.Subscription{Protocol: wire.Plain, URL: r.URL, Channels: []string{wire.Public("chat")},
			OnMessage: func(_ string, payload []byte) { book.RecordPayload(payload) }})

		sent := 0
		Eventually(func() int {
			fill(db.Pool, "chat", sent+1, sent+10)
			fill(db.Pool, "other", 1, 590)
			sent += 10
			db.MustExec(`select tidewire.drop_consumer('brake')`)
			return Scalar[int](db.Pool, `select min(id) from solid_cable_messages`)
		}).WithPolling(100 * time.Millisecond).Should(Equal(backlog + 1))
		Eventually(book.Tally).WithArguments(sent).Should(BeZero())
	})

	It("keep what the one with the longest retention has promised", func() {
		db := install(EmptyDatabase())
		fill(db.Pool, "chat", 1, 10)
		keeper := StartRelay(db, relay.Options{})
		Eventually(keeper.Status).Should(HaveField("Log.Relays", HaveLen(1)))
		StartRelay(db, relay.Options{Config: brief})
		Consistently(countRows(db.Pool, "solid_cable_messages"), "5s").Should(Equal(10))
		Expect(keeper.WriteConfig(brief)).To(Succeed())
		Eventually(countRows(db.Pool, "solid_cable_messages")).Should(BeZero())
	})

	It("keep what the slowest consumer needs, and report it", func() {
		db := install(EmptyDatabase())
		Consume(db.Pool, "slow", 1)
		Consume(db.Pool, "quick", 1)
		fill(db.Pool, "chat", 1, 10)
		advance(db.Pool)
		Expect(Consume(db.Pool, "quick", 10)).To(HaveLen(10))
		Expect(Consume(db.Pool, "slow", 4)).To(HaveLen(4))

		r := StartRelay(db, relay.Options{Config: brief})
		Eventually(countRows(db.Pool, "solid_cable_messages")).Should(Equal(6))
		Eventually(r.Status).Should(HaveField("Log.Consumers", ConsistOf(
			And(HaveField("Name", "slow"), HaveField("Behind", BeEquivalentTo(6)), HaveField("HoldsRetention", true)),
			And(HaveField("Name", "quick"), HaveField("Behind", BeZero()), HaveField("HoldsRetention", false)),
		)))
		Expect(Consume(db.Pool, "slow", 1)).To(Equal([]string{`{"n":5}`}))
		db.MustExec(`select tidewire.drop_consumer('slow')`)
		Eventually(countRows(db.Pool, "solid_cable_messages")).Should(BeZero())
	})
})
