package console

import (
	"cmp"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/tidewire/tidewire/internal/hub"
	"github.com/tidewire/tidewire/internal/status"
)

const (
	channelsShown = 10
	// Ranking visits every channel, so all viewers share one for this long.
	rankInterval = 2 * time.Second
	// An older count says little about now.
	oldestBaseline = time.Minute
)

// ranking orders channels by their recent deliveries, so that one that was busy yesterday hides none that is now.
type ranking struct {
	busiest func(n int) []hub.Activity

	mu        sync.Mutex
	countedAt time.Time
	counts    map[string]int64
	ranked    []status.Channel
}

func (r *ranking) top(now time.Time) []status.Channel {
	r.mu.Lock()
	defer r.mu.Unlock()
	elapsed := now.Sub(r.countedAt)
	if elapsed < rankInterval {
		return r.ranked
	}

	hasBaseline := elapsed <= oldestBaseline
	activities := r.busiest(math.MaxInt)
	recent, counts := make(map[string]int64, len(activities)), make(map[string]int64, len(activities))
	for _, activity := range activities {
		recent[activity.Channel], counts[activity.Channel] = activity.Deliveries, activity.Deliveries
		// A count starts again when a channel loses its last subscriber.
		if before := r.counts[activity.Channel]; hasBaseline && before <= activity.Deliveries {
			recent[activity.Channel] -= before
		}
	}
	slices.SortStableFunc(activities, func(a, b hub.Activity) int { return cmp.Compare(recent[b.Channel], recent[a.Channel]) })

	r.countedAt, r.counts, r.ranked = now, counts, nil
	for _, activity := range activities[:min(channelsShown, len(activities))] {
		ranked := status.Channel{Name: []byte(activity.Channel), Subscribers: activity.Subscribers, Deliveries: activity.Deliveries}
		if hasBaseline {
			ranked.PerSecond = new(float64(recent[activity.Channel]) / elapsed.Seconds())
		}
		r.ranked = append(r.ranked, ranked)
	}
	return r.ranked
}
