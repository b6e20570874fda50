package auth

import (
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/tidewire/tidewire/internal/metrics"
)

const causeOriginOrHost = causeForeignOrigin + ", and does not match the Host header. If it is the app's own, have the proxy " +
	"pass on the browser's host and port in Host or X-Forwarded-Host (in nginx: proxy_set_header Host $http_host)"

// AdmitsOrigin refuses a request from a page that may not use the relay with its user's cookies.
func (p *Policy) AdmitsOrigin(response http.ResponseWriter, request *http.Request) bool {
	if p.allowsOrigin(request) {
		return true
	}
	metrics.RefusedOrigin.Inc()
	refusal := Refusal{Cause: causeForeignOrigin, Name: request.Header.Get("Origin")}
	// Unless the browser says that the page is another site's, the likelier cause is a proxy that changed Host.
	if request.Header.Get("Sec-Fetch-Site") == "" {
		refusal.Cause = causeOriginOrHost
	}
	refusal.Log()
	http.Error(response, refusal.Cause, http.StatusForbidden)
	return false
}

// allowsOrigin passes a client that sends no Origin, since that is not a browser. No page can set Sec-Fetch-Site,
// so that header proves the same origin whatever a proxy has done to Host.
func (p *Policy) allowsOrigin(request *http.Request) bool {
	origin := request.Header.Get("Origin")
	if origin == "" || request.Header.Get("Sec-Fetch-Site") == "same-origin" {
		return true
	}
	return isOwnHost(origin, request) || matches(p.origins, canonicalOrigin(origin))
}

// isOwnHost takes any scheme or none, and a path, since native clients make an Origin of the URL that they dial.
func isOwnHost(origin string, request *http.Request) bool {
	scheme, host, hasScheme := strings.Cut(strings.ToLower(origin), "://")
	if !hasScheme {
		scheme, host = "https", scheme
	}
	host, _, _ = strings.Cut(host, "/")
	// TLS ends before the relay, so it is known only if the proxy says; and then a page
	// served over plain HTTP must not pass for the secure site.
	if forwarded := firstValue(request, "X-Forwarded-Proto"); scheme == "http" && (forwarded == "https" || forwarded == "wss") {
		return false
	}
	return slices.ContainsFunc([]string{request.Host, firstValue(request, "X-Forwarded-Host")}, func(own string) bool {
		return own != "" && canonicalOrigin(scheme+"://"+own) == canonicalOrigin(scheme+"://"+host)
	})
}

func firstValue(request *http.Request, header string) string {
	first, _, _ := strings.Cut(request.Header.Get(header), ",")
	return strings.TrimSpace(first)
}

// canonicalOrigin writes an origin as a browser does.
func canonicalOrigin(origin string) string {
	origin = strings.TrimSuffix(strings.ToLower(origin), "/")
	if strings.HasPrefix(origin, "https://") || strings.HasPrefix(origin, "wss://") {
		return strings.TrimSuffix(origin, ":443")
	}
	return strings.TrimSuffix(origin, ":80")
}

// originPattern reads * as part of a host name or a port, or alone as every origin.
func originPattern(pattern string) string {
	if pattern == "*" {
		return ".*"
	}
	return strings.ReplaceAll(regexp.QuoteMeta(canonicalOrigin(pattern)), `\*`, `[a-z0-9.-]+`)
}
