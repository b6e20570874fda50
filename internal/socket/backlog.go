package socket

import (
	"sync"
	"sync/atomic"
	"time"
	"unsafe"
)

const (
	// slotBytes is what a place in a queue costs, allowing for the queue's growth.
	slotBytes = 16
	// frameBytes is what a frame costs beside its contents.
	frameBytes = 96
)

// Frame is what goes on the wire for one message. It is encoded once and shared by every outbox that
// sends it; its parts let frames of different forms share one payload.
type Frame struct {
	Head, Body, Tail []byte
	// holders counts the backlogs that the frame is in, so that its memory is charged once.
	holders atomic.Int32
}

func (f *Frame) size() int { return len(f.Head) + len(f.Body) + len(f.Tail) }

// copyTo fills buffer with as much as fits of what follows the first skip bytes.
func (f *Frame) copyTo(buffer []byte, skip int) (n int) {
	for _, part := range [...][]byte{f.Head, f.Body, f.Tail} {
		if skip < len(part) {
			n += copy(buffer[n:], part[skip:])
		}
		skip = max(skip-len(part), 0)
	}
	return n
}

// Backlogs counts the memory that waits for slow readers. A frame or a payload that several wait for counts once.
// It only keeps the accounts: package hub decides what becomes of a slow reader.
type Backlogs struct {
	bytes atomic.Int64
	// outboxes holds each outbox that has a backlog.
	outboxes sync.Map

	mu sync.Mutex
	// bodies counts the frames in backlogs that share each payload.
	bodies map[*byte]int
}

// Bytes is the memory that backlogs hold.
func (b *Backlogs) Bytes() int64 { return b.bytes.Load() }

// Backlog describes one slow reader.
type Backlog struct {
	// Owner is what the outbox was made with.
	Owner any
	// Bytes is its part of the total: what it shares with others is divided among them.
	Bytes int
	// Stalled is how long it has taken nothing.
	Stalled time.Duration
}

// All lists the backlogs.
func (b *Backlogs) All() (all []Backlog) {
	for key := range b.outboxes.Range {
		outbox := key.(*Outbox)
		outbox.mu.Lock()
		if outbox.backlog != nil {
			all = append(all, Backlog{outbox.owner, b.shareOf(outbox.queue), time.Since(outbox.backlog.progressed)})
		}
		outbox.mu.Unlock()
	}
	return all
}

func (b *Backlogs) shareOf(frames []*Frame) (bytes int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, frame := range frames {
		body := len(frame.Body) / max(b.bodies[unsafe.SliceData(frame.Body)], 1)
		bytes += slotBytes + (frame.overhead()+body)/max(int(frame.holders.Load()), 1)
	}
	return bytes
}

func (f *Frame) overhead() int { return frameBytes + len(f.Head) + len(f.Tail) }

// count adds a frame to a backlog with a change of 1, and takes it out with -1.
func (b *Backlogs) count(frame *Frame, change int) {
	cost := slotBytes
	// Adding gives 1 for the first holder, and taking out gives 0 for the last.
	if edge := max(change, 0); int(frame.holders.Add(int32(change))) == edge {
		if cost += frame.overhead(); len(frame.Body) > 0 && b.countBody(&frame.Body[0], change) == edge {
			cost += len(frame.Body)
		}
	}
	b.bytes.Add(int64(change * cost))
}

func (b *Backlogs) countBody(body *byte, change int) (frames int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.bodies == nil {
		b.bodies = map[*byte]int{}
	}
	if b.bodies[body] += change; b.bodies[body] == 0 {
		delete(b.bodies, body)
	}
	return b.bodies[body]
}
