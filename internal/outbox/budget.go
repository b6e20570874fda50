package outbox

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tidewire/tidewire/internal/config"
)

const (
	// slotBytes is what a place in a queue costs, allowing for the queue's growth.
	slotBytes = 16
	// patience is how long Pace waits, and how recently a reader must have read to be waited for.
	patience = 250 * time.Millisecond
)

// Budget bounds the backlogs of all outboxes, each and together.
type Budget struct {
	settings func() *config.Settings
	bytes    atomic.Int64

	mu      sync.Mutex
	blocked map[*Outbox]struct{}
}

// NewBudget follows the limits in force.
func NewBudget(settings func() *config.Settings) *Budget {
	return &Budget{settings: settings, blocked: map[*Outbox]struct{}{}}
}

// Bytes is the memory that backlogs hold.
func (b *Budget) Bytes() int64 { return b.bytes.Load() }

// Spare reports whether there is room for work that can wait, such as a replay.
func (b *Budget) Spare() bool { return b.Bytes() < b.total()/2 }

// Enforce cuts off the slowest readers until the rest fit.
func (b *Budget) Enforce() {
	if b.Bytes() <= b.total() {
		return
	}
	for _, slow := range b.slowestFirst() {
		if b.Bytes() <= b.total() {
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
		if (slow.bytes > b.perConnection()/2 || !b.Spare()) && time.Since(slow.progressed) < patience {
			_ = slow.outbox.Drained(ctx)
		}
	}
}

type slowReader struct {
	outbox *Outbox
	backlog
}

func (b *Budget) slowestFirst() (readers []slowReader) {
	b.mu.Lock()
	blocked := slices.Collect(maps.Keys(b.blocked))
	b.mu.Unlock()
	for _, outbox := range blocked {
		outbox.mu.Lock()
		if outbox.backlog != nil {
			readers = append(readers, slowReader{outbox, *outbox.backlog})
		}
		outbox.mu.Unlock()
	}
	slices.SortFunc(readers, func(a, b slowReader) int { return cmp.Compare(b.bytes, a.bytes) })
	return readers
}

func (b *Budget) perConnection() int { return b.settings().Limits.BacklogBytes }

func (b *Budget) total() int64 { return int64(b.settings().Limits.TotalBacklogBytes) }

func (b *Budget) track(outbox *Outbox, blocked bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if blocked {
		b.blocked[outbox] = struct{}{}
	} else {
		delete(b.blocked, outbox)
	}
}

// charge and refund return the frame's size.
func (b *Budget) charge(frame *Frame) int {
	cost := slotBytes
	if frame.holders.Add(1) == 1 {
		cost += frame.size()
	}
	b.bytes.Add(int64(cost))
	return frame.size()
}

func (b *Budget) refund(frame *Frame) int {
	cost := slotBytes
	if frame.holders.Add(-1) == 0 {
		cost += frame.size()
	}
	b.bytes.Add(int64(-cost))
	return frame.size()
}
