package main

import (
	"bytes"

	"github.com/tidewire/tidewire/test/bench/load"
	"github.com/tidewire/tidewire/test/bench/report"
	"github.com/tidewire/tidewire/test/bench/systems"
)

// deflating is a WebSocket whose client offers compression as Chromium does.
func deflating(s *systems.Server) systems.Dialect {
	return func(member int, channel string) load.Handshake {
		const offer = "\r\nSec-WebSocket-Extensions: permessage-deflate; client_max_window_bits\r\n"
		handshake := s.WebSocket(member, channel)
		handshake.Steps[0].Send = bytes.Replace(handshake.Steps[0].Send, []byte("\r\n"), []byte(offer), 1)
		return handshake
	}
}

func compression(subscribers int) scenario {
	const plain = "tidewire, not compressed"
	over := func(way transport) script {
		return fanOut{over: way, subscribers: subscribers, rate: 10, bytes: 4000, turbo: true}.run
	}
	centrifugo := systems.Centrifugo{Compression: true}
	return scenario{
		name: "compression", title: titled("Compression: %s subscribers × 10 msg/s, 4 KB of Turbo HTML", subscribers),
		cases: append(beside(over(deflating), centrifugo), testCase{plain, tidewire, over(webSocket)}),
		targets: []report.Target{
			{Metric: bytesPerDelivery, Of: tidewire.Name(), Against: []string{plain}, AtMost: 1.0 / 3},
			{Metric: cpuPerDelivery, Of: tidewire.Name(), Against: []string{plain}, AtMost: 1.25},
			atMost(cpuPerDelivery, 0.5, centrifugo),
		},
	}
}

// idleCompressed shows that a client costs no more memory for having agreed to compression.
func idleCompressed(size int) scenario {
	const plain = "tidewire, not compressed"
	return scenario{
		name: "idle-compressed", title: titled("%s idle WebSockets that have agreed to compression", size),
		cases:   append(beside(idle(deflating, size)), testCase{plain, tidewire, idle(webSocket, size)}),
		targets: []report.Target{{Metric: rssPerClient, Of: tidewire.Name(), Against: []string{plain}, AtMost: 1.05}},
	}
}
