package delivery_test

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/test/support/process"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

// startCaddy runs a Caddyfile with its site moved to plain HTTP on loopback, so that it asks nobody for a certificate.
func startCaddy(site string) string {
	GinkgoHelper()
	dir, addr := GinkgoT().TempDir(), Must(process.FreeAddr())
	rest, found := strings.CutPrefix(site, "app.example.com")
	Expect(found).To(BeTrue())
	file := "{\n\tadmin off\n\tauto_https off\n\tdefault_bind 127.0.0.1\n}\nhttp://" + addr + rest
	Expect(os.WriteFile(filepath.Join(dir, "Caddyfile"), []byte(file), 0o600)).To(Succeed())
	cmd := exec.Command(process.InCheckout(".tools", "caddy", "bin", "caddy"), "run")
	cmd.Dir, cmd.Env = dir, []string{"HOME=" + dir}
	StartListening(cmd, addr)
	return "http://" + addr
}

var _ = DescribeTable("The manual's route hides a rolling restart", func(label string, start func(string) string) {
	db := NewDatabase()
	options := make([]relay.Options, 2)
	relays := make([]*relay.Relay, 2)
	for i := range relays {
		options[i] = relay.Options{Config: AllPublic + "drain: {window: 10s}", Listen: Must(process.FreeAddr())}
		relays[i] = StartRelay(db, options[i])
	}
	app := ServeHTTP(func(response http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(response, "the app") })
	url := start(strings.NewReplacer(
		"127.0.0.1:8081", relays[0].Addr, "127.0.0.1:8082", relays[1].Addr, "127.0.0.1:3000", app.Listener.Addr().String(),
	).Replace(Documented("without-kubernetes.md", label)[0]))
	_, page := RoundTrip(http.MethodGet, url+"/cables", "")
	Expect(page).To(Equal("the app"))

	// These clients send a page's Origin, and nothing else to prove it.
	browser := wire.Options{Header: http.Header{"Origin": {url}}}
	var mu sync.Mutex
	heard := map[wire.Protocol][]string{}
	for protocol, channel := range map[wire.Protocol]string{wire.Extended: chat, wire.Transmit: "chat"} {
		StartSubscriber(wire.Subscription{
			Protocol: protocol, URL: url, Channels: []string{channel}, Options: browser, RetryDelay: 100 * time.Millisecond,
			OnMessage: func(_ string, payload []byte) {
				mu.Lock()
				defer mu.Unlock()
				heard[protocol] = append(heard[protocol], string(payload))
			},
		})
	}
	var sent []string
	// visit is a new tab, which must be served at its first attempt. It also moves the resuming clients' channel on.
	visit := func() {
		GinkgoHelper()
		SubscribeCable(url, browser, chat).Close()
		sent = append(sent, strconv.Itoa(len(sent)))
		Insert(db.Pool, "chat", sent[len(sent)-1])
	}
	expectAllHeard := func() {
		GinkgoHelper()
		Eventually(func() string {
			mu.Lock()
			defer mu.Unlock()
			return fmt.Sprint(heard[wire.Extended], heard[wire.Transmit])
		}).Should(Equal(fmt.Sprint(sent, sent)))
	}
	visit()
	expectAllHeard()

	for i, old := range relays {
		// A relay exits with its last connection, so these keep it draining well into the time when it refuses new ones.
		for range 8 {
			SubscribeCable(old.URL, wire.Options{})
		}
		Expect(old.Signal(syscall.SIGTERM)).To(Succeed())
		Eventually(func() error {
			visit()
			socket, err := wire.DialSocket(Soon(), old.URL, wire.Options{})
			if err == nil {
				_ = socket.Close()
			}
			return err
		}).WithPolling(100 * time.Millisecond).Should(MatchError(wire.StatusError(http.StatusServiceUnavailable)))
		for range 6 {
			visit()
		}
		Expect(old.Signal(syscall.SIGINT)).To(Succeed())
		Expect(old.Wait(Soon())).To(BeZero())
		for range 4 {
			visit()
		}

		relays[i] = StartRelay(db, options[i])
		Eventually(func() (int, error) {
			tab := SubscribeCable(url, browser)
			defer tab.Close()
			report, err := relays[i].Status()
			return report.Connections, err
		}).ShouldNot(BeZero())
		expectAllHeard()
	}
},
	Entry("through nginx", "nginx", StartNginx),
	Entry("through Caddy", "caddyfile", startCaddy),
)

var _ = Describe("Behind an nginx that was set up in a hurry, a relay", func() {
	const upgrade = `proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection upgrade;`
	var r *relay.Relay
	var db *Database
	BeforeEach(func() {
		db = NewDatabase()
		r = StartRelay(db, relay.Options{Config: AllPublic})
	})
	behind := func(directives string) string {
		return StartNginx("server { listen 80; location / { proxy_pass " + r.URL + "; " + directives + " } }")
	}

	It("takes a handshake in HTTP/1.0", func() {
		cable := SubscribeCable(behind(upgrade), wire.Options{}, chat)
		Insert(db.Pool, "chat", "1")
		Expect(Next(cable.Frames).Message).To(MatchJSON("1"))
	})

	It("names the headers that a handshake has lost, on any path", func() {
		response, body := RoundTrip(http.MethodGet, behind("")+"/websocket", "",
			"Connection", "Upgrade", "Upgrade", "websocket", "Sec-WebSocket-Version", "13", "Sec-WebSocket-Key", "dGhlIHNhbXBsZSBub25jZQ==")
		Expect(response).To(HaveHTTPStatus(http.StatusBadRequest))
		Expect(body).To(ContainSubstring("pass on the Upgrade and Connection headers"))
	})

	DescribeTable("serves a page that the browser proves to be of the same origin, and otherwise names the header to set", func(directives string) {
		url := behind(directives)
		page := Must(StartChromium().Open(Soon(), url+"/up"))
		Expect(page.Eval(Soon(), `new Promise((resolve) => {
			new EventSource('/__transmit/events?uid=u').onopen = () =>
				fetch('/__transmit/subscribe', { method: 'POST', body: '{"uid":"u","channel":"chat"}' }).then(({ status }) => resolve(status))
		})`)).To(BeEquivalentTo(http.StatusNoContent))

		const post = `{"uid":"u","channel":"chat"}`
		response, body := RoundTrip(http.MethodPost, url+"/__transmit/subscribe", post, "Origin", url)
		Expect(response).To(HaveHTTPStatus(http.StatusForbidden))
		Expect(body).To(ContainSubstring("proxy_set_header Host $http_host"))
		Eventually(r.Logs).Should(ContainSubstring("proxy_set_header Host $http_host"))

		for _, site := range []string{"same-site", "cross-site", "none"} {
			response, body = RoundTrip(http.MethodPost, url+"/__transmit/subscribe", post, "Origin", "http://other.test", "Sec-Fetch-Site", site)
			Expect(response).To(HaveHTTPStatus(http.StatusForbidden))
			Expect(body).To(Equal("this Origin is not in auth.allowedOrigins\n"))
		}
	},
		Entry("with a bare proxy_pass", ""),
		Entry("with a Host that has lost its port", "proxy_set_header Host $host;"),
	)
})
