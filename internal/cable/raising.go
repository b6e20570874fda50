package cable

import (
	"hash/maphash"
	"sync"
	"time"
)

const (
	// brokenAfter is how long a subscribe must keep raising to be taken for a bug and not an outage.
	brokenAfter = time.Minute
	// Raises are remembered for raisingMemory, and at most mostRaising of them.
	raisingMemory, mostRaising = 10 * time.Minute, 10_000
)

// raising remembers, across reconnects, since when the app has been raising at someone's subscribe.
type raising struct {
	mu    sync.Mutex
	since map[uint64]time.Time
}

var raisingSeed = maphash.MakeSeed()

func raisingKey(identifiers, identifier string) uint64 {
	return maphash.Comparable(raisingSeed, [2]string{identifiers, identifier})
}

func (r *raising) mended(identifiers, identifier string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.since, raisingKey(identifiers, identifier))
}

// isBroken notes a raise, and reports whether reconnecting has stopped being worth a try.
func (r *raising) isBroken(identifiers, identifier string, now time.Time) bool {
	key := raisingKey(identifiers, identifier)
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.since == nil || len(r.since) >= mostRaising {
		r.since = map[uint64]time.Time{}
	}
	if now.Sub(r.since[key]) > raisingMemory {
		r.since[key] = now
	}
	return now.Sub(r.since[key]) > brokenAfter
}
