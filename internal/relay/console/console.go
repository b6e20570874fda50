// Package console serves the read-only page on the admin port. It is never given a payload.
package console

import (
	"embed"
	"encoding/json"
	"net/http"
	"slices"
	"time"

	"github.com/tidewire/tidewire/internal/config"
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
	Settings func() *config.Settings
	Report   func() status.Report
	// Describe returns the relay's line in Log.Relays, as it would write it now.
	Describe func(status.Report) status.Relay
	Busiest  func(n int) []hub.Activity
}

// Console serves / and /console/.
type Console struct {
	source   Source
	routes   *http.ServeMux
	channels ranking
	peers    peers
}

// New returns a console that knows of other relays through Observe.
func New(source Source) *Console {
	c := &Console{source: source, routes: http.NewServeMux(), channels: ranking{busiest: source.Busiest}}
	c.routes.HandleFunc("/{$}", func(response http.ResponseWriter, request *http.Request) {
		http.ServeFileFS(response, request, page, "page/index.html")
	})
	c.routes.HandleFunc("/console/{file}", func(response http.ResponseWriter, request *http.Request) {
		http.ServeFileFS(response, request, page, "page/"+request.PathValue("file"))
	})
	c.routes.HandleFunc("/console/state", func(response http.ResponseWriter, _ *http.Request) {
		now, report := time.Now(), source.Report()
		self := source.Describe(report)
		self.Channels = c.channels.top(now)
		response.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(response).Encode(newState(report, self, c.peers.list(now)))
	})
	return c
}

func (c *Console) ServeHTTP(response http.ResponseWriter, request *http.Request) {
	if !c.source.Settings().Console.Enabled {
		http.Error(response, "the console is off: set console.enabled to true", http.StatusNotFound)
		return
	}
	response.Header().Set("Content-Security-Policy", contentSecurityPolicy)
	response.Header().Set("X-Content-Type-Options", "nosniff")
	response.Header().Set("Cache-Control", "no-store")
	c.routes.ServeHTTP(response, request)
}

// Observe takes the relays that the database lists now.
func (c *Console) Observe(relays []status.Relay) { c.peers.update(relays, time.Now()) }

// ChannelsToShare are this relay's busiest. Ranking visits every channel, so it is done only if some relay has a console.
func (c *Console) ChannelsToShare() []status.Channel {
	now := time.Now()
	if !slices.ContainsFunc(c.peers.list(now), func(p peer) bool { return p.Console }) {
		return nil
	}
	return c.channels.top(now)
}
