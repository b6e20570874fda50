package browser

import (
	"context"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"

	"github.com/tidewire/tidewire/test/support/node"
	"github.com/tidewire/tidewire/test/support/process"
)

// Site is a one-page app. It also serves the files of test/clients as they are, under /clients/.
type Site struct {
	// Head and Body are HTML.
	Head, Body string
	// Script is a module that may import the packages of test/clients.
	Script string
	// Relay, if set, is the URL that gets every other path, as behind an app's own ingress.
	Relay string
	// Routes are served too, by the patterns of http.ServeMux.
	Routes map[string]http.Handler
}

// Serve bundles the site and serves it on loopback until Close. It returns the site's origin.
func (b *Browser) Serve(ctx context.Context, site Site) (string, error) {
	var bundle string
	if err := b.script.Call(ctx, "bundle", node.Args{"source": site.Script}, &bundle); err != nil {
		return "", err
	}
	mux := http.NewServeMux()
	mux.Handle("/{$}", file("text/html", `<!doctype html><html><head><meta charset="utf-8"><link rel="icon" href="data:,">`+
		site.Head+`<script type="module" src="/page.js"></script></head><body>`+site.Body+`</body></html>`))
	mux.Handle("/page.js", file("text/javascript", bundle))
	mux.Handle("/clients/", http.StripPrefix("/clients", http.FileServer(http.Dir(process.InCheckout("test", "clients")))))
	for pattern, handler := range site.Routes {
		mux.Handle(pattern, handler)
	}
	if site.Relay != "" {
		relay, err := url.Parse(site.Relay)
		if err != nil {
			return "", err
		}
		ingress := httputil.NewSingleHostReverseProxy(relay)
		ingress.ErrorLog = log.New(io.Discard, "", 0)
		mux.Handle("/", ingress)
	}
	server := httptest.NewServer(mux)
	b.sites = append(b.sites, server)
	return server.URL, nil
}

func file(contentType, contents string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", contentType)
		_, _ = io.WriteString(w, contents)
	}
}
