package relay_test

import (
	"fmt"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/status"
	"github.com/tidewire/tidewire/test/support/postgres"
	"github.com/tidewire/tidewire/test/support/relay"
	"github.com/tidewire/tidewire/test/support/wire"
)

// logAudience is one connection of each protocol. Neither reconnects.
type logAudience struct {
	cable  *wire.Cable
	stream *wire.Stream
}

func logGather(r *relay.Relay) logAudience {
	GinkgoHelper()
	return logAudience{subscribeCable(r.URL, wire.Options{}, wire.Public("chat")), openStream(r.URL, wire.Options{}, "chat")}
}

func (a logAudience) expect(payloads ...string) {
	GinkgoHelper()
	for _, payload := range payloads {
		Expect(string(next(a.cable.Frames).Message)).To(Equal(payload))
		Expect(string(next(a.stream.Events).Payload)).To(Equal(payload))
	}
}

func (a logAudience) expectPings(more int) {
	GinkgoHelper()
	cable, stream := a.cable.Pings(), a.stream.Pings()
	Eventually(a.cable.Pings).Should(BeNumerically(">=", cable+more))
	Eventually(a.stream.Pings).Should(BeNumerically(">=", stream+more))
}

func logExpectProblem(r *relay.Relay, reason status.Reason) {
	GinkgoHelper()
	Eventually(r.Status).Should(HaveField("Problem", HaveValue(HaveField("Reason", reason))))
}

// logReconnect waits until the spec's own pool works again.
func logReconnect(db *database) {
	GinkgoHelper()
	db.Pool.Reset()
	Eventually(func() error { return db.Pool.Ping(soon()) }).Should(Succeed())
}

var _ = It("A database that is black-holed for a minute leaves sockets open and pinged, and then everything is delivered", func() {
	db := logInstall(emptyDatabase())
	network := startProxy(db.Addr)
	r := startRelay(db, relay.Options{DatabaseURL: db.At(network.Addr).URL(), Config: allPublic})
	audience := logGather(r)
	late := db.begin()
	insert(late, "chat", `"late"`)
	insert(db.Pool, "chat", "0")
	audience.expect("0")

	network.BlackHole()
	var missed []string
	for end := time.Now().Add(time.Minute); time.Now().Before(end); {
		missed = append(missed, fmt.Sprint(len(missed)+1))
		insert(db.Pool, "chat", missed[len(missed)-1])
		audience.expectPings(1)
		Expect(r.Ready()).To(BeTrue())
	}
	logExpectProblem(r, status.DatabaseUnreachable)
	Expect(network.Restore()).To(Succeed())
	audience.expect(missed...)
	Expect(late.Commit(soon())).To(Succeed())
	audience.expect(`"late"`)
	Eventually(r.Status).Should(HaveField("Problem", BeNil()))
})

var _ = DescribeTableSubtree("A server that stops", func(version int) {
	It("disturbs no client, and keeps the row of a transaction that was prepared before", func() {
		server, db := logOwnServer(postgres.Options{Version: version})
		r := startRelay(db, relay.Options{Config: allPublic + "tuning: {lateCommitWindow: 20ms}"})
		audience := logGather(r)
		_, commit := logPrepare(db, `"prepared"`)
		insert(db.Pool, "chat", "1")
		audience.expect("1")

		server.Stop()
		logExpectProblem(r, status.DatabaseUnreachable)
		audience.expectPings(1)
		Expect(r.Ready()).To(BeTrue())
		Expect(server.Start(soon())).To(Succeed())
		logReconnect(db)
		insert(db.Pool, "chat", "2")
		audience.expect("2")

		By("crashing, which makes the sequence jump")
		server.Crash()
		Expect(server.Start(soon())).To(Succeed())
		logReconnect(db)
		insert(db.Pool, "chat", "3")
		db.exec(commit)
		insert(db.Pool, "chat", "4")
		var arrived []string
		for range 3 {
			arrived = append(arrived, string(next(audience.cable.Frames).Message))
		}
		Expect(arrived).To(Or(Equal([]string{"3", `"prepared"`, "4"}), Equal([]string{`"prepared"`, "3", "4"})))
		Eventually(logOpenGaps).WithArguments(db.Pool).Should(BeZero())
	})

	It("takes back neither the log nor a proof under way, even with synchronous_commit off", func() {
		server, db := logOwnServer(postgres.Options{Version: version, Settings: map[string]string{
			"synchronous_commit": "off", "wal_writer_delay": "10s", "bgwriter_lru_maxpages": "0",
		}})
		// A publisher with no xid keeps the proof open, with the prepared one among its suspects.
		prepared, commit := logPrepare(db, "0")
		undecided, _ := logDrawWithoutXID(db)
		first := insert(db.Pool, "chat", "0")
		logProve(db.Pool)
		Expect(scalar[int](db.Pool, `select cardinality(suspects) from tidewire.checkpoints order by serial desc limit 1`)).To(Equal(2))
		second := insert(db.Pool, "chat", "0")
		logAdvance(db.Pool)
		crash := func() {
			server.Crash()
			_ = undecided.Rollback(soon())
			Expect(server.Start(soon())).To(Succeed())
			logReconnect(db)
		}
		crash()
		Expect(logIDs(db.Pool)).To(Equal([]int64{first, second}))
		Expect(scalar[string](db.Pool, `select virtual_xid from tidewire.publishers('solid_cable_messages_id_seq')`)).To(HavePrefix("-1/"))
		logProve(db.Pool)
		db.exec(commit)
		logAdvance(db.Pool)
		Expect(logIDs(db.Pool)).To(Equal([]int64{first, second, prepared}))

		By("keeping what a publish has acknowledged")
		Expect(runTidewire(against(db, relay.Options{}), "publish", "chat", `"kept"`).ExitCode).To(BeZero())
		crash()
		Expect(logRows(db.Pool, `solid_cable_messages where payload = '"kept"'`)()).To(Equal(1))
	})
}, Entry("on PostgreSQL 15", 15), Entry("on PostgreSQL 18", 18))

var _ = logOnEachSetup("A relay", func(setup *logSetup) {
	It("disturbs no client during VACUUM FULL, and works under a database's unusual defaults", func() {
		db := setup.empty()
		for _, setting := range []string{
			`default_transaction_isolation = serializable`, `timezone = 'Pacific/Kiritimati'`, `synchronous_commit = off`,
			`datestyle = 'SQL, DMY'`, `intervalstyle = iso_8601`, `bytea_output = escape`, `standard_conforming_strings = off`,
		} {
			Expect(db.At(setup.server.Addr).Exec(soon(), `alter database `+db.Name+` set `+setting)).To(Succeed())
		}
		relays := startRelays(2, logInstall(db), relay.Options{Config: allPublic + "tuning: {pollingInterval: 5ms, lateCommitWindow: 10ms}"})
		audience := logGather(relays[0])
		late := db.begin()
		Expect(scalar[string](late, `show transaction_isolation`)).To(Equal("serializable"))
		insert(late, "chat", `"late"`)
		for n := range 20 {
			scalar[int64](db.Pool, `select tidewire.publish('chat', $1)`, fmt.Sprint(n))
			audience.expect(fmt.Sprint(n))
		}
		scalar[int64](db.Pool, `select tidewire.publish('chat', '"others"', exclude => array[$1])`, audience.stream.UID)
		Expect(string(next(audience.cable.Frames).Message)).To(Equal(`"others"`))
		Expect(logRows(db.Pool, `solid_cable_messages where abs(extract(epoch from created_at) - extract(epoch from now())) > 600`)()).To(BeZero())
		By("taking no predicate lock, which could make the app's transactions fail")
		Expect(logRows(db.Pool, `pg_locks where mode = 'SIReadLock' and relation = 'tidewire.log'::regclass
			and database = (select oid from pg_database where datname = current_database())`)()).To(BeZero())
		Expect(late.Commit(soon())).To(Succeed())
		audience.expect(`"late"`)

		filenode := scalar[uint32](db.Pool, `select pg_relation_filenode('solid_cable_messages')`)
		db.exec(`vacuum full solid_cable_messages, tidewire.log, tidewire.checkpoints`)
		Expect(scalar[uint32](db.Pool, `select pg_relation_filenode('solid_cable_messages')`)).NotTo(Equal(filenode))
		insert(db.Pool, "chat", `"after"`)
		audience.expect(`"after"`)
		for _, r := range relays {
			Expect(r.Logs()).NotTo(ContainSubstring("serialize"))
		}
	})
})
