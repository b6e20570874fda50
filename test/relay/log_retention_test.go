package relay_test

import (
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/test/support/ledger"
	"github.com/tidewire/tidewire/test/support/postgres"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

// logTrim runs one batch, in which everything has expired.
func logTrim(on postgres.Querier, batch int) int {
	GinkgoHelper()
	return scalar[int](on, `select tidewire.trim('0', '0', $1)`, batch)
}

func logTrimAll(on postgres.Querier) {
	GinkgoHelper()
	for logTrim(on, 100) > 0 {
	}
}

var _ = logOnEachSetup("Trimming", func(setup *logSetup) {
	var (
		db       *database
		messages func() int
	)
	BeforeEach(func() {
		db = setup.migrated()
		messages = logRows(db.Pool, "solid_cable_messages")
		logFill(db.Pool, "chat", 1, 100)
		logAdvance(db.Pool)
	})

	It("goes by the database's clock, takes only what is in the log, and leaves the last cursor valid", func() {
		db.exec(`insert into solid_cable_messages values (default, 'chat', '0', '2001-01-01', 0)`)
		logAdvance(db.Pool)
		db.exec(`select tidewire.trim('1 hour', '1 hour', 1000)`)
		Expect(messages()).To(Equal(101))

		valid := scalar[string](db.Pool, `select format('select tidewire.is_valid_cursor(%s, %s)', head, head_epoch) from tidewire.advance('0', 1)`)
		db.exec(`insert into solid_cable_messages values (default, 'chat', '"unseen"', '2001-01-01', 0)`)
		logTrimAll(db.Pool)
		Expect(scalar[string](db.Pool, `select string_agg(convert_from(payload, 'UTF8'), '') from solid_cable_messages`)).To(Equal(`"unseen"`))
		Expect(scalar[bool](db.Pool, valid)).To(BeTrue())
	})

	It("works in bounded batches, blocks nobody, and resumes from what committed when interrupted", func() {
		logTrim(db.Pool, 10)
		Expect(messages()).To(Equal(90))

		interrupted := db.begin()
		Expect(logTrim(interrupted, 10)).NotTo(BeZero())
		insert(db.Pool, "chat", "0")
		logAdvance(db.Pool)
		Expect(logTrim(db.Pool, 10)).To(BeZero())
		Expect(interrupted.Exec(soon(), `select pg_terminate_backend(pg_backend_pid())`)).Error().To(HaveOccurred())
		Expect(messages()).To(Equal(91))

		Eventually(logTrim).WithArguments(db.Pool, 10).ShouldNot(BeZero())
		Expect(scalar[int](db.Pool, `select min(id) from solid_cable_messages`)).To(Equal(21))
		logTrimAll(db.Pool)
		Expect(messages()).To(BeZero())
	})

	It("works alongside Rails' own, and comes back for rows that Rails locked and left", func() {
		db.exec(`delete from solid_cable_messages where id <= 10`)
		rails := db.begin()
		Must(rails.Exec(soon(), `select id from solid_cable_messages order by id limit 20 for update skip locked`))
		logTrimAll(db.Pool)
		Expect(messages()).To(Equal(20))
		Expect(rails.Rollback(soon())).To(Succeed())
		logTrimAll(db.Pool)
		Expect(messages() + logRows(db.Pool, "tidewire.leftovers")()).To(BeZero())
	})

	It("costs no more when Rails has deleted every row of the log", func() {
		cost := func() int {
			tx := db.begin()
			defer func() { _ = tx.Rollback(soon()) }()
			return logBuffers(tx, `select tidewire.trim('1 day', '2 min', 100)`)
		}
		before := cost()
		logFill(db.Pool, "chat", 1, 5000)
		logAdvance(db.Pool)
		db.exec(`delete from solid_cable_messages`)
		Expect(cost()).To(BeNumerically("<", before+50))
	})
})

var _ = Describe("Relays", func() {
	const brief = allPublic + "tuning: {retention: 1s}"

	It("trim with no traffic: messages, rows older than the installation, checkpoints, control entries and keys", func() {
		db := emptyDatabase()
		db.exec(postgres.SolidCable4)
		logFill(db.Pool, "chat", 1, 12_000)
		logInstall(db)
		for range 3 {
			db.exec(`select tidewire.publish('chat', '0', gen_random_uuid()::text, '{someone}')`)
			logAdvance(db.Pool)
			db.exec(`select tidewire.append_controls('{whisper}', '{room}', '{body}')`)
		}
		startRelays(2, db, relay.Options{Config: brief})
		for table, left := range map[string]int{
			"solid_cable_messages": 0, "tidewire.checkpoints": 1, "tidewire.idempotency_keys": 0, "tidewire.exclusions": 0,
			// The last cursor of a client, and that of a relay.
			"tidewire.log": 2,
		} {
			Eventually(logRows(db.Pool, table)).Should(Equal(left), table)
		}
	})

	It("clear a backlog under sustained publishing, while a subscriber misses nothing", func() {
		const backlog = 60_000
		db := logInstall(emptyDatabase())
		logFill(db.Pool, "other", 1, backlog)
		logAdvance(db.Pool)
		db.exec(`update tidewire.log set appended_at = appended_at - interval '2 days'`)
		// A consumer holds the expired rows until publishing is under way.
		db.exec(`insert into tidewire.consumers select 'brake', null, position, epoch, '1' from tidewire.log where position = 1`)
		r := startRelays(2, db, relay.Options{Config: allPublic})[0]
		var book ledger.Ledger
		startSubscriber(wire.Subscription{Protocol: wire.Plain, URL: r.URL, Channels: []string{wire.Public("chat")},
			OnMessage: func(_ string, payload []byte) { book.RecordPayload(payload) }})

		sent := 0
		Eventually(func() int {
			logFill(db.Pool, "chat", sent+1, sent+10)
			logFill(db.Pool, "other", 1, 590)
			sent += 10
			db.exec(`select tidewire.drop_consumer('brake')`)
			return scalar[int](db.Pool, `select min(id) from solid_cable_messages`)
		}).WithPolling(100 * time.Millisecond).Should(Equal(backlog + 1))
		Eventually(book.Tally).WithArguments(sent).Should(BeZero())
	})

	It("keep what the one with the longest retention has promised", func() {
		db := logInstall(emptyDatabase())
		logFill(db.Pool, "chat", 1, 10)
		keeper := startRelay(db, relay.Options{})
		Eventually(keeper.Status).Should(HaveField("Log.Relays", HaveLen(1)))
		startRelay(db, relay.Options{Config: brief})
		Consistently(logRows(db.Pool, "solid_cable_messages"), "5s").Should(Equal(10))
		Expect(keeper.WriteConfig(brief)).To(Succeed())
		Eventually(logRows(db.Pool, "solid_cable_messages")).Should(BeZero())
	})

	It("keep what the slowest consumer needs, and report it", func() {
		db := logInstall(emptyDatabase())
		logConsume(db.Pool, "slow", 1)
		logConsume(db.Pool, "quick", 1)
		logFill(db.Pool, "chat", 1, 10)
		logAdvance(db.Pool)
		Expect(logConsume(db.Pool, "quick", 10)).To(HaveLen(10))
		Expect(logConsume(db.Pool, "slow", 4)).To(HaveLen(4))

		r := startRelay(db, relay.Options{Config: brief})
		Eventually(logRows(db.Pool, "solid_cable_messages")).Should(Equal(6))
		Eventually(r.Status).Should(HaveField("Log.Consumers", ConsistOf(
			And(HaveField("Name", "slow"), HaveField("Behind", BeEquivalentTo(6)), HaveField("HoldsRetention", true)),
			And(HaveField("Name", "quick"), HaveField("Behind", BeZero()), HaveField("HoldsRetention", false)),
		)))
		Expect(logConsume(db.Pool, "slow", 1)).To(Equal([]string{`{"n":5}`}))
		db.exec(`select tidewire.drop_consumer('slow')`)
		Eventually(logRows(db.Pool, "solid_cable_messages")).Should(BeZero())
	})
})
