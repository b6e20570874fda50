package browser_test

import (
	"syscall"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/test/support/railsapp"
	. "github.com/tidewire/tidewire/test/support/relayspec"
)

var _ = Describe("With the tag, and a real Action Cable behind rails.cableURL", func() {
	It("each stock client gets every message once and in order, through a deploy of the app, a cut and a drain", func() {
		options := railsapp.PumaOptions{Prefix: "shop"}
		app := StartCableSite(2, options, "drain: {window: 1s}\nauth: {historyWindow: 0s}")
		s := &scene{site: serveSite(&RailsSite{Db: app.Db, Relays: app.Relays})}
		s.busy, s.quiet = s.tokens("busy"), s.tokens("quiet")
		s.pages = s.openEach(tag, "busy", "quiet")
		stop := repeatedly(50*time.Millisecond, func() { s.busy.send(1) })
		showAll := func(name string, sent *tokens) {
			GinkgoHelper()
			for _, p := range s.pages {
				Eventually(p.shows(name)).Should(Equal(sent.all()))
			}
		}

		cut(s)
		showAll("quiet", s.quiet)

		By("sending what a page performs while the app is away")
		s.pages[0].run(`window.room = join("lobby")`)
		Eventually(s.pages[0].value("room.seen")).Should(Equal("connected"))
		app.Puma.Kill()
		Eventually(app.Relays[0].Status).Should(HaveField("Rails.Redialing", len(s.pages)))
		s.pages[0].run(`room.perform("echo", {n: 1})`)
		s.quiet.send(1)
		showAll("quiet", s.quiet)
		app.StartApp(options)
		Eventually(s.pages[0].value("room.seen")).Should(Equal("connected connected 1"))

		endRelay(syscall.SIGTERM)(s)
		stop()
		showAll("quiet", s.quiet)
		showAll("busy", s.busy)
		for _, p := range s.pages {
			Expect(p.value("events")()).To(BeEmpty())
		}
	})
})
