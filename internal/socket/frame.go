package socket

import "sync/atomic"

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
