package config_test

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/jackc/pgx/v5/pgconn"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/config"
	. "github.com/tidewire/tidewire/test/support/spec"
)

var _ = Describe("A database in parts", func() {
	load := func(database string) (*config.Settings, error) {
		file := filepath.Join(GinkgoT().TempDir(), "config")
		Expect(os.WriteFile(file, []byte("database: "+database), 0o600)).To(Succeed())
		return config.Load(file)
	}
	BeforeEach(func() {
		GinkgoT().Setenv(config.DatabaseURLVar, "")
		GinkgoT().Setenv(config.DatabasePasswordVar, "a@b/c:d?e#f%g\n")
	})

	DescribeTable("becomes a URL that the driver reads back",
		func(host string) {
			settings := Must(load(fmt.Sprintf(`{host: %q, port: 6432, name: "my app?", username: "me@corp"}`, host)))
			Expect(pgconn.ParseConfig(settings.DatabaseURL)).To(And(HaveField("Host", host), HaveField("Port", BeEquivalentTo(6432)),
				HaveField("Database", "my app?"), HaveField("User", "me@corp"), HaveField("Password", "a@b/c:d?e#f%g")))
		},
		Entry(nil, "db.shop.svc"), Entry(nil, "10.0.0.1"), Entry(nil, "fd00::1"), Entry(nil, "/cloudsql/project:region:db"),
	)

	DescribeTable("leads to MySQL with its adapter",
		func(database, url string) { Expect(load(database)).To(HaveField("DatabaseURL", url)) },
		Entry(nil, `{adapter: mysql, host: db, name: app, username: me}`, "mysql://me:a%40b%2Fc%3Ad%3Fe%23f%25g@db:3306/app"),
		Entry(nil, `{adapter: trilogy, host: /run/my.sock, name: app, username: me}`,
			"trilogy://me:a%40b%2Fc%3Ad%3Fe%23f%25g@/app?port=3306&socket=%2Frun%2Fmy.sock"),
	)

	It("gives way to DATABASE_URL", func() {
		GinkgoT().Setenv(config.DatabaseURLVar, "postgres://owner@db/app")
		Expect(load(`{host: db, name: app}`)).To(HaveField("DatabaseURL", "postgres://owner@db/app"))
	})

	DescribeTable("is refused with its cause",
		func(database, cause string) {
			Expect(load(database)).Error().To(MatchError(And(ContainSubstring(cause), Not(ContainSubstring("hunter2")))))
		},
		Entry(nil, `{name: app}`, "need database.host"),
		Entry(nil, `{adapter: mysql}`, "need database.host"),
		Entry(nil, `{adapter: sqlite3, host: db, name: app}`, "database.adapter must be"),
		Entry(nil, `{host: db}`, "needs database.name"),
		Entry(nil, `{host: db, name: app}`, "DATABASE_USERNAME"),
		Entry(nil, `{host: "db:5432", name: app}`, "no scheme or port"),
		Entry(nil, `{host: "postgres://me:hunter2@db", name: app}`, "no scheme or port"),
		Entry(nil, `{host: db, name: app, port: 70000}`, "database.port"),
	)
})
