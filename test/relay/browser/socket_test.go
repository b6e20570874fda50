package browser_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/test/support/railsapp"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
)

// patientTag stretches the script's long timers, so that a switch on a busy machine still counts as short.
const patientTag = `<script nonce="n">
	const later = setTimeout
	setTimeout = (step, ms) => later(step, ms >= 5000 ? 12 * ms : ms)</script>` + tag

// joinEach has each stock client join a room of its own.
func (s *site) joinEach(head, options string) []page {
	GinkgoHelper()
	pages := s.openEach(head)
	for _, p := range pages {
		p.run(`window.room = join("` + p.user + `", ` + options + `)`)
		Eventually(p.seen).Should(Equal("connected"))
	}
	return pages
}

func (p page) seen() (any, error) { return p.value("room.seen")() }

// received leaves out the callbacks, which depend on how long a busy machine takes to reconnect.
func (p page) received(subscription string) func() (any, error) {
	return p.value(subscription + `.seen.filter((item) => !item.endsWith("connected"))`)
}

// away runs a step while no page has a connection.
func (s *site) away(step func()) {
	GinkgoHelper()
	s.service.Refuse()
	s.service.Cut()
	step()
	Expect(s.service.Restore()).To(Succeed())
}

var _ = Describe("Action Cable's client on the script's socket", func() {
	It("hides drains from the page, and has each action run once and in order through them", func() {
		s := startSite(3, "drain: {window: 0s}")
		pages := s.joinEach(patientTag, "{}")
		for _, p := range pages {
			p.run(`window.sent = 0; window.timer = setInterval(() => room.perform("tally" + ++sent), 30)`)
		}
		for i, r := range s.Relays[:2] {
			s.service.SetTargets(s.Relays[i+1].Addr)
			Expect(r.Signal(syscall.SIGTERM)).To(Succeed())
			for _, p := range pages {
				Eventually(p.seen).Should(Equal("connected" + strings.Repeat(" connected", i+1)))
			}
		}
		for _, p := range pages {
			sent := int(Must(p.Eval(Soon(), "clearInterval(timer), sent")).(float64))
			Eventually(func() string {
				actions := slices.DeleteFunc(s.App.Events(p.user)(), func(event string) bool { return !strings.HasPrefix(event, "tally") })
				return strings.ReplaceAll(strings.Join(actions, " "), "tally", "")
			}).Should(Equal(numbered(1, sent, " ")))
		}
	})

	It("sends an action of a channel that the page left during a switch", func() {
		s := startSite(1, "")
		pages := s.joinEach(patientTag, "{}")
		for _, p := range pages {
			arrived, release := s.Hold("connect")
			p.run(`window.other = join("other")`)
			Eventually(p.value("other.seen")).Should(HaveSuffix("connected"))
			s.service.Cut()
			for range pages {
				Next(arrived)
			}
			p.run(`other.perform("goodbye"); other.unsubscribe()`)
			release()
			Eventually(func() string { return strings.Join(s.App.Events(p.user)(), ",") }).Should(ContainSubstring("goodbye,unsubscribed other"))
		}
	})

	It("reports an outage, keeps each consumer's own cursors through it, and leaves a consumer that disconnected alone", func() {
		s := startSite(1, "")
		var pages []page
		for _, client := range []string{rails81, rails61} {
			p := s.open(layout(client, tag))
			p.run(`
				window.early = join("lobby", {consumer: client.createConsumer()})
				window.leaving = join("lobby", {consumer: client.createConsumer()})
				window.room = join("lobby")`)
			Eventually(p.value("early.seen, leaving.seen, room.seen")).Should(Equal("connected connected connected"))
			p.run(`early.consumer.disconnect()`)
			pages = append(pages, p)
		}
		s.Broadcast("room:lobby", "1")
		for _, p := range pages {
			Eventually(p.seen).Should(Equal("connected 1"))
		}

		s.away(func() {
			s.Broadcast("room:lobby", "2")
			for _, p := range pages {
				Eventually(p.seen).Should(Equal("connected 1 disconnected"))
				Eventually(p.value("leaving.seen")).Should(Equal("connected 1 disconnected"))
				p.run(`leaving.consumer.disconnect()`)
			}
		})
		for _, p := range pages {
			Eventually(p.seen).Should(Equal("connected 1 disconnected connected 2"))
			p.run(`early.consumer.connect()`)
			Eventually(p.value("early.seen")).Should(Equal("connected ended connected 1 2"))
			Consistently(p.value("leaving.seen")).Should(Equal("connected 1 disconnected"))
		}
	})

	It("reports an app that is slow to let it back in, and still resumes", func() {
		s := startSite(1, "auth: {historyWindow: 0s}")
		pages := s.joinEach(tag, "{}")
		_, release := s.Hold("connect")
		s.service.Cut()
		for _, p := range pages {
			Eventually(p.seen).Should(Equal("connected disconnected"))
			s.Broadcast("room:"+p.user, "1")
		}
		release()
		for _, p := range pages {
			Eventually(p.seen).Should(Equal("connected disconnected connected 1"))
		}
	})

	It("keeps a remote disconnect, a refused login and a rejection final", func() {
		s := startSite(1, "")
		pages := s.joinEach(tag, "{}")
		for _, p := range pages {
			p.run(`window.secret = join("secret")`)
			Eventually(p.value("secret.seen")).Should(Equal("rejected"))
		}
		s.Broadcast("action_cable/"+railsapp.Param(pages[0].user), `{"type":"disconnect","reconnect":false}`)
		pages[1].run(`room.perform("quit")`)
		pages[2].run(`document.cookie = "user=; path=/; max-age=0"`)
		for _, p := range pages[:2] {
			Eventually(p.seen).Should(Equal("connected ended"))
		}
		s.service.Cut()
		Eventually(pages[2].seen).Should(Equal("connected ended"))
		Consistently(s.Calls("connect"), 3*time.Second).Should(Equal(4))
	})

	It("resumes a stream that an action opens, forgets one that was stopped, and tells of one that is not opened again", SpecPriority(1), func() {
		s := startSite(1, "auth: {historyWindow: 0s}")
		pages := s.joinEach(tag, `{onConnected: (room) => room.perform("follow", {stream: "always"})}`)
		for _, p := range pages {
			p.run(`
				room.perform("follow", {stream: "once"})
				room.perform("follow", {stream: "stopped"})
				room.perform("unfollow", {stream: "stopped"})
				room.perform("echo", {n: 1})`)
			Eventually(p.received("room")).Should(Equal("1"))
		}
		s.away(func() {
			s.Broadcast("stopped", `"unwanted"`)
			s.Broadcast("always", "2")
		})
		for _, p := range pages {
			Eventually(p.received("room")).Should(Equal("1 2"))
			p.run(`room.perform("follow", {stream: "stopped"}); room.perform("echo", {n: 3})`)
		}
		for _, p := range pages {
			Eventually(p.value("events")).Should(Equal("gap:not_resubscribed"))
			Expect(p.received("room")()).To(Equal("1 2 3"))
		}
	})

	It("misses nothing when its very first subscribe is cut", func() {
		s := startSite(1, "")
		pages := s.openEach(tag)
		s.Broadcast("room:lobby", `"before"`)
		// The log dates a message by when a relay first saw it.
		Eventually(func() int {
			return Scalar[int](s.Db.Pool, `select count(*) from tidewire.log where channel_hash is not null`)
		}).ShouldNot(BeZero())
		arrived, release := s.Hold("subscribe")
		for _, p := range pages {
			p.run(`window.room = join("lobby")`)
			Next(arrived)
		}
		time.Sleep(time.Second)
		s.away(func() { s.Broadcast("room:lobby", "1") })
		release()
		for _, p := range pages {
			Eventually(p.received("room")).Should(Equal("1"))
		}
	})

	It("works against Rails' own Action Cable, whether the script is missing or was loaded before the route changed", func() {
		puma := StartPuma(nil, railsapp.PumaOptions{WithoutInitializer: true, Workers: 1})
		s := startSite(1, "")
		pages := s.joinEach(tag, "{}")
		s.service.SetTargets(puma.Addr)
		s.service.Cut()
		for _, p := range pages {
			Eventually(p.seen).Should(HaveSuffix(" connected"))
			Expect(p.value("events")()).To(Equal("gap:history_lost"))
		}
		Expect(http.Get(s.network.URL + "/cable/resume.js")).To(HaveHTTPStatus(http.StatusNotFound))
		pages = append(pages, s.joinEach(tag, "{}")...)
		for _, p := range pages {
			p.run(`room.seen.length = 0; room.perform("speak", {text: "hello"})`)
			Eventually(p.seen).Should(Equal("hello"))
		}

		By("reporting a cut, and resuming again once the route is back on a relay")
		s.service.SetTargets(s.Relays[0].Addr)
		s.service.Cut()
		for _, p := range pages {
			Eventually(p.seen).Should(Equal("hello disconnected connected"))
		}
		s.away(func() {
			for _, p := range pages {
				s.Broadcast("room:"+p.user, "1")
			}
		})
		for _, p := range pages[:len(stockClients)] {
			Eventually(p.received("room")).Should(Equal("hello 1"))
		}
	})

	It("leaves every other WebSocket to the browser", func() {
		s := startSite(1, "")
		p := s.open(layout(rails81, `<script nonce="n">Native = WebSocket</script>`+tag+tag))
		const stock = `["actioncable-v1-json", "actioncable-unsupported"]`
		elsewhere := strings.Replace(s.service.URL, "http", "ws", 1)
		for socket, native := range map[string]bool{
			`new WebSocket("/cable", ` + stock + `)`:                    false,
			`new WebSocket("/cable")`:                                   true,
			`new WebSocket("/cable", "graphql-ws")`:                     true,
			`new WebSocket("/cable", ["actioncable-v1-ext-json"])`:      true,
			`new WebSocket("` + elsewhere + `", ` + stock + `)`:         true,
			`new (class extends WebSocket {})("/cable", ` + stock + `)`: true,
		} {
			Expect(p.value(socket+" instanceof Native")()).To(Equal(fmt.Sprint(native)), socket)
		}
	})

	It("is also a module, which sets no global", func() {
		s := startSite(1, "")
		p := s.open(layout(rails81, `<script nonce="n">Native = WebSocket</script>`))
		p.run(`client.adapters.WebSocket = (await import("/cable/resume.mjs")).ResumingWebSocket; window.room = join("lobby")`)
		Eventually(p.seen).Should(Equal("connected"))
		s.away(func() { s.Broadcast("room:lobby", "1") })
		Eventually(p.received("room")).Should(Equal("1"))
		Expect(p.value("WebSocket === Native")()).To(Equal("true"))
	})
})
