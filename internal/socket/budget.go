package socket

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tidewire/tidewire/internal/config"
)

const (
	// slotBytes is what a place in a queue costs, allowing for the queue's growth.
	slotBytes = 16
	// frameBytes is what a frame costs beside its contents.
	frameBytes = 96
	// patience is how long Pace waits, and how recently a reader must have read to be waited for.
	patience = 250 * time.Millisecond
)

// Budget bounds the backlogs of all outboxes, each and together.
type Budget struct {
	settings                 func() *config.Settings
	bytes                    atomic.Int64
	shortOfMemory, enforcing atomic.Bool
	// blocked holds each outbox that has a backlog.
	blocked sync.Map
}

// NewBudget follows the limits in force.
func NewBudget(settings func() *config.Settings) *Budget {
	return &Budget{settings: settings}
}

// Bytes is the memory that backlogs hold.
func (b *Budget) Bytes() int64 { return b.bytes.Load() }

// HalfEmpty reports whether there is room for work that can wait, such as a replay.
func (b *Budget) HalfEmpty() bool { return b.Bytes() < b.total()/2 }

// SetShortOfMemory leaves backlogs a quarter of their total while the relay is short of memory.
func (b *Budget) SetShortOfMemory(shortOfMemory bool) { b.shortOfMemory.Store(shortOfMemory) }

// ShortOfMemory is what was last set.
func (b *Budget) ShortOfMemory() bool { return b.shortOfMemory.Load() }

// Enforce cuts off the slowest readers until the rest fit, with room to spare so that it is seldom needed.
func (b *Budget) Enforce() {
	if b.Bytes() <= b.total() || b.enforcing.Swap(true) {
		return
	}
	defer b.enforcing.Store(false)
	for _, slow := range b.slowestFirst() {
		if b.Bytes() <= b.total()/8*7 {
			return
		}
		slow.outbox.abort()
	}
}

// Pace lets readers keep up with a burst, such as one huge transaction, that the relay can send faster
// than anyone reads. It waits briefly, and only for those who are both far behind and reading.
func (b *Budget) Pace(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for _, slow := range b.slowestFirst() {
		if b.farBehind(slow.bytes) && slow.stalled == 0 {
			_ = slow.outbox.Drained(ctx)
		}
	}
}

func (b *Budget) farBehind(backlog int) bool { return backlog > b.perConnection()/2 || !b.HalfEmpty() }

// FarBehind reports whether the reader will soon be cut off if frames keep coming.
func (o *Outbox) FarBehind() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.backlog != nil && o.budget.farBehind(o.backlog.bytes)
}

type slowReader struct {
	outbox *Outbox
	bytes  int
	// stalled is how long it has taken nothing, in whole spells of patience.
	stalled time.Duration
}

// slowestFirst puts those who have stopped reading before one who is busy with a large message.
func (b *Budget) slowestFirst() (readers []slowReader) {
	for blocked := range b.blocked.Range {
		outbox := blocked.(*Outbox)
		outbox.mu.Lock()
		if waiting := outbox.backlog; waiting != nil {
			readers = append(readers, slowReader{outbox, waiting.bytes, time.Since(waiting.progressed).Truncate(patience)})
		}
		outbox.mu.Unlock()
	}
	slices.SortFunc(readers, func(a, b slowReader) int {
		return cmp.Or(cmp.Compare(b.stalled, a.stalled), cmp.Compare(b.bytes, a.bytes))
	})
	return readers
}

func (b *Budget) perConnection() int { return b.settings().Limits.BacklogBytes }

func (b *Budget) total() int64 {
	total := int64(b.settings().Limits.TotalBacklogBytes)
	if b.shortOfMemory.Load() {
		return total / 4
	}
	return total
}

// charge and refund return the frame's size.
func (b *Budget) charge(frame *Frame) int {
	cost := slotBytes
	if frame.holders.Add(1) == 1 {
		cost += frameBytes + frame.size()
	}
	b.bytes.Add(int64(cost))
	return frame.size()
}

func (b *Budget) refund(frame *Frame) int {
	cost := slotBytes
	if frame.holders.Add(-1) == 0 {
		cost += frameBytes + frame.size()
	}
	b.bytes.Add(int64(-cost))
	return frame.size()
}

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
