package postgres

import (
	"os"
	"path/filepath"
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
		Entry("as keywords", "host=127.0.0.1 user=me password=p@/# dbname=app", "me", "p@/#"),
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
