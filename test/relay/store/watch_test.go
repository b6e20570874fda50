package store_test

import (
	"context"
	"fmt"
	"strconv"
	"syscall"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/eventlog"
	pgstore "github.com/tidewire/tidewire/internal/store/postgres"
	"github.com/tidewire/tidewire/test/support/ledger"
	"github.com/tidewire/tidewire/test/support/postgres"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

const watchLocks = `pg_locks join pg_stat_activity using (pid) where datname = current_database() and locktype = 'advisory' and objid = 3`

// startNumbered starts relays whose sessions have their index as application_name.
func startNumbered(count int, db *Database, settings string) (relays []*relay.Relay) {
	GinkgoHelper()
	for i := range count {
		relays = append(relays, StartRelay(db, relay.Options{DatabaseURL: fmt.Sprint(db.URL(), "&application_name=", i), Config: AllPublic + settings}))
	}
	return relays
}

// watcher returns the index of the relay that has the watch, or -1.
func watcher(db *Database) int {
	GinkgoHelper()
	return Must(strconv.Atoi(Scalar[string](db.Pool, `select coalesce((select application_name from `+watchLocks+`), '-1')`)))
}

func awaitWatcher(db *Database, other int) (index int) {
	GinkgoHelper()
	Eventually(func() int { index = watcher(db); return index }).ShouldNot(BeElementOf(-1, other))
	return index
}

// keepWatching has a store of its own take the watch, as a relay would.
func keepWatching(db *Database, interval time.Duration) {
	GinkgoHelper()
	store, tuning := openStore(db.Database), config.Default().Tuning
	Expect(store.Check(Soon())).To(Succeed())
	rest(store, interval)
	tuning.PollingInterval.Duration = interval
	ctx, stop := context.WithCancel(context.Background())
	DeferCleanup(stop)
	go store.Watch(ctx, func() config.Tuning { return tuning })
}

// rest hears what the watcher has said lately, and reports whether the store relies on it.
func rest(store *pgstore.Store, interval time.Duration) bool {
	store.Await(Within(100*time.Millisecond), interval)
	return store.Relieved()
}

var _ = Describe("The watcher", func() {
	for _, version := range versions {
		It(fmt.Sprintf("wakes relays whose next poll is a minute away, for a row, a late commit and a control entry, on PostgreSQL %d", version), func() {
			_, db := ownServer(postgres.Options{Version: version})
			alterRole(db, `set default_transaction_isolation = serializable`)
			relays := startNumbered(2, db, "tuning: {pollingInterval: 1m}")
			readers := []*Reader{StartReader(wire.Extended, relays[0].URL, "chat"), StartReader(wire.Transmit, relays[1].URL, "chat")}
			arrives := func(payloads ...string) {
				for _, reader := range readers {
					Eventually(reader.Payloads).WithTimeout(Patience / 3).Should(Equal(payloads))
				}
			}
			late := db.Begin()
			Insert(late, "chat", "2")
			Insert(db.Pool, "chat", "1")
			arrives("1")
			Expect(late.Commit(Soon())).To(Succeed())
			arrives("1", "2")

			Expect(openStore(db.Database).Append(Soon(), []eventlog.Control{{Kind: "whisper"}})).To(Succeed())
			head := Scalar[int64](db.Pool, `select max(position) from tidewire.log`)
			for _, r := range relays {
				Eventually(r.Status).WithTimeout(Patience / 3).Should(HaveField("Position", head))
			}
		})
	}

	It("is replaced when it is frozen or killed, comes back when its session is ended, and loses nothing", func() {
		db := NewDatabase()
		relays := startNumbered(3, db, "")
		books := make([]ledger.Ledger, len(relays))
		for i, r := range relays {
			StartSubscriber(wire.Subscription{Protocol: wire.Plain, URL: r.URL, Channels: []string{wire.Public("chat")},
				OnMessage: func(_ string, payload []byte) { books[i].RecordPayload(payload) }})
		}
		stop := PublishNumbers(db, 10*time.Millisecond)

		frozen := awaitWatcher(db, -1)
		Expect(relays[frozen].Signal(syscall.SIGSTOP)).To(Succeed())
		killed := awaitWatcher(db, frozen)
		Expect(relays[frozen].Signal(syscall.SIGCONT)).To(Succeed())
		relays[killed].Stop(syscall.SIGKILL)
		awaitWatcher(db, killed)
		Eventually(countRows(db.Pool, `(select pg_terminate_backend(pid, 10000) from `+watchLocks+`) ended`)).Should(Equal(1))
		awaitWatcher(db, killed)

		sent := stop()
		for i := range relays {
			if i != killed {
				Eventually(books[i].Tally).WithArguments(sent).Should(BeZero())
			}
		}
	})

	It("goes on to the end of its lease after its relay has gone", func() {
		db := install(EmptyDatabase())
		Eventually(func() int {
			conn := Must(db.Pool.Acquire(Soon())).Hijack().PgConn()
			conn.Exec(Soon(), `call tidewire.watch('news', '10 ms', '1s', 100, now(), '0', 'epoch')`)
			Expect(conn.Conn().Close()).To(Succeed())
			id := Insert(db.Pool, "chat", "0")
			// A machine that stalls for the whole lease makes this start again.
			time.Sleep(time.Second)
			return countRows(db.Pool, fmt.Sprint(`tidewire.log where message_id = `, id))()
		}).Should(Equal(1))
		Eventually(countRows(db.Pool, watchLocks)).Should(BeZero())
	})

	It("spares an idle relay its polls, unless that relay's pollingInterval is the shorter", func() {
		db := install(EmptyDatabase())
		keepWatching(db, time.Second)
		store := openStore(db.Database)
		own, _, err := store.Head(Soon())
		Expect(err).NotTo(HaveOccurred())
		lastQuery := func() time.Time {
			return Scalar[time.Time](db.Pool, `select max(query_start) from pg_stat_activity
				where datname = current_database() and application_name = 'tidewire' and query not like 'call %.watch(%'`)
		}
		queries := func(interval time.Duration) bool {
			rest(store, interval)
			before := lastQuery()
			Expect(store.Poll(Soon(), eventlog.Poll{Own: own})).To(HaveField("Entries", BeEmpty()))
			return lastQuery().After(before)
		}
		Eventually(queries).WithArguments(time.Second).Should(BeFalse())
		Eventually(queries).WithArguments(time.Millisecond).Should(BeTrue())
		Consistently(queries, 1500*time.Millisecond).WithArguments(time.Millisecond).Should(BeTrue())
	})

	It("is neither heard nor tried through PgBouncer", func() {
		db := install(EmptyDatabase())
		pooled := ThroughPgBouncer(db)
		keepWatching(pooled, time.Second)
		Consistently(countRows(db.Pool, watchLocks)).Should(BeZero())

		keepWatching(db, time.Second)
		direct, behind := openStore(db.Database), openStore(pooled.Database)
		Expect(direct.Check(Soon())).To(Succeed())
		Expect(behind.Check(Soon())).To(Succeed())
		Expect(rest(behind, time.Second)).To(BeFalse())
		Eventually(rest).WithArguments(direct, time.Second).Should(BeTrue())
		Expect(rest(behind, time.Second)).To(BeFalse())
		Expect(countRows(db.Pool, `pg_stat_activity where datname = current_database() and query like 'listen %'`)()).To(Equal(2))
	})

	DescribeTable("keeps each call within what the server allows", func(setting, lease string) {
		session := install(EmptyDatabase())
		tx := Connect(session.AsSuperuser()).Begin()
		Must(tx.Exec(Soon(), `set local `+setting))
		Expect(Scalar[string](tx, `select tidewire.watch_lease()::text`)).To(Equal(lease))
	},
		Entry(nil, `statement_timeout = '1min'`, "00:00:01"),
		Entry(nil, `statement_timeout = '1500ms'`, "00:00:00.75"),
		Entry(nil, `log_min_duration_statement = 250`, "00:00:00.2"),
		Entry(nil, `log_min_duration_statement = 0`, "00:00:01"),
	)

	It("makes no more rounds in a flood than polling would", func() {
		db := NewDatabase()
		startNumbered(1, db, "tuning: {pollingInterval: 200ms}")
		awaitWatcher(db, -1)
		began, stop := time.Now(), PublishNumbers(db, time.Millisecond)
		time.Sleep(2 * time.Second)
		sent := stop()
		Eventually(countRows(db.Pool, `tidewire.log where message_id is not null`)).Should(Equal(sent))
		// Beside five rounds a second, there are two as the lease is renewed, a thorough poll, and four at the start.
		Expect(Scalar[int](db.Pool, `select count(distinct epoch) from tidewire.log where message_id is not null`)).
			To(BeNumerically("<=", 8*time.Since(began).Seconds()+7))
	})
})

var _ = Describe("An advance that only finds new rows", func() {
	It("writes no checkpoint, and is remembered after its entry has expired", func() {
		db := install(EmptyDatabase())
		before := countRows(db.Pool, "tidewire.checkpoints")()
		for range 3 {
			Insert(db.Pool, "chat", "0")
			advance(db.Pool)
		}
		Expect(countRows(db.Pool, "tidewire.checkpoints")()).To(Equal(before))

		locker := db.Begin()
		Must(locker.Exec(Soon(), `select from solid_cable_messages for update`))
		Expect(trim(db.Pool, 100)).To(BeNumerically(">", 0))
		Expect(openStore(db.Database).Append(Soon(), []eventlog.Control{{Kind: "whisper"}})).To(Succeed())
		latest := Insert(db.Pool, "chat", "0")
		advance(db.Pool)
		Expect(ids(db.Pool)).To(Equal([]int64{latest}))
	})
})

var _ = Describe("One call to the store", func() {
	var db *Database
	var store *pgstore.Store
	var own eventlog.Cursor
	BeforeEach(func() {
		db = install(EmptyDatabase())
		store = openStore(db.Database)
		var err error
		own, _, err = store.Head(Soon())
		Expect(err).NotTo(HaveOccurred())
		fill(db.Pool, "long", 1, 40)
		fill(db.Pool, "short", 1, 2)
	})
	channels := func(messages []*eventlog.Message) (names []string) {
		for _, message := range messages {
			names = append(names, message.Channel)
		}
		return names
	}

	It("advances, and brings the entries with the payloads that are wanted and fit", func() {
		poll := eventlog.Poll{Own: own, Wanted: []int64{eventlog.ChannelHash("short")}, Bytes: 1 << 20, SizeLimit: 100}
		page := Must(store.Poll(Soon(), poll))
		Expect(page.Entries).To(HaveLen(42))
		Expect(channels(page.Messages)).To(Equal([]string{"short", "short"}))
		Expect(store.Load(Soon(), own, page.Entries[40:], 100)).To(Equal(page.Messages))

		poll.Wanted = []int64{}
		Expect(store.Poll(Soon(), poll)).To(HaveField("Messages", BeEmpty()))
		poll.Wanted = nil
		Expect(store.Poll(Soon(), poll)).To(HaveField("Messages", HaveLen(32)))
		poll.Bytes = 300
		Expect(store.Poll(Soon(), poll)).To(HaveField("Messages", HaveLen(2)))
	})

	It("brings the history of each span that is short, whole", func() {
		advance(db.Pool)
		span := func(channel string, after int64) eventlog.Span {
			return eventlog.Span{ChannelHash: eventlog.ChannelHash(channel), After: after, Upto: own.Position + 42}
		}
		short, silent, end := span("short", own.Position), span("silent", own.Position), span("long", own.Position+30)
		spans := []eventlog.Span{span("long", own.Position), short, silent, span("short", -1), end}
		found := Must(store.ShortHistories(Soon(), own, spans, eventlog.Size{Messages: 10, Bytes: 1000}, 100))
		Expect(found).To(HaveLen(3))
		Expect(found).To(HaveKeyWithValue(silent, BeEmpty()))
		for _, span := range []eventlog.Span{short, end} {
			whole, all, err := store.History(Soon(), own, span, eventlog.Size{Messages: 100, Bytes: 1000}, 100)
			Expect(all, err).To(BeTrue())
			Expect(found).To(HaveKeyWithValue(span, whole))
		}
		Expect(store.ShortHistories(Soon(), own, spans, eventlog.Size{Messages: 10, Bytes: 20}, 100)).NotTo(HaveKey(end))
	})
})
