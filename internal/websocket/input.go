package websocket

import (
	"errors"
	"io"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/tidewire/tidewire/internal/nowait"
)

// messageTimeout is how long a client may take over a message that it has begun.
const messageTimeout = 30 * time.Second

var buffers = sync.Pool{New: func() any { return new([4096]byte) }}

// Input buffers a socket, but holds a buffer only while there is something in it.
type Input struct {
	socket *net.TCPConn
	buffer *[4096]byte
	unread []byte
	err    error
	timed  bool
}

// NewInput starts with what was read along with the handshake.
func NewInput(socket *net.TCPConn, early []byte) Input { return Input{socket: socket, unread: early} }

// Buffered reports whether more can be read without waiting.
func (in *Input) Buffered() bool { return len(in.unread) > 0 }

// Await waits, for as long as it takes, for the next message to begin.
func (in *Input) Await() error {
	if in.timed {
		in.timed = false
		_ = in.socket.SetReadDeadline(time.Time{})
	}
	return in.fill()
}

// Read waits for the rest of a message only until messageTimeout.
func (in *Input) Read(into []byte) (int, error) {
	if !in.Buffered() && !in.timed {
		in.timed = true
		_ = in.socket.SetReadDeadline(time.Now().Add(messageTimeout))
	}
	if err := in.fill(); err != nil {
		return 0, err
	}
	n := copy(into, in.unread)
	if in.unread = in.unread[n:]; !in.Buffered() {
		in.release()
	}
	return n, nil
}

func (in *Input) fill() error {
	if in.Buffered() {
		return nil
	}
	raw, err := in.socket.SyscallConn()
	if err == nil {
		err = raw.Read(in.tryRead)
	}
	if err != nil {
		return err
	}
	return in.err
}

func (in *Input) tryRead(fd uintptr) (done bool) {
	in.buffer = buffers.Get().(*[4096]byte)
	n, err := nowait.Read(fd, in.buffer[:])
	if n > 0 {
		in.unread = in.buffer[:n]
		return true
	}
	in.release()
	if err == nil {
		err = io.EOF
	}
	if errors.Is(err, syscall.EAGAIN) {
		return false
	}
	in.err = err
	return true
}

func (in *Input) release() {
	if in.buffer != nil {
		buffers.Put(in.buffer)
	}
	in.buffer, in.unread = nil, nil
}
