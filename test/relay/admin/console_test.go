package admin_test

import (
	"fmt"
	"net/http"
	"net/url"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/test/support/browser"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

const consoleOn = AllPublic + "console: {enabled: true}\n"

// textsOf polls the text of every element that matches.
func textsOf(page *browser.Page, selector string) func() (any, error) {
	return func() (any, error) {
		return page.Eval(Soon(), fmt.Sprintf(`[...document.querySelectorAll(%q)].map((found) => found.textContent)`, selector))
	}
}

var _ = Describe("The console", func() {
	It("is off by default, follows console.enabled without a restart, and only reads", func() {
		r := StartRelay(NewDatabase(), relay.Options{})
		paths := []string{"/", "/console/state", "/console/main.js"}
		ask := func(method, url string) *http.Response {
			response := Must(http.DefaultClient.Do(Must(http.NewRequestWithContext(Soon(), method, url, nil))))
			DeferCleanup(response.Body.Close)
			return response
		}
		for _, path := range paths {
			Expect(ask(http.MethodGet, r.AdminURL+path)).To(And(
				HaveHTTPStatus(http.StatusNotFound), HaveHTTPBody(ContainSubstring("console.enabled"))))
		}

		Expect(r.WriteConfig(consoleOn)).To(Succeed())
		Eventually(r.Admin).WithArguments("/").Should(ContainSubstring("Tidewire console"))
		for _, path := range paths {
			Expect(ask(http.MethodGet, r.AdminURL+path)).To(And(HaveHTTPStatus(http.StatusOK), HaveHTTPHeaderWithValue(
				"Content-Security-Policy", And(HavePrefix("default-src 'none';"), Not(MatchRegexp(`unsafe|\*|:`))))))
			Expect(ask(http.MethodPost, r.AdminURL+path)).To(HaveHTTPStatus(http.StatusMethodNotAllowed))
		}
		Expect(ask(http.MethodGet, r.URL+"/")).To(HaveHTTPBody("ok\n"))
		for _, path := range paths[1:] {
			Expect(ask(http.MethodGet, r.URL+path)).To(HaveHTTPStatus(http.StatusNotFound))
		}
		Expect(ask(http.MethodGet, r.AdminURL+"/console/..%2fconsole.go")).NotTo(HaveHTTPStatus(http.StatusOK))

		Expect(r.WriteConfig(AllPublic)).To(Succeed())
		Eventually(func() *http.Response { return ask(http.MethodGet, r.AdminURL+"/console/state") }).
			Should(HaveHTTPStatus(http.StatusNotFound))
	})

	It("shows a live cluster in Chromium, with names as text and no payload, and says when its figures go stale", func() {
		const (
			channel     = `<img src=x onerror="document.title='channel'">`
			consumer    = `</td><script>document.title='consumer'</script>`
			application = `<b onmouseover='alert(1)'>billing</b>`
			payload     = "for-subscribers-only"
		)
		db := NewDatabase()
		route := StartProxy(db.Addr)
		here := StartRelay(db, relay.Options{Config: consoleOn, DatabaseURL: db.At(route.Addr).URL()})
		there := StartRelay(db, relay.Options{Config: AllPublic})
		SubscribeCable(here.URL, wire.Options{}, wire.Public("quiet"), wire.Public(channel))
		SubscribeCable(there.URL, wire.Options{}, wire.Public("elsewhere"))
		OpenStream(there.URL, wire.Options{}, channel)
		db.MustExec(`select from tidewire.consume($1, 1)`, consumer)
		open := db.Begin()
		Must(open.Exec(Soon(), `select set_config('application_name', $1, true)`, application))
		Insert(open, "quiet", `"`+payload+`"`)

		page := Must(StartChromium().Open(Soon(), here.AdminURL))
		texts := func(selector string) func() (any, error) { return textsOf(page, selector) }

		By("telling this relay's figures from the cluster's")
		Eventually(texts("#connections dd")).Should(HaveExactElements("3", "1"))
		Expect(texts("#connections dt")()).To(HaveExactElements("Whole cluster", "This relay"))
		Eventually(texts("#replicas td:nth-child(5)")).Should(HaveExactElements("1", "2"))
		Eventually(texts("#health")).Should(HaveExactElements("Delivering"))

		By("charting deliveries as they happen")
		Eventually(func() (any, error) {
			Insert(db.Pool, channel, `"`+payload+`"`)
			return texts("#throughput dd, #replicas td:nth-child(7), #channels tr:first-child td:nth-child(3)")()
		}).WithPolling(200 * time.Millisecond).Should(And(HaveLen(5), HaveEach(MatchRegexp(`^[\d.]*[1-9]`))))
		Eventually(page.Eval).WithArguments(Soon(),
			`[...document.querySelectorAll('path.cluster, path.own')].filter((path) => path.getBBox().width > 0).length`,
		).Should(BeEquivalentTo(6))

		By("keeping names as text")
		Eventually(texts("#channels bdi")).Should(HaveExactElements(channel, "elsewhere", "quiet"))
		Eventually(texts("#consumers bdi")).Should(HaveExactElements(consumer))
		Eventually(texts("#publishers bdi")).Should(HaveExactElements(application, db.User))
		Expect(texts("td img, td script, td b")()).To(BeEmpty())

		By("holding no payload, and loading nothing from elsewhere")
		Expect(here.Admin("/console/state")).NotTo(ContainSubstring(payload))
		Expect(page.Eval(Soon(), `performance.getEntriesByType('resource').map(({ name }) => new URL(name).host)`)).
			To(HaveEach(Must(url.Parse(here.AdminURL)).Host))
		Expect(page.Errors(Soon())).To(BeEmpty())

		By("losing the database, and then the relay")
		route.Close()
		Eventually(texts("#problems li")).Should(ContainElement(HavePrefix("DatabaseUnreachable")))
		Expect(texts("#health, #connections dd")()).To(HaveExactElements("Not delivering", "–", "1"))
		Expect(here.Close()).To(Succeed())
		Eventually(texts("#health")).Should(HaveExactElements("No answer"))
	})
})
