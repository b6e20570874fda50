package delivery_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"golang.org/x/sync/errgroup"

	"github.com/tidewire/tidewire/test/support/ledger"
	"github.com/tidewire/tidewire/test/support/npm"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

// audience is resuming clients of both protocols on the channel chat.
type audience struct {
	subscribers []*wire.Subscriber
	ledgers     []*ledger.Ledger
	real        []*npm.Subscription
}

func gatherAudience(url string, count int) *audience {
	GinkgoHelper()
	a := &audience{}
	for i := range count {
		book := &ledger.Ledger{}
		subscription := wire.Subscription{
			Protocol: wire.Transmit, URL: url, Channels: []string{"chat"}, RetryDelay: 100 * time.Millisecond,
			OnMessage: func(_ string, payload []byte) { book.RecordPayload(payload) },
		}
		if i%2 == 0 {
			subscription.Protocol, subscription.Channels = wire.Extended, []string{chat}
		}
		a.subscribers, a.ledgers = append(a.subscribers, StartSubscriber(subscription)), append(a.ledgers, book)
	}
	return a
}

// addRealClients adds one of each package. Their POSTs have a way of their own, since a lost one is never repeated.
func (a *audience) addRealClients(url, postURL string) {
	GinkgoHelper()
	node := StartNode()
	cable := Must(node.Open(Soon(), npm.Options{Kind: npm.AnyCableExtended, URL: url, RetryDelay: 200 * time.Millisecond}))
	transmit := Must(node.Open(Soon(), npm.Options{Kind: npm.Transmit, URL: url, PostURL: postURL}))
	a.real = append(a.real, Must(cable.Subscribe(Soon(), chat)), Must(transmit.Subscribe(Soon(), "chat")))
}

func (a *audience) expectExactly(sent int) {
	GinkgoHelper()
	Eventually(func() ledger.Tally {
		ledgers := a.ledgers[:len(a.ledgers):len(a.ledgers)]
		for _, subscription := range a.real {
			book := &ledger.Ledger{}
			for _, message := range subscription.Messages() {
				book.RecordPayload([]byte(message))
			}
			ledgers = append(ledgers, book)
		}
		return ledger.Sum(ledgers, sent)
	}).WithPolling(100 * time.Millisecond).Should(BeZero())
	for _, subscriber := range a.subscribers {
		Eventually(subscriber.Connected).Should(BeTrue())
		Expect(subscriber.Notices()).NotTo(ContainElement(Or(ContainSubstring("history"), ContainSubstring("confirmation"))))
	}
}

// publishBulk commits messages first to last, of about size bytes, in one transaction.
func publishBulk(db *Database, first, last, size int) {
	GinkgoHelper()
	db.MustExec(`select count(tidewire.publish('chat', format('{"n":%s,"pad":"%s"}', n, repeat('x', $3))::json))
		from generate_series($1::int, $2::int) n`, first, last, size)
}

var _ = Describe("Resuming under load", func() {
	var db *Database
	BeforeEach(func() { db = NewDatabase() })

	It("loses, repeats and reorders nothing when a proxy keeps cutting every connection", func() {
		relays := StartRelays(2, db, relay.Options{Config: AllPublic})
		network := StartProxy(relays[0].Addr, relays[1].Addr)
		clients := gatherAudience("http://"+network.Addr, 40)
		// AnyCable's client drops a subscription for good if it is cut off while waiting for the confirmation.
		gentler := StartProxy(relays[0].Addr, relays[1].Addr)
		clients.addRealClients("http://"+gentler.Addr, relays[0].URL)

		stop := PublishNumbers(db, 10*time.Millisecond)
		random := rand.New(rand.NewPCG(uint64(GinkgoRandomSeed()), 0))
		confirmations := func() int {
			return len(slices.DeleteFunc(clients.real[0].EventNames(), func(name string) bool { return name != "connected" }))
		}
		for cuts := range 4 {
			time.Sleep(time.Second + time.Duration(random.IntN(1000))*time.Millisecond)
			// The client may not have noticed the last cut yet, so it is not enough that it counts as connected.
			Eventually(confirmations).Should(BeNumerically(">", cuts))
			gentler.Cut()
			network.Cut()
			// Again, while they are catching up.
			time.Sleep(100*time.Millisecond + time.Duration(random.IntN(100))*time.Millisecond)
			network.Cut()
		}
		clients.expectExactly(stop())
		Expect(clients.subscribers[0].Reconnects()).NotTo(BeEmpty())
	})

	It("gives a client that was away for a minute exactly what it missed", func() {
		relays := StartRelays(2, db, relay.Options{Config: AllPublic})
		network := StartProxy(relays[0].Addr)
		clients := gatherAudience("http://"+network.Addr, 4)
		clients.addRealClients("http://"+network.Addr, relays[1].URL)
		stop := PublishNumbers(db, 50*time.Millisecond)
		Eventually(clients.ledgers[0].Received).Should(BeNumerically(">", 5))

		// Refusing instead would use up the five attempts that Transmit's client makes.
		network.BlackHole()
		time.Sleep(time.Minute)
		sent := stop()
		Expect(clients.ledgers[0].Received()).To(BeNumerically("<", sent/2))
		network.SetTargets(relays[1].Addr)
		network.Cut()
		Expect(network.Restore()).To(Succeed())
		clients.expectExactly(sent)
	})

	It("holds little for a reader who pauses, serves the others meanwhile, and lets it catch up on the same connection", func() {
		r := StartRelay(db, relay.Options{Config: AllPublic + "limits: {backlogBytes: 262144}"})
		for _, protocol := range []wire.Protocol{wire.Extended, wire.Transmit} {
			asleep, wake := context.WithCancel(context.Background())
			slow := &ledger.Ledger{}
			subscriber := StartSubscriber(wire.Subscription{
				Protocol: protocol, URL: r.URL, RetryDelay: 100 * time.Millisecond,
				Channels: []string{map[wire.Protocol]string{wire.Extended: chat, wire.Transmit: "chat"}[protocol]},
				OnMessage: func(_ string, payload []byte) {
					<-asleep.Done()
					slow.RecordPayload(payload)
				},
			})
			DeferCleanup(wake)
			quick := SubscribeCable(r.URL, wire.Options{}, chat)
			const sent = 100
			publishBulk(db, 1, sent, 100_000)
			for n := 1; n <= sent; n++ {
				Expect(ledger.Number(Next(quick.Frames).Message)).To(Equal(n))
			}
			Eventually(r.Status).Should(HaveField("BacklogBytes", And(BeNumerically(">", 0), BeNumerically("<", 262144))))
			wake()
			Eventually(slow.Tally).WithArguments(sent).Should(BeZero())
			Expect(subscriber.Reconnects()).To(BeEmpty())
			subscriber.Close()
			quick.Close()
			time.Sleep(time.Second) // The next client's since must lie after these messages.
		}
	})

	It("streams a long history in bounded memory", func() {
		const messages, size = 1000, 100_000
		// The race detector would take most of the time and the memory.
		r := Must(Must(relay.Build(GinkgoT().Context(), relay.Optimized)).Serve(Soon(), Against(db, relay.Options{Config: AllPublic})))
		DeferCleanup(r.Close)
		Expect(r.WaitReady(Soon())).To(Succeed())
		position := ResumePoint(db, r)
		Eventually(r.Status).Should(HaveField("Subscriptions", BeZero()))
		publishBulk(db, 1, messages, size)

		socket := Must(wire.DialSocket(Soon(), r.URL, extended))
		DeferCleanup(socket.Close)
		Expect(socket.SetDeadline(time.Now().Add(2 * Patience))).To(Succeed())
		Expect(socket.Send(wire.Command{Command: "subscribe", Identifier: chat, History: new(ResumeAfter(position))})).To(Succeed())
		for book := (&ledger.Ledger{}); book.Received() < messages; {
			frame := Must(socket.Next())
			if n := ledger.Number(frame[:min(len(frame), 300)]); n > 0 {
				book.Record(n)
				Expect(n).To(Equal(book.Received()))
			}
		}
		Expect(r.Metric("go_memstats_heap_sys_bytes")).To(BeNumerically("<", messages*size/3))
	})

	It("serves 5,000 clients that resume one channel with a handful of queries", Label("alone"), Label("slow"), func() {
		const crowd, missed = 5000, 5
		r := StartRelay(db, relay.Options{Config: AllPublic})
		var positions []wire.Position
		for range missed {
			positions = append(positions, ResumePoint(db, r))
		}
		Insert(db.Pool, "chat", ledger.Payload(1, 0))
		admin := Connect(db.AsSuperuser())
		admin.MustExec("create extension pg_stat_statements")
		// The migration's own statements name the functions too.
		calls := func(functions string) int {
			return Scalar[int](admin.Pool, `select coalesce(sum(calls), 0) from pg_stat_statements
				where dbid = (select oid from pg_database where datname = current_database()) and toplevel and query ~ $1`,
				`(?i)^\s*(select|call).*"tidewire"\.(`+functions+`)\(`)
		}

		sockets := make([]*wire.Socket, crowd)
		var dialing errgroup.Group
		dialing.SetLimit(50)
		for i := range sockets {
			dialing.Go(func() (err error) {
				sockets[i], err = wire.DialSocket(Soon(), r.URL, extended)
				return err
			})
		}
		Expect(dialing.Wait()).To(Succeed())
		DeferCleanup(func() {
			for _, socket := range sockets {
				_ = socket.Close()
			}
		})
		var served atomic.Int64
		advances, began := calls("commit_poll"), time.Now()
		for i, socket := range sockets {
			history := ResumeAfter(positions[missed-1-i%missed])
			Expect(socket.Send(wire.Command{Command: "subscribe", Identifier: chat, History: &history})).To(Succeed())
			go func() {
				for frame, err := socket.Next(); err == nil; frame, err = socket.Next() {
					served.Add(int64(ledger.Number(frame)))
				}
			}()
		}
		Eventually(served.Load).Should(BeEquivalentTo(crowd))

		// Located cursors are forgotten every three seconds, and asked for again until the answer is in. The poller has its own pace.
		rounds := int(time.Since(began)/(3*time.Second)) + 2
		Expect(calls("short_histories|history|measure_page")).To(And(BeNumerically(">=", 1), BeNumerically("<=", 2*missed)))
		Expect(calls("locate")).To(BeNumerically("<=", 4*missed*rounds))
		Expect(calls("commit_poll") - advances).To(And(BeNumerically(">", 0), BeNumerically("<", 200+time.Since(began)/(25*time.Millisecond))))
	})
})
