package store_test

import (
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/status"
	pgstore "github.com/tidewire/tidewire/internal/store/postgres"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
)

// expectFailure checks that a command ended with one line, and the exit code of its reason.
func expectFailure(result relay.Result, reason status.Reason, cause string) {
	GinkgoHelper()
	Expect(result.Stderr).To(And(MatchRegexp(`^tidewire: [^\n]+\n$`), ContainSubstring(cause)))
	Expect(result.ExitCode).To(Equal(status.ExitCode(status.Problemf(reason, ""))), result.Stderr)
}

var _ = Describe("One clear line with no password in it", func() {
	var db *Database
	BeforeEach(func() { db = EmptyDatabase() })

	DescribeTable("ends every command on bad settings", func(spoil func(*relay.Options), reason status.Reason, cause string) {
		options := Against(db, relay.Options{})
		spoil(&options)
		for _, command := range [][]string{{"migrate"}, {"serve", "--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"}} {
			result := RunTidewire(options, command...)
			expectFailure(result, reason, cause)
			Expect(result.Stderr).NotTo(ContainSubstring(db.Password))
		}
	},
		Entry("no URL", func(o *relay.Options) { o.DatabaseURL = "" }, status.InvalidDatabaseURL, "DATABASE_URL is not set"),
		Entry("another scheme", func(o *relay.Options) { o.DatabaseURL = strings.Replace(o.DatabaseURL, "postgres", "redis", 1) },
			status.InvalidDatabaseURL, "not a PostgreSQL URL"),
		Entry("a bad option", func(o *relay.Options) { o.DatabaseURL += "d" }, status.InvalidDatabaseURL, "options"),
		Entry("an option that cannot be kept", func(o *relay.Options) { o.DatabaseURL += "&gssencmode=require" }, status.InvalidDatabaseURL, "remove that option"),
		Entry("a mistyped key", func(o *relay.Options) { o.Config = "tuning: {polingInterval: 1s}" }, status.InvalidConfig, "tuning.polingInterval"),
	)

	DescribeTable("ends a tool on a database problem, while a relay stays up and unready", func(spoil func() string, reason status.Reason, cause string) {
		options := relay.Options{DatabaseURL: spoil()}
		for _, command := range [][]string{{"tail"}, {"publish", "chat", "1"}} {
			result := RunTidewire(options, command...)
			expectFailure(result, reason, cause)
			Expect(result.Stderr).NotTo(ContainSubstring(db.Password))
		}
		r := LaunchRelay(options)
		expectProblem(r, reason)
		Consistently(func() int { return strings.Count(r.Logs(), `"level":"ERROR"`) }, "200ms").Should(BeNumerically("<=", 1))
		Eventually(r.Logs).Should(ContainSubstring(cause))
		Expect(r.Admin("/healthz")).To(Equal("ok\n"))
		_, unready := r.Admin("/readyz")
		Expect(unready).To(MatchError(ContainSubstring(cause)))
		Expect(r.Logs() + Must(r.Admin("/status"))).NotTo(ContainSubstring(db.Password))
	},
		Entry("unreachable", func() string {
			closed := StartProxy(db.Addr)
			closed.Refuse()
			return db.At(closed.Addr).URL()
		}, status.DatabaseUnreachable, "connection refused"),
		Entry("a wrong password", func() string { return strings.Replace(db.URL(), "@", "x@", 1) }, status.AuthenticationFailed, "user and password"),
		Entry("a wrong password at PgBouncer", func() string { return strings.Replace(ThroughPgBouncer(db).URL(), "@", "x@", 1) },
			status.AuthenticationFailed, "user and password"),
		Entry("a wrong name", func() string { return strings.Replace(db.URL(), "?", "x?", 1) }, status.DatabaseNotFound, "database name"),
		Entry("a narrow encoding", func() string {
			latin := db.Database
			latin.Name += "_latin"
			Expect(Shared.Postgres.Admin().Exec(Soon(),
				"create database "+latin.Name+" owner "+db.User+" encoding 'LATIN1' locale 'C' template template0")).To(Succeed())
			DeferCleanup(func() error { return Shared.Postgres.Admin().Exec(Soon(), "drop database "+latin.Name+" with (force)") })
			expectFailure(RunTidewire(relay.Options{DatabaseURL: latin.URL()}, "migrate"), status.DatabaseUnsupported, "LATIN1")
			return latin.URL()
		}, status.DatabaseUnsupported, "LATIN1"),
		Entry("a setting that the server lacks", func() string { return db.URL() + "&options=-cno_such=1" }, status.InvalidDatabaseURL, "remove that option"),
		Entry("no schema", func() string { return db.URL() }, status.SchemaMissing, "run tidewire migrate"),
		Entry("no grants", func() string { return Must(install(db).CreateRole(Soon())).URL() }, status.PermissionDenied, "docs/publishing.md"),
	)

	It("ends a relay that is given an empty address, which would mean every interface", func() {
		result := RunTidewire(Against(db, relay.Options{}), "serve", "--listen", "127.0.0.1:0", "--admin-listen", "")
		expectFailure(result, status.InvalidConfig, "--admin-listen is empty")
	})

	It("comes from a relay whose schema is missing or too old, which turns ready by itself once that is put right", func() {
		r := LaunchRelay(Against(db, relay.Options{}))
		expectProblem(r, status.SchemaMissing)
		install(db)
		Expect(r.WaitReady(Soon())).To(Succeed())

		db.MustExec(`update tidewire.installation set version = 0`)
		r = LaunchRelay(Against(db, relay.Options{}))
		Eventually(r.Logs).Should(ContainSubstring("is at version 0 and this relay needs %d: run tidewire migrate", pgstore.SchemaVersion))
		expectProblem(r, status.SchemaOutdated)
		Expect(r.Ready()).To(BeFalse())
		db.MustExec(`update tidewire.installation set version = $1`, pgstore.SchemaVersion)
		Expect(r.WaitReady(Soon())).To(Succeed())
	})
})
