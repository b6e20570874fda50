package transmit_test

import (
	"fmt"
	"strings"
	"syscall"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/test/support/npm"
	"github.com/tidewire/tidewire/test/support/process"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
)

var _ = It("gives the AdonisJS example getSubscribersFor and Transmit's events, also those of a time when it was down", func() {
	db, addr := NewDatabase(), Must(process.FreeAddr())
	relays := StartRelays(2, db, RailsOptions(AllPublic+"watch: {channels: [comments], connections: true}"))
	host, port, _ := strings.Cut(addr, ":")
	startApp := func() *process.Process {
		return StartListening(exampleCommand("host/server.ts", "HOST="+host, "PORT="+port, "DATABASE_URL="+db.URL(),
			"TIDEWIRE_URL="+relays[0].URL, "TIDEWIRE_PUBLISH_KEY="+PublishKey), addr)
	}
	call := func(method, path string) string {
		_, body := RoundTrip(method, "http://"+addr+path, "")
		return body
	}
	heard := func() string { return call("GET", "/heard") }
	list := func(items ...string) string { return strings.ReplaceAll(fmt.Sprintf("%q", items), `" "`, `","`) }
	app, node := startApp(), StartNode()
	Eventually(func() int { return Scalar[int](db.Pool, `select count(*) from tidewire.list_consumers()`) }).Should(Equal(1))

	ann := newClient(node, npm.Options{URL: relays[0].URL, UID: "ann"})
	comments := Must(ann.Subscribe(Soon(), "comments"))
	Eventually(heard).Should(Equal(list("connect ann", "subscribe ann comments")))
	bo := newClient(node, npm.Options{URL: relays[1].URL, UID: "bo"})
	Must(bo.Subscribe(Soon(), "comments"))
	Expect(call("GET", "/readers")).To(Equal(list("ann", "bo")))
	Expect(call("DELETE", "/readers/bo")).To(Equal("true"))
	Expect(call("GET", "/readers")).To(Equal(list("ann")))
	Eventually(heard).Should(Equal(list("connect ann", "subscribe ann comments", "connect bo", "subscribe bo comments", "unsubscribe bo comments")))

	Expect(app.Signal(syscall.SIGTERM)).To(Succeed())
	Expect(app.Wait(Soon())).To(BeZero())
	Expect(comments.Unsubscribe(Soon())).To(Succeed())
	Expect(bo.Close(Soon())).To(Succeed())
	// Another spec waits the grace out.
	Eventually(func() int64 {
		return Must(db.Pool.Exec(Soon(), `update tidewire.presence set leaves_at = now() where leaves_at is not null and member = 'bo '`)).RowsAffected()
	}).Should(BeEquivalentTo(1))
	Eventually(toldSoFar(db)).Should(ContainElement("disconnect bo"))
	startApp()
	Eventually(heard).Should(Equal(list("unsubscribe ann comments", "disconnect bo")))
})
