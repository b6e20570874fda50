// Package jwks keeps the public keys of the identity provider at auth.jwks.url.
package jwks

import (
	"context"
	"crypto"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/status"
)

const (
	// refreshInterval is how long a key that the provider has removed can go on working.
	refreshInterval = time.Minute
	// Whatever clients send, fetches are fetchSpacing apart, after a burst.
	fetchSpacing, fetchesInBurst = 5 * time.Second, 3
	// maxWaiting bounds the memory that tokens with made-up key ids can hold.
	maxWaiting = 256
)

var (
	// ErrUnknownKey means that the provider has no key with that id for that algorithm.
	ErrUnknownKey = errors.New("the provider has no such key")
	// ErrUnavailable means that a key is not in the cache, and that the provider cannot be asked for it now.
	ErrUnavailable = errors.New("the provider cannot be asked")
)

// Cache has the keys of the last fetch that worked. Only Run fetches, so a token with a known key never waits.
type Cache struct {
	settings func() *config.Settings
	fetch    func(context.Context, *config.Settings) ([]key, error)
	last     atomic.Pointer[state]
	wanted   chan struct{}
	waiting  atomic.Int32
}

// state is the cache after a fetch. It never changes.
type state struct {
	url  string
	keys []key
	// fetched is when the keys were read. began and err are of the last fetch, which may have failed since.
	fetched, began time.Time
	err            error
	// replaced is closed when there is a newer state.
	replaced chan struct{}
}

// New follows the settings in force. It is idle while they have no auth.jwks.
func New(settings func() *config.Settings) *Cache {
	c := &Cache{settings: settings, fetch: fetch, wanted: make(chan struct{}, 1)}
	c.last.Store(&state{replaced: make(chan struct{})})
	return c
}

// Run keeps the keys up to date until ctx ends.
func (c *Cache) Run(ctx context.Context) {
	pace, warnings := rate.NewLimiter(rate.Every(fetchSpacing), fetchesInBurst), rate.Sometimes{Interval: refreshInterval}
	for ctx.Err() == nil {
		if c.settings().Auth.JWKS != nil && pace.Wait(ctx) != nil {
			return
		}
		rest := refreshInterval
		if report := c.Fetch(ctx); report != nil && report.Error != "" && ctx.Err() == nil {
			rest = fetchSpacing
			warnings.Do(func() { slog.Warn("auth.jwks.url gives no keys", "error", report.Error, "keysInUse", report.Keys) })
		}
		select {
		case <-c.wanted:
		case <-time.After(rest):
		case <-ctx.Done():
		}
	}
}

// Refresh has Run fetch as soon as its pace allows.
func (c *Cache) Refresh() {
	select {
	case c.wanted <- struct{}{}:
	default:
	}
}

// Fetch reads the keys once, and returns the new report. It is for whoever does not call Run.
func (c *Cache) Fetch(ctx context.Context) *status.JWKS {
	// This fetch serves all who have asked for one so far.
	select {
	case <-c.wanted:
	default:
	}
	last, next := c.last.Load(), &state{began: time.Now(), replaced: make(chan struct{})}
	if settings := c.settings(); settings.Auth.JWKS != nil {
		next.url = settings.Auth.JWKS.URL
		if next.keys, next.err = c.fetch(ctx, settings); next.err == nil {
			next.fetched = next.began
		} else if next.url == last.url {
			next.keys, next.fetched = last.keys, last.fetched
		}
	}
	c.last.Store(next)
	close(last.replaced)
	return c.Report()
}

// Find returns the keys at url that verify an algorithm and have an id, or any id if that is empty.
// An id that the cache lacks may be new, so Find then waits for a fetch that begins after the call.
func (c *Cache) Find(ctx context.Context, url, id, algorithm string) ([]crypto.PublicKey, error) {
	for asked := time.Now(); ; {
		last := c.last.Load()
		switch found, listed := last.find(url, id, algorithm); {
		case found != nil:
			return found, nil
		case listed:
			return nil, ErrUnknownKey
		case last.began.Before(asked):
			if !c.await(ctx, last) {
				return nil, ErrUnavailable
			}
		case last.err != nil || last.url != url:
			return nil, ErrUnavailable
		default:
			return nil, ErrUnknownKey
		}
	}
}

// await asks for a fetch, and reports whether a state newer than last has come.
func (c *Cache) await(ctx context.Context, last *state) bool {
	defer c.waiting.Add(-1)
	if c.Refresh(); c.waiting.Add(1) > maxWaiting {
		return false
	}
	select {
	case <-last.replaced:
		return true
	case <-ctx.Done():
		return false
	}
}

// find also reports whether the id is in the set at all, if only as a key for something else.
func (s *state) find(url, id, algorithm string) (found []crypto.PublicKey, listed bool) {
	if s.url != url {
		return nil, false
	}
	for _, key := range s.keys {
		if key.algorithm == algorithm && (id == "" || key.id == id) {
			found = append(found, key.public)
		}
		listed = listed || id != "" && key.id == id
	}
	return found, listed
}

// Report is nil without auth.jwks.
func (c *Cache) Report() *status.JWKS {
	provider, last := c.settings().Auth.JWKS, c.last.Load()
	if provider == nil {
		return nil
	}
	if provider.URL != last.url {
		return &status.JWKS{}
	}
	report := &status.JWKS{FetchedAt: last.fetched.UTC()}
	for _, key := range last.keys {
		if key.algorithm != "" {
			report.Keys++
		}
	}
	if last.err != nil {
		report.Error = last.err.Error()
	} else if report.Keys == 0 {
		report.Error = "the set has no key for RS256 with at least 2048 bits, ES256 or EdDSA"
	}
	return report
}
