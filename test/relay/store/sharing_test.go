package store_test

import (
	"syscall"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
)

var _ = Describe("The longest retention", func() {
	const (
		week  = AllPublic + "tuning: {retention: 7d}\n"
		brief = AllPublic + "tuning: {retention: 1s}\n"
		other = "database: {schema: other}\n"
	)
	var (
		db       *Database
		messages func() int
	)
	BeforeEach(func() {
		db = install(EmptyDatabase())
		messages = countRows(db.Pool, "solid_cable_messages")
	})
	// runAndStop leaves what a cluster that was scaled to zero leaves, once the others have given its relay up.
	runAndStop := func(options relay.Options) {
		GinkgoHelper()
		r := StartRelay(db, options)
		Eventually(r.Status).Should(HaveField("Log.Relays", HaveLen(1)))
		fill(db.Pool, "chat", 1, 10)
		r.Stop(syscall.SIGKILL)
		advance(db.Pool)
		db.MustExec(`delete from tidewire.relays; update tidewire.log set appended_at = appended_at - interval '6 days'`)
	}
	// trimIn runs one batch in a schema, some time from now, for a relay that wants no history.
	trimIn := func(schema, later string) {
		GinkgoHelper()
		db.MustExec(`select `+schema+`.trim_at(now() + $1::interval, '0', '0', 100)`, later)
	}
	migrateOther := func(by *Database) {
		GinkgoHelper()
		Migrate(by, relay.Options{Config: other})
	}

	It("holds after its cluster has stopped, until that cluster's history would have expired", func() {
		runAndStop(relay.Options{Config: week, Env: map[string]string{config.ClusterVar: "shop/first"}})
		StartRelay(db, relay.Options{Config: brief, Env: map[string]string{config.ClusterVar: "shop/second"}})
		expectChores(db)
		Expect(messages()).To(Equal(10))
		trimIn("tidewire", "23 hours")
		Expect(messages()).To(Equal(10))

		db.MustExec(`update tidewire.retentions set holds_until = holds_until - interval '7 days 2 hours' where cluster = 'shop/first'`)
		Eventually(messages).Should(BeZero())
	})

	It("holds after a relay with no cluster name has stopped", func() {
		runAndStop(relay.Options{Config: week})
		trimIn("tidewire", "23 hours")
		Expect(messages()).To(Equal(10))
		trimIn("tidewire", "25 hours")
		Expect(messages()).To(BeZero())
	})

	It("gives way to a shorter one of the same cluster", func() {
		named := map[string]string{config.ClusterVar: "shop/first"}
		runAndStop(relay.Options{Config: week, Env: named})
		StartRelay(db, relay.Options{Config: brief, Env: named})
		Eventually(messages).Should(BeZero())
	})

	It("holds against another schema on the same table, for rows from before that one and after", func() {
		runAndStop(relay.Options{Config: week})
		migrateOther(db)
		r := StartRelay(db, relay.Options{Config: brief + other})
		audience := gather(r)
		Insert(db.Pool, "chat", "1")
		audience.expect("1")
		trimIn("other", "1 hour")
		Expect(messages()).To(Equal(11))
		Eventually(r.Status).Should(HaveField("Log", And(HaveField("Relays", HaveLen(1)), HaveField("UpkeepError", ""))))

		db.MustExec(`delete from tidewire.retentions`)
		Eventually(messages).Should(BeZero())
	})

	It("includes what another schema's consumer has not read", func() {
		migrateOther(db)
		Consume(db.Pool, "indexer", 1)
		fill(db.Pool, "chat", 1, 10)
		db.MustExec(`select tidewire.advance('0', 100), other.advance('0', 100)`)
		trimIn("other", "1 year")
		Expect(Consume(db.Pool, "indexer", 100)).To(HaveLen(10))
		db.MustExec(`select tidewire.drop_consumer('indexer')`)
		trimIn("other", "1 year")
		Expect(messages()).To(BeZero())
	})

	It("is taken to be endless if another schema cannot be asked, which is reported", func() {
		stranger := Connect(Must(db.CreateRole(Soon())))
		db.MustExec(`grant create on database ` + db.Name + ` to ` + stranger.User + `;
			grant select on solid_cable_messages, solid_cable_messages_id_seq to ` + stranger.User)
		migrateOther(stranger)
		// Even with the grants, code that another role wrote is not run.
		stranger.MustExec(`grant usage on schema other to public; grant select on all tables in schema other to public`)
		fill(db.Pool, "chat", 1, 10)
		advance(db.Pool)

		const obstacle = "no message is trimmed, because schema other serves the same table"
		r := StartRelay(db, relay.Options{Config: brief})
		Eventually(r.Status).Should(HaveField("Log.UpkeepError", HavePrefix(obstacle)))
		Expect(doctor(db, "")).To(MatchRegexp(`warn +cluster +` + obstacle))
		trimIn("tidewire", "1 year")
		Expect(messages()).To(Equal(10))
		Eventually(countRows(db.Pool, "tidewire.checkpoints")).Should(Equal(1))

		stranger.MustExec(`drop schema other cascade`)
		Eventually(messages).Should(BeZero())
	})
})

var _ = It("Trimming comes back for the key and the exclusions of a transaction that outlasted the retention", func() {
	db := install(EmptyDatabase())
	slow := db.Begin()
	Scalar[int64](slow, `select tidewire.publish('chat', '1', 'slow', '{someone}')`)
	for range 2 {
		db.MustExec(`select tidewire.publish('chat', '2', gen_random_uuid()::text, '{someone}')`)
		advance(db.Pool)
		trimAll(db.Pool)
	}
	Expect(slow.Commit(Soon())).To(Succeed())
	advance(db.Pool)
	trimAll(db.Pool)
	Expect(countRows(db.Pool, "tidewire.idempotency_keys")() + countRows(db.Pool, "tidewire.exclusions")()).To(BeZero())
})
