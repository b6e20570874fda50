package app

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/cenkalti/backoff/v5"

	"github.com/tidewire/tidewire/internal/metrics"
)

const (
	webhookTries = 5
	// longestRetryAfter is in seconds. A client is waiting, and all the tries must fit in its request.
	longestRetryAfter = 3
)

var webhookCall = metrics.NewAppCall("webhook")

// Verdict is the webhook's answer about a subscribe.
type Verdict struct {
	Status int
	// Cookies are the answer's Set-Cookie headers, which are meant for the browser.
	Cookies    []string
	retryAfter int
}

// Allows is false for a redirect too, which is an app's usual way to ask for a login.
func (v Verdict) Allows() bool { return v.Status/100 == 2 }

// AskWebhook posts body with the headers of a client's request, and tries again while the app fails or is too busy.
func (c *Client) AskWebhook(ctx context.Context, url string, body any, from *http.Request) (verdict Verdict, err error) {
	header := forwardedHeader(from)
	err = Retry(ctx, webhookTries, func() (err error) {
		if verdict, err = c.TryWebhook(ctx, url, body, header); err != nil && verdict.retryAfter > 0 {
			return errors.Join(err, backoff.RetryAfter(min(verdict.retryAfter, longestRetryAfter)))
		}
		return err
	})
	return verdict, err
}

// TryWebhook makes one call.
func (c *Client) TryWebhook(ctx context.Context, url string, body any, header http.Header) (verdict Verdict, err error) {
	err = c.Post(ctx, Call{
		Kind: webhookCall, URL: url, Header: header, Body: body,
		ReadHeader: func(answer http.Header) {
			verdict.Cookies = answer.Values("Set-Cookie")
			verdict.retryAfter, _ = strconv.Atoi(answer.Get("Retry-After")) // Without a number, the usual pause will do.
		},
		Read: func(status int, _ []byte) error {
			verdict.Status = status
			if status >= http.StatusInternalServerError || status == http.StatusRequestTimeout || status == http.StatusTooManyRequests {
				return fmt.Errorf("HTTP %d", status)
			}
			return nil
		},
	})
	return verdict, err
}

// notForwarded concern only the client's connection to the relay, or the body that it sent there.
var notForwarded = []string{
	"Connection", "Keep-Alive", "Proxy-Authorization", "Proxy-Connection", "Te", "Trailer", "Upgrade", "Http2-Settings",
	"Accept-Encoding", "Expect",
}

// forwardedHeader is what a proxy would pass on, so that the app can tell who asked, and at which address.
func forwardedHeader(from *http.Request) http.Header {
	header := http.Header{}
	for name, values := range from.Header {
		// Some servers read X_Forwarded_For as the header that a proxy sets.
		if !slices.Contains(notForwarded, name) && !strings.HasPrefix(name, "Content-") && !strings.Contains(name, "_") {
			header[name] = values
		}
	}
	peer, _, _ := net.SplitHostPort(from.RemoteAddr)
	header.Set("X-Forwarded-For", strings.Join(slices.Concat(from.Header.Values("X-Forwarded-For"), []string{peer}), ", "))
	if header.Get("X-Forwarded-Host") == "" {
		header.Set("X-Forwarded-Host", from.Host)
	}
	header.Set("X-Forwarded-Uri", from.RequestURI)
	return header
}
