package relay

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tidewire/tidewire/internal/status"
)

// Relay is a running `tidewire serve`. SIGTERM drains it; Close does not.
type Relay struct {
	*Command
	// Addr is the public host:port.
	Addr string
	// URL and AdminURL are http://host:port.
	URL, AdminURL string
}

var listening = regexp.MustCompile(`(?m)^(.*"msg":"listening".*)\n`)

// Serve starts a relay and waits until it listens, which is before it is ready.
func (b Binary) Serve(ctx context.Context, options Options) (*Relay, error) {
	const anyPort = "127.0.0.1:0"
	options.Config = cmp.Or(options.Config, "{}")
	c, err := b.Start(options, "serve", "--listen", cmp.Or(options.Listen, anyPort), "--admin-listen", anyPort,
		"--profiling="+strconv.FormatBool(options.Profiling))
	if err != nil {
		return nil, err
	}
	var addrs struct{ Public, Admin string }
	line, err := c.Await(ctx, listening)
	if err == nil {
		err = json.Unmarshal([]byte(line[1]), &addrs)
	}
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return &Relay{Command: c, Addr: addrs.Public, URL: "http://" + addrs.Public, AdminURL: "http://" + addrs.Admin}, nil
}

// Ready tells whether /readyz answers 200.
func (r *Relay) Ready() bool {
	_, err := r.Admin("/readyz")
	return err == nil
}

// WaitReady waits for Ready.
func (r *Relay) WaitReady(ctx context.Context) error { return r.Until(ctx, "/readyz", r.Ready) }

// Logs is everything that the relay has logged.
func (r *Relay) Logs() string { return r.Stderr() }

// Status reads /status.
func (r *Relay) Status() (report status.Report, err error) {
	body, err := r.Admin("/status")
	if err == nil {
		err = json.Unmarshal([]byte(body), &report)
	}
	return report, err
}

// Metrics reads /metrics.
func (r *Relay) Metrics() (string, error) { return r.Admin("/metrics") }

// Metric sums the series of that name which have all the labels, each written as `reason="slow"`.
// It fails if there is no such series.
func (r *Relay) Metric(name string, labels ...string) (float64, error) {
	text, err := r.Metrics()
	if err != nil {
		return 0, err
	}
	sum, found := 0.0, false
	for _, series := range regexp.MustCompile(`(?m)^`+regexp.QuoteMeta(name)+`(\{.*\})? (\S+)$`).FindAllStringSubmatch(text, -1) {
		if slices.ContainsFunc(labels, func(label string) bool { return !strings.Contains(series[1], label) }) {
			continue
		}
		value, err := strconv.ParseFloat(series[2], 64)
		if err != nil {
			return 0, err
		}
		sum, found = sum+value, true
	}
	if !found {
		return 0, fmt.Errorf("/metrics has no series %s%v", name, labels)
	}
	return sum, nil
}

// Without keep-alives, asking leaves no goroutine behind in the relay.
var adminClient = &http.Client{Timeout: time.Minute, Transport: &http.Transport{DisableKeepAlives: true}}

// Admin returns the body of a path on the admin port. Any status but 200 is an error.
func (r *Relay) Admin(path string) (string, error) {
	response, err := adminClient.Get(r.AdminURL + path)
	if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("GET %s: %s: %s", path, response.Status, body)
	}
	return string(body), err
}
