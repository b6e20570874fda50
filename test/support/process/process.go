// Package process runs the programs that tests need, so that none outlives the test.
//
//	server, err := process.Start(exec.Command("nginx", "-c", file))
//	defer server.Stop(syscall.SIGTERM)
//	_, err = server.Await(ctx, regexp.MustCompile("start worker"))
package process

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"sync"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
)

// stopGrace is how long Stop waits before it kills.
const stopGrace = 30 * time.Second

// Process is a child, running or ended.
type Process struct {
	cmd            *exec.Cmd
	stdout, stderr output
	exited         chan struct{}
}

// Start runs cmd and keeps the output that cmd does not send elsewhere.
// If this process dies, the child gets cmd's Pdeathsig, or else SIGKILL.
func Start(cmd *exec.Cmd) (*Process, error) {
	p := &Process{cmd: cmd, exited: make(chan struct{})}
	if cmd.Stdout == nil {
		cmd.Stdout = &p.stdout
	}
	if cmd.Stderr == nil {
		cmd.Stderr = &p.stderr
	}
	cmd.SysProcAttr = cmp.Or(cmd.SysProcAttr, &syscall.SysProcAttr{})
	cmd.SysProcAttr.Pdeathsig = cmp.Or(cmd.SysProcAttr.Pdeathsig, syscall.SIGKILL)
	cmd.WaitDelay = stopGrace

	started := make(chan error)
	go func() {
		// Pdeathsig fires when the parent thread ends, so hold the thread for the child's life.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // ProcessState has the outcome.
			close(p.exited)
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	return p, nil
}

// Run runs cmd to its end and returns its standard output. Any exit code but 0 is an error.
func Run(ctx context.Context, cmd *exec.Cmd) (string, error) {
	p, err := Start(cmd)
	if err != nil {
		return "", err
	}
	defer p.Stop(syscall.SIGKILL)
	code, err := p.Wait(ctx)
	if err == nil && code != 0 {
		err = p.failure(cmd.ProcessState.String())
	}
	return p.Stdout(), err
}

// PID is the process id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Stdout is everything written there so far.
func (p *Process) Stdout() string { return p.stdout.String() }

// Stderr is everything written there so far.
func (p *Process) Stderr() string { return p.stderr.String() }

// Signal sends a signal and does not wait.
func (p *Process) Signal(signal syscall.Signal) error { return p.cmd.Process.Signal(signal) }

// Exited is closed once the process has ended and its output is complete.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// Wait returns the exit code, which is -1 if a signal ended the process.
func (p *Process) Wait(ctx context.Context) (int, error) {
	select {
	case <-p.exited:
		return p.cmd.ProcessState.ExitCode(), nil
	case <-ctx.Done():
		return 0, p.failure("still running")
	}
}

// Stop ends the process with signal, even if it is frozen, and waits. It may be called again.
func (p *Process) Stop(signal syscall.Signal) {
	// Signals fail only when the process has ended already.
	_ = p.Signal(signal)
	_ = p.Signal(syscall.SIGCONT)
	kill := time.AfterFunc(stopGrace, func() { _ = p.Signal(syscall.SIGKILL) })
	defer kill.Stop()
	<-p.exited
}

// Until polls done, and fails if the process or ctx ends first.
func (p *Process) Until(ctx context.Context, what string, done func() bool) error {
	for !done() {
		select {
		case <-p.exited:
			if done() {
				return nil
			}
			return p.failure(fmt.Sprintf("%v while waiting for %s", p.cmd.ProcessState, what))
		case <-ctx.Done():
			return p.failure("gave up waiting for " + what)
		case <-time.After(10 * time.Millisecond):
		}
	}
	return nil
}

// Await waits until standard error matches pattern, and returns the match with its groups.
func (p *Process) Await(ctx context.Context, pattern *regexp.Regexp) (match []string, err error) {
	err = p.Until(ctx, pattern.String(), func() bool {
		match = pattern.FindStringSubmatch(p.Stderr())
		return match != nil
	})
	return match, err
}

// RSS is the resident memory of the process alone, in bytes.
func (p *Process) RSS() (int, error) {
	proc, err := procfs.NewProc(p.PID())
	if err != nil {
		return 0, err
	}
	stat, err := proc.Stat()
	return stat.ResidentMemory(), err
}

// CPU is the user and system time of the process and its children, living and ended.
func (p *Process) CPU() (time.Duration, error) {
	const tick = 10 * time.Millisecond // USER_HZ
	procs, err := procfs.AllProcs()
	var ticks int
	for _, proc := range procs {
		if stat, err := proc.Stat(); err == nil && (stat.PID == p.PID() || stat.PPID == p.PID()) {
			ticks += int(stat.UTime+stat.STime) + stat.CUTime + stat.CSTime
		}
	}
	return time.Duration(ticks) * tick, err
}

func (p *Process) failure(what string) error {
	return fmt.Errorf("%s: %s\n%s", filepath.Base(p.cmd.Path), what, p.Stderr())
}

type output struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (o *output) Write(data []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buffer.Write(data)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buffer.String()
}
