package transmit_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/test/support/npm"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

func asPEM(certificate []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}))
}

var _ = Describe("The webhook", func() {
	const post = `{"uid":"u","channel":"chat"}`
	var db *Database
	BeforeEach(func() { db = NewDatabase() })
	asking := func(url string) relay.Options { return relay.Options{Config: "auth: {webhook: {url: '" + url + "'}}"} }

	It("decides for a client under any prefix, and is told the path", func() {
		app := StartTransmitApp(func(TransmitCall) int { return http.StatusOK })
		r, node := StartRelay(db, asking(app.URL)), StartNode()
		for i, prefix := range []string{"/shop", "/a/b/1234567"} {
			chat := Must(newClient(node, npm.Options{URL: r.URL + prefix, PostURL: r.URL}).Subscribe(Soon(), "chat"))
			Insert(db.Pool, "chat", strconv.Itoa(i+1))
			Expect(chat.Next(Soon())).To(Equal(strconv.Itoa(i + 1)))
			Expect(app.Calls()[i].Header.Values("X-Forwarded-Uri")).To(ConsistOf(prefix + "/__transmit/subscribe"))
		}
		for _, path := range []string{"/shop/cable/resume.js", "/a/b/cable/resume.mjs", "/shop/__transmit/resume.mjs"} {
			response, _ := RoundTrip(http.MethodGet, r.URL+path, "")
			Expect(response).To(And(HaveHTTPStatus(http.StatusOK), HaveHTTPHeaderWithValue("Content-Type", HavePrefix("text/javascript"))), path)
		}
		for _, path := range []string{"/shop/_broadcast", "/shop/up", "/__transmit/other"} {
			response, _ := RoundTrip(http.MethodGet, r.URL+path, "")
			Expect(response).To(HaveHTTPStatus(http.StatusNotFound), path)
		}
	})

	It("gets the client's headers as through a proxy", func() {
		app := StartTransmitApp(func(TransmitCall) int { return http.StatusOK })
		r := StartRelay(db, asking(app.URL))
		RoundTrip(http.MethodPost, r.URL+"/__transmit/subscribe", post,
			"X-Forwarded-For", "203.0.113.7", "X-Forwarded-Proto", "https", "X-Forwarded-Host", "shop.test", "User-Agent", "a browser",
			"X-Tenant", "7", "X_Forwarded_For", "forged", "X-Forwarded-Uri", "/forged", "Content-Type", "text/plain", "Proxy-Authorization", "a")
		RoundTrip(http.MethodPost, r.URL+"/__transmit/subscribe", post, "User-Agent", "a script")
		length := strconv.Itoa(len(post))
		Expect(app.Calls()).To(HaveExactElements(
			HaveField("Header", http.Header{
				"X-Forwarded-For": {"203.0.113.7, 127.0.0.1"}, "X-Forwarded-Proto": {"https"}, "X-Forwarded-Host": {"shop.test"},
				"X-Forwarded-Uri": {"/__transmit/subscribe"}, "User-Agent": {"a browser"}, "X-Tenant": {"7"},
				"Accept": {"application/json"}, "Content-Type": {"application/json"}, "Content-Length": {length},
			}),
			HaveField("Header", And(HaveKeyWithValue("X-Forwarded-For", []string{"127.0.0.1"}), HaveKeyWithValue("X-Forwarded-Host", []string{r.Addr}))),
		))
	})

	It("is asked again after a 408 or a 429, no sooner than it says", func() {
		answers, asked := make(chan int, 3), make(chan time.Time, 3)
		for _, status := range []int{http.StatusRequestTimeout, http.StatusTooManyRequests, http.StatusOK} {
			answers <- status
		}
		app := ServeHTTP(func(response http.ResponseWriter, _ *http.Request) {
			asked <- time.Now()
			status := <-answers
			if status == http.StatusTooManyRequests {
				response.Header().Set("Retry-After", "2")
			}
			response.WriteHeader(status)
		})
		OpenStream(StartRelay(db, asking(app.URL)).URL, wire.Options{}, "chat")
		_, throttled, allowed := Next(asked), Next(asked), Next(asked)
		Expect(allowed.Sub(throttled)).To(BeNumerically(">=", 2*time.Second))
	})

	It("sets cookies in the browser, whether it allows or denies", func() {
		var status atomic.Int64
		cookies := []string{"session=2; HttpOnly", "XSRF-TOKEN=b; Expires=Wed, 21 Oct 2099 07:28:00 GMT"}
		app := ServeHTTP(func(response http.ResponseWriter, _ *http.Request) {
			response.Header()["Set-Cookie"] = cookies
			response.WriteHeader(int(status.Load()))
		})
		r := StartRelay(db, asking(app.URL))
		for fromApp, toClient := range map[int]int{http.StatusOK: http.StatusNoContent, http.StatusForbidden: http.StatusBadRequest} {
			status.Store(int64(fromApp))
			response, _ := RoundTrip(http.MethodPost, r.URL+"/__transmit/subscribe", post)
			Expect(response).To(HaveHTTPStatus(toClient))
			Expect(response.Header.Values("Set-Cookie")).To(Equal(cookies))
		}
	})

	It("is trusted over HTTPS once its authority is named, with no restart", func() {
		app := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
		app.Config.ErrorLog = log.New(io.Discard, "", 0)
		app.StartTLS()
		DeferCleanup(app.Close)
		options := asking(app.URL)
		public, private, _ := ed25519.GenerateKey(nil)
		other := &x509.Certificate{IsCA: true, BasicConstraintsValid: true}
		options.Files = map[string]string{config.AppCAVar: asPEM(Must(x509.CreateCertificate(rand.Reader, other, other, public, private)))}
		r := StartRelay(db, options)
		subscribe := func() (int, error) { return wire.Post(Soon(), r.URL, "subscribe", "chat", wire.Options{UID: "u"}) }
		Expect(subscribe()).To(Equal(http.StatusServiceUnavailable))
		Expect(r.Logs()).To(ContainSubstring("give the app's CA in TIDEWIRE_APP_CA"))

		Expect(r.WriteSecret(config.AppCAVar, asPEM(app.Certificate().Raw))).To(Succeed())
		Eventually(subscribe).Should(Equal(http.StatusNoContent))
	})
})
