package relay_test

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/test/support/npm"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

const transmitGap = "$$tidewire/gap"

func transmitClient(node *npm.Driver, options npm.Options) *npm.Client {
	GinkgoHelper()
	options.Kind = npm.Transmit
	return Must(node.Open(soon(), options))
}

// transmitRefusal returns the HTTP status with which a subscribe fails.
func transmitRefusal(client *npm.Client, channel string) string {
	GinkgoHelper()
	subscription, err := client.Subscribe(soon(), channel)
	Expect(err).To(MatchError(npm.ErrRejected), channel)
	return subscription.Events()[0].Data
}

// transmitCount publishes the numbers from first to last on a channel.
func transmitCount(db *database, channel string, first, last int) {
	GinkgoHelper()
	db.exec(`select tidewire.publish($1, to_json(n)) from generate_series($2::int, $3::int) n`, channel, first, last)
}

func transmitNumbers(first, last int) (numbers []string) {
	for n := first; n <= last; n++ {
		numbers = append(numbers, strconv.Itoa(n))
	}
	return numbers
}

// transmitTake returns a stream's next events, each as "channel payload".
func transmitTake(stream *wire.Stream, count int) (events []string) {
	GinkgoHelper()
	for range count {
		event := next(stream.Events)
		events = append(events, event.Channel+" "+string(event.Payload))
	}
	return events
}

func transmitControls(db *database) int {
	GinkgoHelper()
	return scalar[int](db.Pool, `select count(*) from tidewire.log where kind is not null`)
}

func transmitServe(handler http.HandlerFunc) *httptest.Server {
	server := httptest.NewServer(handler)
	DeferCleanup(func() {
		_ = server.Listener.Close()
		server.CloseClientConnections()
	})
	return server
}

// transmitApp is a webhook that keeps what it was asked.
type transmitApp struct {
	URL string

	mu    sync.Mutex
	calls []transmitCall
}

type transmitCall struct {
	UID, Channel string
	Header       http.Header `json:"-"`
}

func startTransmitApp(answer func(transmitCall) int) *transmitApp {
	app := &transmitApp{}
	app.URL = transmitServe(func(response http.ResponseWriter, request *http.Request) {
		call := transmitCall{Header: request.Header}
		_ = json.NewDecoder(request.Body).Decode(&call)
		app.mu.Lock()
		app.calls = append(app.calls, call)
		app.mu.Unlock()
		response.Header().Set("Location", "/login")
		response.WriteHeader(answer(call))
	}).URL
	return app
}

func (a *transmitApp) Calls() []transmitCall {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Clone(a.calls)
}

// Config opens news/* to all, and leaves the rest to the app.
func (a *transmitApp) Config() string {
	return "auth: {publicChannels: ['news/*'], webhook: {url: '" + a.URL + "'}}\n"
}

// transmitGate stands between a real client and relays. It keeps what the client was sent, which shows
// the events that the client would hide, and it shortens the client's wait before a reconnect.
type transmitGate struct {
	// Route picks the relay for a request. With "", the request gets no answer.
	Route func(*http.Request) string
	// Allowance, if set, gives the number of bytes after which a stream is cut.
	Allowance func() int

	server *httptest.Server
	mu     sync.Mutex
	sent   bytes.Buffer
}

func transmitGateTo(url string) *transmitGate {
	return (&transmitGate{Route: func(*http.Request) string { return url }}).start()
}

func (g *transmitGate) start() *transmitGate {
	g.server = transmitServe(g.forward)
	return g
}

func (g *transmitGate) URL() string { return g.server.URL }

func (g *transmitGate) Cut() { g.server.CloseClientConnections() }

func (g *transmitGate) forward(response http.ResponseWriter, request *http.Request) {
	onward := request.Clone(request.Context())
	onward.RequestURI, onward.URL.Scheme, onward.URL.Host = "", "http", strings.TrimPrefix(g.Route(request), "http://")
	answer, err := http.DefaultTransport.RoundTrip(onward)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	defer func() { _ = answer.Body.Close() }()
	response.Header().Set("Content-Type", answer.Header.Get("Content-Type"))
	response.WriteHeader(answer.StatusCode)
	if request.Method != http.MethodGet {
		return
	}
	left := math.MaxInt
	if g.Allowance != nil {
		left = cmp.Or(g.Allowance(), left)
	}
	_, _ = io.WriteString(response, "retry: 20\n\n")
	for lines := bufio.NewReader(answer.Body); left > 0 && err == nil; {
		var line []byte
		if line, err = lines.ReadBytes('\n'); bytes.HasPrefix(line, []byte("retry:")) {
			continue
		}
		line = line[:min(left, len(line))]
		left -= len(line)
		g.mu.Lock()
		g.sent.Write(line)
		g.mu.Unlock()
		if _, _ = response.Write(line); lines.Buffered() == 0 {
			_ = http.NewResponseController(response).Flush()
		}
	}
}

// Sent is all that the streams have carried.
func (g *transmitGate) Sent() string {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.sent.String()
}

// Payloads is what the streams have carried on a channel.
func (g *transmitGate) Payloads(channel string) (payloads []string) {
	for line := range strings.Lines(g.Sent()) {
		if payload, ok := strings.CutPrefix(line, `data: {"channel":"`+channel+`","payload":`); ok {
			payloads = append(payloads, strings.TrimSuffix(payload, "}\n"))
		}
	}
	return payloads
}

// transmitEach runs work for each number at once, and waits for all.
func transmitEach(count int, work func(int)) {
	var all sync.WaitGroup
	for i := range count {
		all.Go(func() {
			defer GinkgoRecover()
			work(i)
		})
	}
	all.Wait()
}

// transmitRequest returns the answer to a request, with its body read.
func transmitRequest(method, url, body string, headers ...string) (*http.Response, string) {
	GinkgoHelper()
	request := Must(http.NewRequestWithContext(soon(), method, url, strings.NewReader(body)))
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	response := Must(http.DefaultClient.Do(request))
	text := Must(io.ReadAll(response.Body))
	Expect(response.Body.Close()).To(Succeed())
	return response, string(text)
}
