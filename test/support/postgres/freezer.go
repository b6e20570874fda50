package postgres

import (
	"encoding/binary"
	"io"
	"net"
	"sync"
	"sync/atomic"
)

// Freezer is a proxy that can stop between any two of a client's messages. The server then sees a client
// that neither sends nor reads, as when a process is frozen or its network is cut.
type Freezer struct {
	// Database is the way in through the proxy.
	Database Database
	// Frozen receives a value each time that the proxy stops.
	Frozen chan struct{}

	listener net.Listener
	left     atomic.Int64
	// gate is locked while the proxy is frozen.
	gate sync.RWMutex
}

// StartFreezer puts a Freezer in front of db.
func StartFreezer(db Database) (*Freezer, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	f := &Freezer{Database: db.At(listener.Addr().String()), Frozen: make(chan struct{}, 1), listener: listener}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go f.serve(client, db.Addr)
		}
	}()
	return f, nil
}

// FreezeAfter stops the proxy once it has passed on that many more messages from clients. With 0, it never stops.
func (f *Freezer) FreezeAfter(messages int) { f.left.Store(int64(messages)) }

// Thaw lets a frozen proxy go on.
func (f *Freezer) Thaw() { f.gate.Unlock() }

// Close stops accepting. Connections end with their clients.
func (f *Freezer) Close() error { return f.listener.Close() }

func (f *Freezer) serve(client net.Conn, addr string) {
	defer func() { _ = client.Close() }()
	server, err := net.Dial("tcp", addr)
	if err != nil {
		return
	}
	defer func() { _ = server.Close() }()
	// The kernel must not take a large answer on the frozen client's behalf.
	_ = server.(*net.TCPConn).SetReadBuffer(256 << 10)
	go func() { _, _ = io.Copy(gated{client, &f.gate}, server) }()

	// The first message has only a length, and the others have a type before it.
	for header := make([]byte, 4); ; header = make([]byte, 5) {
		if _, err := io.ReadFull(client, header); err != nil {
			return
		}
		body := make([]byte, binary.BigEndian.Uint32(header[len(header)-4:])-4)
		if _, err := io.ReadFull(client, body); err != nil {
			return
		}
		var to io.Writer = gated{server, &f.gate}
		if f.left.Add(-1) == 0 {
			f.gate.Lock()
			to = server
			f.Frozen <- struct{}{}
		}
		if _, err := to.Write(append(header, body...)); err != nil {
			return
		}
	}
}

// gated writes only while its gate is not locked.
type gated struct {
	to   io.Writer
	gate *sync.RWMutex
}

func (g gated) Write(data []byte) (int, error) {
	g.gate.RLock()
	defer g.gate.RUnlock()
	return g.to.Write(data)
}
