package systems

import (
	"net/url"

	"github.com/tidewire/tidewire/test/bench/load"
)

// eventsAt opens /events, whose first ping says that the stream is subscribed.
func eventsAt(addrs []string) Dialect {
	return func(member int, channel string) load.Handshake {
		addr := addrs[member%len(addrs)]
		return load.Handshake{
			Addr:  addr,
			Steps: []load.Step{{Send: load.OpenEvents(addr, "/events?stream="+url.QueryEscape(channel)), Await: "tidewire:ping"}},
		}
	}
}
