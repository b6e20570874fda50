package systems

import (
	"context"
	"net"
	"os/exec"

	"github.com/tidewire/tidewire/test/bench/load"
	"github.com/tidewire/tidewire/test/support/process"
)

// AnyCable is anycable-go on its own: no app, no Redis and no history.
type AnyCable struct{}

func (AnyCable) Name() string            { return "anycable" }
func (AnyCable) Available(lab *Lab) bool { return lab.AnyCable != "" }

func (AnyCable) start(ctx context.Context, lab *Lab, s *Server) error {
	addr, err := process.FreeAddr()
	if err != nil {
		return err
	}
	s.WebSocket, s.Publish, s.PublishHTTP = cableAt(addr), broadcastTo(addr), broadcastTo(addr)
	s.SSE = func(_ int, channel string) load.Handshake {
		return load.Handshake{Addr: addr, Steps: []load.Step{
			{Send: load.OpenEvents(addr, "/events?stream="+channel), Await: "confirm_subscription"},
		}}
	}
	host, port, _ := net.SplitHostPort(addr)
	cmd := exec.Command(lab.AnyCable, "--host", host, "--port", port, "--ignore-config-path", "--norpc", "--noauth",
		"--public_streams", "--sse", "--broadcast_adapter", "http", "--broadcast_key", publishKey)
	cmd.Env = []string{"ANYCABLE_DISABLE_TELEMETRY=true"}
	return s.run(ctx, cmd, addr)
}
