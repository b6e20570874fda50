package delivery_test

import (
	"fmt"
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

// resumeWith subscribes with history, and returns the connection past its confirmation.
func resumeWith(r *relay.Relay, history any) *wire.Cable {
	GinkgoHelper()
	cable := SubscribeCable(r.URL, extended)
	Expect(cable.Send(map[string]any{"command": "subscribe", "identifier": chat, "history": history})).To(Succeed())
	Expect(Next(cable.Frames)).To(HaveField("Type", "confirm_subscription"))
	return cable
}

func resumeAfter(position wire.Position) wire.History {
	return wire.History{Streams: map[string]wire.Position{"chat": position}}
}

// readFrames takes frames, each as its message or else its type.
func readFrames(cable *wire.Cable, count int) (frames []string) {
	GinkgoHelper()
	for range count {
		frame := Next(cable.Frames)
		frames = append(frames, frame.Type+string(frame.Message))
	}
	return frames
}

// resumePoint publishes a message and returns its position, as a client would have it.
func resumePoint(db *Database, r *relay.Relay) wire.Position {
	GinkgoHelper()
	cable := SubscribeCable(r.URL, extended, chat)
	defer cable.Close()
	Insert(db.Pool, "chat", `"seen"`)
	frame := Next(cable.Frames)
	Expect(frame.StreamID).To(Equal("chat"))
	return frame.Position
}

var _ = Describe("Resuming Action Cable's extended protocol", func() {
	var db *Database
	BeforeEach(func() { db = NewDatabase() })

	It("replays what was missed on any relay, in the order of commits, and then goes live", func() {
		relays := StartRelays(2, db, relay.Options{Config: AllPublic})
		late := db.Begin()
		Insert(late, "chat", `"late"`)
		position := resumePoint(db, relays[0])
		Insert(db.Pool, "chat", "1")
		Insert(db.Pool, "other", "0")
		Insert(db.Pool, "chat", "not JSON")
		SubscribeCable(relays[0].URL, wire.Options{}, chat) // Waits for those to be appended.
		Expect(late.Commit(Soon())).To(Succeed())

		cable := resumeWith(relays[1], resumeAfter(position))
		Expect(readFrames(cable, 3)).To(Equal([]string{"1", `"late"`, "confirm_history"}))
		Insert(db.Pool, "chat", "2")
		Expect(readFrames(cable, 1)).To(Equal([]string{"2"}))
		Consistently(cable.Frames).ShouldNot(Receive())
	})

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

	It("closes the gap between rendering a page and subscribing, by since", func() {
		r := StartRelay(db, relay.Options{Config: AllPublic})
		resumePoint(db, r)
		rendered := time.Now().Unix() + 1
		time.Sleep(time.Until(time.Unix(rendered, 0)))
		Insert(db.Pool, "chat", "1")

		cable := resumeWith(r, wire.History{Since: rendered})
		Expect(readFrames(cable, 2)).To(Equal([]string{"1", "confirm_history"}))
	})

	It("gives a returning client what came in the second that it first connected, though a ping has moved its since on", func() {
		r := StartRelay(db, relay.Options{Config: AllPublic})
		connected := time.Now().Unix() + 1
		time.Sleep(time.Until(time.Unix(connected, 0)))
		sid := Next(DialCable(r.URL, extended).Frames).SID
		resumePoint(db, r)

		cable := SubscribeCable(r.URL, wire.Options{Extended: true, Query: url.Values{"sid": {sid}}})
		Expect(cable.Send(wire.Command{Command: "subscribe", Identifier: chat, History: &wire.History{Since: connected + 1}})).To(Succeed())
		Expect(readFrames(cable, 2)).To(Equal([]string{"confirm_subscription", `"seen"`}))
	})

	It("prefers a position to since, also when since is false", func() {
		r := StartRelay(db, relay.Options{Config: AllPublic})
		position := resumePoint(db, r)
		Insert(db.Pool, "chat", "1")
		for _, since := range []any{time.Now().Unix() - 60, false} {
			cable := resumeWith(r, map[string]any{"since": since, "streams": resumeAfter(position).Streams})
			Expect(readFrames(cable, 2)).To(Equal([]string{"1", "confirm_history"}))
		}
	})

	It("answers the history command from where it says", func() {
		r := StartRelay(db, relay.Options{Config: AllPublic})
		position := resumePoint(db, r)
		Insert(db.Pool, "chat", "1")
		cable := SubscribeCable(r.URL, extended, chat)
		Expect(cable.Send(wire.Command{Command: "history", Identifier: chat, History: new(resumeAfter(position))})).To(Succeed())
		Expect(readFrames(cable, 2)).To(Equal([]string{"1", "confirm_history"}))
		Insert(db.Pool, "chat", "2")
		Expect(readFrames(cable, 1)).To(Equal([]string{"2"}))
	})

	It("authorizes afresh, whatever sid and position a client brings", func() {
		open := StartRelay(db, relay.Options{Config: AllPublic})
		first := DialCable(open.URL, extended)
		sid := Next(first.Frames).SID
		position := resumePoint(db, open)
		Insert(db.Pool, "chat", `"private"`)

		closed := StartRelay(db, relay.Options{})
		cable := DialCable(closed.URL, wire.Options{Extended: true, Query: url.Values{"sid": {sid}}})
		Expect(Next(cable.Frames).Raw).NotTo(ContainSubstring("restored"))
		for _, command := range []string{"history", "subscribe"} {
			Expect(cable.Send(wire.Command{Command: command, Identifier: chat, History: new(resumeAfter(position))})).To(Succeed())
		}
		Expect(readFrames(cable, 1)).To(Equal([]string{"reject_subscription"}))
		Consistently(cable.Frames).ShouldNot(Receive())
	})

	Describe("when the history cannot be given", func() {
		toldAndStillLive := func(r *relay.Relay, history any) {
			GinkgoHelper()
			cable := resumeWith(r, history)
			Expect(readFrames(cable, 1)).To(Equal([]string{"reject_history"}), "for %v", history)
			Insert(db.Pool, "chat", `"live"`)
			Expect(readFrames(cable, 1)).To(Equal([]string{`"live"`}))
		}

		It("says so for a cursor that the log never gave", func() {
			r := StartRelay(db, relay.Options{Config: AllPublic})
			good := resumePoint(db, r)
			for _, bad := range []any{
				resumeAfter(wire.Position{Epoch: "other", Offset: good.Offset}),
				resumeAfter(wire.Position{Epoch: good.Epoch, Offset: good.Offset + 1000}),
				resumeAfter(wire.Position{Epoch: good.Epoch, Offset: 1<<64 - 1}),
				resumeAfter(wire.Position{}),
				map[string]any{"streams": "all"},
			} {
				toldAndStillLive(r, bad)
			}
			Expect(r.Metric("tidewire_resumes_total", `outcome="not_in_log"`)).To(BeEquivalentTo(5))
		})

		It("says so for a time before the log began, and then gives what auth.historyWindow allows", func() {
			r := StartRelay(db, relay.Options{Config: "auth: {publicChannels: [chat], historyWindow: 1h}"})
			resumePoint(db, r)
			cable := resumeWith(r, wire.History{Since: 1})
			Expect(readFrames(cable, 2)).To(Equal([]string{"reject_history", `"seen"`}))
			Insert(db.Pool, "chat", `"live"`)
			Expect(readFrames(cable, 1)).To(Equal([]string{`"live"`}))
			Expect(r.Metric("tidewire_resumes_total", `outcome="not_in_log"`)).To(BeEquivalentTo(1))
		})

		It("says so past retention, but not to a client that had everything", func() {
			r := StartRelay(db, relay.Options{Config: AllPublic + "tuning: {retention: 1s}"})
			before := time.Now().Unix()
			behind, current := resumePoint(db, r), resumePoint(db, r)
			Eventually(func() int { return Scalar[int](db.Pool, "select count(*) from solid_cable_messages") }).Should(BeZero())

			Expect(readFrames(resumeWith(r, resumeAfter(current)), 1)).To(Equal([]string{"confirm_history"}))
			toldAndStillLive(r, resumeAfter(behind))
			toldAndStillLive(r, wire.History{Since: before})
		})

		It("says so, before sending any, past limits.replayMessages", func() {
			r := StartRelay(db, relay.Options{Config: AllPublic + "limits: {replayMessages: 3}"})
			tooFar, within := resumePoint(db, r), resumePoint(db, r)
			for n := range 3 {
				Insert(db.Pool, "chat", fmt.Sprint(n))
			}
			Expect(readFrames(resumeWith(r, resumeAfter(within)), 4)).To(Equal([]string{"0", "1", "2", "confirm_history"}))
			toldAndStillLive(r, resumeAfter(tooFar))
		})

		It("says so when someone else has deleted a row", func() {
			r := StartRelay(db, relay.Options{Config: AllPublic})
			position := resumePoint(db, r)
			id := Insert(db.Pool, "chat", "1")
			SubscribeCable(r.URL, wire.Options{}, wire.Public("other")) // Waits for it to be appended.
			db.MustExec("delete from solid_cable_messages where id = $1", id)
			toldAndStillLive(r, resumeAfter(position))
		})

		It("says so to a returning client whose clock is far ahead, on a stream that has brought it nothing", func() {
			r := StartRelay(db, relay.Options{Config: AllPublic})
			cable := SubscribeCable(r.URL, wire.Options{Extended: true, Query: url.Values{"sid": {""}}})
			ahead := &wire.History{Since: time.Now().Add(time.Hour).Unix()}
			Expect(cable.Send(wire.Command{Command: "subscribe", Identifier: chat, History: ahead})).To(Succeed())
			Expect(readFrames(cable, 2)).To(Equal([]string{"confirm_subscription", "reject_history"}))
		})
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
			resumePoint(db, relays[0])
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
