package delivery_test

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"slices"
	"sync"
	"syscall"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

var _ = Describe("Draining on SIGTERM", func() {
	var db *Database
	BeforeEach(func() { db = NewDatabase() })
	draining := func(r *relay.Relay) {
		GinkgoHelper()
		Expect(r.Signal(syscall.SIGTERM)).To(Succeed())
		Eventually(r.Ready).Should(BeFalse())
	}

	It("exits at once with no connections, and as soon as the last one leaves", func() {
		relays := StartRelays(2, db, relay.Options{Config: "drain: {window: 1h}"})
		Expect(relays[0].Signal(syscall.SIGTERM)).To(Succeed())
		Expect(relays[0].Wait(Soon())).To(BeZero())

		cable := SubscribeCable(relays[1].URL, wire.Options{})
		draining(relays[1])
		cable.Close()
		Expect(relays[1].Wait(Soon())).To(BeZero())
	})

	It("turns unready but serves as usual for drain.delay, even when it is idle", func() {
		r := StartRelay(db, relay.Options{Config: AllPublic + "drain: {delay: 1h, window: 0s}"})
		draining(r)
		Consistently(func() error {
			_, err := r.Status()
			return err
		}).Should(Succeed())
		cable := SubscribeCable(r.URL, wire.Options{}, chat)
		Insert(db.Pool, "chat", "1")
		Expect(Next(cable.Frames).Message).To(MatchJSON("1"))

		By("stopping at once on SIGINT")
		Expect(r.Signal(syscall.SIGINT)).To(Succeed())
		Expect(r.Wait(Soon())).To(BeZero())
	})

	It("closes its connections once drain.delay has passed", func() {
		r := StartRelay(db, relay.Options{Config: "drain: {delay: 2s, window: 0s}"})
		cable, signalled := SubscribeCable(r.URL, wire.Options{}), time.Now()
		draining(r)
		Expect(Next(cable.Frames).Raw).To(ContainSubstring("server_restart"))
		Expect(time.Since(signalled)).To(BeNumerically(">=", 2*time.Second))
	})

	It("turns unready, but goes on answering and delivering; later it sheds newcomers so that they try again", func() {
		r := StartRelay(db, relay.Options{Config: AllPublic + "drain: {window: 1h}"})
		old := SubscribeCable(r.URL, wire.Options{}, chat)
		draining(r)
		fresh := SubscribeCable(r.URL, wire.Options{}, chat)
		Insert(db.Pool, "chat", "1")
		Expect(Next(old.Frames).Message).To(MatchJSON("1"))
		Expect(Next(fresh.Frames).Message).To(MatchJSON("1"))

		Eventually(func() error {
			socket, err := wire.DialSocket(Soon(), r.URL, wire.Options{})
			if err == nil {
				_ = socket.Close()
			}
			return err
		}).WithPolling(200 * time.Millisecond).Should(MatchError(wire.StatusError(http.StatusServiceUnavailable)))
		shed := OpenStream(r.URL, wire.Options{})
		Eventually(shed.Done()).Should(BeClosed())
		Expect(shed.Retry()).To(BeNumerically(">=", time.Second))
		Expect(wire.Post(Soon(), r.URL, "subscribe", "chat", wire.Options{UID: "elsewhere"})).To(Equal(http.StatusNoContent))
	})

	It("answers a request on a connection that a proxy had kept, and only then closes it", func() {
		r := StartRelay(db, relay.Options{Config: "drain: {window: 1h}"})
		SubscribeCable(r.URL, wire.Options{})
		kept := Must(net.Dial("tcp", r.Addr))
		DeferCleanup(kept.Close)
		closes := func(conn net.Conn) bool {
			Must(io.WriteString(conn, "GET /up HTTP/1.1\r\nHost: relay\r\n\r\n"))
			response := Must(http.ReadResponse(bufio.NewReader(conn), nil))
			defer response.Body.Close()
			return response.Close
		}
		Expect(closes(kept)).To(BeFalse())

		draining(r)
		Eventually(func() bool {
			fresh := Must(net.Dial("tcp", r.Addr))
			defer fresh.Close()
			return closes(fresh)
		}).Should(BeTrue())
		Expect(closes(kept)).To(BeTrue())
	})

	It("answers a slow POST that outlasts its last connection", func() {
		var r *relay.Relay
		launched := make(chan struct{})
		app := StartTransmitApp(func(TransmitCall) int {
			<-launched
			_ = r.Signal(syscall.SIGTERM)
			time.Sleep(1200 * time.Millisecond)
			return http.StatusForbidden
		})
		r = StartRelay(db, relay.Options{Config: app.Config()})
		close(launched)
		Expect(wire.Post(Soon(), r.URL, "subscribe", "private", wire.Options{UID: "elsewhere"})).To(Equal(http.StatusBadRequest))
		Expect(r.Wait(Soon())).To(BeZero())
	})

	It("spreads its goodbyes over the window, and tells each client to reconnect", func() {
		const clients, window = 40, 8 * time.Second
		r := StartRelay(db, relay.Options{Config: AllPublic + "drain: {window: 8s}"})
		var leaving sync.WaitGroup
		left := make([]time.Time, clients)
		for i := range left {
			cable := SubscribeCable(r.URL, wire.Options{}, chat)
			leaving.Go(func() {
				defer GinkgoRecover()
				Expect(Next(cable.Frames).Raw).To(MatchJSON(`{"type":"disconnect","reason":"server_restart","reconnect":true}`))
				left[i] = time.Now()
				cable.Close()
			})
		}
		signalled := time.Now()
		draining(r)
		leaving.Wait()
		Expect(r.Wait(Soon())).To(BeZero())

		// Load can only make a goodbye late.
		slices.SortFunc(left, time.Time.Compare)
		for i, at := range left {
			Expect(at.Sub(signalled)).To(BeNumerically(">=", window*time.Duration(i)/clients))
		}
		Expect(left[clients-1].Sub(left[0])).To(BeNumerically(">", window/4), "they must not all wait for the end")
	})

	It("closes the oldest connections first", func() {
		r := StartRelay(db, relay.Options{Config: "drain: {window: 12s}"})
		var cables []*wire.Cable
		for range 6 {
			cables = append(cables, SubscribeCable(r.URL, wire.Options{}))
		}
		draining(r)
		for _, cable := range cables[:2] {
			Expect(Next(cable.Frames).Type).To(Equal("disconnect"))
			cable.Close()
		}
		Expect(cables[5].Frames).NotTo(Receive())
	})

	It("hands resuming clients to another relay with nothing lost, repeated or reordered", func() {
		relays := StartRelays(2, db, relay.Options{Config: AllPublic + "drain: {window: 3s}"})
		service := StartProxy(relays[0].Addr)
		clients := gatherAudience("http://"+service.Addr, 40)
		clients.addRealClients("http://"+service.Addr, relays[1].URL)
		stop := PublishNumbers(db, 10*time.Millisecond)

		service.SetTargets(relays[1].Addr)
		draining(relays[0])
		Expect(relays[0].Wait(Soon())).To(BeZero())
		clients.expectExactly(stop())
	})
})
