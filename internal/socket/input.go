package socket

import (
	"sync"
	"time"
)

// messageTimeout is how long a client may take over a message that it has begun.
const messageTimeout = 30 * time.Second

var buffers = sync.Pool{New: func() any { return new([4096]byte) }}

// Input buffers what a client sends, but holds a buffer only while there is something in it.
type Input struct {
	conn   Conn
	buffer *[4096]byte
	unread []byte
	timed  bool
}

// Await waits, for as long as it takes, for the next message to begin.
func (in *Input) Await() error {
	if in.timed {
		in.timed = false
		_ = in.conn.SetReadDeadline(time.Time{})
	}
	return in.fill()
}

// Read waits for the rest of a message only until messageTimeout.
func (in *Input) Read(into []byte) (int, error) {
	if len(in.unread) == 0 && !in.timed {
		in.timed = true
		_ = in.conn.SetReadDeadline(time.Now().Add(messageTimeout))
	}
	if err := in.fill(); err != nil {
		return 0, err
	}
	n := copy(into, in.unread)
	if in.unread = in.unread[n:]; len(in.unread) == 0 {
		in.Return()
	}
	return n, nil
}

func (in *Input) fill() (err error) {
	if len(in.unread) == 0 {
		in.unread, err = in.conn.Receive(in)
	}
	return err
}

// Borrow is for Conn.Receive.
func (in *Input) Borrow() []byte {
	in.buffer = buffers.Get().(*[4096]byte)
	return in.buffer[:]
}

// Return gives the buffer back, if there is one.
func (in *Input) Return() {
	if in.buffer != nil {
		buffers.Put(in.buffer)
	}
	in.buffer, in.unread = nil, nil
}
