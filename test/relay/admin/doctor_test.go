package admin_test

import (
	"regexp"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/status"
	"github.com/tidewire/tidewire/test/support/postgres"
	"github.com/tidewire/tidewire/test/support/process"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

var _ = Describe("tidewire doctor", func() {
	const rails = AllPublic + "rails: {}\n"
	var keys map[string]string
	BeforeEach(func() { keys = map[string]string{config.PublishKeyVar: "a-key-that-is-long-enough-to-publish-with"} })
	examine := func(db postgres.Database, settings string) relay.Result {
		GinkgoHelper()
		result := RunTidewire(relay.Options{DatabaseURL: db.URL(), Config: settings, Env: keys}, "doctor")
		GinkgoWriter.Print(result.Stdout, result.Stderr)
		Expect(result.Stdout + result.Stderr).NotTo(ContainSubstring(db.Password))
		return result
	}
	says := func(verdict, check, words string) OmegaMatcher {
		return HaveField("Stdout", MatchRegexp(`(?m)^%s +%s +.*%s`, verdict, check, regexp.QuoteMeta(words)))
	}
	exitsWith := func(reason status.Reason) OmegaMatcher {
		return HaveField("ExitCode", status.ExitCode(&status.Problem{Reason: reason}))
	}
	succeeds := HaveField("ExitCode", 0)
	// prescribed is the SQL that doctor says to run.
	prescribed := func(result relay.Result) []string {
		GinkgoHelper()
		statements := regexp.MustCompile(`GRANT [^;]+`).FindAllString(result.Stdout, -1)
		Expect(statements).NotTo(BeEmpty())
		return statements
	}

	It("finds nothing wrong with a working installation, also through PgBouncer", func() {
		db := NewDatabase()
		Insert(db.Pool, "chat", `"hello"`)
		r := StartRelay(db, relay.Options{})
		Eventually(r.Status).Should(HaveField("Log.Relays", HaveLen(1)))
		for _, way := range []*Database{db, ThroughPgBouncer(db)} {
			result := examine(way.Database, AllPublic)
			Expect(result).To(succeeds)
			Expect(strings.Split(strings.TrimSpace(result.Stdout), "\n")).To(And(HaveLen(8), HaveEach(HavePrefix("ok "))))
		}
	})

	It("changes nothing, before the migration or after", func() {
		db := EmptyDatabase()
		contents := func() string {
			// Each dump has a random key.
			return regexp.MustCompile(`(?m)^\\(un)?restrict .*$`).ReplaceAllString(Must(db.Dump(Soon())), "")
		}
		before := contents()
		Expect(examine(db.Database, "")).To(And(exitsWith(status.SchemaMissing), says("warn", "config", "no client could subscribe"),
			says("FIX", "schema", "run tidewire migrate"), says("ok", "table", "will create"), says("ok", "grants", "migration")))
		Expect(contents()).To(Equal(before))

		Migrate(db, relay.Options{})
		Insert(db.Pool, "chat", `"not yet in the log"`)
		before = contents()
		Expect(examine(db.Database, AllPublic)).To(And(succeeds, says("warn", "cluster", "no relay")))
		Expect(contents()).To(Equal(before))
	})

	It("names what is wrong with the config or the URL, and never the password", func() {
		db := EmptyDatabase().Database
		Expect(examine(db, "tuning: {retention: soon}")).To(And(exitsWith(status.InvalidConfig), says("FIX", "config", "tuning.retention")))
		Expect(examine(db, "auth: {requireJWT: true, publicChannels: ['*']}")).To(says("warn", "config", config.JWTKeyVar))
		Expect(examine(db.At(Must(process.FreeAddr())), AllPublic)).To(exitsWith(status.DatabaseUnreachable))
		wrongPassword, wrongName := db, db
		wrongPassword.Password, wrongName.Name = "not-the-password", "absent"
		Expect(examine(wrongPassword, AllPublic)).To(And(exitsWith(status.AuthenticationFailed), says("FIX", "server", "check the user and password")))
		Expect(examine(wrongName, AllPublic)).To(exitsWith(status.DatabaseNotFound))
		Expect(RunTidewire(relay.Options{DatabaseURL: "postgres://app:hush%hush@" + db.Addr + "/app"}, "doctor")).To(And(
			exitsWith(status.InvalidDatabaseURL), says("FIX", "server", "percent-encode"), HaveField("Stdout", Not(ContainSubstring("hush")))))
	})

	It("refuses a standby", func() {
		standby := Must(StartPostgres(postgres.Options{}).Standby(Soon()))
		DeferCleanup(standby.Close)
		Expect(examine(standby.Admin(), AllPublic)).To(And(exitsWith(status.DatabaseReadOnly), says("FIX", "server", "primary")))
	})

	DescribeTable("prescribes grants that are enough",
		func(prepare func(*Database), needsMigration bool) {
			owner := EmptyDatabase()
			prepare(owner)
			db := Connect(Must(owner.CreateRole(Soon())))
			result := examine(db.Database, AllPublic)
			Expect(result).To(says("FIX", "grants", "TO "+db.User))
			Expect(owner.Exec(Soon(), prescribed(result)...)).To(Succeed())

			if needsMigration {
				Migrate(db, relay.Options{})
			}
			Expect(examine(db.Database, AllPublic)).To(succeeds)
			r := StartRelay(db, relay.Options{Config: AllPublic + "tuning: {retention: 1s}"})
			stream := OpenStream(r.URL, wire.Options{}, "chat")
			Expect(RunTidewire(Against(db, relay.Options{}), "publish", "chat", "1")).To(succeeds)
			Eventually(stream.Events).Should(Receive())
			Eventually(r.Metric).WithArguments("tidewire_trimmed_total").Should(BeNumerically(">", 0))
			Eventually(r.Status).Should(And(HaveField("Log.Relays", HaveLen(1)), HaveField("Log.UpkeepError", "")))
		},
		Entry("to migrate an empty database", func(*Database) {}, true),
		Entry("to adopt an app's table", func(db *Database) { Expect(db.Exec(Soon(), postgres.SolidCable4)).To(Succeed()) }, true),
		Entry("to relay what another role migrated", func(db *Database) { Migrate(db, relay.Options{}) }, false),
	)

	It("asks for the right to insert only if the relay has a publish key", func() {
		owner := NewDatabase()
		db := Must(owner.CreateRole(Soon()))
		withKey := keys
		keys = nil
		Expect(owner.Exec(Soon(), prescribed(examine(db, AllPublic))...)).To(Succeed())
		Expect(examine(db, AllPublic)).To(succeeds)
		keys = withKey
		Expect(prescribed(examine(db, AllPublic))).To(ConsistOf(
			"GRANT INSERT ON TABLE public.solid_cable_messages TO "+db.User,
			"GRANT USAGE ON SEQUENCE solid_cable_messages_id_seq TO "+db.User))
	})

	DescribeTable("foresees why a migration would fail",
		func(sql, settings, check string) {
			db := EmptyDatabase()
			Expect(db.Exec(Soon(), sql)).To(Succeed())
			result := examine(db.Database, settings)
			migration := RunTidewire(Against(db, relay.Options{Config: settings}), "migrate")
			Expect(migration).NotTo(succeeds)
			// They may quote the table's name differently, but give the same remedy.
			remedy := strings.Fields(migration.Stderr[strings.LastIndex(migration.Stderr, ": ")+2:])
			Expect(result).To(says("FIX", check, strings.Join(remedy[:3], " ")))
		},
		Entry("Rails' other database", "select", rails, "table"),
		Entry("an empty search path", "alter role current_user set search_path = ''", AllPublic, "table"),
		Entry("Solid Cable 2", postgres.SolidCable2, rails, "table"),
		Entry("a cached sequence", postgres.SolidCable4+"alter sequence solid_cable_messages_id_seq cache 20", rails, "sequence"),
		Entry("no sequence", postgres.SolidCable4+"drop sequence solid_cable_messages_id_seq cascade", rails, "sequence"),
	)

	DescribeTable("notices in an installation",
		func(sql, settings string, expected ...OmegaMatcher) {
			db := NewDatabase()
			Insert(db.Pool, "shop:chat", `"hello"`)
			Expect(db.Exec(Soon(), strings.ReplaceAll(sql, "$database", db.Name))).To(Succeed())
			Expect(examine(db.Database, AllPublic+settings)).To(And(expected...))
		},
		Entry("a read-only database", "alter database $database set default_transaction_read_only = on", "",
			exitsWith(status.DatabaseReadOnly)),
		Entry("an old schema", "update tidewire.installation set version = 0", "",
			exitsWith(status.SchemaOutdated), says("FIX", "schema", "run tidewire migrate")),
		Entry("another table's schema", "select", "database: {table: other}",
			exitsWith(status.MessagesTableUnsupported), says("FIX", "schema", "correct database.table")),
		Entry("a dropped table", "drop table solid_cable_messages", "",
			exitsWith(status.MessagesTableMissing), says("ok", "schema", ""), says("FIX", "table", "is gone")),
		Entry("row-level security", "alter table solid_cable_messages enable row level security, force row level security", "",
			exitsWith(status.MessagesTableUnsupported), says("FIX", "table", "BYPASSRLS")),
		Entry("a cached sequence", "alter sequence solid_cable_messages_id_seq cache 20", "",
			exitsWith(status.MessagesTableUnsupported), says("FIX", "sequence", "CACHE 1"), says("ok", "server", "a primary")),
		Entry("ids that have run out", "alter table solid_cable_messages alter id type integer; select setval('solid_cable_messages_id_seq', 2147483647)", "",
			exitsWith(status.MessagesTableUnsupported), says("FIX", "sequence", "run out")),
		Entry("ids that will run out", "alter table solid_cable_messages alter id type integer; select setval('solid_cable_messages_id_seq', 2000000000)", "",
			succeeds, says("warn", "sequence", "147483647 ids left")),
		Entry("an id above the sequence", "update solid_cable_messages set id = 500", "",
			succeeds, says("warn", "sequence", "setval('solid_cable_messages_id_seq', 500)")),
		Entry("no writes", "delete from solid_cable_messages", "rails: {}",
			succeeds, says("warn", "writes", "config/cable.yml")),
		Entry("no recent writes, in any time zone",
			"update solid_cable_messages set created_at = created_at - interval '3h'; alter database $database set timezone = 'Asia/Tokyo'", "",
			succeeds, says("warn", "writes", "is 3h")),
		Entry("the wrong channel prefix", "select", "rails: {channelPrefix: blog}",
			succeeds, says("warn", "writes", `"shop:chat"`)),
		Entry("the right channel prefix", "select", "rails: {channelPrefix: shop}",
			succeeds, says("ok", "writes", "")),
		Entry("a payload that is not JSON", "update solid_cable_messages set payload = 'private'", "",
			succeeds, says("warn", "writes", "row 1 cannot be delivered (not_json)"), HaveField("Stdout", Not(ContainSubstring("private")))),
		Entry("encrypted payloads", `update solid_cable_messages set payload = '\xcc8001'`, "",
			exitsWith(status.MessagesTableUnsupported), says("FIX", "writes", "turn off encrypt")),
		Entry("a consumer that has lost its place", "select tidewire.consume('mailer', 1); update tidewire.consumers set epoch = 0", "",
			succeeds, says("warn", "cluster", `consumer "mailer"`)),
	)
})
