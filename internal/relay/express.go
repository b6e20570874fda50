package relay

import (
	"bufio"
	"bytes"
	"io"
	"net"
	"net/http"

	"github.com/tidewire/tidewire/internal/nowait"
)

// express serves a WebSocket handshake that came whole with its connection, on the accepting goroutine.
// That is nearly all of them, and net/http's buffers and goroutines would double what a crowd costs.
type express struct {
	// upgrades must not wait for anything.
	upgrades http.Handler
	arrived  [readAhead]byte
	source   bytes.Reader
	buffered bufio.ReadWriter
}

func newExpress(upgrades http.Handler) *express {
	e := &express{upgrades: upgrades}
	e.buffered.Reader = bufio.NewReaderSize(&e.source, readAhead)
	return e
}

// serve reports whether it has dealt with the socket. If not, it returns what it read.
func (e *express) serve(socket *net.TCPConn) (read []byte, served bool) {
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			n, _ := nowait.Read(fd, e.arrived[:]) // net/http will meet any error again.
			read = e.arrived[:max(n, 0)]
		})
	}
	if bytes.HasPrefix(read, []byte("GET /cable")) && bytes.Contains(read, []byte("\r\n\r\n")) {
		e.source.Reset(read)
		e.buffered.Reader.Reset(&e.source)
		if request, err := http.ReadRequest(e.buffered.Reader); err == nil && request.URL.Path == "/cable" && request.Host != "" {
			request.RemoteAddr = socket.RemoteAddr().String()
			response := &expressResponse{socket: socket, buffered: &e.buffered}
			e.upgrades.ServeHTTP(response, request)
			response.finish()
			return nil, true
		}
	}
	return bytes.Clone(read), false
}

// expressResponse is either hijacked, or a short refusal.
type expressResponse struct {
	socket   *net.TCPConn
	buffered *bufio.ReadWriter
	status   int
	header   http.Header
	bytes.Buffer
}

func (r *expressResponse) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return r.socket, r.buffered, nil
}

func (r *expressResponse) Header() http.Header {
	if r.header == nil {
		r.header = http.Header{}
	}
	return r.header
}

func (r *expressResponse) WriteHeader(status int) { r.status = status }

func (r *expressResponse) finish() {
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
