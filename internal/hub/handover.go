package hub

import (
	"context"
	"log/slog"
	"math"
	"slices"
	"time"

	"github.com/tidewire/tidewire/internal/metrics"
	"github.com/tidewire/tidewire/internal/status"
)

const (
	// A round is longer than the age of the counts that relays publish.
	handoverRound = 5 * time.Second
	// The load is uneven if a relay is further from the mean than both of these.
	toleratedShare, toleratedConnections = 0.15, 5
	// The load must be uneven for this many rounds in a row, because counts of different ages differ while clients pour in.
	roundsBeforeHandover = 3
	roundsPerAttempt     = 3
	// Each attempt must leave at most this much of the imbalance, or no other follows.
	requiredProgress = 0.95
	// After the load has been even for this many rounds, earlier attempts are forgotten.
	roundsToForget = int(10 * time.Minute / handoverRound)
	// A round closes at most this share of a relay's connections, and this many.
	maxShareOfRound, maxPerRound = 0.1, 500
)

// Resumer is a Client that can come back, on any relay, and get what it missed.
type Resumer interface {
	// CanResume is called in a turn. It is false while a reconnect would interrupt something.
	CanResume() bool
}

// HandOver evens out the load until ctx ends. While this relay has more connections than the mean of relays,
// it asks some clients to reconnect, and the proxy in front spreads them.
func (h *Hub) HandOver(ctx context.Context, relays func() []status.Relay) {
	var plan HandoverPlan
	for running := true; running; {
		report := h.Report()
		count := plan.Next(report.Connections, relays())
		if report.Draining || report.Problem != nil {
			count = 0
		}
		conns := h.oldestResumable(count)
		if len(conns) > 0 {
			slog.Info("handing clients over to other relays", "clients", len(conns), "connections", report.Connections)
		}
		start := time.Now()
		for i, conn := range conns {
			if !sleep(ctx, handoverRound*time.Duration(i)/time.Duration(len(conns))-time.Since(start)) {
				return
			}
			h.Do(func(t *Turn) {
				if t.canResume(conn) {
					metrics.Handovers.Inc()
					conn.Close(Restarting)
				}
			})
		}
		running = sleep(ctx, handoverRound-time.Since(start))
	}
}

// oldestResumable prefers old connections, so that a client which the proxy sends back is the last to be asked again.
func (h *Hub) oldestResumable(count int) (conns []*Conn) {
	if count == 0 {
		return nil
	}
	h.Do(func(t *Turn) {
		conns = slices.DeleteFunc(slices.Clone(h.conns), func(conn *Conn) bool { return !t.canResume(conn) })
	})
	slices.SortFunc(conns, func(a, b *Conn) int { return a.opened.Compare(b.opened) })
	return conns[:min(count, len(conns))]
}

func (t *Turn) canResume(conn *Conn) bool {
	client, resumes := conn.client.(Resumer)
	return resumes && conn.ClosedFor() == nil && t.UpToDate(conn) && client.CanResume()
}

// HandoverPlan decides how many clients one relay hands over in each round. It works in attempts of a few rounds,
// and starts another only if the imbalance has shrunk since the last one began. So it comes to rest
// whatever the proxy does, until a relay comes or goes. Its zero value is ready to use.
type HandoverPlan struct {
	// members identifies the relays by their start times.
	members []int64
	// lastImbalance is what it was when the last attempt began, and zero if there has been none.
	lastImbalance                        float64
	evenRounds, unevenRounds, roundsLeft int
}

// Next takes this relay's connections and the counts of all relays, itself included, once a round.
func (p *HandoverPlan) Next(own int, relays []status.Relay) int {
	var members []int64
	for _, relay := range relays {
		members = append(members, relay.StartedAt.UnixNano())
	}
	slices.Sort(members)
	// A drain is already moving clients, and a relay is about to go.
	if !slices.Equal(members, p.members) || slices.ContainsFunc(relays, func(relay status.Relay) bool { return relay.Draining }) {
		*p = HandoverPlan{members: members}
	}

	mean, imbalance, uneven := measure(relays)
	if !uneven {
		p.evenRounds, p.unevenRounds, p.roundsLeft = p.evenRounds+1, 0, 0
		if p.evenRounds >= roundsToForget {
			p.lastImbalance = 0
		}
		return 0
	}
	p.evenRounds, p.unevenRounds = 0, p.unevenRounds+1
	if p.roundsLeft == 0 && p.unevenRounds >= roundsBeforeHandover && (p.lastImbalance == 0 || imbalance <= requiredProgress*p.lastImbalance) {
		p.roundsLeft, p.lastImbalance = roundsPerAttempt, imbalance
	}
	if p.roundsLeft == 0 {
		return 0
	}
	p.roundsLeft--
	// Handing over only half of the excess leaves room for the clients that the counts do not show yet.
	return max(0, int(math.Round(min((float64(own)-mean)/2, float64(own)*maxShareOfRound, maxPerRound))))
}

// measure returns as imbalance the share of all connections that would have to move to make the relays equal.
func measure(relays []status.Relay) (mean, imbalance float64, uneven bool) {
	total := 0.0
	for _, relay := range relays {
		total += float64(relay.Connections)
	}
	if total == 0 {
		return 0, 0, false
	}
	mean = total / float64(len(relays))
	for _, relay := range relays {
		distance := math.Abs(float64(relay.Connections) - mean)
		imbalance += distance / 2 / total
		uneven = uneven || distance > max(toleratedShare*mean, toleratedConnections)
	}
	return mean, imbalance, uneven
}
