package limits_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gobwas/ws"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/prometheus/procfs"
	"golang.org/x/sync/errgroup"

	"github.com/tidewire/tidewire/test/support/ledger"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

const memoryLimit = 256 << 20

// cgroup makes a memory cgroup below this process's own. That takes root and cgroup v1; otherwise it returns "".
func cgroup() string {
	own := regexp.MustCompile(`(?m)^\d+:memory:(.*)$`).FindSubmatch(Must(os.ReadFile("/proc/self/cgroup")))
	if own == nil {
		return ""
	}
	dir, err := os.MkdirTemp(filepath.Join("/sys/fs/cgroup/memory", string(own[1])), "tidewire-")
	if err != nil {
		return ""
	}
	DeferCleanup(os.Remove, dir)
	Expect(os.WriteFile(filepath.Join(dir, "memory.limit_in_bytes"), fmt.Append(nil, memoryLimit), 0)).To(Succeed())
	return dir
}

// confinedRelay runs the optimized build, since the race detector multiplies memory.
func confinedRelay(db *Database) *relay.Relay {
	GinkgoHelper()
	building, cancel := context.WithTimeout(context.Background(), 5*Patience)
	defer cancel()
	binary := Must(relay.Build(building, relay.Optimized))
	options := Against(db, relay.Options{Config: AllPublic, Profiling: true})
	if cgroup := cgroup(); cgroup == "" {
		AddReportEntry("no cgroup could be made: peak RSS alone shows the limit")
		options.Env = map[string]string{"GOMEMLIMIT": fmt.Sprint(memoryLimit / 4 * 3)}
	} else {
		script := filepath.Join(GinkgoT().TempDir(), "tidewire")
		Expect(os.WriteFile(script, []byte("#!/bin/sh\necho 0 >\"$CGROUP/cgroup.procs\" && exec \"$RELAY\" \"$@\"\n"), 0o700)).To(Succeed())
		options.Env, binary = map[string]string{"CGROUP": cgroup, "RELAY": string(binary)}, relay.Binary(script)
	}
	r := Must(binary.Serve(Soon(), options))
	DeferCleanup(r.Close)
	Expect(r.WaitReady(Soon())).To(Succeed())
	Expect(r.Metric("go_gc_gomemlimit_bytes")).To(BeEquivalentTo(memoryLimit / 4 * 3))
	return r
}

func peakRSS(r *relay.Relay) uint64 {
	GinkgoHelper()
	Expect(r.Exited()).NotTo(BeClosed(), "the relay died")
	return Must(Must(procfs.NewProc(r.PID())).NewStatus()).VmHWM
}

// mob is many bad clients. Being refused or cut off is what they should expect, so they ignore errors.
type mob struct {
	relay *relay.Relay
	mu    sync.Mutex
	conns []net.Conn
}

func (m *mob) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, addr)
	if err == nil {
		_ = conn.(*net.TCPConn).SetLinger(0)
		_ = conn.SetWriteDeadline(time.Now().Add(Patience))
		m.mu.Lock()
		defer m.mu.Unlock()
		m.conns = append(m.conns, conn)
	}
	return conn, err
}

func (m *mob) each(count int, act func(n int)) {
	var group errgroup.Group
	group.SetLimit(50)
	for n := range count {
		group.Go(func() error { act(n); return nil })
	}
	_ = group.Wait()
}

// sockets opens WebSockets that send data, and then stay without reading.
func (m *mob) sockets(count int, data []byte) {
	m.each(count, func(int) {
		if socket, err := wire.DialSocket(Soon(), m.relay.URL, wire.Options{Dial: m.dial}); err == nil {
			_, _ = socket.Write(data)
		}
	})
}

// requests opens all its connections before it sends on any.
func (m *mob) requests(count int, data string) {
	conns := make([]net.Conn, count)
	m.each(count, func(n int) { conns[n], _ = m.dial(Soon(), "tcp", m.relay.Addr) })
	m.each(count, func(n int) {
		if conns[n] != nil {
			_, _ = io.WriteString(conns[n], data)
		}
	})
}

func (m *mob) leave() {
	for _, conn := range m.conns {
		conn.Close()
	}
	m.conns = nil
}

// subscribes is the frames of count subscribes with long identifiers.
func subscribes(stream string, count, padding int) (frames []byte) {
	for n := range count {
		command := fmt.Appendf(nil, `{"command":"subscribe","identifier":%q}`, padded(stream, n, padding))
		frames = append(frames, maskedFrame(ws.NewTextFrame(command))...)
	}
	return frames
}

// Ordered keeps the two from building at the same time.
var _ = Describe("A relay limited to 256 MiB", Label("alone"), Ordered, ContinueOnFailure, func() {
	var (
		db *Database
		r  *relay.Relay
	)
	BeforeEach(func() {
		db = NewDatabase()
		r = confinedRelay(db)
	})
	JustAfterEach(func() {
		AddReportEntry("peak RSS in MiB", peakRSS(r)>>20)
		Expect(peakRSS(r)).To(BeNumerically("<", memoryLimit))
	})

	It("serves its good clients without loss while others do their worst", func() {
		var books []*ledger.Ledger
		var good []*wire.Subscriber
		for n := range 12 {
			book, protocol := &ledger.Ledger{}, []wire.Protocol{wire.Plain, wire.Extended, wire.Transmit}[n%3]
			channel := wire.Public("chat")
			if protocol == wire.Transmit {
				channel = "chat"
			}
			books, good = append(books, book), append(good, StartSubscriber(wire.Subscription{
				Protocol: protocol, URL: r.URL, Channels: []string{channel},
				OnMessage: func(_ string, payload []byte) { book.RecordPayload(payload) },
			}))
		}
		var sent int
		var publisher sync.WaitGroup
		publishing, stop := context.WithCancel(context.Background())
		defer publisher.Wait()
		defer stop()
		publisher.Go(func() {
			defer GinkgoRecover()
			for ; publishing.Err() == nil; time.Sleep(20 * time.Millisecond) {
				sent++
				Insert(db.Pool, "chat", ledger.Payload(sent, 500))
			}
		})

		mob := &mob{relay: r}
		defer mob.leave()
		burst := func(channel string, count, size int) {
			db.MustExec("select tidewire.publish($1, $2) from generate_series(1, $3)", channel, ledger.Payload(1, size), count)
		}
		admission := func() error {
			socket, err := wire.DialSocket(Soon(), r.URL, wire.Options{})
			if err == nil {
				socket.Close()
			}
			return err
		}
		// A newcomer's subscribes queue up, as those of a page with many streams do.
		expectRoomForNewcomer := func() {
			GinkgoHelper()
			cable := SubscribeCable(r.URL, wire.Options{})
			defer cable.Close()
			Must(cable.Write(subscribes("welcome", 200, 200)))
			for range 200 {
				Expect(Next(cable.Frames).Type).To(Equal("confirm_subscription"))
			}
		}
		largest := maskedFrame(ws.NewTextFrame(bytes.Repeat([]byte(" "), 128<<10)))
		var halfHead strings.Builder
		for halfHead.WriteString("GET /cable HTTP/1.1\r\n"); halfHead.Len() < 30<<10; {
			fmt.Fprintf(&halfHead, "%x:\r\n", halfHead.Len())
		}

		By("oversized, malformed and flooding input")
		mob.sockets(50, maskedFrame(ws.NewTextFrame(make([]byte, 1<<20))))
		mob.sockets(50, []byte("\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff"))
		mob.sockets(50, bytes.Repeat(maskedFrame(ws.NewPingFrame(make([]byte, 125))), 3000))
		mob.requests(50, "\x16\x03\x01 is not HTTP\r\n\r\n")
		By("frames and heads that never end")
		mob.sockets(2500, largest[:len(largest)-1])
		mob.requests(1500, halfHead.String())
		expectRoomForNewcomer()

		By("replies and messages that are never read")
		mob.sockets(200, subscribes("firehose", 1, 0))
		Eventually(r.Status).Should(HaveField("Subscriptions", len(good)+200))
		mob.sockets(40, subscribes("chat", 60, 120<<10))
		burst("firehose", 50, 1<<20)
		By("a burst to one client's thousand long identifiers")
		Eventually(r.Status).Should(HaveField("Subscriptions", len(good)))
		Eventually(admission).Should(Succeed())
		hoard := subscribes("hoard", 1000, 4000)
		hoarder := dialSocket(r)
		Expect(hoarder.SetDeadline(time.Now().Add(Patience))).To(Succeed())
		var reader sync.WaitGroup
		reader.Go(func() { _, _ = io.Copy(io.Discard, hoarder.Conn) })
		for part := range 10 {
			Must(hoarder.Write(hoard[len(hoard)*part/10 : len(hoard)*(part+1)/10]))
			Eventually(r.Status).Should(HaveField("Subscriptions", BeNumerically(">=", len(good)+part*100+90)))
		}
		burst("hoard", 200, 0)
		expectRoomForNewcomer()
		hoarder.Close()
		reader.Wait()
		mob.leave()

		By("subscriptions until memory is short, and then all the rest again")
		hoard = subscribes("hoard", 100, 4000)
		Eventually(func() error {
			mob.sockets(10, hoard)
			return admission()
		}).Should(Equal(wire.StatusError(http.StatusServiceUnavailable)))
		mob.each(len(mob.conns), func(n int) { _, _ = mob.conns[n].Write(largest[:len(largest)-1]) })
		mob.requests(1000, halfHead.String())
		burst("hoard", 20, 0)
		stop()
		publisher.Wait()
		sent++
		Insert(db.Pool, "chat", ledger.Payload(sent, 500))
		Eventually(ledger.Sum).WithArguments(books, sent).Should(BeZero())
		Expect(good).To(HaveEach(HaveField("Reconnects()", BeEmpty())))

		By("taking clients again once they have gone")
		mob.leave()
		Eventually(r.Status).Should(And(HaveField("Connections", len(good)), HaveField("BacklogBytes", BeZero())))
		Eventually(admission).Should(Succeed())
	})

	It("has its heap and goroutines back after 100,000 connections", func() {
		// visit ends in one of the ways that connections do. Resets leave no port waiting.
		visit := func(n int64) error {
			conn, err := net.Dial("tcp", r.Addr)
			if err != nil {
				return err
			}
			defer conn.Close()
			_ = conn.(*net.TCPConn).SetLinger(0)
			_ = conn.SetDeadline(time.Now().Add(Patience))
			request := "GET /cable HTTP/1.1\r\nHost: relay\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n" +
				"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\r\n"
			awaited := "welcome"
			switch n % 10 {
			case 0:
				request, awaited = fmt.Sprintf("GET /__transmit/events?uid=%d HTTP/1.1\r\nHost: relay\r\n\r\n", n), ":ok"
			case 1:
				request, awaited = request+string(maskedFrame(ws.NewCloseFrame(nil))), "\x88\x02"
			case 2:
				request, awaited = request+"\x81\x00", "\x03\xea"
			case 3:
				request += "\x81\xfe\xff\xffmask{"
			case 4, 5, 6:
				request, awaited = request+string(subscribes(fmt.Sprint("room/", n), 1, 0)), "confirm_subscription"
			}
			_, err = io.WriteString(conn, request)
			for received, size := make([]byte, 2048), 0; err == nil && !bytes.Contains(received[:size], []byte(awaited)); {
				var more int
				more, err = conn.Read(received[size:])
				size += more
			}
			return err
		}
		churn := func(count int64) {
			var visits atomic.Int64
			var group errgroup.Group
			for range 200 {
				group.Go(func() (err error) {
					for n := visits.Add(1); n <= count && err == nil; n = visits.Add(1) {
						err = visit(n)
					}
					return err
				})
			}
			Expect(group.Wait()).To(Succeed())
			Eventually(r.Status).Should(And(HaveField("Connections", 0), HaveField("Subscriptions", 0)))
		}
		goroutines := func() (float64, error) { return r.Metric("go_goroutines") }
		heap := func() (float64, error) {
			// Pools take two collections to empty.
			Must(r.Admin("/debug/pprof/heap?gc=1"))
			Must(r.Admin("/debug/pprof/heap?gc=1"))
			return r.Metric("go_memstats_heap_alloc_bytes")
		}

		goroutinesBefore, heapBefore := Must(goroutines()), Must(heap())
		churn(100_000)
		// The margins are for database connections and for what the runtime keeps: about 20 bytes a connection.
		Eventually(goroutines).Should(BeNumerically("<=", goroutinesBefore+5))
		Eventually(heap).WithPolling(time.Second).Should(BeNumerically("<", heapBefore+2<<20))
		AddReportEntry("heap and goroutines", fmt.Sprintf("%.0f and %.0f, then %.0f and %.0f", heapBefore, goroutinesBefore, Must(heap()), Must(goroutines())))
	})
})
