// Package relay puts the parts together as tidewire serve.
package relay

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"os"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tidewire/tidewire/internal/app"
	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/hub"
	"github.com/tidewire/tidewire/internal/protocol/broadcast"
	"github.com/tidewire/tidewire/internal/protocol/browser"
	"github.com/tidewire/tidewire/internal/protocol/cable"
	"github.com/tidewire/tidewire/internal/protocol/events"
	"github.com/tidewire/tidewire/internal/protocol/transmit"
	"github.com/tidewire/tidewire/internal/relay/console"
	"github.com/tidewire/tidewire/internal/socket"
	"github.com/tidewire/tidewire/internal/status"
	"github.com/tidewire/tidewire/internal/store"
	"github.com/tidewire/tidewire/internal/who"
)

const (
	whispersPerSecond = 2000
	// After the drain, requests under way have windUpTimeout to end, and goodbyes to the app have exitTimeout.
	// A stop leaves both only stopTimeout.
	windUpTimeout, exitTimeout, stopTimeout = 4 * time.Second, 6 * time.Second, time.Second
)

// Options are the command line's.
type Options struct {
	ConfigPath, Listen, AdminListen string
	// Profiling serves /debug/pprof/ on the admin port.
	Profiling bool
	// Migrate installs or upgrades the schema at the start, and whenever it is lost.
	Migrate bool
	// Extend may be nil. It adds routes to the public port, once that has its address.
	Extend func(*http.ServeMux, net.Addr)
}

// Relay is one process's worth of everything.
type Relay struct {
	replica  string
	settings *liveSettings
	store    store.Store
	hub      *hub.Hub
	app      *app.Client
	rooms    *hub.Rooms
	console  *console.Console
	observed atomic.Pointer[status.Log]
	// observing keeps calls of the store's Observe from overlapping.
	observing sync.Mutex
	// draining is set once drain.delay has passed.
	draining atomic.Bool
	// migrationFailure is the last migration's, under Options.Migrate.
	migrationFailure atomic.Pointer[status.Problem]
}

// Serve runs a relay. When drain ends, its connections are closed over drain.window; when stop ends, at once.
// It fails only on settings and addresses: a database that cannot be used is reported and tried again.
func Serve(drain, stop context.Context, options Options) error {
	settings, err := loadSettings(options.ConfigPath)
	if err != nil {
		return err
	}
	polling, shared, err := store.OpenForRelay(settings.get().DatabaseURL, settings.get().Database)
	if err != nil {
		return err
	}
	settings.stores = []store.Store{polling, shared}

	publicListener, err := socket.Listen(stop, "--listen", options.Listen)
	if err != nil {
		return err
	}
	adminListener, err := socket.Listen(stop, "--admin-listen", options.AdminListen)
	if err != nil {
		return err
	}

	alive, end := context.WithCancel(context.Background())
	var workers sync.WaitGroup
	defer workers.Wait()
	defer end()

	r := &Relay{settings: settings, store: shared}
	r.replica, _ = os.Hostname() // A nameless relay still works.
	r.hub = hub.New(polling, r.store, settings.get)
	r.rooms = hub.NewRooms(alive, r.store)
	r.observed.Store(&status.Log{})
	r.console = console.New(console.Source{Settings: settings.get, Report: r.report, Describe: r.describe, Busiest: r.hub.Busiest})

	forHTTP, forInput := shareOfMemory(8), shareOfMemory(12)
	r.app = app.New(settings.get)
	sockets := &cable.Server{
		Hub: r.hub, Policy: settings.policy.Load, App: r.app, Rooms: r.rooms,
		Whispers: eventlog.NewBus(r.store, whispersPerSecond), Replica: r.replica,
		Input: socket.NewQuota(func() int { return max(forInput, 16*settings.get().Limits.CommandBytes) }),
	}
	routes := publicRoutes{draining: &r.draining, sockets: sockets, mounted: http.NewServeMux(), fixed: http.NewServeMux()}
	routes.mounted.Handle("GET /cable", sockets)
	routes.mounted.Handle("/__transmit/{action}", transmit.New(alive, r.hub, r.store, settings.policy.Load, r.app, r.replica))
	routes.mounted.Handle("/events", events.New(r.hub, settings.policy.Load, r.replica))
	browser.Mount(routes.mounted)
	routes.fixed.Handle("/_broadcast", broadcast.New(r.store, settings.policy.Load))
	present := who.New(who.Parts{
		Hub: r.hub, Rooms: r.rooms, Store: r.store, Policy: settings.policy.Load, Self: r.describe(r.report()), Observe: r.observe,
	})
	present.Mount(routes.fixed)
	routes.fixed.HandleFunc("GET /{$}", r.serveHealth)
	routes.fixed.HandleFunc("GET /up", r.serveHealth)
	if options.Extend != nil {
		options.Extend(routes.fixed, publicListener.Addr())
	}
	public, admin := socket.NewServer(routes), socket.NewServer(r.admin(options.Profiling))

	slog.Info("listening", "public", publicListener.Addr().String(), "admin", adminListener.Addr().String(), "version", status.Version)
	failed, fail := context.WithCancelCause(drain)
	defer fail(nil)
	workers.Go(func() {
		if options.Migrate {
			r.migrate(alive)
			workers.Go(func() { r.keepMigrated(alive) })
		}
		r.hub.Run(alive)
	})
	workers.Go(func() { settings.watch(alive) })
	workers.Go(func() { settings.providerKeys.Run(alive) })
	workers.Go(func() { r.keepUp(alive) })
	workers.Go(func() { present.Run(alive) })
	workers.Go(func() {
		fail(socket.Serve(public, publicListener, socket.NewQuota(func() int { return forHTTP }), sockets))
	})
	workers.Go(func() { fail(admin.Serve(adminListener)) })
	<-failed.Done()

	r.shutDown(stop, public, sockets)
	_ = admin.Close()
	if err := context.Cause(failed); drain.Err() == nil && !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func (r *Relay) shutDown(stop context.Context, public *http.Server, sockets *cable.Server) {
	drain := r.settings.get().Drain
	slog.Info("draining", "connections", r.hub.Report().Connections, "delay", drain.Delay.String(), "window", drain.Window.String())
	r.hub.DelayDrain(stop, drain.Delay.Duration)
	r.draining.Store(true)
	r.hub.Drain(stop, drain.Window.Duration)

	ctx, cancel := context.WithTimeout(context.Background(), exitTimeout)
	defer cancel()
	defer context.AfterFunc(stop, func() { time.AfterFunc(stopTimeout, cancel) })()
	windUp, endWindUp := context.WithTimeout(ctx, windUpTimeout)
	defer endWindUp()
	if public.Shutdown(windUp) != nil {
		_ = public.Close()
	}
	// Those that arrived at the last moment, or all of them after a stop.
	r.hub.Drain(windUp, 0)
	sockets.Wait(ctx)
	slog.Info("stopped")
}

// shareOfMemory is one part in so many of the relay's memory limit, which counts as 4 GiB at most.
func shareOfMemory(parts int64) int { return int(min(debug.SetMemoryLimit(-1), 4<<30) / parts) }
