package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/test/bench/report"
	"github.com/tidewire/tidewire/test/bench/systems"
)

var (
	tidewire         = systems.Tidewire{}
	bareLoop         = systems.BareLoop{}
	plainInsert      = systems.PlainInsert{}
	anyCable         = systems.AnyCable{}
	centrifugoMemory = systems.Centrifugo{}
	centrifugoPG     = systems.Centrifugo{Postgres: true}
	centrifugoNotify = systems.Centrifugo{Postgres: true, Notify: true}
	// centrifugoEqual polls as often as Tidewire.
	centrifugoEqual = systems.Centrifugo{Postgres: true, Polling: config.Default().Tuning.PollingInterval.Duration}

	peers = []systems.System{anyCable, centrifugoMemory, centrifugoPG}
)

func (o options) catalogue() []scenario {
	targets, rest := append(o.withTargets(), o.wakingScenarios()...), o.theRest()
	for i := range targets {
		targets[i].group = "targets"
	}
	for i := range rest {
		rest[i].group = "rest"
		for j := range rest[i].cases {
			rest[i].cases[j].script = briefly(rest[i].cases[j].script)
		}
	}
	return slices.Concat(targets, rest, o.onOtherStores(), o.withRails())
}

func (o options) withTargets() []scenario {
	const transaction = 5 * time.Millisecond
	few, some, many, most := o.scaled(750), o.scaled(1000), o.scaled(5000), o.scaled(10_000)
	return []scenario{{
		name: "burst", title: titled("Burst: %s subscribers × 200 msg/s", some), charted: true,
		cases: beside(fanOut{over: webSocket, subscribers: some, rate: 200}.run, bareLoop, anyCable, centrifugoMemory, centrifugoEqual),
		targets: []report.Target{
			atMost(cpuPerDelivery, 0.25, anyCable), atMost(cpuPerDelivery, 0.25, centrifugoMemory), atMost(cpuPerDelivery, 0.5, centrifugoEqual),
		},
	}, {
		name: "lecture", title: titled("Lecture: %s subscribers × 10 msg/s, 200 B", many), charted: true,
		cases:   beside(fanOut{over: webSocket, subscribers: many, rate: 10}.run, bareLoop, anyCable, centrifugoMemory),
		targets: []report.Target{atMost(cpuPerDelivery, 1.25, bareLoop)},
	}, {
		name: "lecture-2k", title: titled("Lecture: %s subscribers × 10 msg/s, 2 KB", many),
		cases:   beside(fanOut{over: webSocket, subscribers: many, rate: 10, bytes: 2000}.run, bareLoop, centrifugoMemory),
		targets: []report.Target{atMost(cpuPerDelivery, 1.25, bareLoop)},
	}, {
		name: "capacity", title: titled("Capacity at p99 < 250 ms: %s subscribers", some), charted: true,
		cases:   beside(capacity(some), peers...),
		targets: []report.Target{atLeast(deliveryRate, 2, peers...)},
	}, {
		name: "latency", title: titled("Commit to client: %s subscribers × 10 msg/s", few), charted: true,
		cases:   beside(fanOut{over: webSocket, subscribers: few, rate: 10}.run, centrifugoMemory, centrifugoPG, centrifugoNotify),
		targets: []report.Target{atMost(p50, 1, centrifugoNotify), atMost(p50, 1.15, centrifugoMemory), atMost(p99, 0.5, centrifugoPG)},
	}, {
		name: "idle-websocket", title: titled("%s idle WebSockets", most), charted: true,
		cases:   beside(idle(webSocket, most), anyCable, centrifugoMemory),
		targets: []report.Target{atMost(rssPerClient, 1.0/3, peers...)},
	}, {
		name: "idle-sse", title: titled("%s idle SSE streams", most), charted: true,
		cases:   beside(idle(sse, most), anyCable, centrifugoMemory),
		targets: []report.Target{atMost(rssPerClient, 0.5, peers...)},
	}, {
		name: "herd", title: titled("Herd of %s: connect and subscribe", many), charted: true,
		cases:   beside(herd(webSocket, many), peers...),
		targets: []report.Target{atMost(cpuPerClient, 0.5, peers...)},
	}, {
		name: "transactions", title: "32 publishers, in transactions that last 5 ms", charted: true,
		// Centrifugo holds a lock from the publish to the commit, so it gains most when the publish comes last.
		cases: append(beside(flood(inTransaction(0, transaction), 32), plainInsert, centrifugoPG),
			testCase{"centrifugo-pg, publish last", centrifugoPG, flood(inTransaction(transaction, 0), 32)}),
		targets: []report.Target{atLeast(messageRate, 2, centrifugoPG), atLeast(messageRate, 0.8, plainInsert)},
	}, {
		name: "broadcast", title: "HTTP publish, 64 clients",
		cases:   beside(flood(overHTTP, 64), centrifugoPG),
		targets: []report.Target{atLeast(messageRate, 2, centrifugoPG)},
	},
		compression(many), idleCompressed(most),
		staysFlat("poll-channels", "channels", 10, o.scaled(100_000), func(n int) (systems.System, script) { return tidewire, pollCost(n) }),
		staysFlat("poll-rows", "rows", 1000, o.scaled(10_000_000), func(n int) (systems.System, script) { return systems.Tidewire{Rows: n}, pollCost(1) }),
		{
			name: "drain", title: titled("Drain: %s stock clients with resume.js × 20 msg/s", o.scaled(500)),
			cases:   []testCase{{tidewire.Name(), systems.Tidewire{Relays: 2}, drain(o.scaled(500))}},
			targets: []report.Target{atMost(longestPause, 1000)},
		},
	}
}

func (o options) theRest() []scenario {
	// tenfold runs a script small and then at its full size.
	tenfold := func(name, title, unit string, size int, system systems.System, at func(n int) script) scenario {
		large := max(10, o.scaled(size))
		return scenario{name: name, title: title, cases: sized(unit, func(n int) (systems.System, script) { return system, at(n) }, large/10, large)}
	}
	return []scenario{
		tenfold("channels", "One subscriber a channel, a message for each every 5 s", "channels", 10_000, tidewire, func(n int) script {
			return fanOut{over: webSocket, subscribers: n, channels: n, rate: float64(n) / 5}.run
		}),
		tenfold("sse-fanout", "SSE fan-out, 10 msg/s", "subscribers", 5000, tidewire, func(n int) script {
			return fanOut{over: sse, subscribers: n, rate: 10}.run
		}),
		tenfold("events-fanout", "Fan-out over /events, 10 msg/s", "subscribers", 5000, tidewire, func(n int) script {
			return fanOut{over: plainEvents, subscribers: n, rate: 10}.run
		}),
		tenfold("sse-subscribe", "SSE herd that subscribes through another relay", "clients", 5000, systems.Tidewire{Relays: 2}, func(n int) script {
			return herd(sse, n)
		}),
		tenfold("resume", "Herd that resumes, 20 messages behind", "clients", 5000, tidewire, func(n int) script { return resume(n, 1, 20) }),
		tenfold("resume-many", "Herd that resumes, each on a channel of its own, 5 messages behind", "clients", 2000, tidewire, func(n int) script {
			return resume(n, n, 5)
		}),
		tenfold("stalled", "100 readers of 64 KB × 50 msg/s, beside subscribers who read nothing", "stalled", 1000, tidewire, func(n int) script {
			return fanOut{over: webSocket, subscribers: 100, stalled: n, rate: 50, bytes: 64_000}.run
		}),
		tenfold("replay", "Long replay to 10 clients", "messages", 20_000, tidewire, func(n int) script { return resume(10, 1, n) }),
		tenfold("payload-64k", "64 KB payloads, 10 msg/s", "subscribers", 500, tidewire, func(n int) script {
			return fanOut{over: webSocket, subscribers: n, rate: 10, bytes: 64_000}.run
		}),
		tenfold("payload-1m", "1 MiB payloads, 4 msg/s", "subscribers", 100, tidewire, func(n int) script {
			return fanOut{over: webSocket, subscribers: n, rate: 4, bytes: 1 << 20}.run
		}),
		tenfold("rpc", "Herd that connects and subscribes through the app", "clients", 5000, systems.Tidewire{App: true}, func(n int) script {
			return herd(throughApp, n)
		}),
		tenfold("presence", "Everyone joins one room at once", "members", 1000, tidewire, presence),
		tenfold("jwks", "Herd that logs in with a provider's RS256 tokens", "clients", 5000, systems.Tidewire{Provider: true}, func(n int) script {
			return herd(withToken, n)
		}),
		tenfold("subscribers", "Asking two relays for a channel's subscribers", "subscribers", 5000, systems.Tidewire{Relays: 2}, askWho),
		tenfold("occupied", "Watched channels that fill and empty, on two relays", "channels", 4000, systems.Tidewire{Relays: 2, Watch: true}, occupy),
		tenfold("consumers", titled("Consumers that each take %s messages, 500 a call", o.scaled(10_000)), "consumers", 10, tidewire, func(n int) script {
			return consume(n, o.scaled(10_000))
		}),
		tenfold("trim", "HTTP publish with a retention of 1 s", "clients", 60, systems.Tidewire{Retention: time.Second}, func(n int) script {
			return whileTrimming(flood(overHTTP, n))
		}),
		{
			name: "relays", title: titled("%s subscribers × 200 msg/s, spread over relays on one database", o.scaled(1000)),
			cases: sized("relays", func(n int) (systems.System, script) {
				return systems.Tidewire{Relays: n}, fanOut{over: webSocket, subscribers: o.scaled(1000), rate: 200}.run
			}, 1, 3, 10, 20),
		},
	}
}

func titled(format string, size int) string { return fmt.Sprintf(format, report.Count(size)) }

// beside runs one script on Tidewire and on others.
func beside(work script, others ...systems.System) []testCase {
	cases := []testCase{{tidewire.Name(), tidewire, work}}
	for _, system := range others {
		cases = append(cases, testCase{system.Name(), system, work})
	}
	return cases
}

func sized(unit string, at func(n int) (systems.System, script), sizes ...int) (cases []testCase) {
	for _, n := range sizes {
		system, work := at(n)
		cases = append(cases, testCase{unit + ": " + report.Count(n), system, work})
	}
	return cases
}

// staysFlat compares what a poll costs at two sizes.
func staysFlat(name, unit string, small, large int, at func(n int) (systems.System, script)) scenario {
	cases := sized(unit, at, small, large)
	return scenario{
		name: name, title: fmt.Sprintf("Poll cost from %s to %s %s", report.Count(small), report.Count(large), unit), cases: cases,
		targets: []report.Target{{Metric: cpuPerPoll, Of: cases[1].label, Against: []string{cases[0].label}, AtMost: 1.5}},
	}
}

// briefly halves the duration, for figures that are compared with no target.
func briefly(work script) script {
	return func(ctx context.Context, t *trial) error {
		t.duration /= 2
		return work(ctx, t)
	}
}

func atMost(metric report.Metric, ratio float64, bestOf ...systems.System) report.Target {
	return report.Target{Metric: metric, Of: tidewire.Name(), Against: names(bestOf), AtMost: ratio}
}

func atLeast(metric report.Metric, ratio float64, bestOf ...systems.System) report.Target {
	return report.Target{Metric: metric, Of: tidewire.Name(), Against: names(bestOf), AtLeast: ratio}
}

func names(of []systems.System) (names []string) {
	for _, system := range of {
		names = append(names, system.Name())
	}
	return names
}
