package hub_test

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/hub"
	"github.com/tidewire/tidewire/internal/status"
)

const roundsPerMinute = 12

// fleet simulates relays behind a proxy. Each sees the counts of the round before, and clients are away for a while.
type fleet struct {
	counts []int
	// route picks the relay for a client that left the given one.
	route      func(f *fleet, from int) int
	roundsAway int
	draining   bool

	plans []hub.HandoverPlan
	seen  []status.Relay
	away  [][]int
}

// run returns how many clients were handed over in that many rounds.
func (f *fleet) run(rounds int) (handedOver int) {
	f.plans = append(f.plans, make([]hub.HandoverPlan, len(f.counts)-len(f.plans))...)
	for range rounds {
		var published []status.Relay
		var left []int
		for i, count := range f.counts {
			published = append(published, status.Relay{StartedAt: time.Unix(int64(i), 0), Connections: count, Draining: f.draining && i == 0})
			n := f.plans[i].Next(count, f.seen)
			f.counts[i], handedOver, left = count-n, handedOver+n, append(left, slices.Repeat([]int{i}, n)...)
		}
		if f.seen, f.away = published, append(f.away, left); len(f.away) > f.roundsAway {
			for _, from := range f.away[0] {
				f.counts[f.route(f, from)]++
			}
			f.away = f.away[1:]
		}
	}
	return handedOver
}

func atRandom() func(*fleet, int) int {
	random := rand.New(rand.NewPCG(1, 2))
	return func(f *fleet, _ int) int { return random.IntN(len(f.counts)) }
}

func toEmptiest(f *fleet, _ int) int { return slices.Index(f.counts, slices.Min(f.counts)) }

func back(_ *fleet, from int) int { return from }

func TestHandoverEvensOutAndRests(t *testing.T) {
	for name, route := range map[string]func(*fleet, int) int{"random": atRandom(), "emptiest": toEmptiest} {
		for _, counts := range [][]int{{667, 667, 666, 0, 0}, {55, 46, 59, 0, 0}, {4000, 0}, {500, 500, 500, 500, 0}} {
			g, f, total := NewWithT(t), &fleet{counts: slices.Clone(counts), route: route, roundsAway: 1}, 0
			for _, count := range counts {
				total += count
			}
			mean := float64(total) / float64(len(counts))
			f.run(2 * roundsPerMinute)
			g.Expect(f.counts).To(HaveEach(BeNumerically("~", mean, mean/4)), "%s proxy, from %v", name, counts)
			f.run(2 * roundsPerMinute)
			g.Expect(f.run(60*roundsPerMinute)).To(BeZero(), "%s proxy, from %v", name, counts)
		}
	}
}

func TestHandoverGivesUpOnAProxyThatSendsClientsBack(t *testing.T) {
	for _, counts := range [][]int{{667, 667, 666, 0, 0}, {600, 400}} {
		for roundsAway := range 7 {
			g, f := NewWithT(t), &fleet{counts: slices.Clone(counts), route: back, roundsAway: roundsAway}
			g.Expect(f.run(2*roundsPerMinute)).To(And(BeNumerically(">", 0), BeNumerically("<", counts[0])), "from %v, away for %d", counts, roundsAway)
			g.Expect(f.run(60*roundsPerMinute)).To(BeZero(), "from %v, away for %d", counts, roundsAway)

			f.counts = append(f.counts, 0)
			g.Expect(f.run(roundsPerMinute)).NotTo(BeZero(), "a new relay is a reason to try again")
		}
	}
}

func TestHandoverLeavesAlone(t *testing.T) {
	for name, f := range map[string]*fleet{
		"a single relay":      {counts: []int{5000}},
		"a small difference":  {counts: []int{1100, 1000, 900}},
		"a few clients":       {counts: []int{10, 0}},
		"a drain in progress": {counts: []int{1000, 1000, 0, 0}, draining: true},
	} {
		f.route = toEmptiest
		NewWithT(t).Expect(f.run(60*roundsPerMinute)).To(BeZero(), name)
	}
}

func TestHandoverIsSlow(t *testing.T) {
	f := &fleet{counts: []int{50_000, 0}, route: toEmptiest}
	NewWithT(t).Expect(f.run(roundsPerMinute)).To(And(BeNumerically(">", 0), BeNumerically("<=", 100*60)))
}
