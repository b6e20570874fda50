package transmit_test

import (
	"fmt"
	"net/http"
	"os/exec"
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
	"github.com/tidewire/tidewire/test/support/wire"
)

// exampleCommand runs a script of examples/adonis on the Node that AdonisJS needs.
func exampleCommand(script string, env ...string) *exec.Cmd {
	cmd := exec.Command(process.InCheckout(".tools", "nodejs", "bin", "node"), script)
	cmd.Dir, cmd.Env = process.InCheckout("examples", "adonis"), env
	return cmd
}

var _ = Describe("The AdonisJS example", func() {
	It("passes the type checker", func() {
		Expect(process.Run(Soon(), exampleCommand("node_modules/typescript/bin/tsc"))).To(BeEmpty())
	})

	It("authorizes by the app's rules, broadcasts in order, and publishes in a transaction", func() {
		db, addr := NewDatabase(), Must(process.FreeAddr())
		db.MustExec(`create table comments (id serial, body text, unique (body) deferrable initially deferred)`)
		way := StartProxy(db.Addr)
		host, port, _ := strings.Cut(addr, ":")
		app := StartListening(exampleCommand("host/server.ts", "HOST="+host, "PORT="+port, "DATABASE_URL="+db.At(way.Addr).URL()), addr)
		call := func(path, body string, args ...any) int {
			response, _ := RoundTrip("POST", "http://"+addr+path, fmt.Sprintf(body, args...), "Content-Type", "application/json")
			return response.StatusCode
		}
		numbers := func(first, last int) (payloads []string) {
			for _, n := range numbers(first, last) {
				payloads = append(payloads, `{"n":`+n+`}`)
			}
			return payloads
		}
		relays := StartRelays(2, db, relay.Options{Config: "auth: {webhook: {url: 'http://" + addr + "/transmit/authorize'}}"})
		node := StartNode()
		author := newClient(node, npm.Options{URL: relays[0].URL, PostURL: relays[1].URL, Headers: map[string]string{"Cookie": "user=7"}})
		reader := newClient(node, npm.Options{URL: relays[1].URL})

		By("closing what the rules deny, and what they do not mention")
		for _, channel := range []string{"users/8", "users/7/x", "users/7 ", "broken", "unruled", "a/b/c", "/", "//", " "} {
			Expect(refusal(author, channel)).To(Equal("400"), channel)
		}
		Expect(refusal(reader, "users/7")).To(Equal("400"))
		own := Must(author.Subscribe(Soon(), "users/7"))

		By("keeping broadcasts in order, past a bad one and through broken connections")
		Expect(call("/count", `{"channel":%q,"from":1,"to":1}`, strings.Repeat("x", 2000))).To(Equal(http.StatusOK))
		Expect(call("/count", `{"channel":"users/7","from":1,"to":200}`)).To(Equal(http.StatusOK))
		Must(own.Next(Soon()))
		way.Cut()
		Eventually(own.Messages).Should(Equal(numbers(1, 200)))
		Eventually(app.Stdout).Should(ContainSubstring("a broadcast did not reach Tidewire"))

		By("publishing only what commits, and not to its author")
		theirs, others := Must(author.Subscribe(Soon(), "comments")), Must(reader.Subscribe(Soon(), "comments"))
		Expect(call("/comments", `{"body":"why?","uid":%q}`, author.UID)).To(Equal(http.StatusOK))
		// The same again fails at COMMIT, after its publish.
		call("/comments", `{"body":"why?","uid":%q}`, author.UID)
		Expect(Scalar[[]int](db.Pool, `select array[count(*), nextval('comments_id_seq')] from comments`)).To(Equal([]int{1, 3}))
		Expect(call("/count", `{"channel":"comments","from":1,"to":1,"except":[%q]}`, author.UID)).To(Equal(http.StatusOK))
		Expect(call("/count", `{"channel":"comments","from":2,"to":2}`)).To(Equal(http.StatusOK))
		Eventually(others.Messages).Should(Equal([]string{`{"id":1,"body":"why?"}`, `{"n":1}`, `{"n":2}`}))
		Eventually(theirs.Messages).Should(Equal(numbers(2, 2)))

		By("sending what is queued before the app exits")
		Expect(call("/count", `{"channel":"users/7","from":201,"to":400}`)).To(Equal(http.StatusOK))
		Expect(app.Signal(syscall.SIGTERM)).To(Succeed())
		Expect(app.Wait(Soon())).To(BeZero())
		Eventually(own.Messages).Should(Equal(numbers(1, 400)))
	})
})

var _ = Describe("Transmit as deployed", func() {
	It("works in Chromium from another origin: cookies, any replica, a failed first subscribe, resume and the gap event", func() {
		db := NewDatabase()
		var down atomic.Bool
		down.Store(true)
		app := StartTransmitApp(func(call TransmitCall) int {
			switch {
			case !strings.Contains(call.Header.Get("Cookie"), "session=7") || call.Header.Get("X-Xsrf-Token") != "a=b":
				return http.StatusForbidden
			case down.Load():
				return http.StatusBadGateway
			}
			return http.StatusOK
		})
		relays := StartRelays(2, db, relay.Options{
			Config: "auth: {allowedOrigins: ['http://127.0.0.1:*'], webhook: {url: '" + app.URL + "'}}\nlimits: {replayMessages: 50}",
		})
		service, chromium := StartProxy(relays[0].Addr, relays[1].Addr), StartChromium()
		page := Must(chromium.Open(Soon(), Must(chromium.Serve(Soon(), browser.Site{Script: `
			import { Transmit } from '@adonisjs/transmit-client'
			import { resuming } from '../../examples/adonis/resources/js/resume.js'
			document.cookie = 'session=7'
			document.cookie = 'XSRF-TOKEN=a%3Db'
			window.seen = []
			const transmit = new Transmit({ baseUrl: '` + service.URL + `', ...resuming() })
			transmit.subscription('$$tidewire/gap').onMessage(({ channel, reason }) => seen.push(channel + ':' + reason))
			window.chat = transmit.subscription('chat')
			chat.onMessage((n) => seen.push(n))
			chat.create().then(() => seen.push(chat.isCreated))`,
		}))))
		seen := func() (any, error) { return page.Eval(Soon(), `window.seen?.join(' ')`) }
		// A relay asks the app five times before it fails a subscribe.
		Eventually(func() int { return len(app.Calls()) }).Should(BeNumerically(">", 5))
		down.Store(false)
		Eventually(seen).Should(Equal("true"))
		insertNumbers(db, "chat", 1, 2)
		Eventually(seen).Should(Equal("true 1 2"))

		service.Cut()
		insertNumbers(db, "chat", 3, 4)
		Eventually(seen).Should(Equal("true 1 2 3 4"))

		service.BlackHole()
		service.Cut()
		insertNumbers(db, "chat", 5, 100)
		Expect(service.Restore()).To(Succeed())
		Eventually(seen).Should(Equal("true 1 2 3 4 chat:history_lost"))
		insertNumbers(db, "chat", 101, 101)
		Eventually(seen).Should(HaveSuffix("history_lost 101"))

		Must(page.Eval(Soon(), `chat.delete()`))
		Eventually(func() int { return Must(relays[0].Status()).Subscriptions + Must(relays[1].Status()).Subscriptions }).Should(BeZero())
	})

	It("passes each small event on through nginx with gzip and default buffering, and resumes there with 512 channels", func() {
		db := NewDatabase()
		r := StartRelay(db, relay.Options{Config: AllPublic})
		url := StartNginx(`gzip on; gzip_types *; gzip_proxied any; gzip_min_length 0;
			server { listen 80; location / { proxy_pass ` + r.URL + `; } }`)
		zipped := Must(wire.DialEventSource(Soon(), url, wire.Options{UID: "u", Header: http.Header{"Accept-Encoding": {"gzip"}}}))
		Expect(zipped.Header.Get("Content-Encoding")).To(Equal("gzip"))
		Expect(zipped.Close()).To(Succeed())

		client := newClient(StartNode(), npm.Options{URL: url, Headers: map[string]string{"Accept-Encoding": "gzip"}})
		chat := Must(client.Subscribe(Soon(), "chat"))
		// A buffer would hold every event, and a busy machine only some. Pings, three seconds apart, could flush at most every other one.
		sent := 0
		Eventually(func() (slowest time.Duration) {
			for range 3 {
				sent++
				began := time.Now()
				insertNumbers(db, "chat", sent, sent)
				Expect(chat.Next(Soon())).To(Equal(fmt.Sprint(sent)))
				slowest = max(slowest, time.Since(began))
			}
			return slowest
		}).Should(BeNumerically("<", time.Second))

		full := OpenStream(url, wire.Options{})
		concurrently(32, func(i int) {
			for j := range 16 {
				Expect(full.Subscribe(Soon(), r.URL, fmt.Sprint(i*16+j))).To(Equal(http.StatusNoContent))
			}
		})
		insertNumbers(db, "511", 1, 2)
		back := wire.Options{UID: full.UID, LastEventID: Next(full.Events).ID}
		full.Close()
		Expect(TakeEvents(OpenStream(url, back, "511"), 1)).To(ConsistOf("511 2"))
	})
})
