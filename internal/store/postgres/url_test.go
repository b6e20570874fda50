package postgres

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/config"
)

func TestPostgres(t *testing.T) {
	RegisterFailHandler(Fail)
	RunSpecs(t, "Postgres")
}

// Open does not connect.
var _ = Describe("A URL", func() {
	DescribeTable("is taken as apps have it", func(url, user, password string) {
		db, err := Open(url, config.Database{}, 1)
		Expect(err).NotTo(HaveOccurred())
		defer db.Close()
		conn := db.pool().Config().ConnConfig
		Expect([]string{conn.User, conn.Password, conn.Database}).To(Equal([]string{user, password, "app"}))
		Expect(conn.RuntimeParams).NotTo(Or(HaveKey("pool"), HaveKey("encoding"), HaveKey("keepalives"), HaveKey("gssencmode")))
	},
		Entry("with an encoded password", "postgresql://me:p%40%2F%23@127.0.0.1/app", "me", "p@/#"),
		Entry("with Rails' options", "postgres://me:p@127.0.0.1/app?pool=5&encoding=unicode", "me", "p"),
		Entry("with libpq's own options", "postgres://me:p@127.0.0.1/app?keepalives=1&gssencmode=disable", "me", "p"),
		Entry("with an @ in an option", "postgres://127.0.0.1/app?user=me@server&password=p@", "me@server", "p@"),
		Entry("with several hosts", "postgres://me:p@127.0.0.1:1,127.0.0.2:2/app", "me", "p"),
		Entry("with PostGIS's scheme", "postgis://me:p@127.0.0.1/app", "me", "p"),
		Entry("with a driver in its scheme", "PostgreSQL+asyncpg://me:p@127.0.0.1/app", "me", "p"),
		Entry("as JDBC has it", "jdbc:postgresql://127.0.0.1/app?user=me&password=p&ApplicationName=web", "me", "p"),
		Entry("with Rails' name for the user", "postgres://127.0.0.1/app?username=me&password=p", "me", "p"),
		Entry("in quotes", `"postgres://me:p@127.0.0.1/app"`, "me", "p"),
		Entry("with empty options", "postgres://me:p@127.0.0.1/app?&sslmode=&pool&", "me", "p"),
		Entry("as keywords", "host=127.0.0.1 user=me password=p@/# dbname=app", "me", "p@/#"),
	)

	DescribeTable("has TLS as its own driver would", func(query string, encrypts, verifies bool) {
		settings, err := parseURL("postgres://me:p@db.test/app?" + query)
		Expect(err).NotTo(HaveOccurred())
		conn := settings.ConnConfig
		Expect(conn.Fallbacks).To(BeEmpty())
		Expect(conn.TLSConfig != nil).To(Equal(encrypts))
		Expect(encrypts && !conn.TLSConfig.InsecureSkipVerify).To(Equal(verifies))
	},
		EntryDescription("%[1]s"),
		Entry(nil, "ssl=true", true, false), Entry(nil, "ssl=1", true, false), Entry(nil, "ssl=false", false, false),
		Entry(nil, "sslmode=no-verify", true, false), Entry(nil, "ssl=verify-full", true, true),
		Entry(nil, "sslmode=verify-full&ssl=false", true, true), Entry(nil, "sslaccept=strict&sslmode=require", true, true),
		Entry(nil, "sslmode=require&channel_binding=require&uselibpqcompat=true", true, false),
	)

	It("gives the server its own settings, and nothing that is meant for a driver or a host", func() {
		settings, err := parseURL("postgres://me:p@127.0.0.1/app?TimeZone=UTC&app.tenant=7&options=-c+jit=off&schema_search_path=a" +
			"&supa=base-pooler.x&pool_timeout=1&socket_timeout=1&migrations_paths=db&serverVersion=16&variables[a]=1&max_age=5")
		Expect(err).NotTo(HaveOccurred())
		Expect(settings.ConnConfig.RuntimeParams).To(Equal(map[string]string{
			"TimeZone": "UTC", "app.tenant": "7", "options": "-c jit=off", "client_encoding": "UTF8", "application_name": "tidewire",
		}))
	})

	DescribeTable("is refused by the part that cannot be honoured, with no word of the password", func(url, part string) {
		Expect(Open(url, config.Database{}, 1)).Error().
			To(MatchError(And(ContainSubstring(part), Not(ContainSubstring("secret")), Not(ContainSubstring("in the password")))))
	},
		EntryDescription("%[2]s"),
		Entry(nil, "sqlserver://me:secret@127.0.0.1/app", "its scheme is sqlserver"),
		Entry(nil, "postgres://me:secret@127.0.0.1/app?sslmod=verify-full", `"sslmod"`),
		Entry(nil, "postgres://me:secret@127.0.0.1/app?sslcrl=/crl.pem", `"sslcrl"`),
		Entry(nil, "postgres://me:secret@127.0.0.1/app?ssl.ca=secret", `"ssl.ca"`),
		Entry(nil, "postgres://me:secret@127.0.0.1/app?hostaddr=127.0.0.2", `"hostaddr"`),
		Entry(nil, "postgres://me:secret@127.0.0.1/app?gssencmode=require", `"gssencmode"`),
		Entry(nil, "postgres://me:secret@127.0.0.1/app?pool=1&connect_timeout=secret", `"connect_timeout"`),
	)

	It("is not blamed for a certificate that is not one", func() {
		junk := filepath.Join(GinkgoT().TempDir(), "ca.crt")
		Expect(os.WriteFile(junk, []byte("junk"), 0o600)).To(Succeed())
		Expect(Open("postgres://me:secret@127.0.0.1/app?sslmode=verify-full&sslrootcert="+junk, config.Database{}, 1)).Error().
			To(MatchError(And(ContainSubstring("CA"), ContainSubstring("PEM"), Not(ContainSubstring("secret")))))
	})

	DescribeTable("is refused without being quoted", func(url string) {
		Expect(Open(url, config.Database{}, 1)).Error().To(MatchError(And(ContainSubstring("not a PostgreSQL URL"), Not(ContainSubstring("secret")))))
	},
		Entry(nil, "secret"),
		Entry(nil, "postgres://me:secret"),
		Entry(nil, "DATABASE_URL=postgresql://me:secret@127.0.0.1/app"),
		Entry(nil, "mysql://me:secret@127.0.0.1/app"),
		Entry(nil, "postgres://me:secret%@127.0.0.1/app"),
		Entry(nil, "postgres://me:secret@127.0.0.1:port/app"),
		Entry(nil, "postgres://me:12/secret@127.0.0.1/app"),
		Entry(nil, "postgres://me:12/secret?x@127.0.0.1/app"),
		Entry(nil, "postgres://me:12?secret@127.0.0.1/app"),
		Entry(nil, "postgres://me:12#secret@127.0.0.1/app"),
		Entry(nil, "postgres://me:a@secret/b@127.0.0.1/app"),
	)
})

func FuzzURL(f *testing.F) {
	f.Add("postgis://me:p@127.0.0.1/app?ssl=1&schema=a&username=")
	f.Add(`'jdbc:postgresql://a?b=c@d/e?sslaccept=strict'`)
	f.Fuzz(func(t *testing.T, url string) {
		// The whole parser would open the files that an option names.
		if _, _, err := toLibpq(url); err != nil && strings.ContainsAny(err.Error(), "\r\n") {
			t.Fatalf("not one line: %q", err)
		}
	})
}
