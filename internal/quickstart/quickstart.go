// Package quickstart runs one relay on a temporary SQLite file, with a page that shows its messages.
package quickstart

import (
	"cmp"
	"context"
	"embed"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/relay"
	"github.com/tidewire/tidewire/internal/store"
)

const (
	// channel is the only one that clients may read.
	channel       = "hello"
	greetInterval = 2 * time.Second
)

//go:embed page
var page embed.FS

// Run serves on a loopback port until ctx ends, and then deletes the file.
func Run(ctx context.Context, port uint16, out io.Writer) error {
	dir, err := os.MkdirTemp("", "tidewire-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	if dir, err = filepath.Abs(dir); err != nil {
		return err
	}
	databaseURL := "sqlite3:" + (&url.URL{Path: filepath.Join(dir, "messages.sqlite3")}).EscapedPath()

	// The shell may hold an app's own database and keys, which this must not touch.
	os.Clearenv()
	for name, value := range map[string]string{config.DatabaseURLVar: databaseURL, config.Variable("auth.publicChannels"): channel} {
		if err := os.Setenv(name, value); err != nil {
			return err
		}
	}
	db, err := store.Open(databaseURL, config.Default().Database)
	if err != nil {
		return err
	}
	defer db.Close()
	if _, err := db.Migrate(ctx, config.Default()); err != nil {
		return err
	}

	ctx, cancel := context.WithCancel(ctx)
	var greeter sync.WaitGroup
	defer greeter.Wait()
	defer cancel()
	greeter.Go(func() { greet(ctx, db, out) })
	return relay.Serve(ctx, ctx, relay.Options{
		Listen: net.JoinHostPort("127.0.0.1", strconv.Itoa(int(port))), AdminListen: "127.0.0.1:0",
		Extend: func(routes *http.ServeMux, address net.Addr) {
			routes.HandleFunc("GET /quickstart/{file...}", func(response http.ResponseWriter, request *http.Request) {
				http.ServeFileFS(response, request, page, "page/"+cmp.Or(request.PathValue("file"), "index.html"))
			})
			_, _ = fmt.Fprintf(out, instructions, address, config.DatabaseURLVar, databaseURL, os.Args[0], channel)
		},
	})
}

const instructions = `Open http://%s/quickstart/ to see messages arrive.

To publish one of your own, run this in another terminal:

  %s=%q %q publish %s '"Hello from the shell"'

Ctrl-C stops the relay and deletes its database.
`

// greet publishes until ctx ends, so that the page has something to show whenever it is opened.
func greet(ctx context.Context, db store.Store, out io.Writer) {
	for ticks := time.Tick(greetInterval); ; {
		select {
		case now := <-ticks:
			payload := fmt.Appendf(nil, `"Hello at %s"`, now.Format(time.TimeOnly))
			if _, err := db.Publish(ctx, []eventlog.Publication{{Channel: channel, Payload: payload}}); err != nil && ctx.Err() == nil {
				_, _ = fmt.Fprintln(out, "Publishing failed:", err)
			}
		case <-ctx.Done():
			return
		}
	}
}
