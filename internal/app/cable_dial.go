package app

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/gobwas/ws"
)

const (
	// relayHeader turns the initializer on.
	relayHeader = "Tidewire-Relay"
	// via lets a relay recognise its own request, if rails.cableURL leads back to one.
	via = "1.1 tidewire"

	cableProtocol = "actioncable-v1-json"
)

// IsFromRelay reports whether a relay made this request.
func IsFromRelay(request *http.Request) bool {
	return slices.ContainsFunc(request.Header.Values("Via"), func(hops string) bool { return strings.Contains(hops, via) })
}

// CableRequest is what the relay keeps of a browser's handshake, to repeat it to the app's own Action Cable.
type CableRequest struct {
	client *Client
	// url is rails.cableURL, as it was at the last dial.
	url                       string
	host, path, query, header string
	protocols                 []string
}

// NewCableRequest takes the subprotocols that are the app's own, such as those that carry a token.
func (c *Client) NewCableRequest(cableURL string, from *http.Request, protocols []string) *CableRequest {
	header := forwardedHeader(from)
	maps.DeleteFunc(header, func(name string, _ []string) bool { return strings.HasPrefix(name, "Sec-Websocket-") })
	header.Set("Via", via)
	header.Set(relayHeader, "1")
	var written strings.Builder
	_ = header.Write(&written) // A Builder never fails.

	request := &CableRequest{
		client: c, url: cableURL, host: from.Host, query: from.URL.RawQuery,
		header: written.String(), protocols: append([]string{cableProtocol}, protocols...),
	}
	// A path with .. in it could reach a part of the app that the proxy does not route here.
	if from.URL.Path != "/cable" && !strings.Contains(from.URL.Path, "..") {
		request.path = from.URL.EscapedPath()
	}
	return request
}

// Connect opens a socket, in one of the client's slots, and reads it until the app has welcomed or refused the user.
func (r *CableRequest) Connect(ctx context.Context) (socket *CableSocket, err error) {
	err = r.client.inSlot(ctx, connectCall, func() error {
		ctx, cancel := context.WithTimeout(ctx, rpcTimeout)
		defer cancel()
		if socket, err = r.dial(ctx); err == nil {
			defer context.AfterFunc(ctx, socket.Close)()
			if err = socket.readLogin(); err != nil || socket.Refused {
				socket.Close()
			}
		}
		// A browser that has left says nothing about the app.
		if errors.Is(ctx.Err(), context.Canceled) {
			return ctx.Err()
		}
		return err
	})
	if ctx.Err() == nil {
		r.client.cables.note(socket, err)
	}
	return socket, err
}

func (r *CableRequest) dial(ctx context.Context) (*CableSocket, error) {
	settings := r.client.settings()
	// A session outlives a change of address, and the removal of one.
	if settings.UsesCable() {
		r.url = settings.Rails.CableURL
	}
	address, err := url.Parse(r.url)
	if err != nil {
		return nil, err
	}
	target := address.Scheme + "://" + address.Host + cmp.Or(r.path, strings.TrimSuffix(address.EscapedPath(), "/"), "/cable")
	if r.query != "" {
		target += "?" + r.query
	}
	dialer := ws.Dialer{
		Host: r.host, Protocols: r.protocols, Header: ws.HandshakeHeaderString(r.header),
		NetDial: (&net.Dialer{Timeout: dialTimeout}).DialContext, TLSConfig: settings.AppTLS(),
	}
	conn, buffered, _, err := dialer.Dial(ctx, target)
	if err != nil {
		return nil, explainDial(err)
	}
	return newCableSocket(conn, buffered, settings.Limits.PayloadBytes+envelopeBytes), nil
}

// HandshakeError is the HTTP status with which the app turned a socket down.
type HandshakeError int

func (e HandshakeError) Error() string {
	return fmt.Sprintf("HTTP %d from rails.cableURL%s", int(e), map[HandshakeError]string{
		http.StatusNotFound:         ": Action Cable is not mounted at this path, or its allowed_request_origins refuse the Origin",
		http.StatusForbidden:        ": the app's config.hosts must allow the Host that browsers use",
		http.StatusMovedPermanently: ": the app has force_ssl, so the proxy in front of the relay must set X-Forwarded-Proto",
		http.StatusLoopDetected:     ": it leads back to a relay, and must be the app's own address",
	}[e])
}

func explainDial(err error) error {
	if code, ok := errors.AsType[ws.StatusError](err); ok {
		return HandshakeError(code)
	}
	// The URL has the browser's query, which may hold a secret, and the error is logged.
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return failure.Err
	}
	return explainTLS(err)
}
