package delivery_test

import (
	"fmt"
	"net/url"
	"syscall"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/test/support/npm"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

var _ = Describe("AnyCable's client, on a stream that has brought it nothing", func() {
	var db *Database
	BeforeEach(func() { db = NewDatabase() })

	// The page gives the time of its rendering, so the first subscribe shows nothing of the browser's clock.
	open := func(address string, clockAhead int) *npm.Client {
		return Must(StartNode().Open(Soon(), npm.Options{
			Kind: npm.AnyCableExtended, URL: "http://" + address, RetryDelay: 200 * time.Millisecond,
			ClockAhead: clockAhead, Cable: map[string]any{"historyTimestamp": time.Now().Unix()},
		}))
	}
	subscribe := func(client *npm.Client, identifier string) *npm.Subscription {
		GinkgoHelper()
		subscription := Must(client.Subscribe(Soon(), identifier))
		Eventually(subscription.EventNames).Should(ContainElement("history_received"))
		return subscription
	}
	awaitPings := func(r *relay.Relay, count int) {
		GinkgoHelper()
		Eventually(SubscribeCable(r.URL, wire.Options{}).Pings).Should(BeNumerically(">=", count))
	}

	for _, clockAhead := range []int{15, 300, -300} {
		for _, cause := range []string{"cut", "drain"} {
			It(fmt.Sprintf("gets exactly what it missed in a %s, with its clock %+d s off", cause, clockAhead), func() {
				relays := StartRelays(2, db, relay.Options{Config: AllPublic + "drain: {window: 0s}"})
				ResumePoint(db, relays[0])
				time.Sleep(time.Second) // since is in whole seconds.
				network := StartProxy(relays[0].Addr)
				client := open(network.Addr, clockAhead)
				quiet := subscribe(client, chat)
				awaitPings(relays[0], 1)

				if network.Refuse(); cause == "cut" {
					network.Cut()
				} else {
					Expect(relays[0].Signal(syscall.SIGTERM)).To(Succeed())
				}
				Eventually(client.Connected).Should(BeFalse())
				Insert(db.Pool, "chat", "1")
				network.SetTargets(relays[1].Addr)
				Expect(network.Restore()).To(Succeed())
				Eventually(client.Connected).Should(BeTrue())
				Eventually(quiet.Messages).Should(ContainElement("1"))
				Expect(quiet.Messages()).To(Equal([]string{"1"}))
				Expect(quiet.EventNames()).NotTo(ContainElement("history_not_found"))
			})
		}
	}

	It("gets nothing from before a subscribe that it made long after connecting", func() {
		r := StartRelay(db, relay.Options{Config: AllPublic})
		network := StartProxy(r.Addr)
		client := open(network.Addr, 0)
		subscribe(client, wire.Public("other"))
		ResumePoint(db, r)
		awaitPings(r, 3)
		quiet := subscribe(client, chat)
		awaitPings(r, 2)
		Expect(client.EventNames()).To(Equal([]string{"connected"}))

		network.Refuse()
		network.Cut()
		Insert(db.Pool, "chat", "1")
		Expect(network.Restore()).To(Succeed())
		Eventually(quiet.Messages).Should(ContainElement("1"))
		Expect(quiet.Messages()).To(Equal([]string{"1"}))
	})

	It("is told when what it missed is older than auth.historyWindow, though its fast clock says otherwise", func() {
		r := StartRelay(db, relay.Options{Config: "auth: {publicChannels: [chat], historyWindow: 1s}"})
		sid := Next(DialCable(r.URL, extended).Frames).SID
		ResumePoint(db, r)
		time.Sleep(1500 * time.Millisecond)
		cable := SubscribeCable(r.URL, wire.Options{Extended: true, Query: url.Values{"sid": {sid}}})
		Expect(cable.Send(wire.Command{Command: "subscribe", Identifier: chat, History: &wire.History{Since: time.Now().Unix() + 2}})).To(Succeed())
		Expect(ReadFrames(cable, 2)).To(Equal([]string{"confirm_subscription", "reject_history"}))
	})

	It("can be excluded from a message by a sid that has been renewed", func() {
		r := StartRelay(db, relay.Options{Config: AllPublic})
		cable := ResumeWith(r, wire.History{Since: 1})
		Expect(ReadFrames(cable, 1)).To(Equal([]string{"reject_history"}))
		first := cable.SID()
		Eventually(cable.SID).ShouldNot(Equal(first))
		for _, sid := range []string{first, cable.SID(), "another"} {
			db.MustExec("select tidewire.publish('chat', to_json($1::text), exclude => array[$1])", sid)
		}
		Expect(ReadFrames(cable, 1)).To(Equal([]string{`"another"`}))
	})
})
