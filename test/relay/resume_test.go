package relay_test

import (
	"fmt"
	"net/url"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/test/support/ledger"
	"github.com/tidewire/tidewire/test/support/npm"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

var (
	resumeChat     = wire.Public("chat")
	resumeExtended = wire.Options{Extended: true}
)

// resumeWith subscribes with history, and returns the connection past its confirmation.
func resumeWith(r *relay.Relay, history any) *wire.Cable {
	GinkgoHelper()
	cable := subscribeCable(r.URL, resumeExtended)
	Expect(cable.Send(map[string]any{"command": "subscribe", "identifier": resumeChat, "history": history})).To(Succeed())
	Expect(next(cable.Frames)).To(HaveField("Type", "confirm_subscription"))
	return cable
}

func resumeAfter(position wire.Position) wire.History {
	return wire.History{Streams: map[string]wire.Position{"chat": position}}
}

// resumeReads takes frames, each as its message or else its type.
func resumeReads(cable *wire.Cable, count int) (frames []string) {
	GinkgoHelper()
	for range count {
		frame := next(cable.Frames)
		frames = append(frames, frame.Type+string(frame.Message))
	}
	return frames
}

// resumePoint publishes a message and returns its position, as a client would have it.
func resumePoint(db *database, r *relay.Relay) wire.Position {
	GinkgoHelper()
	cable := subscribeCable(r.URL, resumeExtended, resumeChat)
	defer cable.Close()
	insert(db.Pool, "chat", `"seen"`)
	frame := next(cable.Frames)
	Expect(frame.StreamID).To(Equal("chat"))
	return frame.Position
}

var _ = Describe("Resuming Action Cable's extended protocol", func() {
	var db *database
	BeforeEach(func() { db = newDatabase() })

	It("replays what was missed on any relay, in the order of commits, and then goes live", func() {
		relays := startRelays(2, db, relay.Options{Config: allPublic})
		late := db.begin()
		insert(late, "chat", `"late"`)
		position := resumePoint(db, relays[0])
		insert(db.Pool, "chat", "1")
		insert(db.Pool, "other", "0")
		insert(db.Pool, "chat", "not JSON")
		subscribeCable(relays[0].URL, wire.Options{}, resumeChat) // Waits for those to be appended.
		Expect(late.Commit(soon())).To(Succeed())

		cable := resumeWith(relays[1], resumeAfter(position))
		Expect(resumeReads(cable, 3)).To(Equal([]string{"1", `"late"`, "confirm_history"}))
		insert(db.Pool, "chat", "2")
		Expect(resumeReads(cable, 1)).To(Equal([]string{"2"}))
		Consistently(cable.Frames).ShouldNot(Receive())
	})

	It("sends pongs for pings behind a backlog, since a cut would lose what they claim was sent", func() {
		r := startRelay(db, relay.Options{Config: allPublic})
		witness := subscribeCable(r.URL, wire.Options{})
		slow := Must(wire.DialSocket(soon(), r.URL, resumeExtended))
		DeferCleanup(slow.Close)
		Expect(slow.Send(wire.Command{Command: "subscribe", Identifier: resumeChat, History: &wire.History{Since: time.Now().Unix() + 1}})).To(Succeed())
		Eventually(slow.Next).Should(ContainSubstring("confirm_history"))

		insert(db.Pool, "chat", ledger.Payload(1, 1<<20))
		Eventually(r.Status).Should(HaveField("BacklogBytes", BeNumerically(">", 0)))
		Eventually(witness.Pings).Should(BeNumerically(">=", witness.Pings()+2))
		Eventually(slow.Next).Should(ContainSubstring(`"type":"pong"`))
		By("pinging again once it has caught up")
		Eventually(slow.Next).Should(ContainSubstring(`"type":"ping"`))
	})

	It("closes the gap between rendering a page and subscribing, by since", func() {
		r := startRelay(db, relay.Options{Config: allPublic})
		resumePoint(db, r)
		rendered := time.Now().Unix() + 1
		time.Sleep(time.Until(time.Unix(rendered, 0)))
		insert(db.Pool, "chat", "1")

		cable := resumeWith(r, wire.History{Since: rendered})
		Expect(resumeReads(cable, 2)).To(Equal([]string{"1", "confirm_history"}))
	})

	It("gives a returning client what came in the second that it first connected, though a ping has moved its since on", func() {
		r := startRelay(db, relay.Options{Config: allPublic})
		connected := time.Now().Unix() + 1
		time.Sleep(time.Until(time.Unix(connected, 0)))
		sid := next(dialCable(r.URL, resumeExtended).Frames).SID
		resumePoint(db, r)

		cable := subscribeCable(r.URL, wire.Options{Extended: true, Query: url.Values{"sid": {sid}}})
		Expect(cable.Send(wire.Command{Command: "subscribe", Identifier: resumeChat, History: &wire.History{Since: connected + 1}})).To(Succeed())
		Expect(resumeReads(cable, 2)).To(Equal([]string{"confirm_subscription", `"seen"`}))
	})

	It("prefers a position to since, also when since is false", func() {
		r := startRelay(db, relay.Options{Config: allPublic})
		position := resumePoint(db, r)
		insert(db.Pool, "chat", "1")
		for _, since := range []any{time.Now().Unix() - 60, false} {
			cable := resumeWith(r, map[string]any{"since": since, "streams": resumeAfter(position).Streams})
			Expect(resumeReads(cable, 2)).To(Equal([]string{"1", "confirm_history"}))
		}
	})

	It("answers the history command from where it says", func() {
		r := startRelay(db, relay.Options{Config: allPublic})
		position := resumePoint(db, r)
		insert(db.Pool, "chat", "1")
		cable := subscribeCable(r.URL, resumeExtended, resumeChat)
		Expect(cable.Send(wire.Command{Command: "history", Identifier: resumeChat, History: new(resumeAfter(position))})).To(Succeed())
		Expect(resumeReads(cable, 2)).To(Equal([]string{"1", "confirm_history"}))
		insert(db.Pool, "chat", "2")
		Expect(resumeReads(cable, 1)).To(Equal([]string{"2"}))
	})

	It("authorizes afresh, whatever sid and position a client brings", func() {
		open := startRelay(db, relay.Options{Config: allPublic})
		first := dialCable(open.URL, resumeExtended)
		sid := next(first.Frames).SID
		position := resumePoint(db, open)
		insert(db.Pool, "chat", `"private"`)

		closed := startRelay(db, relay.Options{})
		cable := dialCable(closed.URL, wire.Options{Extended: true, Query: url.Values{"sid": {sid}}})
		Expect(next(cable.Frames).Raw).NotTo(ContainSubstring("restored"))
		for _, command := range []string{"history", "subscribe"} {
			Expect(cable.Send(wire.Command{Command: command, Identifier: resumeChat, History: new(resumeAfter(position))})).To(Succeed())
		}
		Expect(resumeReads(cable, 1)).To(Equal([]string{"reject_subscription"}))
		Consistently(cable.Frames).ShouldNot(Receive())
	})

	Describe("when the history cannot be given", func() {
		toldAndStillLive := func(r *relay.Relay, history any) {
			GinkgoHelper()
			cable := resumeWith(r, history)
			Expect(resumeReads(cable, 1)).To(Equal([]string{"reject_history"}), "for %v", history)
			insert(db.Pool, "chat", `"live"`)
			Expect(resumeReads(cable, 1)).To(Equal([]string{`"live"`}))
		}

		It("says so for a cursor that the log never gave", func() {
			r := startRelay(db, relay.Options{Config: allPublic})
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
			r := startRelay(db, relay.Options{Config: "auth: {publicChannels: [chat], historyWindow: 1h}"})
			resumePoint(db, r)
			cable := resumeWith(r, wire.History{Since: 1})
			Expect(resumeReads(cable, 2)).To(Equal([]string{"reject_history", `"seen"`}))
			insert(db.Pool, "chat", `"live"`)
			Expect(resumeReads(cable, 1)).To(Equal([]string{`"live"`}))
			Expect(r.Metric("tidewire_resumes_total", `outcome="not_in_log"`)).To(BeEquivalentTo(1))
		})

		It("says so past retention, but not to a client that had everything", func() {
			r := startRelay(db, relay.Options{Config: allPublic + "tuning: {retention: 1s}"})
			before := time.Now().Unix()
			behind, current := resumePoint(db, r), resumePoint(db, r)
			Eventually(func() int { return scalar[int](db.Pool, "select count(*) from solid_cable_messages") }).Should(BeZero())

			Expect(resumeReads(resumeWith(r, resumeAfter(current)), 1)).To(Equal([]string{"confirm_history"}))
			toldAndStillLive(r, resumeAfter(behind))
			toldAndStillLive(r, wire.History{Since: before})
		})

		It("says so, before sending any, past limits.replayMessages", func() {
			r := startRelay(db, relay.Options{Config: allPublic + "limits: {replayMessages: 3}"})
			tooFar, within := resumePoint(db, r), resumePoint(db, r)
			for n := range 3 {
				insert(db.Pool, "chat", fmt.Sprint(n))
			}
			Expect(resumeReads(resumeWith(r, resumeAfter(within)), 4)).To(Equal([]string{"0", "1", "2", "confirm_history"}))
			toldAndStillLive(r, resumeAfter(tooFar))
		})

		It("says so when someone else has deleted a row", func() {
			r := startRelay(db, relay.Options{Config: allPublic})
			position := resumePoint(db, r)
			id := insert(db.Pool, "chat", "1")
			subscribeCable(r.URL, wire.Options{}, wire.Public("other")) // Waits for it to be appended.
			db.exec("delete from solid_cable_messages where id = $1", id)
			toldAndStillLive(r, resumeAfter(position))
		})

		It("says so to a returning client whose clock is far ahead, on a stream that has brought it nothing", func() {
			r := startRelay(db, relay.Options{Config: allPublic})
			cable := subscribeCable(r.URL, wire.Options{Extended: true, Query: url.Values{"sid": {""}}})
			ahead := &wire.History{Since: time.Now().Add(time.Hour).Unix()}
			Expect(cable.Send(wire.Command{Command: "subscribe", Identifier: resumeChat, History: ahead})).To(Succeed())
			Expect(resumeReads(cable, 2)).To(Equal([]string{"confirm_subscription", "reject_history"}))
		})
	})

	Describe("with the real client, on a stream that has brought it nothing yet", func() {
		subscribeThrough := func(address string) *npm.Subscription {
			GinkgoHelper()
			options := npm.Options{Kind: npm.AnyCableExtended, URL: "http://" + address, RetryDelay: 200 * time.Millisecond}
			chat := Must(Must(StartNode().Open(soon(), options)).Subscribe(soon(), resumeChat))
			Eventually(chat.EventNames).Should(ContainElement("history_received"))
			return chat
		}

		It("gives it what it missed, and nothing from before it came", func() {
			relays := startRelays(2, db, relay.Options{Config: allPublic})
			resumePoint(db, relays[0])
			time.Sleep(time.Second) // since is in whole seconds.
			network := startProxy(relays[0].Addr)
			chat := subscribeThrough(network.Addr)

			network.Refuse()
			network.Cut()
			insert(db.Pool, "chat", "1")
			network.SetTargets(relays[1].Addr)
			Expect(network.Restore()).To(Succeed())
			Eventually(chat.Messages).Should(Equal([]string{"1"}))
			insert(db.Pool, "chat", "2")
			Eventually(chat.Messages).Should(Equal([]string{"1", "2"}))
		})

		It("does not let pings move its since past messages that a cut-off relay never sent", func() {
			link := startProxy(db.Addr)
			cutOff := startRelay(db, relay.Options{Config: allPublic, DatabaseURL: db.At(link.Addr).URL()})
			healthy := startRelay(db, relay.Options{Config: allPublic})
			network := startProxy(cutOff.Addr)
			chat := subscribeThrough(network.Addr)
			witness := subscribeCable(cutOff.URL, wire.Options{})

			link.BlackHole()
			insert(db.Pool, "chat", "1")
			Eventually(witness.Pings).Should(BeNumerically(">=", witness.Pings()+3))
			Expect(chat.Messages()).To(BeEmpty())

			network.SetTargets(healthy.Addr)
			network.Cut()
			Eventually(chat.Messages).Should(Equal([]string{"1"}))
		})
	})
})
