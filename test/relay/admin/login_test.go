package admin_test

import (
	"fmt"
	"net"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/status"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	"github.com/tidewire/tidewire/test/support/wire"
)

var _ = Describe("A database that is given in parts", func() {
	It("takes a password with any characters, and follows its rotation without closing a socket", func() {
		const awkward = ` p@ss/w:rd?#%20é `
		db := NewDatabase()
		admin := db.AsSuperuser()
		host, port, _ := net.SplitHostPort(db.Addr)
		r := LaunchRelay(relay.Options{
			Config: AllPublic + fmt.Sprintf("database: {host: %s, port: %s, name: %s}", host, port, db.Name),
			Files:  map[string]string{"DATABASE_USERNAME": db.User + "\n", "DATABASE_PASSWORD": db.Password + "\r\n"},
		})
		Expect(r.WaitReady(Soon())).To(Succeed())
		cable := SubscribeCable(r.URL, wire.Options{}, wire.Public("chat"))

		Expect(r.WriteSecret("DATABASE_PASSWORD", awkward+"\n")).To(Succeed())
		Eventually(r.Status).Should(HaveField("Config.Reason", status.AuthenticationFailed))
		Expect(admin.Exec(Soon(), fmt.Sprintf("alter role %s password '%s'", db.User, awkward))).To(Succeed())
		Eventually(r.Status).Should(HaveField("Config.Error", BeEmpty()))

		// From here on, only the new password can deliver.
		Expect(admin.Exec(Soon(),
			`select pg_terminate_backend(pid) from pg_stat_activity where datname = current_database() and application_name = 'tidewire'`,
			`select tidewire.publish('chat', '1')`)).To(Succeed())
		Expect(Next(cable.Frames).Message).To(MatchJSON("1"))
		Expect(r.Logs()).NotTo(Or(ContainSubstring("w:rd"), ContainSubstring(db.Password)))
	})
})
