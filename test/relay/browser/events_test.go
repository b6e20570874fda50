package browser_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/test/support/browser"
	"github.com/tidewire/tidewire/test/support/proxy"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

var _ = Describe("In Chromium, /events", func() {
	var (
		db      *Database
		relays  []*relay.Relay
		service *proxy.Proxy
	)
	startRelays := func(count int) {
		db = NewDatabase()
		// The history window is too short to stand in for an id.
		relays = StartRelays(count, db, RailsOptions("drain: {window: 1s}\nauth: {publicChannels: ['news/*'], historyWindow: 0s}"))
		service = StartProxy(relays[0].Addr)
	}
	publish := func(stream, text string) { Insert(db.Pool, stream, string(Must(json.Marshal(text)))) }
	open := func(site browser.Site) page {
		chromium := StartChromium()
		site.Relay = service.URL
		origin := Must(chromium.Serve(Soon(), site))
		if site.Routes == nil {
			// The site's own proxy would answer 502 between two relays, where the manual's hangs up.
			manual := strings.NewReplacer("127.0.0.1:8081", service.Addr, "127.0.0.1:8082", service.Addr, "127.0.0.1:3000", strings.TrimPrefix(origin, "http://"))
			origin = StartNginx(manual.Replace(Documented("without-kubernetes.md", "nginx")[0]))
		}
		return page{Page: Must(chromium.Open(Soon(), origin))}
	}

	It("gives a bare EventSource, a <turbo-stream-source> and htmx every message once and in order, through a drain and a SIGKILL", func() {
		startRelays(3)
		p := open(browser.Site{
			Head: `<script src="/clients/node_modules/htmx.org/dist/htmx.js"></script><script src="/clients/node_modules/htmx.org/dist/ext/hx-sse.js"></script>`,
			Body: `<p id="turbo"></p><p id="bare"></p><p id="quiet"></p>` + Documented("events.md", "html turbo")[0] +
				strings.NewReplacer("news/today", "news/htmx", "<div", `<div id="htmx"`).Replace(Documented("events.md", "html htmx")[0]),
			Script: `import "@hotwired/turbo"
				window.gaps = 0
				for (const [id, name] of [["bare", "` + wire.Sign(StreamKey, "bare") + `"], ["quiet", "news/quiet"]]) {
					const source = new EventSource("/events?stream=" + encodeURIComponent(name))
					source.onmessage = (event) => document.getElementById(id).append(JSON.parse(event.data))
					source.addEventListener("tidewire:gap", () => gaps++)
				}`,
		})
		Eventually(subscriptionsOf(relays[0])).Should(Equal(4))
		sent := 0
		send := func() {
			sent++
			publish("news/today", fmt.Sprintf("<turbo-stream action=\"append\"\r\n target=\"turbo\"><template>%d,</template></turbo-stream>\n", sent))
			publish("news/htmx", fmt.Sprintf("<b>%d,</b>", sent))
			publish("bare", fmt.Sprintf("%d,", sent))
		}
		stop := repeatedly(100*time.Millisecond, send)
		Eventually(p.shows("bare")).Should(HavePrefix("1,2,"))

		for i, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
			service.Refuse()
			Expect(relays[i].Signal(signal)).To(Succeed())
			Must(relays[i].Wait(Soon()))
			// The first time, this stream has been cut before it had any message.
			publish("news/quiet", fmt.Sprintf("%d,", i+1))
			// In the first round, the next relay comes only after a client has met a proxy that has none.
			if i == 0 {
				Eventually(func() ([]string, error) { return p.Errors(Soon()) }).Should(ContainElement(ContainSubstring("ERR_EMPTY_RESPONSE")))
			}
			service.SetTargets(relays[i+1].Addr)
			Expect(service.Restore()).To(Succeed())
			Eventually(subscriptionsOf(relays[i+1])).Should(Equal(4))
		}

		stop()
		send()
		for _, client := range []string{"bare", "turbo", "htmx"} {
			Eventually(p.shows(client)).Should(Equal(numbered(1, sent, ",")+","), client)
		}
		Expect(p.shows("quiet")()).To(Equal("1,2,"))
		Expect(p.value("gaps")()).To(Equal("0"))
	})

	It("keeps text as it is, and with the manual's lines outlasts a proxy's 502", func() {
		startRelays(1)
		p := open(browser.Site{Routes: map[string]http.Handler{}, Script: Documented("events.md", "js reopen")[0] + `
			window.heard = []
			listen(() => "/events?stream=news/1&format=text", (event) => heard.push(event.data), () => heard.push("a gap"))`})
		heard := func() (any, error) { return p.Eval(Soon(), "heard") }
		Eventually(subscriptionsOf(relays[0])).Should(Equal(1))
		var expected []any
		for text, arrives := range map[string]string{
			"": "", "  two spaces ": "  two spaces ", "\n\n a\n": "\n\n a\n", "a\rb\r\nc\r\r\n": "a\nb\nc\n\n", "\ufeff:\x00\u2028é": "\ufeff:\x00\u2028é",
			"a\r\revent: tidewire:gap\rid: 1\nretry: 99999999\n\ndata: b": "a\n\nevent: tidewire:gap\nid: 1\nretry: 99999999\n\ndata: b",
		} {
			publish("news/1", text)
			expected = append(expected, arrives)
		}
		Insert(db.Pool, "news/1", "{\r\n\"a\":\n\n\"b\\n\"}")
		Insert(db.Pool, "news/1", "null")
		expected = append(expected, `{  "a":  "b\n"}`, "null")
		Eventually(heard).Should(Equal(expected))

		service.Refuse()
		service.Cut()
		publish("news/1", "missed")
		Eventually(func() ([]string, error) { return p.Errors(Soon()) }).Should(ContainElement(ContainSubstring("502")))
		Expect(service.Restore()).To(Succeed())
		Eventually(heard).Should(Equal(append(expected, "missed")))
	})
})
