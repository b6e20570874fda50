package store_test

import (
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
)

// withSettableClock is a migrated database whose sessions find now() and clock_timestamp() moved by what setClock says.
func withSettableClock() (db *Database, setClock func(offset string)) {
	GinkgoHelper()
	db = EmptyDatabase()
	Expect(db.Exec(Soon(), `
		create table clock as select interval '0' as ahead;
		create function now() returns timestamptz stable language sql as 'select pg_catalog.now() + ahead from public.clock';
		create function clock_timestamp() returns timestamptz language sql as 'select pg_catalog.clock_timestamp() + ahead from public.clock'`,
		`alter database `+db.Name+` set search_path = public, pg_catalog`)).To(Succeed())
	return install(db), func(offset string) { db.MustExec(`update clock set ahead = $1::interval`, offset) }
}

// expectChores waits until a relay has sent a heartbeat, and has had the time to observe and to trim.
func expectChores(db *Database) {
	GinkgoHelper()
	for range 2 {
		lastBeat := func() time.Time {
			return Scalar[time.Time](db.Pool, `select coalesce(max(seen_at), 'epoch') from tidewire.relays`)
		}
		Eventually(lastBeat).ShouldNot(Equal(lastBeat()))
	}
}

var _ = Describe("A server's clock", func() {
	var (
		db       *Database
		setClock func(string)
	)
	BeforeEach(func() { db, setClock = withSettableClock() })

	It("that is an hour ahead for a moment deletes nothing, opens no history, and has no lasting effect", func() {
		r := StartRelay(db, relay.Options{Config: AllPublic + "tuning: {retention: 10m, lateCommitWindow: 10ms}"})
		audience, start := gather(r), time.Now()
		Insert(db.Pool, "chat", `"before"`)
		audience.expect(`"before"`)

		setClock("1 hour")
		rollBack(db)
		Insert(db.Pool, "chat", `"during"`)
		audience.expect(`"during"`)
		expectChores(db)
		Expect(askSince(r, nextSecond())).To(BeEmpty())
		Expect(doctor(db, "")).To(MatchRegexp(`warn +server +the server's clock and this one are (1h0m0s|59m\d+s) apart`))
		during := time.Now()

		setClock("0")
		rollBack(db)
		Insert(db.Pool, "chat", `"after"`)
		audience.expect(`"after"`)
		Eventually(openGaps).WithArguments(db.Pool).Should(BeZero())
		Expect(askSince(r, nextSecond())).To(BeEmpty())
		Expect(askSince(r, during)).To(Equal([]string{`"after"`}))
		Expect(countRows(db.Pool, "solid_cable_messages")()).To(Equal(3))
		Expect(countRows(db.Pool, "tidewire.log where message_id is not null and appended_at between '"+
			start.Format(time.RFC3339Nano)+"' and now()")()).To(Equal(3))
	})

	It("that is always ahead leaves the history window closed", func() {
		setClock("1 hour")
		Insert(db.Pool, "chat", `"old"`)
		advance(db.Pool)
		db.MustExec(`update tidewire.log set appended_at = appended_at - interval '10 minutes'`)
		r := StartRelay(db, relay.Options{Config: AllPublic})
		Expect(askSince(r, time.Now().Add(-20*time.Second))).To(BeEmpty())
		Expect(askSince(r, time.Now().Add(-20*time.Minute))).To(Equal([]string{"reject_history"}))
	})

	It("that is an hour behind for a moment hides no message from history, and changes no earlier time", func() {
		r := StartRelay(db, relay.Options{Config: AllPublic})
		audience, start := gather(r), time.Now()
		Insert(db.Pool, "chat", `"before"`)
		audience.expect(`"before"`)
		setClock("-1 hour")
		during := nextSecond()
		Eventually(func() []string {
			Insert(db.Pool, "chat", `"during"`)
			return askSince(r, during)
		}).Should(HaveEach(`"during"`))
		setClock("0")
		Expect(askSince(r, start)).To(ContainElements(`"before"`, `"during"`))
	})

	It("that was ahead while no relay of this version ran is corrected in batches, and its seats expire", func() {
		setClock("1 hour")
		fill(db.Pool, "chat", 1, 12_000)
		advance(db.Pool)
		db.MustExec(`select tidewire.heartbeat(1, '20s', '{}'), tidewire.heartbeat(2, '20s', '{}');
			select tidewire.change_presence(1, '20s', '{join}', '{room}', '{stays}', '{1}', '{null}');
			select tidewire.change_presence(2, '20s', '{join,linger}', '{room,room}', '{goes,goes}', '{2,2}', '{null,null}')`)
		setClock("0")
		db.MustExec(`select tidewire.heartbeat(2, '20s', '{}')`)
		Must(openStore(db.Database).ExpirePresence(Soon()))
		Expect(countRows(db.Pool, "tidewire.presence")()).To(BeZero())
		Expect(askSince(StartRelay(db, relay.Options{Config: AllPublic}), nextSecond())).To(BeEmpty())
	})
})
