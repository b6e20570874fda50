package socket

import (
	"context"
	"sync"
	"time"
)

const (
	// StallTimeout is how long a peer may take nothing before it counts as dead.
	StallTimeout = 30 * time.Second
	// closeTimeout is how long a closing peer has to read its last frames and hang up.
	closeTimeout = 2 * time.Second
	// idleSlots is the most queue that an idle outbox keeps.
	idleSlots = 32
)

var scratch = sync.Pool{New: func() any { return new([64 << 10]byte) }}

// Owner is told when its reader is too slow to be served.
type Owner interface{ TooSlow() }

// Outbox is the sending side of one connection. Frames are staged, and then flushed in one write that never waits.
// Only what the peer has no room for becomes a backlog, and only a backlog has a goroutine.
// An outbox ends by closing the connection, which wakes whoever reads it.
type Outbox struct {
	conn   Conn
	budget *Budget
	owner  Owner

	mu    sync.Mutex
	queue []*Frame
	// sent is how much of the first frame has been written.
	sent    int
	backlog *backlog
	// Once stopped, only the frames given to Close may follow.
	stopped, closing, broken bool
}

// backlog exists while the socket is full.
type backlog struct {
	bytes      int
	progressed time.Time
	gone       chan struct{}
}

// NewOutbox takes over writing to conn.
func NewOutbox(conn Conn, budget *Budget, owner Owner) *Outbox {
	return &Outbox{conn: conn, budget: budget, owner: owner}
}

// Stage queues a frame, and reports whether the caller must Flush.
func (o *Outbox) Stage(frame *Frame) (mustFlush bool) {
	o.mu.Lock()
	switch {
	case o.closing || o.stopped:
	// A frame may pass the limit, so that no size of message is too much for a reader who keeps up.
	case o.backlog == nil || o.backlog.bytes <= o.budget.perConnection():
		mustFlush = o.push(frame)
	default:
		// The frame in hand is finished, so that the last frames can be read after it.
		o.stopped = true
		o.truncate(min(len(o.queue), 1))
		o.mu.Unlock()
		o.owner.TooSlow()
		return false
	}
	o.mu.Unlock()
	return mustFlush
}

func (o *Outbox) push(frame *Frame) (first bool) {
	o.queue = append(o.queue, frame)
	if o.backlog != nil {
		o.backlog.bytes += o.budget.charge(frame)
		return false
	}
	return len(o.queue) == 1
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
	time.AfterFunc(closeTimeout, func() { _ = o.conn.Close() })
	o.Flush()
}

// Backlogged reports whether frames are waiting for the socket.
func (o *Outbox) Backlogged() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.backlog != nil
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
	if o.backlog != nil {
		for _, frame := range frames {
			o.backlog.bytes -= o.budget.refund(frame)
		}
	}
	clear(frames)
}

func (o *Outbox) startBacklog() {
	o.backlog = &backlog{progressed: time.Now(), gone: make(chan struct{})}
	for _, frame := range o.queue {
		o.backlog.bytes += o.budget.charge(frame)
	}
	o.budget.blocked.Store(o, nil)
	go o.writeBacklog()
}

func (o *Outbox) writeBacklog() {
	for {
		err := o.conn.AwaitRoom(time.Now().Add(StallTimeout))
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
	o.budget.blocked.Delete(o)
	o.finish()
}

// finish unlocks an outbox that has nothing more to write.
func (o *Outbox) finish() {
	o.truncate(0)
	if cap(o.queue) > idleSlots {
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

// abort frees the backlog at once, and the kernel's copy with it.
func (o *Outbox) abort() {
	o.mu.Lock()
	if o.backlog == nil || o.broken {
		o.mu.Unlock()
		return
	}
	o.closing, o.broken = true, true
	o.truncate(0)
	o.mu.Unlock()
	o.owner.TooSlow()
	o.conn.Reset()
}
