package store_test

import (
	"fmt"
	"regexp"
	"strings"
	"syscall"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/status"
	pgstore "github.com/tidewire/tidewire/internal/store/postgres"
	"github.com/tidewire/tidewire/test/support/postgres"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

// schemaShape describes the messages table's columns, indexes and triggers.
func schemaShape(db *Database) string {
	return Scalar[string](db.Pool, `select concat(
		array(select (attname, format_type(atttypid, atttypmod), attnotnull) from pg_attribute where attrelid = t and attnum > 0 order by attnum),
		array(select pg_get_indexdef(indexrelid) from pg_index where indrelid = t order by 1),
		array(select tgname from pg_trigger where tgrelid = t)) from to_regclass('solid_cable_messages') t`)
}

var _ = onEachSetup("tidewire migrate", func(setup *setup) {
	It("runs twice at once, and after a kill at its start, in its middle or at its end", func() {
		db := setup.empty()
		// An event trigger holds the migrator at the statement that the spec chooses.
		Expect(db.At(setup.server.Addr).AsSuperuser().Exec(Soon(), `
			create function hold() returns event_trigger language plpgsql as $$ begin
			  perform pg_advisory_xact_lock_shared(hashtext(object_identity)) from pg_event_trigger_ddl_commands();
			end $$;
			create event trigger hold on ddl_command_end execute function hold()`)).To(Succeed())
		holdAt := func(object string) (release func()) {
			gate := db.Begin()
			Must(gate.Exec(Soon(), `select pg_advisory_xact_lock(hashtext($1))`, object))
			return func() { Expect(gate.Rollback(Soon())).To(Succeed()) }
		}
		options := Against(db, relay.Options{})
		for _, object := range []string{"public.solid_cable_messages", "tidewire.parked", "tidewire.drop_consumer(pg_catalog.text)"} {
			release := holdAt(object)
			victim := StartTidewire(options, "migrate")
			Eventually(countRows(db.Pool, `pg_locks where not granted and objid::integer = hashtext('`+object+`')
				and database = (select oid from pg_database where datname = current_database())`)).Should(Equal(1))
			victim.Stop(syscall.SIGKILL)
			release()
			Expect(countRows(db.Pool, `pg_tables where schemaname in ('public', 'tidewire')`)()).To(BeZero())
		}

		release := holdAt("tidewire.parked")
		migrators := []*relay.Command{StartTidewire(options, "migrate"), StartTidewire(options, "migrate")}
		expectWaiting(db, 2)
		release()
		for _, migrator := range migrators {
			Expect(migrator.Wait(Soon())).To(BeZero(), migrator.Stderr)
			Expect(migrator.Stdout()).To(Equal(fmt.Sprintf("schema tidewire is at version %d\n", pgstore.SchemaVersion)))
		}
		id := Scalar[int64](db.Pool, `select tidewire.publish('chat', '1')`)
		advance(db.Pool)
		Expect(ids(db.Pool)).To(Equal([]int64{id}))
	})
})

var _ = Describe("Migrations", func() {
	It("leave a running relay undisturbed, also when a later version has added to the schema", func() {
		db := install(EmptyDatabase())
		audience := gather(StartRelay(db, relay.Options{Config: AllPublic}))
		Migrate(db, relay.Options{})
		Insert(db.Pool, "chat", "1")
		audience.expect("1")

		db.MustExec(`alter table tidewire.log add novelty text; create table tidewire.novelties ()`)
		db.MustExec(`update tidewire.installation set version = $1`, pgstore.SchemaVersion+1)
		Expect(RunTidewire(Against(db, relay.Options{}), "migrate").Stdout).To(ContainSubstring("version %d", pgstore.SchemaVersion+1))
		second := gather(StartRelay(db, relay.Options{Config: AllPublic}))
		Insert(db.Pool, "chat", "2")
		audience.expect("2")
		second.expect("2")
	})

	DescribeTable("take the names of the schema and the table", func(schema, table string) {
		db := install(EmptyDatabase())
		options := Against(db, relay.Options{Config: AllPublic + fmt.Sprintf("database: {schema: %s, table: %s}", schema, table)})
		Migrate(db, options)
		audience := gather(StartRelay(db, options))
		db.MustExec(`select tidewire.publish('chat', '"for the other installation"')`)
		Expect(RunTidewire(options, "publish", "chat", "1")).To(BeZero())
		db.MustExec(`select "` + schema + `".publish('chat', '2')`)
		audience.expect("1", "2")

		options.Config = "database: {schema: " + schema + "}"
		Expect(RunTidewire(options, "migrate").Stderr).To(ContainSubstring("correct database.table"))
	},
		Entry("in capitals, or reserved", "Realtime", "Order"),
		Entry("a long one, in a new schema", "realtime", "realtime."+strings.Repeat("m", 63)),
	)

	DescribeTable("use Solid Cable's table unchanged", func(table, row string) {
		db := EmptyDatabase()
		db.MustExec(table)
		shape := schemaShape(db)
		options := relay.Options{Config: AllPublic + "rails: {}"}
		Migrate(db, options)
		audience := gather(StartRelay(db, options))
		db.MustExec(`insert into solid_cable_messages (channel, payload, created_at, ` + row)
		db.MustExec(`select tidewire.publish('chat', '2')`)
		audience.expect("1", "2")
		Expect(schemaShape(db)).To(Equal(shape))
	},
		Entry("of 3.0.0", postgres.SolidCable3, `updated_at, channel_hash) values ('chat', '1', now(), now(), tidewire.channel_hash('chat'))`),
		Entry("of 4.x", postgres.SolidCable4, `channel_hash) values ('chat', '1', now(), tidewire.channel_hash('chat'))`),
		Entry("upgraded, with a null hash", postgres.SolidCableUpgraded, `updated_at) values ('chat', '1', now(), now())`),
	)

	It("create the table that Solid Cable would, given the right to create", func() {
		owner := EmptyDatabase()
		migrator := Connect(Must(owner.CreateRole(Soon())))
		owner.MustExec(fmt.Sprintf(`grant create on database %s to %s; grant create on schema public to %[2]s`, owner.Name, migrator.User))
		theirs := EmptyDatabase()
		theirs.MustExec(postgres.SolidCable4)
		Expect(schemaShape(install(migrator))).To(Equal(schemaShape(theirs)))
	})

	DescribeTable("refuse, and install nothing", func(table string, reason status.Reason, advice string) {
		db := EmptyDatabase()
		db.MustExec(table)
		result := RunTidewire(Against(db, relay.Options{Config: "rails: {}"}), "migrate")
		expectFailure(result, reason, advice)
		Expect(countRows(db.Pool, `pg_namespace where nspname = 'tidewire'`)()).To(BeZero())
	},
		Entry("the table of 0.x", postgres.SolidCable0, status.MessagesTableUnsupported, "bin/rails solid_cable:update"),
		Entry("the table of 2.x", postgres.SolidCable2, status.MessagesTableUnsupported, "bin/rails solid_cable:update"),
		Entry("another table", `create table solid_cable_messages (id bigserial)`, status.MessagesTableUnsupported, "column channel"),
		Entry("a Rails app's database without it", `select`, status.MessagesTableMissing, "separate one"),
	)
})

var _ = onEachSetup("The grants in docs/publishing.md", func(setup *setup) {
	It("are enough for each role, and the page's examples run under them", func() {
		owner := Connect(setup.empty().At(setup.server.Addr))
		owner.MustExec(postgres.SolidCable4)
		Insert(owner.Pool, "chat", `"old"`)
		roles, names := map[string]*Database{}, map[string]string{"app": owner.Name}
		for _, role := range []string{"migrator", "relay", "publisher", "consumer"} {
			if roles[role] = Connect(Must(owner.CreateRole(Soon()))); setup.pooled {
				roles[role] = ThroughPgBouncer(roles[role])
			}
			names[role] = roles[role].User
		}
		grant := func(by *Database, block int) {
			by.MustExec(regexp.MustCompile(`\b(app|migrator|relay|publisher|consumer)\b`).
				ReplaceAllStringFunc(Documented("publishing.md", "sql grants")[block], func(name string) string { return names[name] }))
		}
		expectFailure(RunTidewire(Against(roles["migrator"], relay.Options{}), "migrate"), status.PermissionDenied, "docs/publishing.md")
		grant(owner, 0)
		Migrate(roles["migrator"], relay.Options{})
		Migrate(roles["migrator"], relay.Options{})
		grant(roles["migrator"], 1)

		for _, example := range Documented("publishing.md", "sql consume") {
			roles["consumer"].MustExec(example)
		}
		r := StartRelay(roles["relay"], relay.Options{Config: AllPublic + "tuning: {lateCommitWindow: 10ms}", Env: publishEnv})
		orders := StartReader(wire.Transmit, r.URL, "orders")
		holder := roles["publisher"].Begin()
		Scalar[int64](holder, `select tidewire.publish('chat', '0')`)
		for _, example := range Documented("publishing.md", "sql publish") {
			roles["publisher"].MustExec(example)
		}
		Expect(RunTidewire(Against(roles["publisher"], relay.Options{}), "publish", "orders", "3")).To(BeZero())
		Expect(broadcast(r, item("4", "idempotency_key", "key", "exclude_socket", "sid"))).To(Equal("201"))
		Eventually(orders.Payloads).Should(HaveLen(3))
		Eventually(r.Status).Should(HaveField("Log.Publishers", ConsistOf(HaveField("User", names["publisher"]))))
		Expect(holder.Rollback(Soon())).To(Succeed())

		var consumed []string
		Eventually(func() []string {
			consumed = append(consumed, Consume(roles["consumer"].Pool, "indexer", 10)...)
			return consumed
		}).Should(HaveLen(4))
		Expect(r.WriteConfig("tuning: {retention: 1s}")).To(Succeed())
		Eventually(countRows(owner.Pool, "solid_cable_messages")).Should(BeZero())
		Eventually(r.Status).Should(HaveField("Log", And(HaveField("UpkeepError", ""), HaveField("Relays", HaveLen(1)))))
		Expect(r.Logs()).NotTo(ContainSubstring("permission denied"))
		Expect(roles["publisher"].Exec(Soon(), `select payload from solid_cable_messages`)).To(MatchError(ContainSubstring("permission denied")))
	})
})
