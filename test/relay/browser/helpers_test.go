package browser_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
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

// The stock clients, as their packages ship them.
const (
	turbo   = "@hotwired/turbo-rails/app/assets/javascripts/turbo.js"
	rails81 = "@rails/actioncable/app/assets/javascripts/actioncable.esm.js"
	rails61 = "actioncable-6.1/app/assets/javascripts/action_cable.js"
)

var stockClients = []string{turbo, rails81, rails61}

const tag = `<script src="/cable/resume.js"></script>`

// site is an app's pages and its relays. A page's traffic goes through network, then the app's ingress, then service.
type site struct {
	*RailsSite
	chromium         *browser.Browser
	network, service *proxy.Proxy

	// pages has a func() string for each page, which renders it.
	pages    sync.Map
	lastPage atomic.Int64
}

// startSite sends all connections to the first of the relays, until a spec changes the service's targets.
func startSite(relays int, config string) *site {
	GinkgoHelper()
	return serveSite(StartRailsSite(relays, config))
}

func serveSite(app *RailsSite) *site {
	GinkgoHelper()
	s := &site{RailsSite: app, chromium: StartChromium()}
	s.service = StartProxy(s.Relays[0].Addr)
	origin := Must(s.chromium.Serve(Soon(), browser.Site{
		Relay: s.service.URL, Routes: map[string]http.Handler{"/pages/{page}": http.HandlerFunc(s.servePage)},
	}))
	s.network = StartProxy(strings.TrimPrefix(origin, "http://"))
	return s
}

func (s *site) servePage(response http.ResponseWriter, request *http.Request) {
	render, _ := s.pages.Load(request.PathValue("page"))
	http.SetCookie(response, &http.Cookie{Name: "user", Value: request.PathValue("page"), Path: "/"})
	response.Header().Set("Content-Type", "text/html")
	response.Header().Set("Content-Security-Policy", "default-src 'none'; script-src 'self' 'nonce-n'; style-src 'unsafe-inline'; connect-src 'self'; img-src data:")
	_, _ = fmt.Fprint(response, render.(func() string)())
}

// layout is a page of the given client. Each stream has an element of its name that shows its tokens.
func layout(client, head string, streams ...string) string {
	html := `<!doctype html><html><head><link rel="icon" href="data:,">` + head +
		`<script type="importmap" nonce="n">{"imports":{"client":"/clients/node_modules/` + client + `"}}</script>`
	if client == rails61 {
		html = strings.Replace(html, "/clients/node_modules/"+client, "/page.js", 1) + `<script src="/clients/node_modules/` + client + `"></script>`
	}
	html += `<script type="module" src="/clients/pages/cable.js"></script></head><body>`
	for _, stream := range streams {
		html += `<p id="` + stream + `"></p><turbo-cable-stream-source channel="Turbo::StreamsChannel" signed-stream-name="` +
			wire.Sign(StreamKey, stream) + `"></turbo-cable-stream-source>`
	}
	return html + `</body></html>`
}

// page is a tab of a user of its own.
type page struct {
	*browser.Page
	user string
}

func (s *site) open(html string) page {
	GinkgoHelper()
	return s.openRendering(func() string { return html })
}

func (s *site) openRendering(render func() string) page {
	GinkgoHelper()
	user := fmt.Sprint(s.lastPage.Add(1))
	s.pages.Store(user, render)
	p := page{Must(s.chromium.Open(Soon(), s.network.URL+"/pages/"+user)), user}
	Eventually(p.value("typeof join")).Should(Equal("function"))
	return p
}

// openEach opens a page on each stock client, and waits until its streams are confirmed.
func (s *site) openEach(head string, streams ...string) (pages []page) {
	GinkgoHelper()
	for _, client := range stockClients {
		pages = append(pages, s.open(layout(client, head, streams...)))
	}
	for _, p := range pages {
		Eventually(p.confirmed).Should(Equal(fmt.Sprint(len(streams))))
	}
	return pages
}

func (p page) run(script string) {
	GinkgoHelper()
	Must(p.Eval(Soon(), "(async () => {"+script+"})()"))
}

// value gives an expression as text. The items of an array are parted by spaces.
func (p page) value(expression string) func() (any, error) {
	return func() (any, error) { return p.Eval(Soon(), "["+expression+"].flat().join(' ')") }
}

func (p page) confirmed() (any, error) {
	return p.value(`document.querySelectorAll("turbo-cable-stream-source[connected]").length`)()
}

func (p page) shows(stream string) func() (any, error) {
	return p.value(`document.getElementById("` + stream + `").textContent`)
}

// tokens is a stream of numbered Turbo appends.
type tokens struct {
	site   *site
	stream string
	sent   atomic.Int64
	// sending keeps the commits in the order of their numbers.
	sending sync.Mutex
}

func (s *site) tokens(stream string) *tokens { return &tokens{site: s, stream: stream} }

func (t *tokens) send(count int) {
	GinkgoHelper()
	t.sending.Lock()
	defer t.sending.Unlock()
	for range count {
		t.site.Broadcast(t.stream, fmt.Sprintf("%q", fmt.Sprintf(`<turbo-stream action="append" target="%s"><template>%d,</template></turbo-stream>`, t.stream, t.sent.Add(1))))
	}
}

// all is what a page shows that has had each token once and in order.
func (t *tokens) all() string { return numbered(1, int(t.sent.Load()), ",") + "," }

func numbered(first, last int, separator string) string {
	var numbers []string
	for n := first; n <= last; n++ {
		numbers = append(numbers, fmt.Sprint(n))
	}
	return strings.Join(numbers, separator)
}

// repeatedly runs step until the returned function is called, or the spec ends.
func repeatedly(every time.Duration, step func()) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		defer GinkgoRecover()
		for ; ctx.Err() == nil; time.Sleep(every) {
			step()
		}
	})
	stop = func() {
		cancel()
		running.Wait()
	}
	DeferCleanup(stop)
	return stop
}

func subscriptionsOf(r *relay.Relay) func() int {
	return func() int { return Must(r.Status()).Subscriptions }
}
