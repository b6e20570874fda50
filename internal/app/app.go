// Package app makes the relay's calls to the user's app, bounded in number, time and size.
package app

import (
	"bytes"
	"cmp"
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	"golang.org/x/time/rate"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/metrics"
)

const (
	dialTimeout, defaultTimeout = 3 * time.Second, 3 * time.Second
	maxAnswerBytes              = 4 << 20
)

// ErrUnanswered marks a call that was sent and got no whole answer, so that the app may still be working on it.
var ErrUnanswered = errors.New("the app did not answer")

// Client calls the app.
type Client struct {
	settings func() *config.Settings
	warnings rate.Sometimes
	cables   cables

	// These are made again when the settings that they follow change.
	mu    sync.Mutex
	slots chan struct{}
	http  *http.Client
	ca    string
}

// New follows the settings in force.
func New(settings func() *config.Settings) *Client {
	return &Client{
		settings: settings, warnings: rate.Sometimes{Interval: 5 * time.Second},
		cables: cables{turns: rate.NewLimiter(leastRedialRate, 1), warning: rate.Sometimes{Interval: time.Hour}},
	}
}

// Call is one POST of JSON.
type Call struct {
	Kind   *metrics.AppCall
	URL    string
	Header http.Header
	Body   any
	// Timeout is three seconds unless set.
	Timeout time.Duration
	// Read takes the answer. An error from it counts as the app's failure.
	Read func(status int, body []byte) error
	// ReadHeader, if set, is called before Read.
	ReadHeader func(http.Header)
}

// Post makes a call. ctx bounds only the wait for a free slot: the app may act on a call that has
// been sent, so its answer is always awaited.
func (c *Client) Post(ctx context.Context, call Call) error {
	return c.inSlot(ctx, call.Kind, func() error {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cmp.Or(call.Timeout, defaultTimeout))
		defer cancel()
		return c.send(ctx, call)
	})
}

// inSlot runs a call once fewer than limits.appCalls are under way, and records its outcome.
func (c *Client) inSlot(ctx context.Context, kind *metrics.AppCall, call func() error) error {
	slots := c.currentSlots()
	select {
	case slots <- struct{}{}:
		defer func() { <-slots }()
	case <-ctx.Done():
		kind.Abandoned.Inc()
		return ctx.Err()
	}

	started, outcome := time.Now(), kind.Answered
	err := call()
	if errors.Is(err, context.Canceled) {
		outcome = kind.Abandoned
	} else if err != nil {
		outcome = kind.Failed
		c.warnings.Do(func() { slog.Warn("a call to the app failed", "call", kind.Name, "error", err) })
	}
	outcome.Inc()
	kind.Time.Observe(time.Since(started).Seconds())
	return err
}

// Retry repeats a call that fails, after jittered pauses that grow to about three seconds. It gives up when ctx ends,
// or after that many tries unless they are 0.
func Retry(ctx context.Context, tries uint, call func() error) error {
	_, err := backoff.Retry(ctx, func() (struct{}, error) { return struct{}{}, call() }, backoff.WithMaxTries(tries),
		backoff.WithBackOff(&backoff.ExponentialBackOff{
			InitialInterval: 200 * time.Millisecond, Multiplier: 3, MaxInterval: 3 * time.Second, RandomizationFactor: 0.25,
		}))
	return err
}

func (c *Client) currentSlots() chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	if limit := c.settings().Limits.AppCalls; cap(c.slots) != limit {
		c.slots = make(chan struct{}, limit)
	}
	return c.slots
}

func (c *Client) currentHTTP() *http.Client {
	c.mu.Lock()
	defer c.mu.Unlock()
	if settings := c.settings(); c.http == nil || c.ca != settings.AppCA {
		c.ca, c.http = settings.AppCA, &http.Client{
			Transport: &http.Transport{
				DialContext: (&net.Dialer{Timeout: dialTimeout}).DialContext, MaxIdleConnsPerHost: 256, DisableCompression: true,
				TLSClientConfig: settings.AppTLS(),
				// Node closes idle connections after five seconds, and a POST that races with that is not retried.
				IdleConnTimeout: 4 * time.Second,
			},
			// A redirect would take the user's cookies elsewhere.
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		}
	}
	return c.http
}

// explainTLS adds the remedy to an error about a certificate that no known authority signed.
func explainTLS(err error) error {
	if _, unknown := errors.AsType[x509.UnknownAuthorityError](err); unknown {
		return fmt.Errorf("%w: give the app's CA in %s, or in app.caSecretRef under the operator", err, config.AppCAVar)
	}
	return err
}

func (c *Client) send(ctx context.Context, call Call) error {
	body, err := json.Marshal(call.Body)
	if err != nil {
		return err
	}
	// The transport tries a new connection if it could write nothing to an old one.
	connected := false
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GetConn: func(string) { connected = false },
		GotConn: func(httptrace.GotConnInfo) { connected = true },
	})
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, call.URL, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header = call.Header
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Accept", "application/json")
	response, err := c.currentHTTP().Do(request)
	// The URL may hold a secret, and the error is logged.
	if failure, ok := errors.AsType[*url.Error](err); ok {
		err = explainTLS(failure.Err)
	}
	if err != nil && connected {
		return fmt.Errorf("%w: %w", ErrUnanswered, err)
	} else if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if body, err = io.ReadAll(http.MaxBytesReader(nil, response.Body, maxAnswerBytes)); err != nil {
		return readError(err)
	}
	if call.ReadHeader != nil {
		call.ReadHeader(response.Header)
	}
	return call.Read(response.StatusCode, body)
}

func readError(err error) error {
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return fmt.Errorf("%w: its answer is larger than %d bytes", ErrRaised, maxAnswerBytes)
	}
	return fmt.Errorf("%w in full: %w", ErrUnanswered, err)
}
