// Package node calls a script in test/clients that serves operations through rpc.js.
//
//	script, err := node.Start("driver.js", onEvent)
//	defer script.Close()
//	err = script.Call(ctx, "open", node.Args{"handle": 1}, &result)
package node

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"syscall"

	"github.com/tidewire/tidewire/test/support/process"
)

// Args are an operation's arguments.
type Args map[string]any

// Script is a running Node process. Any goroutine may call it.
type Script struct {
	process *process.Process
	stdin   io.Writer
	ended   chan struct{}
	fault   error

	mu      sync.Mutex
	lastID  int
	waiting sync.Map // id → chan line
}

type line struct {
	ID            int
	Result, Event json.RawMessage
	Error         string
}

// Start runs the script. Events reach onEvent in order, and before the answers that followed them.
func Start(name string, onEvent func(json.RawMessage) error) (*Script, error) {
	if _, err := os.Stat(process.InCheckout("test", "clients", "node_modules")); err != nil {
		return nil, fmt.Errorf("run `hack/tools.sh npm` first: %w", err)
	}
	cmd := exec.Command("node", process.InCheckout("test", "clients", name))
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	stdout, sink := io.Pipe()
	cmd.Stdout = sink
	s := &Script{stdin: stdin, ended: make(chan struct{})}
	if s.process, err = process.Start(cmd); err != nil {
		return nil, err
	}
	go func() {
		<-s.process.Exited()
		_ = sink.Close()
	}()
	go func() {
		defer close(s.ended)
		err := s.read(json.NewDecoder(stdout), onEvent)
		_ = stdout.Close()
		s.fault = fmt.Errorf("%s ended: %w\n%s", name, err, s.process.Stderr())
	}()
	return s, nil
}

func (s *Script) read(lines *json.Decoder, onEvent func(json.RawMessage) error) error {
	for {
		var next line
		if err := lines.Decode(&next); err != nil {
			return err
		}
		if next.Event != nil {
			if err := onEvent(next.Event); err != nil {
				return err
			}
		} else if answer, ok := s.waiting.LoadAndDelete(next.ID); ok {
			answer.(chan line) <- next
		}
	}
}

// Call runs an operation and decodes what it returns into result, unless that is nil.
func (s *Script) Call(ctx context.Context, op string, args Args, result any) error {
	answer := make(chan line, 1)
	s.mu.Lock()
	s.lastID++
	s.waiting.Store(s.lastID, answer)
	err := json.NewEncoder(s.stdin).Encode(Args{"id": s.lastID, "op": op, "args": args})
	s.mu.Unlock()
	if err != nil {
		return errors.Join(err, s.Err())
	}
	select {
	case reply := <-answer:
		if reply.Error != "" {
			return errors.New(reply.Error)
		}
		if result == nil || reply.Result == nil {
			return nil
		}
		return json.Unmarshal(reply.Result, result)
	case <-s.ended:
		return s.fault
	case <-ctx.Done():
		return fmt.Errorf("%s: %w", op, ctx.Err())
	}
}

// Ended is closed once the script has ended.
func (s *Script) Ended() <-chan struct{} { return s.ended }

// Err is why the script ended, and nil while it runs.
func (s *Script) Err() error {
	select {
	case <-s.ended:
		return s.fault
	default:
		return nil
	}
}

// Close ends the script. It fails if the script had ended by itself, as on an uncaught exception.
func (s *Script) Close() error {
	err := s.Err()
	s.process.Stop(syscall.SIGTERM)
	<-s.ended
	return err
}
