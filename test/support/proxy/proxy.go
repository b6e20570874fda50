// Package proxy is a loopback TCP proxy that breaks on demand.
//
//	p, err := proxy.Start(relayA.Addr, relayB.Addr) // round robin
//	defer p.Close()
//	// Clients connect to p.Addr or p.URL.
//	p.Cut()
//	p.BlackHole()
//	err = p.Restore()
package proxy

import (
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tidewire/tidewire/test/support/process"
)

// Proxy forwards each new connection to the next of its targets that accepts it.
type Proxy struct {
	// Addr is host:port, and URL is http://host:port.
	Addr, URL string

	toClients atomic.Int64

	mu       sync.Mutex
	changed  *sync.Cond
	listener net.Listener // nil while refusing
	clients  map[*net.TCPConn]bool
	targets  []string
	turn     int
	stalled  bool
	delay    time.Duration
	running  sync.WaitGroup
}

// Start listens on a free port. Targets are host:port.
func Start(targets ...string) (*Proxy, error) {
	addr, err := process.FreeAddr()
	if err != nil {
		return nil, err
	}
	return StartAt(addr, targets...)
}

// StartAt listens on a given host:port.
func StartAt(addr string, targets ...string) (*Proxy, error) {
	p := &Proxy{Addr: addr, URL: "http://" + addr, targets: targets, clients: map[*net.TCPConn]bool{}}
	p.changed = sync.NewCond(&p.mu)
	return p, p.Restore()
}

// SetTargets changes where new connections go.
func (p *Proxy) SetTargets(targets ...string) { p.change(func() { p.targets = targets }) }

// Delay holds each chunk of bytes for that long, in both directions.
func (p *Proxy) Delay(delay time.Duration) { p.change(func() { p.delay = delay }) }

// BlackHole lets nothing through, not even a close, on old connections and new, until Restore.
func (p *Proxy) BlackHole() { p.change(func() { p.stalled = true }) }

// Cut resets every connection, dropping what was on its way. New ones are still accepted.
func (p *Proxy) Cut() {
	p.change(func() {
		for client := range p.clients {
			_ = client.SetLinger(0)
			_ = client.Close()
		}
		clear(p.clients)
	})
}

// Refuse stops listening until Restore. Open connections go on.
func (p *Proxy) Refuse() {
	p.change(func() {
		if p.listener != nil {
			_ = p.listener.Close()
			p.listener = nil
		}
	})
}

// Restore ends BlackHole, Refuse and Delay. Bytes that were held are delivered.
func (p *Proxy) Restore() (err error) {
	p.change(func() {
		p.stalled, p.delay = false, 0
		if p.listener != nil {
			return
		}
		if p.listener, err = net.Listen("tcp", p.Addr); err == nil {
			listener := p.listener
			p.running.Go(func() { p.accept(listener) })
		}
	})
	return err
}

// Connections counts the open connections.
func (p *Proxy) Connections() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.clients)
}

// BytesToClients counts what has been passed on to all clients so far.
func (p *Proxy) BytesToClients() int { return int(p.toClients.Load()) }

// Close ends the proxy and its connections.
func (p *Proxy) Close() {
	p.Refuse()
	p.Cut()
	p.running.Wait()
}

func (p *Proxy) change(apply func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	apply()
	p.changed.Broadcast()
}

func (p *Proxy) accept(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		client := conn.(*net.TCPConn)
		p.change(func() {
			// A connection accepted just before Refuse counts as refused.
			if p.listener == listener {
				p.clients[client] = true
			}
		})
		p.running.Go(func() { p.serve(client) })
	}
}

func (p *Proxy) serve(client *net.TCPConn) {
	defer p.change(func() {
		delete(p.clients, client)
		_ = client.Close()
	})
	if !p.admit(client, time.Now()) {
		return
	}
	server := p.dial()
	if server == nil {
		return
	}
	defer func() { _ = server.Close() }()
	ended := make(chan struct{}, 2)
	for _, ends := range [][2]net.Conn{{client, server}, {server, client}} {
		p.running.Go(func() {
			p.forward(client, ends[0], ends[1])
			ended <- struct{}{}
		})
	}
	<-ended
}

func (p *Proxy) dial() net.Conn {
	p.mu.Lock()
	targets, turn := p.targets, p.turn
	p.turn++
	p.mu.Unlock()
	for i := range targets {
		if server, err := net.Dial("tcp", targets[(turn+i)%len(targets)]); err == nil {
			return server
		}
	}
	return nil
}

// chunk is bytes on their way, with the time at which they were read.
type chunk struct {
	data []byte
	at   time.Time
}

func (p *Proxy) forward(client *net.TCPConn, from, to net.Conn) {
	// Chunks are delayed side by side, as on a long wire.
	chunks, done := make(chan chunk, 16), make(chan struct{})
	defer close(done)
	p.running.Go(func() {
		defer close(chunks)
		for buffer := make([]byte, 16<<10); ; {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			select {
			case chunks <- chunk{slices.Clone(buffer[:n]), time.Now()}:
			case <-done:
				return
			}
		}
	})
	for next := range chunks {
		if !p.admit(client, next.at) {
			return
		}
		if _, err := to.Write(next.data); err != nil {
			return
		}
	}
	p.admit(client, time.Now())
}

// admit waits out a black hole and the delay since a time, and tells whether the connection is still wanted.
func (p *Proxy) admit(client *net.TCPConn, since time.Time) bool {
	p.mu.Lock()
	for p.stalled && p.clients[client] {
		p.changed.Wait()
	}
	open, delay := p.clients[client], p.delay
	p.mu.Unlock()
	if open {
		time.Sleep(delay - time.Since(since))
	}
	return open
}
