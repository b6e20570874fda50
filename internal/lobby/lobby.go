// Package lobby bounds the memory held for clients that have begun something and not finished it.
//
// When it is full, whoever has been in it longest is evicted. Refusing the newcomer instead would let
// a few clients that stall on purpose shut everyone else out.
package lobby

import (
	"container/list"
	"sync"
	"time"
)

// Lobby is one shared allowance.
type Lobby struct {
	capacity func() int

	mu     sync.Mutex
	guests list.List
	bytes  int
}

// Guest is one connection's share. It is in the lobby while it holds anything.
type Guest struct {
	// Owner is told of an eviction, with no lock held, and must let go of the memory.
	Owner interface{ Evict() }

	place              *list.Element
	since              time.Time
	bytes              int
	sheltered, evicted bool
}

// New makes a lobby that holds capacity bytes.
func New(capacity func() int) *Lobby { return &Lobby{capacity: capacity} }

// Charge changes what a guest holds and returns the new amount. It is not ok once the guest has been evicted.
func (l *Lobby) Charge(guest *Guest, change int) (held int, ok bool) {
	l.mu.Lock()
	if !guest.evicted {
		l.resize(guest, guest.bytes+change)
	}
	evicted := l.evict(l.capacity(), 0)
	held, ok = guest.bytes, !guest.evicted
	l.mu.Unlock()
	tell(evicted)
	return held, ok
}

// Leave gives back all that a guest holds.
func (l *Lobby) Leave(guest *Guest) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.resize(guest, 0)
}

// Shelter keeps a guest from eviction, or sends it to the back of the queue again. What it holds still counts.
func (l *Lobby) Shelter(guest *Guest, sheltered bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	guest.sheltered = sheltered
	l.resize(guest, guest.bytes)
}

// Busy reports whether work that can wait should, so that the rest of the room is left for those inside.
func (l *Lobby) Busy() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.bytes > l.busyMark()
}

// MakeRoom evicts those who have stayed longer than grace, but only until the lobby is not Busy.
func (l *Lobby) MakeRoom(grace time.Duration) {
	l.mu.Lock()
	evicted := l.evict(l.busyMark(), grace)
	l.mu.Unlock()
	tell(evicted)
}

func (l *Lobby) busyMark() int { return l.capacity() / 4 * 3 }

func (l *Lobby) resize(guest *Guest, bytes int) {
	l.bytes += bytes - guest.bytes
	guest.bytes = bytes
	switch queued := bytes > 0 && !guest.sheltered; {
	case queued && guest.place == nil:
		guest.place, guest.since = l.guests.PushBack(guest), time.Now()
	case !queued && guest.place != nil:
		l.guests.Remove(guest.place)
		guest.place = nil
	}
}

func (l *Lobby) evict(downTo int, grace time.Duration) (evicted []*Guest) {
	for l.bytes > downTo && l.guests.Len() > 0 {
		oldest := l.guests.Front().Value.(*Guest)
		if time.Since(oldest.since) < grace {
			break
		}
		l.resize(oldest, 0)
		oldest.evicted = true
		evicted = append(evicted, oldest)
	}
	return evicted
}

func tell(evicted []*Guest) {
	for _, guest := range evicted {
		guest.Owner.Evict()
	}
}
