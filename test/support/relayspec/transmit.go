package relayspec

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"

	. "github.com/onsi/ginkgo/v2"

	"github.com/tidewire/tidewire/test/support/wire"
)

const TransmitGap = "$$tidewire/gap"

// TakeEvents returns a stream's next events, each as "channel payload".
func TakeEvents(stream *wire.Stream, count int) (events []string) {
	GinkgoHelper()
	for range count {
		event := Next(stream.Events)
		events = append(events, event.Channel+" "+string(event.Payload))
	}
	return events
}

func CountControls(db *Database) int {
	GinkgoHelper()
	return Scalar[int](db.Pool, `select count(*) from tidewire.log where kind is not null`)
}

func ServeHTTP(handler http.HandlerFunc) *httptest.Server {
	server := httptest.NewServer(handler)
	DeferCleanup(func() {
		_ = server.Listener.Close()
		server.CloseClientConnections()
	})
	return server
}

// TransmitApp is a webhook that keeps what it was asked.
type TransmitApp struct {
	URL string

	mu    sync.Mutex
	calls []TransmitCall
}

type TransmitCall struct {
	UID, Channel string
	Header       http.Header `json:"-"`
}

func StartTransmitApp(answer func(TransmitCall) int) *TransmitApp {
	app := &TransmitApp{}
	app.URL = ServeHTTP(func(response http.ResponseWriter, request *http.Request) {
		call := TransmitCall{Header: request.Header}
		_ = json.NewDecoder(request.Body).Decode(&call)
		app.mu.Lock()
		app.calls = append(app.calls, call)
		app.mu.Unlock()
		response.Header().Set("Location", "/login")
		response.WriteHeader(answer(call))
	}).URL
	return app
}

func (a *TransmitApp) Calls() []TransmitCall {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Clone(a.calls)
}

// Config opens news/* to all, and leaves the rest to the app.
func (a *TransmitApp) Config() string {
	return "auth: {publicChannels: ['news/*'], webhook: {url: '" + a.URL + "'}}\n"
}
