package browser_test

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/test/support/browser"
	"github.com/tidewire/tidewire/test/support/npm"
	"github.com/tidewire/tidewire/test/support/process"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
)

// transmitPage runs the AdonisJS example's client, which has the channels that the page follows.
var transmitPage = browser.Site{Script: `
	import { transmit } from '../../examples/adonis/resources/js/transmit.ts'
	Object.assign(window, { transmit, seen: [], events: [] })
	for (const status of ['connected', 'disconnected']) transmit.on(status, () => events.push(status))
	document.addEventListener('tidewire:gap', ({ detail }) => events.push(detail.channel + ':' + detail.reason))
	window.follow = async (channel) => {
		const subscription = transmit.subscription(channel)
		subscription.onMessage((n) => seen.push(n))
		await subscription.create()
		events.push(channel + ':' + subscription.isCreated)
	}`,
}

// startTransmitSite returns the host:port of a site whose other paths go to url.
func startTransmitSite(chromium *browser.Browser, url string) string {
	GinkgoHelper()
	site := transmitPage
	site.Relay = url
	return strings.TrimPrefix(Must(chromium.Serve(Soon(), site)), "http://")
}

func publishNumbers(db *Database, channel string, first, last int) {
	GinkgoHelper()
	db.MustExec(`select tidewire.publish($1, to_json(n)) from generate_series($2::int, $3::int) n`, channel, first, last)
}

// startTraefik sends /__transmit to relays, and the rest to app.
func startTraefik(addr, app, relays string) *process.Process {
	GinkgoHelper()
	routes := filepath.Join(GinkgoT().TempDir(), "routes.yaml")
	Expect(os.WriteFile(routes, fmt.Appendf(nil, `http:
  routers:
    app: {rule: "PathPrefix(%[1]s/%[1]s)", service: app}
    relays: {rule: "PathPrefix(%[1]s/__transmit%[1]s)", service: relays}
  services:
    app: {loadBalancer: {servers: [{url: "http://%s"}]}}
    relays: {loadBalancer: {servers: [{url: "http://%s"}]}}
`, "`", app, relays), 0o600)).To(Succeed())
	traefik := Must(process.Start(exec.Command(process.InCheckout(".tools", "traefik", "bin", "traefik"),
		"--global.checknewversion=false", "--global.sendanonymoususage=false", "--accesslog",
		"--entrypoints.web.address="+addr, "--providers.file.filename="+routes)))
	DeferCleanup(traefik.Stop, syscall.SIGKILL)
	Eventually(http.Head).WithArguments("http://" + addr).Should(HaveHTTPStatus(http.StatusOK))
	return traefik
}

var _ = Describe("Transmit's client, with the resuming options,", func() {
	It("loses nothing through a Traefik that is killed and restarted, and through its 502s", Label("slow"), SpecPriority(1), func() {
		const clients = 50
		db, chromium, addr := NewDatabase(), StartChromium(), Must(process.FreeAddr())
		relays := StartRelays(2, db, relay.Options{Config: "auth: {publicChannels: ['*'], historyWindow: 0s}"})
		service, app := StartProxy(relays[0].Addr, relays[1].Addr), startTransmitSite(chromium, "")
		traefik := startTraefik(addr, app, service.Addr)
		crowd := Must(npm.StartCrowd())
		DeferCleanup(crowd.Close)
		Expect(crowd.Join(Soon(), npm.Transmit, "http://"+addr, "chat", clients)).To(Succeed())
		p := page{Page: Must(chromium.Open(Soon(), "http://"+addr))}
		p.run(`await follow("chat")`)
		Eventually(crowd.Least).WithArguments(Soon()).Should(HaveField("Subscribes", BeNumerically(">", 0)))

		var sent atomic.Int64
		stop := repeatedly(100*time.Millisecond, func() {
			n := int(sent.Add(1))
			publishNumbers(db, "chat", n, n)
		})
		awaitAllBack := func() {
			GinkgoHelper()
			Eventually(crowd.Least).WithArguments(Soon()).Should(HaveField("Last", BeNumerically(">", sent.Load())))
		}
		awaitAllBack()

		traefik.Stop(syscall.SIGKILL)
		traefik = startTraefik(addr, app, service.Addr)
		awaitAllBack()

		By("failing more often than the client itself would put up with")
		service.Refuse()
		service.Cut()
		uid := Must(p.value("transmit.uid")()).(string)
		Eventually(func() int { return strings.Count(traefik.Stdout(), uid+` HTTP/1.1" 502`) }).Should(BeNumerically(">", 6))
		Expect(service.Restore()).To(Succeed())
		awaitAllBack()

		stop()
		all := numbered(1, int(sent.Load()), " ")
		Eventually(p.value("seen")).Should(Equal(all))
		Eventually(crowd.Least).WithArguments(Soon()).Should(HaveField("Last", BeEquivalentTo(sent.Load())))
		members := Must(crowd.Members(Soon()))
		Expect(members).To(HaveLen(clients))
		for _, member := range members {
			Expect(fmt.Sprint(member.Numbers)).To(Equal("[" + all + "]"))
		}
	})

	It("notices a silent cut, and raises tidewire:gap for what cannot be replayed", func() {
		db, chromium := NewDatabase(), StartChromium()
		r := StartRelay(db, relay.Options{Config: AllPublic + "limits: {replayMessages: 5}"})
		network := StartProxy(startTransmitSite(chromium, r.URL))
		p := page{Page: Must(chromium.Open(Soon(), network.URL))}
		p.run(`await follow("chat"); await follow("flood")`)

		network.BlackHole()
		publishNumbers(db, "chat", 1, 3)
		publishNumbers(db, "flood", 101, 106)
		Eventually(p.value("events")).Should(HaveSuffix("disconnected"))
		Expect(network.Restore()).To(Succeed())
		Eventually(p.value("events")).Should(HaveSuffix("connected flood:history_lost"))
		Eventually(p.value("seen")).Should(Equal("1 2 3"))
	})

	It("repeats a first subscribe that fails, but not one that is denied, and resumes with the longest id", func() {
		db, chromium := NewDatabase(), StartChromium()
		r := StartRelay(db, relay.Options{Config: "auth: {publicChannels: ['news/*']}"})
		service := StartProxy(r.Addr)
		toRelay := httputil.NewSingleHostReverseProxy(Must(url.Parse(service.URL)))
		toRelay.ErrorLog = log.New(GinkgoWriter, "", 0)
		var posts, longestID atomic.Int64
		site := transmitPage
		site.Routes = map[string]http.Handler{"/__transmit/": http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
			longestID.Store(max(longestID.Load(), int64(len(request.Header.Get("Last-Event-ID")))))
			if request.Method == http.MethodPost {
				switch posts.Add(1) {
				case 1:
					response.WriteHeader(http.StatusBadGateway)
					return
				case 2:
					response.WriteHeader(http.StatusTooManyRequests)
					return
				case 3:
					panic(http.ErrAbortHandler)
				}
			}
			toRelay.ServeHTTP(response, request)
		})}
		p := page{Page: Must(chromium.Open(Soon(), Must(chromium.Serve(Soon(), site))))}
		p.run(`await follow("news/0"); await follow("private")`)
		Expect(p.value("events")()).To(Equal("connected news/0:true private:false"))
		Expect(posts.Load()).To(BeEquivalentTo(5))

		p.run(`await Promise.all(Array.from({length: 511}, (_, i) => follow("news/" + (i + 1))))`)
		publishNumbers(db, "news/511", 1, 1)
		Eventually(p.value("seen")).Should(Equal("1"))
		service.Refuse()
		service.Cut()
		publishNumbers(db, "news/0", 2, 3)
		Expect(service.Restore()).To(Succeed())
		Eventually(p.value("seen")).Should(Equal("1 2 3"))
		Expect(longestID.Load()).To(BeNumerically(">", 7000))
	})

	It("keeps a stream that the app serves itself, which has no pings", SpecPriority(1), func() {
		chromium := StartChromium()
		var streams atomic.Int64
		site := transmitPage
		site.Routes = map[string]http.Handler{
			"/__transmit/subscribe": http.HandlerFunc(func(response http.ResponseWriter, _ *http.Request) { response.WriteHeader(http.StatusNoContent) }),
			"/__transmit/events": http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
				streams.Add(1)
				response.Header().Set("Content-Type", "text/event-stream")
				_, _ = io.WriteString(response, ":ok\n\n")
				_ = http.NewResponseController(response).Flush()
				<-request.Context().Done()
			}),
		}
		p := page{Page: Must(chromium.Open(Soon(), Must(chromium.Serve(Soon(), site))))}
		p.run(`await follow("chat")`)
		Consistently(streams.Load, 9*time.Second).Should(BeEquivalentTo(1))
	})
})
