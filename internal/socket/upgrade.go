package socket

import (
	"bufio"
	"bytes"
	"io"
	"net"
	"net/http"
)

// upgrader serves a WebSocket handshake that came whole with its connection, on the accepting goroutine.
// That is nearly all of them, and net/http's buffers and goroutines would double what a crowd costs.
type upgrader struct {
	// upgrades must not wait for anything.
	upgrades http.Handler
	arrived  [readAhead]byte
	source   bytes.Reader
	buffered bufio.ReadWriter
}

func newUpgrader(upgrades http.Handler) *upgrader {
	u := &upgrader{upgrades: upgrades}
	u.buffered.Reader = bufio.NewReaderSize(&u.source, readAhead)
	return u
}

// serve reports whether it has dealt with the socket. If not, it returns what it read.
func (u *upgrader) serve(socket *net.TCPConn) (read []byte, served bool) {
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			n, _ := readNow(fd, u.arrived[:]) // net/http will meet any error again.
			read = u.arrived[:max(n, 0)]
		})
	}
	if bytes.HasPrefix(read, []byte("GET /")) && bytes.Contains(read, []byte("\r\n\r\n")) {
		u.source.Reset(read)
		u.buffered.Reader.Reset(&u.source)
		if request, err := http.ReadRequest(u.buffered.Reader); err == nil && WantsWebSocket(request) && request.Host != "" {
			request.RemoteAddr = socket.RemoteAddr().String()
			response := &upgradeResponse{socket: socket, buffered: &u.buffered}
			u.upgrades.ServeHTTP(response, request)
			response.finish()
			return nil, true
		}
	}
	return bytes.Clone(read), false
}

// upgradeResponse is either hijacked, or a short refusal.
type upgradeResponse struct {
	socket   *net.TCPConn
	buffered *bufio.ReadWriter
	status   int
	header   http.Header
	bytes.Buffer
}

func (r *upgradeResponse) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return r.socket, r.buffered, nil
}

func (r *upgradeResponse) Header() http.Header {
	if r.header == nil {
		r.header = http.Header{}
	}
	return r.header
}

func (r *upgradeResponse) WriteHeader(status int) { r.status = status }

func (r *upgradeResponse) finish() {
	if r.status == 0 {
		return
	}
	refusal := http.Response{
		StatusCode: r.status, ProtoMajor: 1, ProtoMinor: 1, Header: r.header, Close: true,
		ContentLength: int64(r.Len()), Body: io.NopCloser(&r.Buffer),
	}
	// A new socket always has room for this much.
	var whole bytes.Buffer
	_ = refusal.Write(&whole)
	_, _ = whole.WriteTo(r.socket)
	_ = r.socket.Close()
}
