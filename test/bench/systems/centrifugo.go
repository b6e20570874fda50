package systems

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os/exec"
	"time"

	"github.com/tidewire/tidewire/internal/socket"
	"github.com/tidewire/tidewire/test/bench/load"
	"github.com/tidewire/tidewire/test/support/process"
)

// Centrifugo runs with its memory broker, unless Postgres is set.
type Centrifugo struct {
	Postgres bool
	// Polling, if set, replaces the PostgreSQL broker's 100 ms.
	Polling time.Duration
	// Notify has LISTEN/NOTIFY wake the PostgreSQL broker, which by default only polls: its best latency.
	Notify bool
	// Compression is at its default level, and from the same size as Tidewire's.
	Compression bool
}

func (c Centrifugo) Name() string {
	switch {
	case c.Compression:
		return "centrifugo-compression"
	case !c.Postgres:
		return "centrifugo-memory"
	case c.Notify:
		return "centrifugo-pg-notify"
	case c.Polling > 0:
		return "centrifugo-pg-" + c.Polling.String()
	}
	return "centrifugo-pg"
}

func (Centrifugo) Available(lab *Lab) bool { return lab.Centrifugo != "" }

func (c Centrifugo) start(ctx context.Context, lab *Lab, s *Server) error {
	addr, err := process.FreeAddr()
	if err != nil {
		return err
	}
	s.WebSocket, s.SSE = centrifugoWebSocket(addr), centrifugoSSE(addr)
	s.Publish, s.PublishHTTP = centrifugoAPI(addr), centrifugoAPI(addr)

	host, port, _ := net.SplitHostPort(addr)
	cmd := exec.Command(lab.Centrifugo)
	set := func(name string, value any) { cmd.Env = append(cmd.Env, fmt.Sprint("CENTRIFUGO_", name, "=", value)) }
	set("USAGE_STATS_DISABLED", true)
	set("HTTP_SERVER_ADDRESS", host)
	set("HTTP_SERVER_PORT", port)
	set("HTTP_API_KEY", publishKey)
	set("UNI_SSE_ENABLED", true)
	set("CLIENT_ALLOW_ANONYMOUS_CONNECT_WITHOUT_TOKEN", true)
	set("CHANNEL_WITHOUT_NAMESPACE_ALLOW_SUBSCRIBE_FOR_CLIENT", true)
	set("CHANNEL_WITHOUT_NAMESPACE_ALLOW_SUBSCRIBE_FOR_ANONYMOUS", true)
	// The audience answers no pings, which only spares Centrifugo work.
	set("CLIENT_PONG_TIMEOUT", "-1s")
	if c.Compression {
		set("WEBSOCKET_COMPRESSION", true)
		set("WEBSOCKET_COMPRESSION_MIN_SIZE", socket.LeastDeflated)
	}
	if c.Postgres {
		db, err := s.createDatabase(ctx, lab)
		if err != nil {
			return err
		}
		if err := s.publishBySQL(ctx, db, `SELECT cf_stream_publish($1, $2)`); err != nil {
			return err
		}
		set("BROKER_ENABLED", true)
		set("BROKER_TYPE", "postgres")
		set("BROKER_POSTGRES_DSN", db.URL())
		if c.Notify {
			set("BROKER_POSTGRES_USE_NOTIFY", true)
			// A notification wakes the worker of any one shard, so only with one is it sure to be the right one.
			set("BROKER_POSTGRES_NUM_SHARDS", 1)
		}
		if c.Polling > 0 {
			set("BROKER_POSTGRES_OUTBOX_POLL_INTERVAL", c.Polling)
		}
	}
	return s.run(ctx, cmd, addr)
}

// centrifugoWebSocket sends its connect and subscribe in one frame, as Centrifugo's own client does.
func centrifugoWebSocket(addr string) Dialect {
	return func(_ int, channel string) load.Handshake {
		commands := fmt.Appendf(nil, `{"id":1,"connect":{}}`+"\n"+`{"id":2,"subscribe":{"channel":%q}}`, channel)
		return load.Handshake{Addr: addr, Steps: []load.Step{
			{Send: load.Upgrade(addr, "/connection/websocket"), Await: "\r\n\r\n"},
			{Send: load.Frame(commands), Await: `"subscribe":`},
		}}
	}
}

func centrifugoSSE(addr string) Dialect {
	return func(_ int, channel string) load.Handshake {
		connect := url.QueryEscape(fmt.Sprintf(`{"subs":{%q:{}}}`, channel))
		return load.Handshake{Addr: addr, Steps: []load.Step{
			{Send: load.OpenEvents(addr, "/connection/uni_sse?cf_connect="+connect), Await: `"subs":`},
		}}
	}
}

func centrifugoAPI(addr string) load.Publish {
	type publication struct {
		Channel string          `json:"channel"`
		Data    json.RawMessage `json:"data"`
	}
	type command struct {
		Publish publication `json:"publish"`
	}
	api, header := "http://"+addr+"/api/", http.Header{"X-Api-Key": {publishKey}, "Content-Type": {"application/json"}}
	return func(ctx context.Context, messages []load.Message) error {
		commands := make([]command, len(messages))
		for i, message := range messages {
			commands[i].Publish = publication{message.Channel, json.RawMessage(message.Payload)}
		}
		if len(commands) == 1 {
			return post(ctx, api+"publish", header, commands[0].Publish)
		}
		return post(ctx, api+"batch", header, map[string]any{"commands": commands})
	}
}
