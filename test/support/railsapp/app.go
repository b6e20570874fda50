// Package railsapp stands in for a Rails app that runs anycable-rails' HTTP RPC, and can be made slow or broken.
// Its spec holds it to the answers that the real gem gave.
//
//	app := railsapp.Start(func(stream, payload string) { /* insert the row */ })
//	defer app.Close()
//	config := "rails: {rpcURL: " + app.URL + "}"
package railsapp

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"sync"
	"time"
)

const (
	// Key is the app's http_rpc_secret.
	Key = "rpc-key-of-the-app"
	// StreamKey is its Turbo.signed_stream_verifier_key.
	StreamKey = "stream-key-of-the-app"
)

// Request is a call's body, for any of the three methods.
type Request struct {
	// Method is connect, disconnect, or the command.
	Method                string   `json:"command"`
	Identifier            string   `json:"identifier"`
	Data                  string   `json:"data"`
	ConnectionIdentifiers string   `json:"connection_identifiers"`
	Identifiers           string   `json:"identifiers"`
	Subscriptions         []string `json:"subscriptions"`
	Env                   struct {
		URL     string            `json:"url"`
		Headers map[string]string `json:"headers"`
		CState  map[string]string `json:"cstate"`
		IState  map[string]string `json:"istate"`
	} `json:"env"`
}

// Hook runs before the app's code. If it returns true, it has answered in the app's place.
type Hook func(Request, http.ResponseWriter) (answered bool)

// Delay makes each call take that long.
func Delay(delay time.Duration) Hook {
	return func(Request, http.ResponseWriter) bool {
		time.Sleep(delay)
		return false
	}
}

// Answer gives a fixed answer to the given methods, or to all.
func Answer(status int, body string, methods ...string) Hook {
	return func(request Request, response http.ResponseWriter) bool {
		if len(methods) > 0 && !slices.Contains(methods, request.Method) {
			return false
		}
		response.WriteHeader(status)
		_, _ = io.WriteString(response, body)
		return true
	}
}

// App is the running stand-in.
type App struct {
	// Addr is host:port, and URL the whole rails.rpcURL.
	Addr, URL string

	server    *httptest.Server
	broadcast func(stream, payload string)

	mu            sync.Mutex
	hook          Hook
	requests      []Request
	events        map[string][]string
	running, peak int
}

// Start listens on loopback. broadcast is the app's Action Cable adapter.
func Start(broadcast func(stream, payload string)) *App {
	a := &App{broadcast: broadcast, events: map[string][]string{}}
	a.server = httptest.NewServer(http.HandlerFunc(a.serve))
	a.Addr, a.URL = a.server.Listener.Addr().String(), a.server.URL+"/_anycable"
	return a
}

// Close waits for the calls under way.
func (a *App) Close() { a.server.Close() }

// SetHook replaces the hook. nil makes the app healthy.
func (a *App) SetHook(hook Hook) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.hook = hook
}

// Requests is every call that bore the key, in order of arrival.
func (a *App) Requests() []Request {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Clone(a.requests)
}

// Events is what the app's code has run for a user, such as "connect", "subscribed lobby", "speak", "unsubscribed lobby", "disconnect".
func (a *App) Events(user string) func() []string {
	return func() []string {
		a.mu.Lock()
		defer a.mu.Unlock()
		return slices.Clone(a.events[user])
	}
}

// Peak is the most calls that have been under way at once.
func (a *App) Peak() int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.peak
}

func (a *App) note(user, event string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.events[user] = append(a.events[user], event)
}

func (a *App) serve(response http.ResponseWriter, call *http.Request) {
	request := Request{Method: path.Base(call.URL.Path)}
	// Protocol Buffers refuses a field that it does not know.
	body := json.NewDecoder(call.Body)
	body.DisallowUnknownFields()
	switch {
	case call.Header.Get("X-Forwarded-Proto") != "https": // As with config.force_ssl.
		http.Redirect(response, call, "https://"+call.Host+call.URL.Path, http.StatusPermanentRedirect)
	case call.Method != http.MethodPost || path.Dir(call.URL.Path) != "/_anycable":
		http.NotFound(response, call)
	case call.Header.Get("Authorization") != "Bearer "+Key:
		http.Error(response, "Unauthorized", http.StatusUnauthorized)
	case body.Decode(&request) != nil:
		http.Error(response, "Invalid request body", http.StatusUnprocessableEntity)
	default:
		a.mu.Lock()
		hook := a.hook
		a.requests = append(a.requests, request)
		a.running++
		a.peak = max(a.peak, a.running)
		a.mu.Unlock()
		if hook == nil || !hook(request, response) {
			_ = json.NewEncoder(response).Encode(a.run(request))
		}
		a.mu.Lock()
		a.running--
		a.mu.Unlock()
	}
}
