package console

import (
	"cmp"
	"maps"
	"slices"

	"github.com/tidewire/tidewire/internal/status"
)

// state is what the page asks for each second. The page keeps the history.
type state struct {
	Status status.Report `json:"status"`
	// Relays starts with this one.
	Relays    []relay    `json:"relays"`
	Channels  []channel  `json:"channels"`
	Consumers []consumer `json:"consumers"`
}

type relay struct {
	status.Relay
	State string `json:"state"`
}

type consumer struct {
	status.Consumer
	State string `json:"state"`
}

// channel adds up the relays on which a channel is among the busiest.
type channel struct {
	Channel     string   `json:"channel"`
	Subscribers int      `json:"subscribers"`
	Deliveries  int64    `json:"deliveries"`
	PerSecond   *float64 `json:"perSecond,omitempty"`
}

func newState(report status.Report, self status.Relay, peers []peer) state {
	s := state{Status: report, Relays: []relay{{self, ownState(report)}}, Consumers: []consumer{}}
	active := slices.Clone(self.Channels)
	for _, p := range peers {
		if identityOf(p.Relay) == identityOf(self) {
			continue
		}
		s.Relays = append(s.Relays, relay{p.Relay, peerState(p, report)})
		if !p.silent {
			active = append(active, p.Channels...)
		}
	}
	for i := range s.Relays {
		s.Relays[i].Channels = nil
	}
	s.Channels = busiest(active)
	for _, c := range report.Log.Consumers {
		s.Consumers = append(s.Consumers, consumer{c, consumerState(c)})
	}
	return s
}

func ownState(report status.Report) string {
	switch {
	case report.Problem != nil:
		return "Not delivering"
	case !report.Ready && !report.Draining:
		return "Starting"
	}
	return runningState(report.Draining, report.Config.Lagging(report.LagSeconds))
}

func peerState(p peer, own status.Report) string {
	switch {
	case p.unknown || own.Problem != nil:
		return "Unknown"
	case p.silent:
		return "Not reporting"
	}
	return runningState(p.Draining, own.Config.Lagging(p.LagSeconds))
}

func runningState(draining, lagging bool) string {
	switch {
	case draining:
		return "Draining"
	case lagging:
		return "Lagging"
	}
	return "Delivering"
}

func consumerState(c status.Consumer) string {
	switch {
	case !c.Valid:
		return "Cursor lost"
	case c.HoldsRetention:
		return "Holds retention"
	case c.Lagging():
		return "Behind"
	}
	return "Valid"
}

func busiest(active []status.Channel) []channel {
	sums := map[string]channel{}
	for _, part := range active {
		sum := sums[string(part.Name)]
		sum.Channel = string(part.Name)
		sum.Subscribers += part.Subscribers
		sum.Deliveries += part.Deliveries
		if part.PerSecond != nil {
			sum.PerSecond = new(sum.rate() + *part.PerSecond)
		}
		sums[sum.Channel] = sum
	}
	ranked := slices.SortedFunc(maps.Values(sums), func(a, b channel) int {
		return cmp.Or(cmp.Compare(b.rate(), a.rate()), cmp.Compare(b.Deliveries, a.Deliveries),
			cmp.Compare(b.Subscribers, a.Subscribers), cmp.Compare(a.Channel, b.Channel))
	})
	return append([]channel{}, ranked[:min(channelsShown, len(ranked))]...)
}

func (c channel) rate() float64 {
	if c.PerSecond == nil {
		return 0
	}
	return *c.PerSecond
}
