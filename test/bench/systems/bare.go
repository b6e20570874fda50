package systems

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"sync"
	"time"

	"github.com/gobwas/ws"
	"github.com/gobwas/ws/wsutil"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/test/support/process"
	"github.com/tidewire/tidewire/test/support/wire"
)

// BareLoopVar tells the benchmark's own program to call ServeBareLoop with its value.
const BareLoopVar = "TIDEWIRE_BENCH_BARE_LOOP"

// BareLoop is the floor: a process that writes the same bytes as Tidewire to every socket in turn,
// at most once in each of Tidewire's polling intervals. It has no channels, queues, pings or database.
type BareLoop struct{}

func (BareLoop) Name() string        { return "bare-loop" }
func (BareLoop) Available(*Lab) bool { return true }

func (BareLoop) start(ctx context.Context, _ *Lab, s *Server) error {
	addr, err := process.FreeAddr()
	if err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	s.WebSocket, s.Publish = cableAt(addr), broadcastTo(addr)
	cmd := exec.Command(self)
	cmd.Env = []string{BareLoopVar + "=" + addr}
	return s.run(ctx, cmd, addr)
}

type bareLoop struct {
	wake    chan struct{}
	mu      sync.Mutex
	sockets []net.Conn
	frames  []byte
}

// ServeBareLoop runs until the process is killed.
func ServeBareLoop(addr string) error {
	loop := &bareLoop{wake: make(chan struct{}, 1)}
	go loop.write()
	routes := http.NewServeMux()
	routes.HandleFunc("/cable", loop.admit)
	routes.HandleFunc("/_broadcast", loop.queue)
	return http.ListenAndServe(addr, routes)
}

func (l *bareLoop) write() {
	interval := config.Default().Tuning.PollingInterval.Duration
	for range l.wake {
		began := time.Now()
		l.mu.Lock()
		sockets, frames := l.sockets, l.frames
		l.frames = nil
		l.mu.Unlock()
		if len(frames) == 0 {
			continue
		}
		for _, socket := range sockets {
			_, _ = socket.Write(frames) // The audience counts what is lost.
		}
		time.Sleep(interval - time.Since(began))
	}
}

func (l *bareLoop) admit(response http.ResponseWriter, request *http.Request) {
	socket, _, _, err := ws.UpgradeHTTP(request, response)
	if err != nil {
		return
	}
	// A client that misses an answer fails its own handshake.
	_ = wsutil.WriteServerText(socket, []byte(`{"type":"welcome"}`))
	_, _ = wsutil.ReadClientText(socket)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sockets = append(l.sockets, socket)
	_ = wsutil.WriteServerText(socket, []byte(`{"type":"confirm_subscription"}`))
}

func (l *bareLoop) queue(response http.ResponseWriter, request *http.Request) {
	messages := make([]broadcast, 1)
	body, _ := io.ReadAll(request.Body) // What is cut short does not parse.
	if json.Unmarshal(body, &messages[0]) != nil && json.Unmarshal(body, &messages) != nil {
		http.Error(response, "not a broadcast", http.StatusBadRequest)
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, message := range messages {
		text := fmt.Appendf(nil, `{"identifier":%s,"message":%s}`, encode(wire.Public(message.Stream)), message.Data)
		l.frames = append(l.frames, ws.MustCompileFrame(ws.NewTextFrame(text))...)
	}
	select {
	case l.wake <- struct{}{}:
	default:
	}
}
