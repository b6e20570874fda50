// Package socket holds what lies between a client and a protocol: accepting connections, WebSocket frames,
// the outbox that writes without waiting, and the quotas that bound what clients can make a relay hold.
package socket

import (
	"cmp"
	"errors"
	"io"
	"net"
	"net/http"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Conn is a client's connection once a protocol has taken it over. An idle one holds no buffer.
type Conn interface {
	// Receive waits for input. Only then does it ask for a buffer, of which it returns the part that it filled.
	Receive(Buffers) ([]byte, error)
	// TryWrite writes what the peer has room for, which may be nothing. It never waits.
	TryWrite([]byte) (int, error)
	// AwaitRoom waits until TryWrite can make progress, or the connection is closed.
	AwaitRoom() error

	SetReadDeadline(time.Time) error
	CloseWrite() error
	Close() error
	// Reset closes, and discards what the peer has not yet taken.
	Reset()
}

// Buffers lends a reader its memory.
type Buffers interface {
	Borrow() []byte
	Return()
}

// Hijack takes a request's connection away from the HTTP server. Input starts with what came behind the request.
func Hijack(response http.ResponseWriter) (Conn, Input, error) {
	hijacked, buffered, err := http.NewResponseController(response).Hijack()
	if err != nil {
		return nil, Input{}, err
	}
	if charged, ok := hijacked.(*httpConn); ok {
		hijacked = charged.TCPConn
	}
	conn := NewTCP(hijacked.(*net.TCPConn))
	early, _ := buffered.Peek(buffered.Reader.Buffered())
	return conn, Input{conn: conn, unread: append([]byte(nil), early...)}, nil
}

type tcpConn struct {
	*net.TCPConn
	raw syscall.RawConn

	// tryWrite is write, bound once so that it allocates nothing. The other fields are its arguments and results.
	tryWrite func(fd uintptr) bool
	data     []byte
	written  int
	writeErr error
}

// NewTCP makes a Conn of an accepted socket.
func NewTCP(socket *net.TCPConn) Conn {
	c := &tcpConn{TCPConn: socket}
	c.raw, _ = socket.SyscallConn() // It fails only for a nil socket.
	c.tryWrite = c.write
	return c
}

func (c *tcpConn) Receive(buffers Buffers) (received []byte, err error) {
	failure := c.raw.Read(func(fd uintptr) (done bool) {
		buffer := buffers.Borrow()
		var n int
		if n, err = readNow(fd, buffer); n > 0 {
			received = buffer[:n]
			return true
		}
		buffers.Return()
		err = cmp.Or(err, io.EOF)
		return !wouldBlock(err)
	})
	return received, cmp.Or(failure, err)
}

func (c *tcpConn) TryWrite(data []byte) (int, error) {
	c.data = data
	err := c.raw.Write(c.tryWrite)
	if c.data = nil; err == nil && wouldBlock(c.writeErr) {
		return 0, nil
	}
	return c.written, cmp.Or(err, c.writeErr)
}

func (c *tcpConn) write(fd uintptr) bool {
	c.written, c.writeErr = writeNow(fd, c.data)
	return true
}

func wouldBlock(err error) bool { return errors.Is(err, syscall.EAGAIN) }

func (c *tcpConn) AwaitRoom() error {
	return c.raw.Write(func(fd uintptr) bool {
		ready, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLOUT}}, 0)
		return ready > 0 || err != nil
	})
}

func (c *tcpConn) Reset() {
	_ = c.SetLinger(0)
	_ = c.Close()
}
