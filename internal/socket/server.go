package socket

import (
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/tidewire/tidewire/internal/metrics"
)

const (
	// What net/http holds for a connection, and then for each byte and each line of a request's head.
	connBytes, costPerByte, costPerLine = 20 << 10, 3, 128
	// readAhead is net/http's buffer, in which a request can arrive along with the one before it.
	readAhead = 4096
	// evictionGrace is how long a connection is safe from being closed to let another in.
	evictionGrace = time.Second
	// ordinaryRequest is more than a browser's request costs, cookies included.
	ordinaryRequest = 64 << 10
)

// quotaListener bounds the memory of connections that are still plain HTTP, which the hub does not count.
type quotaListener struct {
	net.Listener
	quota    *Quota
	upgrader *upgrader
}

type httpConnKey struct{}

// Serve is server.Serve within a quota. WebSocket handshakes that arrive whole go straight to upgrades.
func Serve(server *http.Server, listener net.Listener, quota *Quota, upgrades http.Handler) error {
	routes := server.Handler
	server.Handler = http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
		c := request.Context().Value(httpConnKey{}).(*httpConn)
		defer quota.Protect(&c.account, false)
		if request.Body == http.NoBody {
			c.arrived()
		} else {
			request = request.WithContext(request.Context())
			request.Body = arrivingBody{request.Body, c}
		}
		routes.ServeHTTP(response, request)
	})
	server.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		return context.WithValue(ctx, httpConnKey{}, conn)
	}
	server.ConnState = func(conn net.Conn, state http.ConnState) { conn.(*httpConn).enter(state) }
	return server.Serve(quotaListener{listener, quota, newUpgrader(upgrades)})
}

// Accept leaves a crowd waiting in the kernel's queue, where it costs the relay nothing.
func (l quotaListener) Accept() (net.Conn, error) {
	c := &httpConn{quota: l.quota}
	for served := true; served; {
		socket, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		c.TCPConn = socket.(*net.TCPConn)
		c.unread, served = l.upgrader.serve(c.TCPConn)
	}
	for l.quota.MakeRoom(evictionGrace); l.quota.NearlyFull(); l.quota.MakeRoom(evictionGrace) {
		time.Sleep(5 * time.Millisecond)
	}
	c.account.Owner = c
	return c, nil
}

// httpConn is a connection that pays for its requests' heads as they arrive. Handlers bound the bodies.
type httpConn struct {
	*net.TCPConn
	quota    *Quota
	account  Account
	pastHead atomic.Bool
	// unread is what the upgrader read and had no use for.
	unread []byte
	// ahead is the most that a request may have cost before its turn came.
	ahead atomic.Int64
}

func (c *httpConn) enter(state http.ConnState) {
	if c.pastHead.Store(state == http.StateActive); state == http.StateActive {
		return
	}
	c.quota.Release(&c.account)
	if state == http.StateNew || state == http.StateIdle {
		c.quota.Charge(&c.account, connBytes+int(c.ahead.Load()))
	}
}

func (c *httpConn) Read(into []byte) (n int, err error) {
	if n = copy(into, c.unread); n == 0 {
		n, err = c.TCPConn.Read(into)
	} else if c.unread = c.unread[n:]; len(c.unread) == 0 {
		c.unread = nil
	}
	c.ahead.Store(max(c.ahead.Load(), int64(headCost(into[:min(n, readAhead)]))))
	if n > 0 && !c.pastHead.Load() {
		c.quota.Charge(&c.account, headCost(into[:n]))
	}
	return n, err
}

func headCost(head []byte) int {
	return costPerByte*len(head) + costPerLine*bytes.Count(head, []byte("\n"))
}

// arrived protects a whole request, which now waits for the relay and not for its client. In a crowd
// behind a slow app, the oldest is the next to be answered.
func (c *httpConn) arrived() {
	if held, _ := c.quota.Charge(&c.account, 0); held <= ordinaryRequest {
		c.quota.Protect(&c.account, true)
	}
}

type arrivingBody struct {
	io.ReadCloser
	from *httpConn
}

func (b arrivingBody) Read(into []byte) (int, error) {
	n, err := b.ReadCloser.Read(into)
	if err == io.EOF {
		b.from.arrived()
	}
	return n, err
}

func (c *httpConn) Evict() {
	metrics.RefusedOverloaded.Inc()
	_ = c.Close()
}
