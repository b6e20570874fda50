package store_test

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/test/support/process"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

var _ = Describe("An app's own database URL", func() {
	DescribeTable("migrates and delivers, in the app's schema", func(pooled bool, scheme, options string) {
		db := EmptyDatabase()
		db.MustExec(`create schema "Shop"`)
		way := db
		if pooled {
			way = ThroughPgBouncer(db)
		}
		given := relay.Options{DatabaseURL: scheme + strings.TrimPrefix(way.URL(), "postgres") + "&" + options, Config: AllPublic}
		Migrate(db, given)
		cable := SubscribeCable(StartRelay(db, given).URL, wire.Options{}, wire.Public("chat"))
		db.MustExec(`select tidewire.publish('chat', '1')`)
		Expect(Next(cable.Frames).Message).To(MatchJSON("1"))
		Expect(Scalar[int](db.Pool, `select count(*) from "Shop".solid_cable_messages`)).To(Equal(1))
	},
		Entry("from Rails with PostGIS", false, "postgis", "schema_search_path=%22Shop%22,public&pool=5&migrations_paths=db/cable_migrate"),
		Entry("from Rails, through PgBouncer", true, "postgresql", "schema_search_path=%22Shop%22&prepared_statements=false&supa=base-pooler.x"),
		Entry("from Prisma", false, "postgresql", "schema=Shop&connection_limit=1&pool_timeout=20&socket_timeout=5"),
		Entry("from JDBC", false, "jdbc:postgresql", "currentSchema=%22Shop%22&reWriteBatchedInserts=true&ApplicationName=shop"),
	)

	It("has none of the server's own settings taken for a driver's", func() {
		known := strings.Fields(string(Must(os.ReadFile(process.InCheckout("internal", "store", "postgres", "server_settings.txt")))))
		for _, version := range versions {
			server := process.InCheckout(".tools", fmt.Sprint("postgres-", version), "bin", "postgres")
			described := Must(process.Run(Soon(), exec.Command(server, "--describe-config")))
			settable := regexp.MustCompile(`(?m)^(\w+)\t(user|superuser|backend|superuser-backend)\t`).FindAllStringSubmatch(described, -1)
			Expect(settable).NotTo(BeEmpty())
			for _, setting := range settable {
				Expect(known).To(ContainElement(strings.ToLower(setting[1])))
			}
		}
	})
})
