package auth

import (
	"net/http"
	"regexp"
	"strings"

	"github.com/tidewire/tidewire/internal/metrics"
)

// AdmitsOrigin refuses a request from a page that may not use the relay with its user's cookies.
func (p *Policy) AdmitsOrigin(response http.ResponseWriter, request *http.Request) bool {
	if p.allowsOrigin(request) {
		return true
	}
	metrics.RefusedOrigin.Inc()
	refusal := Refusal{Cause: causeForeignOrigin, Name: request.Header.Get("Origin")}
	refusal.Log()
	http.Error(response, refusal.Cause, http.StatusForbidden)
	return false
}

// allowsOrigin passes a client that sends no Origin, since that is not a browser.
func (p *Policy) allowsOrigin(request *http.Request) bool {
	origin := request.Header.Get("Origin")
	if origin == "" {
		return true
	}
	origin = canonicalOrigin(origin)
	// TLS ends before the relay, so the scheme is known only if the proxy says; and then a page
	// served over plain HTTP must not pass for the secure site.
	scheme, _, _ := strings.Cut(origin, "://")
	if forwarded := firstValue(request, "X-Forwarded-Proto"); forwarded == "https" || forwarded == "wss" {
		scheme = "https"
	}
	for _, host := range []string{request.Host, firstValue(request, "X-Forwarded-Host")} {
		if host != "" && origin == canonicalOrigin(scheme+"://"+host) {
			return true
		}
	}
	return matches(p.origins, origin)
}

func firstValue(request *http.Request, header string) string {
	first, _, _ := strings.Cut(request.Header.Get(header), ",")
	return strings.TrimSpace(first)
}

// canonicalOrigin writes an origin as a browser does.
func canonicalOrigin(origin string) string {
	origin = strings.TrimSuffix(strings.ToLower(origin), "/")
	if strings.HasPrefix(origin, "https://") {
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
