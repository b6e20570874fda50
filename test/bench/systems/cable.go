package systems

import (
	"context"
	"net/http"

	"github.com/tidewire/tidewire/test/bench/load"
	"github.com/tidewire/tidewire/test/support/wire"
)

// Action Cable's subprotocols.
const (
	Plain    = "actioncable-v1-json"
	Extended = "actioncable-v1-ext-json"
)

// Cable opens an Action Cable connection and has each subscribe confirmed.
func Cable(addr, subprotocol string, subscribes ...wire.Command) load.Handshake {
	return cableOn(addr, "/cable", subprotocol, subscribes...)
}

func cableOn(addr, path, subprotocol string, subscribes ...wire.Command) load.Handshake {
	var frames []byte
	for _, command := range subscribes {
		frames = append(frames, CableFrame(command)...)
	}
	return load.Handshake{Addr: addr, Steps: []load.Step{
		{Send: load.Upgrade(addr, path, "Sec-WebSocket-Protocol: "+subprotocol), Await: `"welcome"`},
		{Send: frames, Await: `"confirm_subscription"`, Times: len(subscribes)},
	}}
}

// CableFrame is a command as a client sends it.
func CableFrame(command wire.Command) []byte { return load.Frame(encode(command)) }

// Subscribe is the command for a public stream.
func Subscribe(stream string) wire.Command {
	return wire.Command{Command: "subscribe", Identifier: wire.Public(stream)}
}

// cableAt spreads members over addrs.
func cableAt(addrs ...string) Dialect {
	return func(member int, channel string) load.Handshake {
		return Cable(addrs[member%len(addrs)], Plain, Subscribe(channel))
	}
}

type broadcast struct {
	Stream string `json:"stream"`
	Data   string `json:"data"`
}

// broadcastTo publishes with POST /_broadcast.
func broadcastTo(addr string) load.Publish {
	url, header := "http://"+addr+"/_broadcast", http.Header{"Authorization": {"Bearer " + publishKey}, "Content-Type": {"application/json"}}
	return func(ctx context.Context, messages []load.Message) error {
		body := make([]broadcast, len(messages))
		for i, message := range messages {
			body[i] = broadcast{message.Channel, message.Payload}
		}
		if len(body) == 1 {
			return post(ctx, url, header, body[0])
		}
		return post(ctx, url, header, body)
	}
}
