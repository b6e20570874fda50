package transmit_test

import (
	"context"
	"crypto/rand"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/test/support/npm"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

var _ = Describe("Transmit under strain", func() {
	var db *Database
	BeforeEach(func() { db = NewDatabase() })

	DescribeTable("sheds with 200, a jittered retry and a close, so the real client keeps trying and loses nothing", func(unfit func() *relay.Relay) {
		shedding, healthy := unfit(), StartRelay(db, relay.Options{Config: AllPublic})
		waits := map[time.Duration]bool{}
		for range 5 {
			stream := OpenStream(shedding.URL, wire.Options{})
			Eventually(stream.Events).Should(BeClosed())
			Expect(stream.Retry()).To(BeNumerically("~", 3*time.Second, 2*time.Second))
			waits[stream.Retry()] = true
		}
		Expect(len(waits)).To(BeNumerically(">", 1))

		// The real client subscribes only while it has a stream, so its first one is held open.
		var attempts atomic.Int64
		subscribed := make(chan struct{})
		gate := (&gate{Route: func(*http.Request) string {
			return map[bool]string{true: shedding.URL, false: healthy.URL}[attempts.Add(1) <= 10]
		}}).start()
		front := ServeHTTP(func(response http.ResponseWriter, request *http.Request) {
			gate.forward(response, request)
			_ = http.NewResponseController(response).Flush()
			<-subscribed
		})
		chat := Must(newClient(StartNode(), npm.Options{URL: front.URL, PostURL: healthy.URL}).Subscribe(Soon(), "chat"))
		insertNumbers(db, "chat", 1, 3)
		close(subscribed)
		Eventually(chat.Messages).Should(Equal(numbers(1, 3)))
		Expect(attempts.Load()).To(BeNumerically(">", 10))
	},
		Entry("when full", func() *relay.Relay {
			r := StartRelay(db, relay.Options{Config: AllPublic + "limits: {connections: 1}"})
			OpenStream(r.URL, wire.Options{})
			return r
		}),
		Entry("before it has reached the database", func() *relay.Relay {
			way := StartProxy(db.Addr)
			way.Refuse()
			return LaunchRelay(relay.Options{DatabaseURL: db.At(way.Addr).URL(), Config: AllPublic})
		}),
	)

	It("completes a subscribe although its relay has lost its connections to the database", func() {
		way := StartProxy(db.Addr)
		r := StartRelay(Connect(db.At(way.Addr)), relay.Options{Config: AllPublic})
		client := newClient(StartNode(), npm.Options{URL: r.URL})
		for _, channel := range []string{"one", "two", "three"} {
			subscription := Must(client.Subscribe(Soon(), channel))
			Insert(db.Pool, channel, "1")
			Expect(subscription.Next(Soon())).To(Equal("1"))
			way.Cut()
		}
	})

	It("bounds what a flood of anonymous POSTs stores, expires it, and serves real clients through it", Label("alone"), Label("slow"), func() {
		app := StartTransmitApp(func(TransmitCall) int { return http.StatusOK })
		r := StartRelay(db, relay.Options{Config: app.Config()})
		node, gate := StartNode(), gateTo(r.URL)
		news := Must(newClient(node, npm.Options{URL: gate.URL(), PostURL: r.URL}).Subscribe(Soon(), "news/today"))
		insertNumbers(db, "news/today", 1, 1)
		Must(news.Next(Soon()))

		// JSON makes six bytes of each <, so few requests fill the lane.
		heavy, began := "news/"+strings.Repeat("<", 1000), time.Now()
		flooding, stop := context.WithTimeout(context.Background(), Patience)
		defer stop()
		var refused atomic.Int64
		ended := make(chan struct{})
		go func() {
			defer close(ended)
			concurrently(1000, func(int) {
				for flooding.Err() == nil {
					if status, _ := wire.Post(Soon(), r.URL, "subscribe", heavy, wire.Options{UID: rand.Text()}); status != http.StatusNoContent {
						if status == http.StatusTooManyRequests {
							refused.Add(1)
						}
						time.Sleep(time.Second)
					}
				}
			})
		}()
		// A slow machine would not outrun the lane, so the log is held until the lane is full.
		holder := db.Begin()
		Must(holder.Exec(Soon(), `lock table tidewire.log in share mode`))
		Eventually(refused.Load).ShouldNot(BeZero())
		Expect(holder.Rollback(Soon())).To(Succeed())

		gate.Cut()
		insertNumbers(db, "news/today", 2, 5)
		private := Must(newClient(node, npm.Options{URL: r.URL}).Subscribe(Soon(), "private"))
		Insert(db.Pool, "private", "1")
		Expect(private.Next(Soon())).To(Equal("1"))
		Expect(private.Unsubscribe(Soon())).To(Succeed())
		stop()
		<-ended
		Eventually(news.Messages).Should(Equal(numbers(1, 5)))

		stored := Scalar[float64](db.Pool, `select sum(1 + length(body) / 256) from tidewire.log where kind = 'subscribe'`)
		Expect(stored).To(BeNumerically("<=", 5000*(2+time.Since(began).Seconds())))
		Expect(CountControls(db)).To(BeNumerically(">", 100))
		db.MustExec(`update tidewire.log set appended_at = appended_at - $1::interval`, eventlog.ControlRetention)
		Eventually(CountControls).WithArguments(db).Should(BeNumerically("<", 10))
		Expect(Scalar[int](db.Pool, `select count(*) from solid_cable_messages`)).To(Equal(6))

		gate.Cut()
		insertNumbers(db, "news/today", 6, 6)
		Eventually(news.Messages).Should(Equal(numbers(1, 6)))
		Expect(gate.Payloads(TransmitGap)).To(BeEmpty())
	})
})
