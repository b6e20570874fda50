package store_test

import (
	"fmt"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/status"
	"github.com/tidewire/tidewire/test/support/postgres"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	"github.com/tidewire/tidewire/test/support/wire"
)

// audience is one connection of each protocol. Neither reconnects.
type audience struct {
	cable  *wire.Cable
	stream *wire.Stream
}

func gather(r *relay.Relay) audience {
	GinkgoHelper()
	return audience{SubscribeCable(r.URL, wire.Options{}, wire.Public("chat")), OpenStream(r.URL, wire.Options{}, "chat")}
}

func (a audience) expect(payloads ...string) {
	GinkgoHelper()
	for _, payload := range payloads {
		Expect(string(Next(a.cable.Frames).Message)).To(Equal(payload))
		Expect(string(Next(a.stream.Events).Payload)).To(Equal(payload))
	}
}

func (a audience) expectPings(more int) {
	GinkgoHelper()
	cable, stream := a.cable.Pings(), a.stream.Pings()
	Eventually(a.cable.Pings).Should(BeNumerically(">=", cable+more))
	Eventually(a.stream.Pings).Should(BeNumerically(">=", stream+more))
}

func expectProblem(r *relay.Relay, reason status.Reason) {
	GinkgoHelper()
	Eventually(r.Status).Should(HaveField("Problem", HaveValue(HaveField("Reason", reason))))
}

// reconnect waits until the spec's own pool works again.
func reconnect(db *Database) {
	GinkgoHelper()
	db.Pool.Reset()
	Eventually(func() error { return db.Pool.Ping(Soon()) }).Should(Succeed())
}

var _ = It("A database that is black-holed for a minute leaves sockets open and pinged, and then everything is delivered", func() {
	db := install(EmptyDatabase())
	network := StartProxy(db.Addr)
	r := StartRelay(db, relay.Options{DatabaseURL: db.At(network.Addr).URL(), Config: AllPublic})
	audience := gather(r)
	late := db.Begin()
	Insert(late, "chat", `"late"`)
	Insert(db.Pool, "chat", "0")
	audience.expect("0")

	network.BlackHole()
	var missed []string
	for end := time.Now().Add(time.Minute); time.Now().Before(end); {
		missed = append(missed, fmt.Sprint(len(missed)+1))
		Insert(db.Pool, "chat", missed[len(missed)-1])
		audience.expectPings(1)
		Expect(r.Ready()).To(BeTrue())
	}
	expectProblem(r, status.DatabaseUnreachable)
	Expect(network.Restore()).To(Succeed())
	audience.expect(missed...)
	Expect(late.Commit(Soon())).To(Succeed())
	audience.expect(`"late"`)
	Eventually(r.Status).Should(HaveField("Problem", BeNil()))
})

var _ = DescribeTableSubtree("A server that stops", func(version int) {
	It("disturbs no client, and keeps the row of a transaction that was prepared before", func() {
		server, db := ownServer(postgres.Options{Version: version})
		r := StartRelay(db, relay.Options{Config: AllPublic + "tuning: {lateCommitWindow: 20ms}"})
		audience := gather(r)
		_, commit := prepare(db, `"prepared"`)
		Insert(db.Pool, "chat", "1")
		audience.expect("1")

		server.Stop()
		expectProblem(r, status.DatabaseUnreachable)
		audience.expectPings(1)
		Expect(r.Ready()).To(BeTrue())
		Expect(server.Start(Soon())).To(Succeed())
		reconnect(db)
		Insert(db.Pool, "chat", "2")
		audience.expect("2")

		By("crashing, which makes the sequence jump")
		server.Crash()
		Expect(server.Start(Soon())).To(Succeed())
		reconnect(db)
		Insert(db.Pool, "chat", "3")
		db.MustExec(commit)
		Insert(db.Pool, "chat", "4")
		var arrived []string
		for range 3 {
			arrived = append(arrived, string(Next(audience.cable.Frames).Message))
		}
		Expect(arrived).To(Or(Equal([]string{"3", `"prepared"`, "4"}), Equal([]string{`"prepared"`, "3", "4"})))
		Eventually(openGaps).WithArguments(db.Pool).Should(BeZero())
	})

	It("takes back neither the log nor a proof under way, even with synchronous_commit off", func() {
		server, db := ownServer(postgres.Options{Version: version, Settings: map[string]string{
			"synchronous_commit": "off", "wal_writer_delay": "10s", "bgwriter_lru_maxpages": "0",
		}})
		// A publisher with no xid keeps the proof open, with the prepared one among its suspects.
		prepared, commit := prepare(db, "0")
		undecided, _ := drawWithoutXID(db)
		first := Insert(db.Pool, "chat", "0")
		prove(db.Pool)
		Expect(Scalar[int](db.Pool, `select cardinality(suspects) from tidewire.checkpoints order by serial desc limit 1`)).To(Equal(2))
		second := Insert(db.Pool, "chat", "0")
		advance(db.Pool)
		crash := func() {
			server.Crash()
			_ = undecided.Rollback(Soon())
			Expect(server.Start(Soon())).To(Succeed())
			reconnect(db)
		}
		crash()
		Expect(ids(db.Pool)).To(Equal([]int64{first, second}))
		Expect(Scalar[string](db.Pool, `select virtual_xid from tidewire.publishers('solid_cable_messages_id_seq')`)).To(HavePrefix("-1/"))
		prove(db.Pool)
		db.MustExec(commit)
		advance(db.Pool)
		Expect(ids(db.Pool)).To(Equal([]int64{first, second, prepared}))

		By("keeping what a publish has acknowledged")
		Expect(RunTidewire(Against(db, relay.Options{}), "publish", "chat", `"kept"`).ExitCode).To(BeZero())
		crash()
		Expect(countRows(db.Pool, `solid_cable_messages where payload = '"kept"'`)()).To(Equal(1))
	})
}, Entry("on PostgreSQL 15", 15), Entry("on PostgreSQL 18", 18))

var _ = onEachSetup("A relay", func(setup *setup) {
	It("disturbs no client during VACUUM FULL, and works under a database's unusual defaults", func() {
		db := setup.empty()
		for _, setting := range []string{
			`default_transaction_isolation = serializable`, `timezone = 'Pacific/Kiritimati'`, `synchronous_commit = off`,
			`datestyle = 'SQL, DMY'`, `intervalstyle = iso_8601`, `bytea_output = escape`, `standard_conforming_strings = off`,
		} {
			Expect(db.At(setup.server.Addr).Exec(Soon(), `alter database `+db.Name+` set `+setting)).To(Succeed())
		}
		relays := StartRelays(2, install(db), relay.Options{Config: AllPublic + "tuning: {pollingInterval: 5ms, lateCommitWindow: 10ms}"})
		audience := gather(relays[0])
		late := db.Begin()
		Expect(Scalar[string](late, `show transaction_isolation`)).To(Equal("serializable"))
		Insert(late, "chat", `"late"`)
		for n := range 20 {
			Scalar[int64](db.Pool, `select tidewire.publish('chat', $1)`, fmt.Sprint(n))
			audience.expect(fmt.Sprint(n))
		}
		Scalar[int64](db.Pool, `select tidewire.publish('chat', '"others"', exclude => array[$1])`, audience.stream.UID)
		Expect(string(Next(audience.cable.Frames).Message)).To(Equal(`"others"`))
		Expect(countRows(db.Pool, `solid_cable_messages where abs(extract(epoch from created_at) - extract(epoch from now())) > 600`)()).To(BeZero())
		By("taking no predicate lock, which could make the app's transactions fail")
		Expect(countRows(db.Pool, `pg_locks where mode = 'SIReadLock' and relation = 'tidewire.log'::regclass
			and database = (select oid from pg_database where datname = current_database())`)()).To(BeZero())
		Expect(late.Commit(Soon())).To(Succeed())
		audience.expect(`"late"`)

		filenode := Scalar[uint32](db.Pool, `select pg_relation_filenode('solid_cable_messages')`)
		db.MustExec(`vacuum full solid_cable_messages, tidewire.log, tidewire.checkpoints`)
		Expect(Scalar[uint32](db.Pool, `select pg_relation_filenode('solid_cable_messages')`)).NotTo(Equal(filenode))
		Insert(db.Pool, "chat", `"after"`)
		audience.expect(`"after"`)
		for _, r := range relays {
			Expect(r.Logs()).NotTo(ContainSubstring("serialize"))
		}
	})
})
