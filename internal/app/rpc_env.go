package app

import (
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// env is what the app rebuilds a connection's request from, at every call.
type env struct {
	URL        string            `json:"url"`
	Headers    map[string]string `json:"headers"`
	Connection State             `json:"cstate,omitempty"`
	Channel    State             `json:"istate,omitempty"`
}

// withheld are the headers that concern only the relay. It has checked the Origin itself.
var withheld = []string{
	"origin", "x-jid", "tidewire-relay", "connection", "upgrade", "accept-encoding", "cache-control", "pragma",
	"sec-websocket-key", "sec-websocket-version", "sec-websocket-extensions",
}

func describe(request *http.Request) env {
	address := url.URL{Scheme: "http", Host: request.Host, Path: request.URL.Path, RawPath: request.URL.RawPath, RawQuery: request.URL.RawQuery}
	if scheme, _, _ := strings.Cut(request.Header.Get("X-Forwarded-Proto"), ","); scheme == "https" || scheme == "wss" {
		address.Scheme = "https"
	}
	headers := map[string]string{"host": request.Host}
	for name, values := range request.Header {
		switch name = strings.ToLower(name); {
		// To Rack, x_forwarded_for would be the header that the proxy sets.
		case strings.Contains(name, "_") || slices.Contains(withheld, name):
		case name == "cookie":
			headers[name] = strings.Join(values, "; ")
		default:
			headers[name] = strings.Join(values, ", ")
		}
	}
	headers["REMOTE_ADDR"], _, _ = net.SplitHostPort(request.RemoteAddr)
	return env{URL: address.String(), Headers: headers}
}
