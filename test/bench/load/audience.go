package load

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/tidewire/tidewire/test/support/ledger"
)

// On loopback a writer pays for waking its reader, which no server does for a remote client.
// So a reader with little to do naps, at a cost of this much latency to every system alike.
const nap = 200 * time.Microsecond

// Audience is many subscribers, read by one thread through epoll. Member i listens to channel i, in rotation.
type Audience struct {
	feed    *Feed
	epoll   int
	closing atomic.Bool
	reader  sync.WaitGroup

	mu        sync.Mutex
	members   []member
	now       time.Duration
	received  int
	bytesRead int
	latencies histogram
}

type member struct {
	decoder
	book ledger.Ledger
	// fd is 0 unless the member is connected.
	fd int
}

// NewAudience has nobody connected yet.
func NewAudience(feed *Feed, size int) (*Audience, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, err
	}
	a := &Audience{feed: feed, epoll: epoll, members: make([]member, size)}
	shared := inflater{}
	for i := range a.members {
		m := &a.members[i]
		m.inflater = shared
		m.found = func(n int, sent time.Duration) {
			m.book.Record(n)
			a.latencies.add(a.now - sent)
			a.received++
		}
	}
	a.reader.Go(a.read)
	return a, nil
}

// Size is the number of members.
func (a *Audience) Size() int { return len(a.members) }

// Join connects and subscribes every member, atOnce at a time.
func (a *Audience) Join(ctx context.Context, atOnce int, handshake func(member int, channel string) Handshake) error {
	joining, ctx := errgroup.WithContext(ctx)
	joining.SetLimit(atOnce)
	for i := range a.members {
		joining.Go(func() error {
			m := &a.members[i]
			fd, err := handshake(i, a.feed.Channel(i)).perform(ctx, func(data []byte) { a.take(m, data) })
			if err != nil {
				return err
			}
			a.mu.Lock()
			defer a.mu.Unlock()
			m.fd = fd
			return unix.EpollCtl(a.epoll, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(fd), Pad: int32(i)})
		})
	}
	return joining.Wait()
}

// Send writes a few bytes on a member's connection.
func (a *Audience) Send(member int, data []byte) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.members[member].fd == 0 {
		return unix.ENOTCONN
	}
	_, err := unix.Write(a.members[member].fd, data)
	return err
}

// StopReading leaves every member connected, with whatever it is sent unread.
func (a *Audience) StopReading() {
	a.mu.Lock()
	defer a.mu.Unlock()
	for i := range a.members {
		_ = unix.EpollCtl(a.epoll, unix.EPOLL_CTL_DEL, a.members[i].fd, nil) // It fails only for one that has gone.
	}
}

func (a *Audience) read() {
	const checkClosingMillis = 100
	events, buffer := make([]unix.EpollEvent, 1024), make([]byte, 256<<10)
	for !a.closing.Load() {
		ready, _ := unix.EpollWait(a.epoll, events, checkClosingMillis) // It fails only when interrupted.
		for _, event := range events[:max(0, ready)] {
			m := &a.members[event.Pad]
			if n, err := unix.Read(int(event.Fd), buffer); n > 0 {
				a.take(m, buffer[:n])
			} else if err != unix.EAGAIN {
				a.hangUp(m)
			}
		}
		if ready < len(events) {
			_ = unix.Nanosleep(new(unix.NsecToTimespec(nap.Nanoseconds())), nil)
		}
	}
}

func (a *Audience) take(m *member, data []byte) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.now = time.Since(epoch)
	a.bytesRead += len(data)
	m.feed(data)
}

func (a *Audience) hangUp(m *member) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if m.fd != 0 {
		_ = unix.Close(m.fd)
		m.fd = 0
	}
}

// Received counts deliveries.
func (a *Audience) Received() int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.received
}

// BytesRead counts all that the members have been sent.
func (a *Audience) BytesRead() int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.bytesRead
}

// Await waits for all that the feed has sent, until nothing has come for patience or ctx ends.
func (a *Audience) Await(ctx context.Context, patience time.Duration) {
	expected := 0
	for i := range a.members {
		expected += a.feed.Sent(i)
	}
	for last, progress := -1, time.Now(); last < expected && time.Since(progress) < patience && ctx.Err() == nil; {
		time.Sleep(2 * time.Millisecond)
		if received := a.Received(); received > last {
			last, progress = received, time.Now()
		}
	}
}

// ForgetLatencies ends a warm-up.
func (a *Audience) ForgetLatencies() {
	a.mu.Lock()
	defer a.mu.Unlock()
	clear(a.latencies[:])
}

// Latency is a percentile, over all deliveries, of the time from the start of the publish to the read.
func (a *Audience) Latency(percent float64) time.Duration {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.latencies.percentile(percent)
}

// Tallies compares what each member has received with what its channel was sent.
func (a *Audience) Tallies() []ledger.Tally {
	tallies := make([]ledger.Tally, len(a.members))
	for i := range a.members {
		tallies[i] = a.members[i].book.Tally(a.feed.Sent(i))
	}
	return tallies
}

// Close drops every connection. It may be called again.
func (a *Audience) Close() {
	if a.closing.Swap(true) {
		return
	}
	a.reader.Wait()
	for i := range a.members {
		a.hangUp(&a.members[i])
	}
	_ = unix.Close(a.epoll)
}
