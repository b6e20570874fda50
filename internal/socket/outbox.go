package socket

import (
	"context"
	"sync"
	"time"
)

const (
	// closeTimeout is how long a closing peer has to read its last frames and hang up.
	closeTimeout = 2 * time.Second
	// idleSlots is the most queue that an idle outbox keeps.
	idleSlots = 32
)

var scratch = sync.Pool{New: func() any { return new([64 << 10]byte) }}

// Outbox is the sending side of one connection. Frames are staged, and then flushed in one write that never waits.
// Only what the peer has no room for becomes a backlog, and only a backlog has a goroutine.
// An outbox ends by closing the connection, which wakes whoever reads it.
type Outbox struct {
	conn     Conn
	backlogs *Backlogs
	owner    any

	mu    sync.Mutex
	queue []*Frame
	// bytes is the size of the queue, and largest that of its largest frame since it was last empty.
	bytes, largest int
	// sent is how much of the first frame has been written.
	sent    int
	backlog *backlog
	// Once stopped, only the frames given to Close may follow.
	stopped, closing, broken bool
}

// backlog exists while the peer has no room.
type backlog struct {
	progressed time.Time
	gone       chan struct{}
}

// NewOutbox takes over writing to conn.
func NewOutbox(conn Conn, backlogs *Backlogs, owner any) *Outbox {
	return &Outbox{conn: conn, backlogs: backlogs, owner: owner}
}

// Stage queues a frame, and reports whether the caller must Flush. If there is a backlog, it returns its size
// without its largest frame, so that no size of message is too much for a reader who keeps up.
func (o *Outbox) Stage(frame *Frame) (mustFlush bool, backlogBytes int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closing || o.stopped {
		return false, 0
	}
	if o.push(frame); o.backlog != nil {
		return false, o.bytes - o.largest
	}
	return len(o.queue) == 1, 0
}

func (o *Outbox) push(frame *Frame) {
	o.queue = append(o.queue, frame)
	o.bytes, o.largest = o.bytes+frame.size(), max(o.largest, frame.size())
	if o.backlog != nil {
		o.backlogs.count(frame, 1)
	}
}

// Flush writes what the socket takes now, and leaves the rest to a goroutine.
func (o *Outbox) Flush() {
	o.mu.Lock()
	if o.backlog != nil || len(o.queue) == 0 {
		o.mu.Unlock()
		return
	}
	if o.write(); len(o.queue) > 0 && !o.broken {
		o.startBacklog()
		o.mu.Unlock()
		return
	}
	o.finish()
}

// Stop makes the outbox ignore all later frames but those given to Close.
func (o *Outbox) Stop() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.stopped = true
}

// Close sends what is queued and then the last frames, and hangs up.
func (o *Outbox) Close(last ...*Frame) {
	o.mu.Lock()
	if o.closing {
		o.mu.Unlock()
		return
	}
	o.closing = true
	// The empty frame gives Flush something to finish.
	for _, frame := range append(last, &Frame{}) {
		o.push(frame)
	}
	o.mu.Unlock()
	// The timer must not keep the outbox, and through its owner all the connection's memory.
	conn := o.conn
	time.AfterFunc(closeTimeout, func() { _ = conn.Close() })
	o.Flush()
}

// Discard stops the outbox and drops its backlog, but for the frame in hand, so that the last frames can be read.
func (o *Outbox) Discard() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.stopped = true
	o.truncate(min(len(o.queue), 1))
}

// Queued returns the size of the frames not yet written, and whether the peer has run out of room for them.
func (o *Outbox) Queued() (bytes int, backlogged bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.bytes, o.backlog != nil
}

// Drained waits until there is no backlog.
func (o *Outbox) Drained(ctx context.Context) error {
	o.mu.Lock()
	waiting := o.backlog
	o.mu.Unlock()
	if waiting != nil {
		select {
		case <-waiting.gone:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// write writes until the queue is empty or the socket full. The lock is held.
func (o *Outbox) write() {
	buffer := scratch.Get().(*[64 << 10]byte)
	defer scratch.Put(buffer)
	for len(o.queue) > 0 {
		filled := o.queue[0].copyTo(buffer[:], o.sent)
		for i := 1; i < len(o.queue) && filled < len(buffer); i++ {
			filled += o.queue[i].copyTo(buffer[filled:], 0)
		}
		written, err := o.conn.TryWrite(buffer[:filled])
		if o.broken = err != nil; o.broken || written == 0 && filled > 0 {
			return
		}
		o.consume(written)
	}
}

// consume forgets the frames that have been written.
func (o *Outbox) consume(written int) {
	o.sent += written
	done := 0
	for ; done < len(o.queue) && o.sent >= o.queue[done].size(); done++ {
		o.sent -= o.queue[done].size()
	}
	if done == len(o.queue) {
		o.truncate(0)
	} else {
		o.forget(o.queue[:done])
		o.queue = o.queue[done:]
	}
	if o.backlog != nil {
		o.backlog.progressed = time.Now()
	}
}

func (o *Outbox) truncate(keep int) {
	o.forget(o.queue[keep:])
	o.queue = o.queue[:keep]
}

func (o *Outbox) forget(frames []*Frame) {
	for _, frame := range frames {
		if o.bytes -= frame.size(); o.backlog != nil {
			o.backlogs.count(frame, -1)
		}
	}
	clear(frames)
}

func (o *Outbox) startBacklog() {
	o.backlog = &backlog{progressed: time.Now(), gone: make(chan struct{})}
	for _, frame := range o.queue {
		o.backlogs.count(frame, 1)
	}
	o.backlogs.outboxes.Store(o, nil)
	go o.writeBacklog()
}

func (o *Outbox) writeBacklog() {
	for {
		err := o.conn.AwaitRoom()
		o.mu.Lock()
		if o.broken = o.broken || err != nil; !o.broken {
			o.write()
		}
		if o.broken || len(o.queue) == 0 {
			break
		}
		o.mu.Unlock()
	}
	o.truncate(0)
	o.queue = nil
	close(o.backlog.gone)
	o.backlog = nil
	o.backlogs.outboxes.Delete(o)
	o.finish()
}

// finish unlocks an outbox that has nothing more to write.
func (o *Outbox) finish() {
	o.truncate(0)
	if o.largest = 0; cap(o.queue) > idleSlots {
		o.queue = nil
	}
	broken, closing := o.broken, o.closing
	o.closing = closing || broken
	o.mu.Unlock()
	switch {
	case broken:
		_ = o.conn.Close()
	case closing:
		// Closing outright with input unread would reset the connection, and the last frames could be lost.
		_ = o.conn.CloseWrite()
	}
}

// Reset frees the backlog at once, and the kernel's copy with it.
func (o *Outbox) Reset() {
	o.mu.Lock()
	o.closing, o.broken = true, true
	o.truncate(0)
	o.mu.Unlock()
	o.conn.Reset()
}
