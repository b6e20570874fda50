package relay

import (
	"fmt"
	"net/http"
	"path"
	"sync/atomic"

	"github.com/tidewire/tidewire/internal/socket"
)

// publicRoutes serves the public port.
type publicRoutes struct {
	draining *atomic.Bool
	// sockets takes a WebSocket handshake on any path.
	sockets http.Handler
	// mounted has the routes that an app may have under a prefix, such as a tenant's. None has more than two segments.
	mounted *http.ServeMux
	// fixed has the routes that are served only at their own path.
	fixed *http.ServeMux
}

func (p publicRoutes) ServeHTTP(response http.ResponseWriter, request *http.Request) {
	// A proxy that kept its connection would go on sending requests here. It is told so in an answer, because closing
	// an idle connection could cut off a POST that is on its way, and a proxy never repeats one.
	if p.draining.Load() {
		response.Header().Set("Connection", "close")
	}
	if socket.WantsWebSocket(request) {
		p.sockets.ServeHTTP(response, request)
		return
	}
	parent, last := path.Split(path.Clean(request.URL.Path))
	for _, ending := range []string{path.Join("/", path.Base(parent), last), "/" + last} {
		// RequestURI keeps the path as it came.
		inner, address := *request, *request.URL
		inner.URL, address.Path, address.RawPath = &address, ending, ""
		if _, pattern := p.mounted.Handler(&inner); pattern != "" {
			p.mounted.ServeHTTP(response, &inner)
			return
		}
	}
	p.fixed.ServeHTTP(response, request)
}

// serveHealth is /readyz for load balancers that can check only the public port. It gives no cause, since anyone can ask.
func (r *Relay) serveHealth(response http.ResponseWriter, _ *http.Request) {
	response.Header().Set("Cache-Control", "no-store")
	if !r.hub.Report().Ready {
		http.Error(response, "not ready", http.StatusServiceUnavailable)
		return
	}
	_, _ = fmt.Fprintln(response, "ok")
}
