package socket

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"syscall"
	"time"

	"github.com/tidewire/tidewire/internal/status"
)

// unsentBytes is where the kernel stops queuing for one peer. It keeps a copy for each, against the same
// memory limit, while a backlog is shared and counted.
const unsentBytes = 32 << 10

// Listen sets socket options once: accepted sockets inherit them.
func Listen(ctx context.Context, flag, address string) (net.Listener, error) {
	// Go would take it for any port on every interface, and an unset shell variable is the likelier cause.
	if address == "" {
		return nil, status.Problemf(status.InvalidConfig, "%s is empty: give an address such as 127.0.0.1:8080", flag)
	}
	options := net.ListenConfig{
		// Pings find dead peers.
		KeepAlive: -1,
		Control: func(_, _ string, socket syscall.RawConn) error {
			return socket.Control(func(fd uintptr) { tuneSocket(int(fd)) })
		},
	}
	// Multipath sockets do not take all the options.
	options.SetMultipathTCP(false)
	return options.Listen(ctx, "tcp", address)
}

// NewServer makes an HTTP server that bounds each request's time and size.
func NewServer(handler http.Handler) *http.Server {
	return &http.Server{
		Handler:           handler,
		ReadHeaderTimeout: 10 * time.Second,
		ReadTimeout:       30 * time.Second,
		WriteTimeout:      time.Minute,
		// Longer than a load balancer's, so that it is the one to close.
		IdleTimeout:    2 * time.Minute,
		MaxHeaderBytes: 32 << 10,
		ErrorLog:       slog.NewLogLogger(slog.Default().Handler(), slog.LevelWarn),
	}
}
