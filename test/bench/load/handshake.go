package load

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/gobwas/ws"
	"golang.org/x/sys/unix"
)

const handshakeTimeout = time.Minute

// Handshake takes a client from nothing to subscribed.
type Handshake struct {
	Addr  string
	Steps []Step
	// Then, if set, is what the client does beside its connection.
	Then func(context.Context) error
}

// Step sends bytes, and reads until Await has come once, or Times times.
type Step struct {
	Send  []byte
	Await string
	Times int
}

// Upgrade is the request that opens a WebSocket. Each header is "Name: value".
func Upgrade(addr, path string, headers ...string) []byte {
	return get(addr, path, append(headers, "Connection: Upgrade", "Upgrade: websocket",
		"Sec-WebSocket-Version: 13", "Sec-WebSocket-Key: YmVuY2htYXJrIGNsaWVudA=="))
}

// OpenEvents is the request that opens a stream of server-sent events.
func OpenEvents(addr, path string) []byte {
	return get(addr, path, []string{"Accept: text/event-stream"})
}

func get(addr, path string, headers []string) []byte {
	request := fmt.Appendf(nil, "GET %s HTTP/1.1\r\nHost: %s\r\n", path, addr)
	for _, header := range headers {
		request = fmt.Appendf(request, "%s\r\n", header)
	}
	return append(request, "\r\n"...)
}

// Frame is a client's WebSocket text message.
func Frame(text []byte) []byte { return ws.MustCompileFrame(ws.MaskFrame(ws.NewTextFrame(text))) }

// perform shows feed every byte that it reads, and returns a descriptor that Go's own poller does not watch.
func (h Handshake) perform(ctx context.Context, feed func([]byte)) (fd int, err error) {
	conn, err := (&net.Dialer{KeepAlive: -1}).DialContext(ctx, "tcp", h.Addr)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	socket := conn.(*net.TCPConn)
	// A reset leaves no TIME_WAIT, which would use up the ports within a few runs.
	_ = socket.SetLinger(0)
	_ = socket.SetDeadline(time.Now().Add(handshakeTimeout))

	for _, step := range h.Steps {
		if err := step.take(socket, feed); err != nil {
			return 0, err
		}
	}
	if h.Then != nil {
		if err := h.Then(ctx); err != nil {
			return 0, err
		}
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return 0, err
	}
	if closed := raw.Control(func(own uintptr) { fd, err = unix.FcntlInt(own, unix.F_DUPFD_CLOEXEC, 0) }); closed != nil {
		return 0, closed
	}
	return fd, err
}

func (s Step) take(conn net.Conn, feed func([]byte)) error {
	if _, err := conn.Write(s.Send); err != nil {
		return err
	}
	var seen []byte
	for bytes.Count(seen, []byte(s.Await)) < max(1, s.Times) {
		seen = slices.Grow(seen, 512)
		n, err := conn.Read(seen[len(seen):cap(seen)])
		if err != nil {
			return fmt.Errorf("waiting for %q, after %q: %w", s.Await, seen[max(0, len(seen)-300):], err)
		}
		feed(seen[len(seen) : len(seen)+n])
		seen = seen[:len(seen)+n]
	}
	return nil
}
