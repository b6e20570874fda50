package relay

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/tidewire/tidewire/internal/lobby"
	"github.com/tidewire/tidewire/internal/metrics"
)

const (
	// What net/http holds for a connection, and then for each byte and each line of a request's head.
	visitorBytes, costPerByte, costPerLine = 20 << 10, 3, 128
	// readAhead is net/http's buffer, in which a request can arrive along with the one before it.
	readAhead = 4096
	// visitorGrace is how long a connection is safe from being closed to let another in.
	visitorGrace = time.Second
	// ordinaryVisitor is more than a browser's request costs, cookies included.
	ordinaryVisitor = 64 << 10
)

// gate bounds the memory of connections that are still plain HTTP, which the hub does not count.
type gate struct {
	net.Listener
	lobby   *lobby.Lobby
	express *express
}

type visitorKey struct{}

// serveGated is server.Serve with a gate.
func serveGated(server *http.Server, listener net.Listener, visitors *lobby.Lobby, upgrades http.Handler) error {
	routes := server.Handler
	server.Handler = http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
		v := request.Context().Value(visitorKey{}).(*visitor)
		defer visitors.Shelter(&v.guest, false)
		if request.Body == http.NoBody {
			v.arrived()
		} else {
			request = request.WithContext(request.Context())
			request.Body = arrivingBody{request.Body, v}
		}
		if request.Method == http.MethodGet {
			response = bareHijacker{response}
		}
		routes.ServeHTTP(response, request)
	})
	server.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		return context.WithValue(ctx, visitorKey{}, conn)
	}
	server.ConnState = func(conn net.Conn, state http.ConnState) { conn.(*visitor).enter(state) }
	return server.Serve(gate{listener, visitors, newExpress(upgrades)})
}

// Accept leaves a crowd waiting in the kernel's queue, where it costs the relay nothing.
func (g gate) Accept() (net.Conn, error) {
	v := &visitor{lobby: g.lobby}
	for served := true; served; {
		socket, err := g.Listener.Accept()
		if err != nil {
			return nil, err
		}
		v.TCPConn = socket.(*net.TCPConn)
		v.unread, served = g.express.serve(v.TCPConn)
	}
	for g.lobby.MakeRoom(visitorGrace); g.lobby.Busy(); g.lobby.MakeRoom(visitorGrace) {
		time.Sleep(5 * time.Millisecond)
	}
	v.guest.Owner = v
	return v, nil
}

// visitor is a connection that pays for its requests' heads as they arrive. Handlers bound the bodies.
type visitor struct {
	*net.TCPConn
	lobby    *lobby.Lobby
	guest    lobby.Guest
	pastHead atomic.Bool
	// unread is what the express lane read and had no use for.
	unread []byte
	// ahead is the most that a request may have cost before its turn came.
	ahead atomic.Int64
}

func (v *visitor) enter(state http.ConnState) {
	if v.pastHead.Store(state == http.StateActive); state == http.StateActive {
		return
	}
	v.lobby.Leave(&v.guest)
	if state == http.StateNew || state == http.StateIdle {
		v.lobby.Charge(&v.guest, visitorBytes+int(v.ahead.Load()))
	}
}

func (v *visitor) Read(into []byte) (n int, err error) {
	if n = copy(into, v.unread); n == 0 {
		n, err = v.TCPConn.Read(into)
	} else if v.unread = v.unread[n:]; len(v.unread) == 0 {
		v.unread = nil
	}
	v.ahead.Store(max(v.ahead.Load(), int64(headCost(into[:min(n, readAhead)]))))
	if n > 0 && !v.pastHead.Load() {
		v.lobby.Charge(&v.guest, headCost(into[:n]))
	}
	return n, err
}

func headCost(head []byte) int {
	return costPerByte*len(head) + costPerLine*bytes.Count(head, []byte("\n"))
}

// arrived shelters a whole request, which now waits for the relay and not for its client. In a crowd
// behind a slow app, the oldest is the next to be answered.
func (v *visitor) arrived() {
	if held, _ := v.lobby.Charge(&v.guest, 0); held <= ordinaryVisitor {
		v.lobby.Shelter(&v.guest, true)
	}
}

type arrivingBody struct {
	io.ReadCloser
	from *visitor
}

func (b arrivingBody) Read(into []byte) (int, error) {
	n, err := b.ReadCloser.Read(into)
	if err == io.EOF {
		b.from.arrived()
	}
	return n, err
}

func (v *visitor) Evict() {
	metrics.Refusals.WithLabelValues("overloaded").Inc()
	_ = v.Close()
}

// bareHijacker hands a protocol the socket itself.
type bareHijacker struct{ http.ResponseWriter }

func (b bareHijacker) Unwrap() http.ResponseWriter { return b.ResponseWriter }

func (b bareHijacker) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(b.ResponseWriter).Hijack()
	if err != nil {
		return nil, nil, err
	}
	return conn.(*visitor).TCPConn, buffered, nil
}
