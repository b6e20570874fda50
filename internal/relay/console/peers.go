package console

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/tidewire/tidewire/internal/status"
)

const (
	// A relay reports every three seconds, so after silentAfter it has missed two reports.
	silentAfter = 7 * time.Second
	// lostShownFor is how long a relay stays listed that stopped reporting without a drain.
	lostShownFor = time.Minute
)

type identity struct {
	replica   string
	startedAt int64
}

func identityOf(relay status.Relay) identity {
	return identity{relay.Replica, relay.StartedAt.UnixNano()}
}

// peer is a relay as it last described itself.
type peer struct {
	status.Relay
	// heardAt is when that description was first seen, by this relay's clock.
	heardAt time.Time
	// silent is true once it has missed its reports, and unknown while this relay cannot read anyone's.
	silent, unknown bool
}

// peers remembers the relays that the database has listed, because one that stalls soon drops out of that list.
type peers struct {
	mu         sync.Mutex
	known      map[identity]peer
	observedAt time.Time
}

func (p *peers) update(relays []status.Relay, now time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	// After an outage of its own, this relay cannot tell who was lost from who left.
	if now.Sub(p.observedAt) > silentAfter {
		p.known = map[identity]peer{}
	}
	p.observedAt = now
	for _, relay := range relays {
		if id := identityOf(relay); !p.known[id].At.Equal(relay.At) {
			p.known[id] = peer{Relay: relay, heardAt: now}
		}
	}
	maps.DeleteFunc(p.known, func(_ identity, old peer) bool {
		silence := now.Sub(old.heardAt)
		return silence > lostShownFor || old.Draining && silence > silentAfter
	})
}

func (p *peers) list(now time.Time) (listed []peer) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, known := range p.known {
		known.silent, known.unknown = p.observedAt.Sub(known.heardAt) > silentAfter, now.Sub(p.observedAt) > silentAfter
		listed = append(listed, known)
	}
	slices.SortFunc(listed, func(a, b peer) int {
		return cmp.Or(cmp.Compare(a.Replica, b.Replica), a.StartedAt.Compare(b.StartedAt))
	})
	return listed
}
