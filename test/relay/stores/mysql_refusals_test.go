package stores_test

import (
	"fmt"
	"net"
	"net/url"
	"regexp"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/status"
	"github.com/tidewire/tidewire/internal/store"
	"github.com/tidewire/tidewire/test/support/backend"
	"github.com/tidewire/tidewire/test/support/mysql"
	"github.com/tidewire/tidewire/test/support/process"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
)

// check is what a relay first asks of a URL.
func check(address string) error {
	opened, err := store.Open(address, config.Default().Database)
	if err != nil {
		return err
	}
	defer opened.Close()
	return opened.Check(Soon())
}

// expectRefusal has migrate and doctor each name the cause in one line, which holds no password.
func expectRefusal(login mysql.Database, reason status.Reason, cause string) {
	GinkgoHelper()
	for _, command := range []string{"migrate", "doctor"} {
		result := RunTidewire(relay.Options{DatabaseURL: login.URL(), Config: AllPublic}, command)
		Expect(result.Stdout + result.Stderr).To(And(MatchRegexp(cause), Not(ContainSubstring(login.Password))))
		Expect(strings.Count(result.Stderr, "\n")).To(Equal(1), result.Stderr)
		Expect(result.ExitCode).To(Equal(status.ExitCode(status.Problemf(reason, ""))), result.Stderr)
	}
}

var _ = onEachMySQL("Migrate and doctor", func(db *database) {
	It("name a wrong password, a wrong database and a server that is not there", func() {
		mistyped, elsewhere := db.MySQL, db.MySQL
		mistyped.Password, elsewhere.Name = "mis/typed@secret", "elsewhere"
		expectRefusal(mistyped, status.AuthenticationFailed, "Access denied.*check the user and password")
		expectRefusal(elsewhere, status.DatabaseNotFound, "elsewhere.*check the database name")
		Expect(check(db.URLAt(Must(process.FreeAddr())))).To(MatchError(MatchRegexp("^cannot reach the database: .*connection refused$")))
	})

	It("refuse another engine, and an id that is not AUTO_INCREMENT", func() {
		db.mustExec(`alter table solid_cable_messages drop index index_solid_cable_messages_on_channel, engine = MyISAM`)
		expectRefusal(db.MySQL, status.MessagesTableUnsupported, "has the engine MyISAM.*ENGINE = InnoDB")
		db.mustExec(`alter table solid_cable_messages engine = InnoDB, modify id bigint not null`)
		Expect(check(db.URL())).To(MatchError(ContainSubstring("must be AUTO_INCREMENT")))
	})

	It("refuse a read-only server, as does a relay whose server is demoted, until it takes writes again", func() {
		r := db.startRelay(relay.Options{Config: AllPublic})
		db.setGlobal(map[string]string{"read_only": "1"})
		Expect(db.Insert(Soon(), db.Pool, "chat", "1")).NotTo(Succeed())
		db.asSuperuser(`insert into solid_cable_messages values (null, 'other', '0', utc_timestamp(), 0)`)
		expectProblem(r, status.DatabaseReadOnly)
		expectRefusal(db.MySQL, status.DatabaseReadOnly, "a replica or read-only")
		db.asSuperuser(`set global read_only = 0`)
		ResumePoint(db, r)
	})

	It("ask for no more grants than the docs list, and doctor names those that are missing", func() {
		grants := regexp.MustCompile(`(?i)grant (.*) on `).FindStringSubmatch(Documented("databases.md", "sql mysql-grants")[0])[1]
		db := emptyDatabase(db.Backend)
		reader := Must(db.MySQL.CreateUser(Soon(), "SELECT"))
		options := relay.Options{DatabaseURL: reader.URL(), Config: AllPublic, Env: publishEnv}
		Expect(RunTidewire(options, "doctor").Stdout).To(MatchRegexp("FIX +grants .*GRANT CREATE, DELETE, INSERT, UPDATE ON"))
		Expect(RunTidewire(options, "migrate").ExitCode).To(Equal(status.ExitCode(status.Problemf(status.PermissionDenied, ""))))

		options.DatabaseURL = Must(db.MySQL.CreateUser(Soon(), grants)).URL()
		Expect(Shared.Binary.Migrate(Soon(), options)).To(Succeed())
		options.DatabaseURL = Must(db.MySQL.CreateUser(Soon(), strings.Replace(grants, ", create", "", 1))).URL()
		options.Config += "tuning: {retention: 1s}"
		r := StartRelaysWith(1, options)[0]
		post(r, publication{"other", "1", map[string]string{"idempotency_key": "key", "exclude_socket": "someone"}})
		ResumePoint(db, r)
		Eventually(db.messages).Should(BeZero())
		Expect(RunTidewire(options, "doctor").Stdout).To(MatchRegexp("ok +grants"))
	})
})

// startMySQL gives a spec a server of its own, and an app's login to it.
func startMySQL(options mysql.Options) (*mysql.Server, mysql.Database) {
	GinkgoHelper()
	server := Must(mysql.Start(Soon(), options))
	DeferCleanup(server.Close)
	return server, Must(server.CreateDatabase(Soon()))
}

var _ = It("MariaDB is refused while it replicates, even if it takes writes", Label(backend.MariaDB.Name), func() {
	source, _ := startMySQL(mysql.Options{Flavor: mysql.MariaDB, Settings: map[string]string{"log-bin": "binlog", "server-id": "2"}})
	replica, login := startMySQL(mysql.Options{Flavor: mysql.MariaDB})
	host, port, _ := net.SplitHostPort(source.Addr)
	Expect(replica.Admin().Exec(Soon(), fmt.Sprintf(`change master to master_host = '%s', master_port = %s, master_user = '%s', master_password = '%s'`,
		host, port, source.Admin().User, source.Password), `start slave`)).To(Succeed())
	Eventually(check).WithArguments(login.URL()).Should(MatchError(ContainSubstring("a replica")))
	expectRefusal(login, status.DatabaseReadOnly, "a replica")
})

var _ = It("MySQL takes Rails's options for TLS and a socket, and is refused for statement logging or several primaries", Label(backend.MySQL.Name), func() {
	server, login := startMySQL(mysql.Options{Flavor: mysql.MySQL})
	admin := func(statements ...string) {
		GinkgoHelper()
		Expect(server.Admin().Exec(Soon(), statements...)).To(Succeed())
	}
	Expect(Shared.Binary.Migrate(Soon(), relay.Options{DatabaseURL: login.URL()})).To(Succeed())
	Expect(check(strings.Replace(login.URL(), "mysql2", "trilogy", 1) + "?encoding=utf8mb4&pool=5&socket=" + url.QueryEscape(server.Socket))).To(Succeed())
	admin(`alter user ` + login.User + ` require ssl`)
	authority := "&sslca=" + url.QueryEscape(server.Authority())
	for _, options := range []string{"", "?ssl_mode=required", "?ssl_mode=verify_ca" + authority} {
		Expect(check(login.URL()+options)).To(Succeed(), options)
	}
	Expect(check(login.URL() + "?ssl_mode=disabled")).To(MatchError(ContainSubstring("Access denied")))
	for _, options := range []string{"?ssl_mode=verify_ca", "?ssl_mode=verify_identity" + authority} {
		Expect(check(login.URL()+options)).To(MatchError(ContainSubstring("x509")), options)
	}

	admin(`set global binlog_format = 'STATEMENT'`)
	Expect(check(login.URL())).To(MatchError(ContainSubstring("binlog_format is STATEMENT")))
	admin(`set global binlog_format = 'MIXED'`, `install plugin group_replication soname 'group_replication.so'`)
	Expect(check(login.URL())).To(Succeed())
	admin(`set global group_replication_single_primary_mode = OFF`)
	expectRefusal(login, status.DatabaseUnsupported, "multi-primary group replication")
})
