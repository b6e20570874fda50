// Package console serves the read-only page on the admin port. It is never given a payload.
package console

import (
	"embed"
	"encoding/json"
	"net/http"
	"time"

	"github.com/tidewire/tidewire/internal/hub"
	"github.com/tidewire/tidewire/internal/status"
)

//go:embed page
var page embed.FS

// Trusted Types make the browser refuse any attempt to treat a string as markup.
const contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// Source is the relay that a console shows.
type Source struct {
	// Enabled is asked at each request.
	Enabled func() bool
	// Report also returns the relay's line in Log.Relays, as it would write it now.
	Report  func() (status.Report, status.Relay)
	Busiest func(n int) []hub.Activity
}

// state is what the page asks for each second. The page keeps the history.
type state struct {
	Status   status.Report `json:"status"`
	Self     status.Relay  `json:"self"`
	Channels []channel     `json:"channels"`
}

// New serves / and /console/.
func New(source Source) http.Handler {
	channels := &ranking{busiest: source.Busiest}
	routes := http.NewServeMux()
	routes.HandleFunc("/{$}", func(response http.ResponseWriter, request *http.Request) {
		http.ServeFileFS(response, request, page, "page/index.html")
	})
	routes.HandleFunc("/console/{file}", func(response http.ResponseWriter, request *http.Request) {
		http.ServeFileFS(response, request, page, "page/"+request.PathValue("file"))
	})
	routes.HandleFunc("/console/state", func(response http.ResponseWriter, _ *http.Request) {
		current := state{Channels: channels.top(time.Now())}
		current.Status, current.Self = source.Report()
		response.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(response).Encode(current)
	})

	return http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
		if !source.Enabled() {
			http.Error(response, "the console is off: set console.enabled to true", http.StatusNotFound)
			return
		}
		response.Header().Set("Content-Security-Policy", contentSecurityPolicy)
		response.Header().Set("X-Content-Type-Options", "nosniff")
		response.Header().Set("Cache-Control", "no-store")
		routes.ServeHTTP(response, request)
	})
}
