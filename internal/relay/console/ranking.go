package console

import (
	"cmp"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/tidewire/tidewire/internal/hub"
)

const (
	channelsShown = 10
	// Ranking visits every channel, so all viewers share one for this long.
	rankInterval = 2 * time.Second
	// An older count says little about now.
	oldestBaseline = time.Minute
)

type channel struct {
	hub.Activity
	// PerSecond is absent until there are two counts to compare.
	PerSecond *float64 `json:"perSecond,omitempty"`
	recent    int64
}

// ranking orders channels by their recent deliveries, so that one that was busy yesterday hides none that is now.
type ranking struct {
	busiest func(n int) []hub.Activity

	mu        sync.Mutex
	countedAt time.Time
	counts    map[string]int64
	ranked    []channel
}

func (r *ranking) top(now time.Time) []channel {
	r.mu.Lock()
	defer r.mu.Unlock()
	elapsed := now.Sub(r.countedAt)
	if elapsed < rankInterval {
		return r.ranked
	}

	hasBaseline := elapsed <= oldestBaseline
	activities := r.busiest(math.MaxInt)
	all, counts := make([]channel, len(activities)), make(map[string]int64, len(activities))
	for i, activity := range activities {
		all[i], counts[activity.Channel] = channel{Activity: activity, recent: activity.Deliveries}, activity.Deliveries
		// A count starts again when a channel loses its last subscriber.
		if before := r.counts[activity.Channel]; hasBaseline && before <= activity.Deliveries {
			all[i].recent -= before
		}
	}
	slices.SortStableFunc(all, func(a, b channel) int { return cmp.Compare(b.recent, a.recent) })

	r.countedAt, r.counts, r.ranked = now, counts, append([]channel{}, all[:min(channelsShown, len(all))]...)
	if hasBaseline {
		for i := range r.ranked {
			r.ranked[i].PerSecond = new(float64(r.ranked[i].recent) / elapsed.Seconds())
		}
	}
	return r.ranked
}
