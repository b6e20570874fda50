package transmit_test

import (
	"bufio"
	"bytes"
	"cmp"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/test/support/npm"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
)

func newClient(node *npm.Driver, options npm.Options) *npm.Client {
	GinkgoHelper()
	options.Kind = npm.Transmit
	return Must(node.Open(Soon(), options))
}

// refusal returns the HTTP status with which a subscribe fails.
func refusal(client *npm.Client, channel string) string {
	GinkgoHelper()
	subscription, err := client.Subscribe(Soon(), channel)
	Expect(err).To(MatchError(npm.ErrRejected), channel)
	return subscription.Events()[0].Data
}

// insertNumbers publishes the numbers from first to last on a channel.
func insertNumbers(db *Database, channel string, first, last int) {
	GinkgoHelper()
	db.MustExec(`select tidewire.publish($1, to_json(n)) from generate_series($2::int, $3::int) n`, channel, first, last)
}

func numbers(first, last int) (numbers []string) {
	for n := first; n <= last; n++ {
		numbers = append(numbers, strconv.Itoa(n))
	}
	return numbers
}

// gate stands between a real client and relays. It keeps what the client was sent, which shows
// the events that the client would hide, and it shortens the client's wait before a reconnect.
type gate struct {
	// Route picks the relay for a request. With "", the request gets no answer.
	Route func(*http.Request) string
	// Allowance, if set, gives the number of bytes after which a stream is cut.
	Allowance func() int

	server *httptest.Server
	mu     sync.Mutex
	sent   bytes.Buffer
}

func gateTo(url string) *gate {
	return (&gate{Route: func(*http.Request) string { return url }}).start()
}

func (g *gate) start() *gate {
	g.server = ServeHTTP(g.forward)
	return g
}

func (g *gate) URL() string { return g.server.URL }

func (g *gate) Cut() { g.server.CloseClientConnections() }

func (g *gate) forward(response http.ResponseWriter, request *http.Request) {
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
func (g *gate) Sent() string {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.sent.String()
}

// Payloads is what the streams have carried on a channel.
func (g *gate) Payloads(channel string) (payloads []string) {
	for line := range strings.Lines(g.Sent()) {
		if payload, ok := strings.CutPrefix(line, `data: {"channel":"`+channel+`","payload":`); ok {
			payloads = append(payloads, strings.TrimSuffix(payload, "}\n"))
		}
	}
	return payloads
}

// concurrently runs work for each number at once, and waits for all.
func concurrently(count int, work func(int)) {
	var all sync.WaitGroup
	for i := range count {
		all.Go(func() {
			defer GinkgoRecover()
			work(i)
		})
	}
	all.Wait()
}

// roundTrip returns the answer to a request, with its body read.
