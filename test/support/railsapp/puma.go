package railsapp

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/tidewire/tidewire/examples/rails"
	"github.com/tidewire/tidewire/test/support/process"
	"github.com/tidewire/tidewire/test/support/wire"
)

// PumaOptions' zero value is an app that has the initializer.
type PumaOptions struct {
	WithoutInitializer bool
	// Insert, if set, stores each broadcast, as Solid Cable does.
	Insert func(channel, payload string) error
	// Prefix is the app's channel_prefix.
	Prefix string
	// Revoked are the users and rooms that the app refuses. Subscribing to ROOM raises if "raise:ROOM" is among them.
	Revoked []string
	// Workers is Rails' default of four unless set. With one, commands run in order.
	Workers int
}

// Puma is a real Action Cable server, which runs testdata/actioncable.ru.
type Puma struct {
	*process.Process
	// Addr is host:port, and URL is http://Addr.
	Addr, URL string
	inserts   *httptest.Server
}

var listening = regexp.MustCompile(`Listening on http://(\S+)\n`)

// StartPuma listens on loopback.
func StartPuma(ctx context.Context, options PumaOptions) (p *Puma, err error) {
	p = &Puma{inserts: httptest.NewServer(http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
		if err := options.Insert(request.FormValue("channel"), request.FormValue("payload")); err != nil {
			http.Error(response, err.Error(), http.StatusInternalServerError)
		}
	}))}
	cmd := exec.Command("puma", "--bind", "tcp://127.0.0.1:0", "--environment", "production",
		process.InCheckout("test", "support", "railsapp", "testdata", "actioncable.ru"))
	cmd.Env = append(os.Environ(), "STREAM_KEY="+StreamKey, "PREFIX="+options.Prefix,
		"REVOKED="+strings.Join(options.Revoked, " "), fmt.Sprint("WORKERS=", cmp.Or(options.Workers, 4)))
	if !options.WithoutInitializer {
		cmd.Env = append(cmd.Env, "INITIALIZER="+process.InCheckout("examples", "rails", rails.InitializerPath))
	}
	if options.Insert != nil {
		cmd.Env = append(cmd.Env, "INSERT_URL="+p.inserts.URL)
	}
	if p.Process, err = process.Start(cmd); err != nil {
		p.inserts.Close()
		return nil, err
	}
	if err := p.Until(ctx, "its address", func() bool { return listening.MatchString(p.Stdout()) }); err != nil {
		p.Kill()
		return nil, err
	}
	p.Addr = listening.FindStringSubmatch(p.Stdout())[1]
	p.URL = "http://" + p.Addr
	if err := p.warmUp(ctx); err != nil {
		p.Kill()
		return nil, err
	}
	return p, nil
}

// warmUp has a visitor refused, since Rails loads most of Action Cable for its first socket.
func (p *Puma) warmUp(ctx context.Context) error {
	cable, err := wire.DialCable(ctx, p.URL, wire.Options{Header: http.Header{"Origin": {p.URL}}})
	if err != nil {
		return err
	}
	defer cable.Close()
	select {
	case <-cable.Frames:
	case <-ctx.Done():
	}
	return ctx.Err()
}

// Kill gives the server no time to close its sockets.
func (p *Puma) Kill() {
	p.Stop(syscall.SIGKILL)
	p.inserts.Close()
}

// Broadcast has the app broadcast JSON.
func (p *Puma) Broadcast(stream, payload string) error {
	return p.post("/broadcast", url.Values{"stream": {stream}, "payload": {payload}})
}

// CloseAll sends every socket server_restart, as reloading the app's code does.
func (p *Puma) CloseAll() error { return p.post("/restart", nil) }

func (p *Puma) post(path string, form url.Values) error {
	response, err := http.PostForm(p.URL+path, form)
	if err != nil {
		return err
	}
	if response.StatusCode != http.StatusNoContent {
		err = fmt.Errorf("POST %s: %s", path, response.Status)
	}
	return cmp.Or(err, response.Body.Close())
}

// Times returns when the app's code ran each event that starts with these words, such as "connect" or "disconnect 1".
func (p *Puma) Times(event string) (times []time.Time) {
	for _, match := range regexp.MustCompile(`(?m)^event (\S+) `+regexp.QuoteMeta(event)+`\b`).FindAllStringSubmatch(p.Stdout(), -1) {
		seconds, _ := strconv.ParseFloat(match[1], 64) // Ruby wrote a number.
		times = append(times, time.UnixMicro(int64(seconds*1e6)))
	}
	return times
}
