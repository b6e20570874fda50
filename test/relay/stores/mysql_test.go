package stores_test

import (
	"database/sql"
	"fmt"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/eventlog"
	dialect "github.com/tidewire/tidewire/internal/store/mysql"
	"github.com/tidewire/tidewire/internal/store/sqlstore"
	"github.com/tidewire/tidewire/test/support/backend"
	"github.com/tidewire/tidewire/test/support/mysql"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

// number is the one value that a query returns.
func (db *database) number(query string) (n int64) {
	GinkgoHelper()
	Expect(db.Pool.QueryRowContext(Soon(), query).Scan(&n)).To(Succeed())
	return n
}

// asSuperuser runs statements that an app's user may not.
func (db *database) asSuperuser(statements ...string) {
	GinkgoHelper()
	Expect(db.MySQL.AsSuperuser().Exec(Soon(), statements...)).To(Succeed())
}

// setGlobal changes variables of the server, given as names and values, until the spec ends.
func (db *database) setGlobal(variables map[string]string) {
	GinkgoHelper()
	pool := db.MySQL.AsSuperuser().Open()
	DeferCleanup(pool.Close)
	admin := Must(pool.Conn(Soon()))
	DeferCleanup(admin.Close)
	for name, value := range variables {
		Must(admin.ExecContext(Soon(), fmt.Sprintf("set @%s = @@global.%[1]s, global %[1]s = %s", name, value)))
		DeferCleanup(func() { Must(admin.ExecContext(Soon(), fmt.Sprintf("set global %s = @%[1]s", name))) })
	}
}

// skipID leaves a gap, and returns its id.
func (db *database) skipID() int64 {
	GinkgoHelper()
	tx := Must(db.Pool.BeginTx(Soon(), nil))
	defer func() { Expect(tx.Rollback()).To(Succeed()) }()
	return Must(mysql.Insert(Soon(), tx, "chat", `"rolled back"`))
}

// freezeIn leaves one of a relay's transactions idle after a statement, until the spec ends.
func (db *database) freezeIn(statement string) {
	GinkgoHelper()
	opened := Must(dialect.Open(db.URL(), config.Default().Database, 1))
	DeferCleanup(opened.Close)
	locked, thaw := make(chan error, 1), make(chan struct{})
	DeferCleanup(func() { close(thaw) })
	go func() {
		ctx := Soon()
		locked <- opened.Log().Write(ctx, func(tx sqlstore.Querier) error {
			_, err := tx.ExecContext(ctx, statement)
			locked <- err
			<-thaw
			return sql.ErrTxDone
		})
	}()
	Expect(Next(locked)).To(Succeed())
}

const parked = `select count(*) from tidewire_parked`

var _ = onEachMySQL("A gap", func(db *database) {
	It("stays open while it holds a row, is parked while it is empty, and in either case gives the row that comes", func() {
		r := db.startRelay(relay.Options{Config: AllPublic})
		reader := StartReader(wire.Plain, r.URL, "chat")
		commit := db.hold("chat", `"held"`)
		db.Broadcast("chat", "1")
		skipped := db.skipID()
		db.Broadcast("chat", "2")
		Eventually(db.number).WithArguments(parked).Should(BeEquivalentTo(1))
		Eventually(r.Status).Should(HaveField("Log.OpenGaps", BeEquivalentTo(1)))

		commit()
		db.Broadcast("chat", "3")
		reader.Expect("1", "2", `"held"`, "3")

		By("writing a row long after its id was handed out, as a stalled statement would")
		db.mustExec(fmt.Sprintf(`insert into solid_cable_messages values (%d, 'chat', '"stalled"', utc_timestamp(), 0)`, skipped))
		reader.Expect("1", "2", `"held"`, "3", `"stalled"`)
		Expect(db.number(parked)).To(BeZero())
	})

	It("outlasts a restart of the server, as a prepared transaction does", func() {
		reader := StartReader(wire.Plain, db.startRelay(relay.Options{Config: AllPublic}).URL, "chat")
		steps, conn := db.TwoPhase(db.MySQL.Name), Must(db.Pool.Conn(Soon()))
		Must(conn.ExecContext(Soon(), steps.Begin))
		Expect(db.Insert(Soon(), conn, "chat", `"prepared"`)).To(Succeed())
		for _, statement := range steps.Prepare {
			Must(conn.ExecContext(Soon(), statement))
		}
		db.Broadcast("chat", "1")
		reader.Expect("1")

		Expect(db.server.Restart(Soon())).To(Succeed())
		db.Pool.SetMaxIdleConns(0)
		Expect(conn.Close()).To(Succeed())
		db.Broadcast("chat", "2")
		reader.Expect("1", "2")
		db.mustExec(steps.Commit)
		reader.Expect("1", "2", `"prepared"`)
	})
})

var _ = on(backend.MariaDB, "A seeded storm", func(db *database) {
	It("loses messages once gaps are closed after each window, with no look at what they hold", func() {
		db.asSuperuser(`create trigger forget before update on tidewire_head for each row
			if json_value(convert(new.state using ascii), '$.cutAt') <> json_value(convert(old.state using ascii), '$.cutAt') then
			  set new.state = json_remove(convert(new.state using ascii), '$.open');
			end if`)
		storm := db.newStorm()
		storm.Outlast = func() { Eventually(storm.Commits).Should(BeNumerically(">", storm.Commits()+60)) }
		Expect(storm.Run("freeze", "cut the clients").Lost).To(BeNumerically(">", 0))
	})
})

var _ = onEachMySQL("Locks", func(db *database) {
	It("of a frozen relay hold up no publisher, and the server takes them away", func() {
		reader := StartReader(wire.Plain, db.startRelay(relay.Options{Config: AllPublic}).URL, "chat")
		publisher := Must(db.Pool.Conn(Soon()))
		defer publisher.Close()
		// The server ends the frozen transactions only after a wait for them would have failed.
		Must(publisher.ExecContext(Soon(), `set innodb_lock_wait_timeout = 1`))
		db.freezeIn(`select 1 from tidewire_head for update`)
		db.freezeIn(`delete from solid_cable_messages`)
		Expect(db.Insert(Soon(), publisher, "chat", "1")).To(Succeed())
		reader.Expect("1")
	})

	It("of an open transaction do not hold up trimming, however much of the table has expired", func() {
		store := db.openStore()
		for _, expired := range []int{1, 5, 40, 499} {
			db.Broadcast("chat", numbered(1, expired, 0)...)
			advance(store)
			commit := db.hold("chat", `"held"`)
			trim(store, 0)
			commit()
			Expect(db.messages()).To(Equal(1))
		}
	})
})

var _ = onEachMySQL("A server's own defaults", func(db *database) {
	It("for ids, time zone, isolation, SQL mode and packets change nothing", func() {
		// The app's own sessions get these too, so the one that it has is made before.
		db.Pool.SetMaxOpenConns(1)
		db.mustExec(`set auto_increment_increment = 3, auto_increment_offset = 2`)
		db.setGlobal(map[string]string{
			"auto_increment_increment": "3", "auto_increment_offset": "2", "time_zone": "'-08:00'", "autocommit": "0", "completion_type": "'CHAIN'",
			"sql_mode": "'ANSI,NO_BACKSLASH_ESCAPES'", "sql_safe_updates": "1", "sql_select_limit": "1", "max_allowed_packet": fmt.Sprint(3 << 20),
			map[*backend.Backend]string{backend.MySQL: "transaction_isolation", backend.MariaDB: "tx_isolation"}[db.Backend]: "'SERIALIZABLE'",
		})
		options := relay.Options{Config: AllPublic, Env: publishEnv}
		r := db.startRelay(options)
		reader := StartReader(wire.Plain, r.URL, "chat")
		sent := numbered(1, 1200, 0)
		db.Broadcast("chat", sent...)
		reader.Expect(sent...)
		Eventually(db.number).WithArguments(parked).Should(BeNumerically(">", 2))
		Eventually(r.Status).Should(HaveField("Log.OpenGaps", BeZero()))

		By("publishing the largest payload, which no longer fits a packet once it is escaped")
		largest := `"` + strings.Repeat("'", config.Default().Limits.PayloadBytes-2) + `"`
		Expect(db.openStore().Publish(Soon(), []eventlog.Publication{{Channel: "chat", Payload: []byte(largest)}})).To(Equal(1))
		Eventually(func() bool { payloads := reader.Payloads(); return payloads[len(payloads)-1] == largest }).Should(BeTrue())
		var createdAt string
		Expect(db.Pool.QueryRowContext(Soon(), `select created_at from solid_cable_messages order by id desc limit 1`).Scan(&createdAt)).To(Succeed())
		Expect(time.Parse(time.DateTime, createdAt)).To(BeTemporally("~", time.Now(), time.Hour))

		Expect(db.openStore().Publish(Soon(), []eventlog.Publication{{Channel: "chat", Payload: []byte(largest + largest)}})).Error().
			To(MatchError(ContainSubstring("max_allowed_packet")))
		Expect(RunTidewire(db.against(options), "doctor").Stdout).To(MatchRegexp(`warn +sequence +auto_increment_increment is 3`))
	})
})
