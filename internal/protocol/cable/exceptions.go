package cable

import (
	"hash/maphash"
	"sync"
	"time"
)

const (
	// brokenAfter is how long a subscribe must keep raising to be taken for a bug and not an outage.
	brokenAfter = time.Minute
	// Exceptions are remembered for exceptionMemory, and at most mostExceptions of them.
	exceptionMemory, mostExceptions = 10 * time.Minute, 10_000
)

// exceptions remembers, across reconnects, since when the app has been raising at someone's subscribe.
type exceptions struct {
	mu    sync.Mutex
	since map[uint64]time.Time
}

var exceptionSeed = maphash.MakeSeed()

func exceptionKey(identifiers, identifier string) uint64 {
	return maphash.Comparable(exceptionSeed, [2]string{identifiers, identifier})
}

func (r *exceptions) forget(identifiers, identifier string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.since, exceptionKey(identifiers, identifier))
}

// persists records an exception, and reports whether the same subscribe has been raising for longer than brokenAfter.
func (r *exceptions) persists(identifiers, identifier string, now time.Time) bool {
	key := exceptionKey(identifiers, identifier)
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.since == nil || len(r.since) >= mostExceptions {
		r.since = map[uint64]time.Time{}
	}
	if now.Sub(r.since[key]) > exceptionMemory {
		r.since[key] = now
	}
	return now.Sub(r.since[key]) > brokenAfter
}
