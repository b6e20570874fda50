package socket

import (
	"container/list"
	"sync"
	"time"
)

// Quota bounds the memory held for clients that have begun to send something and not finished it.
// When it is full, whoever has held memory longest is evicted. Refusing the newcomer instead would let
// a few clients that stall on purpose shut everyone else out.
type Quota struct {
	capacity func() int

	mu       sync.Mutex
	accounts list.List
	bytes    int
}

// Account is one connection's share of a quota.
type Account struct {
	// Owner is told of an eviction, with no lock held, and must let go of the memory.
	Owner interface{ Evict() }

	place              *list.Element
	since              time.Time
	bytes              int
	protected, evicted bool
}

// NewQuota makes a quota that holds capacity bytes.
func NewQuota(capacity func() int) *Quota { return &Quota{capacity: capacity} }

// Charge changes what an account holds and returns the new amount. It is not ok once the account has been evicted.
func (q *Quota) Charge(account *Account, change int) (held int, ok bool) {
	q.mu.Lock()
	if !account.evicted {
		q.resize(account, account.bytes+change)
	}
	evicted := q.evict(q.capacity(), 0)
	held, ok = account.bytes, !account.evicted
	q.mu.Unlock()
	notifyEvicted(evicted)
	return held, ok
}

// Release gives back all that an account holds.
func (q *Quota) Release(account *Account) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.resize(account, 0)
}

// Protect keeps an account from eviction, or sends it to the back of the queue again. What it holds still counts.
func (q *Quota) Protect(account *Account, protected bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	account.protected = protected
	q.resize(account, account.bytes)
}

// NearlyFull reports whether work that can wait should, so that those who have begun can finish.
func (q *Quota) NearlyFull() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.bytes > q.nearlyFullMark()
}

// MakeRoom evicts those who have stayed longer than grace, but only until the quota is not NearlyFull.
func (q *Quota) MakeRoom(grace time.Duration) {
	q.mu.Lock()
	evicted := q.evict(q.nearlyFullMark(), grace)
	q.mu.Unlock()
	notifyEvicted(evicted)
}

func (q *Quota) nearlyFullMark() int { return q.capacity() / 4 * 3 }

func (q *Quota) resize(account *Account, bytes int) {
	q.bytes += bytes - account.bytes
	account.bytes = bytes
	switch queued := bytes > 0 && !account.protected; {
	case queued && account.place == nil:
		account.place, account.since = q.accounts.PushBack(account), time.Now()
	case !queued && account.place != nil:
		q.accounts.Remove(account.place)
		account.place = nil
	}
}

func (q *Quota) evict(downTo int, grace time.Duration) (evicted []*Account) {
	for q.bytes > downTo && q.accounts.Len() > 0 {
		oldest := q.accounts.Front().Value.(*Account)
		if time.Since(oldest.since) < grace {
			break
		}
		q.resize(oldest, 0)
		oldest.evicted = true
		evicted = append(evicted, oldest)
	}
	return evicted
}

func notifyEvicted(evicted []*Account) {
	for _, account := range evicted {
		account.Owner.Evict()
	}
}
