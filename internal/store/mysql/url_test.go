package mysql

import (
	"net/url"
	"strings"
	"testing"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/status"
)

func TestMySQL(t *testing.T) {
	RegisterFailHandler(Fail)
	RunSpecs(t, "MySQL")
}

var _ = Describe("A URL", func() {
	DescribeTable("is read as Rails reads it", func(text, login, place string) {
		settings, err := parseURL(text)
		Expect(err).NotTo(HaveOccurred())
		Expect(settings.User + " " + settings.Passwd).To(Equal(login))
		Expect(settings.Net + " " + settings.Addr + " " + settings.DBName).To(Equal(place))
		Expect(settings.Params).To(BeEmpty())
	},
		EntryDescription("%[1]s"),
		Entry(nil, "mysql2://me:p@db/app", "me p", "tcp db:3306 app"),
		Entry(nil, "trilogy://me:p%40%2F%23%3F%25+@db:3307/app%20one", "me p@/#?%+", "tcp db:3307 app one"),
		Entry(nil, "mysql://me%40server:p@ss:w@[::1]/app", "me@server p@ss:w", "tcp [::1]:3306 app"),
		Entry(nil, `"mariadb://me:p@db/app"`, "me p", "tcp db:3306 app"),
		Entry(nil, "MYSQL2://db/app", "root ", "tcp db:3306 app"),
		Entry(nil, "mysql2://me:p@db/app?encoding=utf8mb4&pool=5&reconnect=true&read_timeout=3&strict=false&secure_auth=false", "me p", "tcp db:3306 app"),
		Entry(nil, "mysql2://me:p@db/app?&ssl_mode=&pool&", "me p", "tcp db:3306 app"),
		Entry(nil, "mysql2://a:b@c:1/d?username=me&password=p@+%26&host=db&port=2&database=app", "me p@+&", "tcp db:2 app"),
		Entry(nil, "mysql2://me:p@localhost/app?socket=/run/mysqld.sock", "me p", "unix /run/mysqld.sock app"),
		Entry(nil, "mysql2:///app?socket=%2Fcloudsql%2Fa:b:c", "root ", "unix /cloudsql/a:b:c app"),
		Entry(nil, "mysql2://me:p@db/app?socket=/run/mysqld.sock", "me p", "tcp db:3306 app"),
		Entry(nil, "trilogy://me:p@db/app?socket=/run/mysqld.sock", "me p", "unix /run/mysqld.sock app"),
	)

	DescribeTable("has TLS as its own driver would", func(query string, mode sslMode) {
		settings, err := parseURL("mysql2://me:p@db/app?" + query)
		Expect(err).NotTo(HaveOccurred())
		Expect(settings.TLS == nil).To(Equal(mode == disabled))
		Expect(settings.AllowFallbackToPlaintext).To(Equal(mode == preferred))
		if mode != disabled {
			Expect(settings.TLS.VerifyConnection != nil).To(Equal(mode == verifyCA))
			Expect(!settings.TLS.InsecureSkipVerify).To(Equal(mode == verifyIdentity))
		}
	},
		EntryDescription("%[1]s"),
		Entry(nil, "pool=5", preferred), Entry(nil, "ssl_mode=disabled", disabled), Entry(nil, "ssl=false", disabled),
		Entry(nil, "ssl-mode=REQUIRED", required), Entry(nil, "ssl_mode=SSL_MODE_REQUIRED", required), Entry(nil, "ssl=true", required),
		Entry(nil, "ssl_mode=verify_ca", verifyCA), Entry(nil, "sslMode=VERIFY_IDENTITY", verifyIdentity),
		Entry(nil, "sslverify=true", verifyIdentity), Entry(nil, "sslaccept=strict&ssl=true", verifyIdentity),
	)

	DescribeTable("is refused with the cause, and without the password", func(text, cause string) {
		_, err := parseURL(text)
		Expect(err).To(MatchError(And(ContainSubstring(cause), Not(ContainSubstring("hunter")), Not(ContainSubstring("2222")))))
		Expect(status.ProblemOf(err).Reason).To(Equal(status.InvalidDatabaseURL))
	},
		EntryDescription("%[1]s"),
		Entry(nil, "mysql2://me:hunter/2222@db/app", "percent-encode"),
		Entry(nil, "mysql2://me:2222/hunter@db/app", "percent-encode"),
		Entry(nil, "mysql2://me:2222?hunter@db/app", "percent-encode"),
		Entry(nil, "mysql2://me:2222?hunter=x@db/app", "percent-encode"),
		Entry(nil, "mysql2://me:2222/hunter?x=y@db/app", "percent-encode"),
		Entry(nil, "mysql2://me:2222#hunter@db/app", "percent-encode"),
		Entry(nil, "mysql2://me:hunter%zz@db/app", "percent-encode"),
		Entry(nil, "mysql://me:hunter@tcp(db:3306)/app", "not a MySQL URL"),
		Entry(nil, "mysql2:me:hunter@db/app", "not a MySQL URL"),
		Entry(nil, "mysql2://me:hunter@db:99999/app", "port"),
		Entry(nil, "mysql2://me:hunter@db", "names no database"),
		Entry(nil, "mysql2://me:hunter@db/app?ssl_mode=hunter", "verify_identity"),
		Entry(nil, "mysql2://me:hunter@db/app?sslca=/no/such.pem", "/no/such.pem"),
		Entry(nil, "mysql2://me:hunter@db/app?sslcert=/no/such.pem", "sslkey"),
		Entry(nil, "mysql2://me:hunter@db/app?sslcipher=AES256", `"sslcipher"`),
		Entry(nil, "mysql2://me:hunter@db/app?default_file=/etc/my.cnf", `"defaultfile"`),
	)
})

func FuzzPassword(f *testing.F) {
	f.Add("p@/#?% :")
	f.Add("1/a?b=c")
	f.Fuzz(func(t *testing.T, password string) {
		escaped := url.URL{Scheme: "mysql2", User: url.UserPassword("me", password), Host: "db", Path: "app"}
		if settings, err := parseURL(escaped.String()); err != nil || settings.Passwd != password {
			t.Fatalf("the escaped password %q gave %v", password, err)
		}
		// Left bare, no part of it may come to be shown as the host or the database.
		settings, err := parseURL("mysql2://me:" + password + "@db/app")
		if err == nil && (settings.Addr != "db:3306" || settings.DBName != "app") && !strings.Contains(password, "@") {
			t.Fatalf("the bare password %q leads to %s/%s", password, settings.Addr, settings.DBName)
		}
	})
}
