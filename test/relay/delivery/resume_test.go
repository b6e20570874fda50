package delivery_test

import (
	"net/url"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/test/support/ledger"
	"github.com/tidewire/tidewire/test/support/npm"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

var (
	chat     = wire.Public("chat")
	extended = wire.Options{Extended: true}
)

var _ = Describe("Resuming Action Cable's extended protocol", func() {
	var db *Database
	BeforeEach(func() { db = NewDatabase() })

	It("sends pongs for pings behind a backlog, since a cut would lose what they claim was sent", func() {
		r := StartRelay(db, relay.Options{Config: AllPublic})
		witness := SubscribeCable(r.URL, wire.Options{})
		slow := Must(wire.DialSocket(Soon(), r.URL, extended))
		DeferCleanup(slow.Close)
		Expect(slow.Send(wire.Command{Command: "subscribe", Identifier: chat, History: &wire.History{Since: time.Now().Unix() + 1}})).To(Succeed())
		Eventually(slow.Next).Should(ContainSubstring("confirm_history"))

		Insert(db.Pool, "chat", ledger.Payload(1, 1<<20))
		Eventually(r.Status).Should(HaveField("BacklogBytes", BeNumerically(">", 0)))
		Eventually(witness.Pings).Should(BeNumerically(">=", witness.Pings()+2))
		Eventually(slow.Next).Should(ContainSubstring(`"type":"pong"`))
		By("pinging again once it has caught up")
		Eventually(slow.Next).Should(ContainSubstring(`"type":"ping"`))
	})

	It("gives a returning client what came in the second that it first connected, though a ping has moved its since on", func() {
		r := StartRelay(db, relay.Options{Config: AllPublic})
		connected := time.Now().Unix() + 1
		time.Sleep(time.Until(time.Unix(connected, 0)))
		sid := Next(DialCable(r.URL, extended).Frames).SID
		ResumePoint(db, r)

		cable := SubscribeCable(r.URL, wire.Options{Extended: true, Query: url.Values{"sid": {sid}}})
		Expect(cable.Send(wire.Command{Command: "subscribe", Identifier: chat, History: &wire.History{Since: connected + 1}})).To(Succeed())
		Expect(ReadFrames(cable, 2)).To(Equal([]string{"confirm_subscription", `"seen"`}))
	})

	It("prefers a position to since, also when since is false", func() {
		r := StartRelay(db, relay.Options{Config: AllPublic})
		position := ResumePoint(db, r)
		Insert(db.Pool, "chat", "1")
		for _, since := range []any{time.Now().Unix() - 60, false} {
			cable := ResumeWith(r, map[string]any{"since": since, "streams": ResumeAfter(position).Streams})
			Expect(ReadFrames(cable, 2)).To(Equal([]string{"1", "confirm_history"}))
		}
	})

	It("answers the history command from where it says", func() {
		r := StartRelay(db, relay.Options{Config: AllPublic})
		position := ResumePoint(db, r)
		Insert(db.Pool, "chat", "1")
		cable := SubscribeCable(r.URL, extended, chat)
		Expect(cable.Send(wire.Command{Command: "history", Identifier: chat, History: new(ResumeAfter(position))})).To(Succeed())
		Expect(ReadFrames(cable, 2)).To(Equal([]string{"1", "confirm_history"}))
		Insert(db.Pool, "chat", "2")
		Expect(ReadFrames(cable, 1)).To(Equal([]string{"2"}))
	})

	It("authorizes afresh, whatever sid and position a client brings", func() {
		open := StartRelay(db, relay.Options{Config: AllPublic})
		first := DialCable(open.URL, extended)
		sid := Next(first.Frames).SID
		position := ResumePoint(db, open)
		Insert(db.Pool, "chat", `"private"`)

		closed := StartRelay(db, relay.Options{})
		cable := DialCable(closed.URL, wire.Options{Extended: true, Query: url.Values{"sid": {sid}}})
		Expect(Next(cable.Frames).Raw).NotTo(ContainSubstring("restored"))
		for _, command := range []string{"history", "subscribe"} {
			Expect(cable.Send(wire.Command{Command: command, Identifier: chat, History: new(ResumeAfter(position))})).To(Succeed())
		}
		Expect(ReadFrames(cable, 1)).To(Equal([]string{"reject_subscription"}))
		Consistently(cable.Frames).ShouldNot(Receive())
	})

	It("refuses history to a returning client whose clock is far ahead, on a stream that has brought it nothing", func() {
		r := StartRelay(db, relay.Options{Config: AllPublic})
		cable := SubscribeCable(r.URL, wire.Options{Extended: true, Query: url.Values{"sid": {""}}})
		ahead := &wire.History{Since: time.Now().Add(time.Hour).Unix()}
		Expect(cable.Send(wire.Command{Command: "subscribe", Identifier: chat, History: ahead})).To(Succeed())
		Expect(ReadFrames(cable, 2)).To(Equal([]string{"confirm_subscription", "reject_history"}))
	})

	Describe("with the real client, on a stream that has brought it nothing yet", func() {
		subscribeThrough := func(address string) *npm.Subscription {
			GinkgoHelper()
			options := npm.Options{Kind: npm.AnyCableExtended, URL: "http://" + address, RetryDelay: 200 * time.Millisecond}
			chat := Must(Must(StartNode().Open(Soon(), options)).Subscribe(Soon(), chat))
			Eventually(chat.EventNames).Should(ContainElement("history_received"))
			return chat
		}

		It("gives it what it missed, and nothing from before it came", func() {
			relays := StartRelays(2, db, relay.Options{Config: AllPublic})
			ResumePoint(db, relays[0])
			time.Sleep(time.Second) // since is in whole seconds.
			network := StartProxy(relays[0].Addr)
			chat := subscribeThrough(network.Addr)

			network.Refuse()
			network.Cut()
			Insert(db.Pool, "chat", "1")
			network.SetTargets(relays[1].Addr)
			Expect(network.Restore()).To(Succeed())
			Eventually(chat.Messages).Should(Equal([]string{"1"}))
			Insert(db.Pool, "chat", "2")
			Eventually(chat.Messages).Should(Equal([]string{"1", "2"}))
		})

		It("does not let pings move its since past messages that a cut-off relay never sent", func() {
			link := StartProxy(db.Addr)
			cutOff := StartRelay(db, relay.Options{Config: AllPublic, DatabaseURL: db.At(link.Addr).URL()})
			healthy := StartRelay(db, relay.Options{Config: AllPublic})
			network := StartProxy(cutOff.Addr)
			chat := subscribeThrough(network.Addr)
			witness := SubscribeCable(cutOff.URL, wire.Options{})

			link.BlackHole()
			Insert(db.Pool, "chat", "1")
			Eventually(witness.Pings).Should(BeNumerically(">=", witness.Pings()+3))
			Expect(chat.Messages()).To(BeEmpty())

			network.SetTargets(healthy.Addr)
			network.Cut()
			Eventually(chat.Messages).Should(Equal([]string{"1"}))
		})
	})
})
