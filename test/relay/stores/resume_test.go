package stores_test

import (
	"fmt"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/test/support/ledger"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	"github.com/tidewire/tidewire/test/support/wire"
)

var _ = onEachBackend("Resuming", func(db *database) {
	It("replays what was missed on any relay, in the order of commits, and then goes live", func() {
		relays := db.startRelays(2, relay.Options{Config: AllPublic})
		commit := db.hold("chat", `"late"`)
		position := ResumePoint(db, relays[0])
		db.Broadcast("chat", "1")
		db.Broadcast("other", "0")
		db.Broadcast("chat", "not JSON")
		SubscribeCable(relays[0].URL, wire.Options{}, chat) // Waits for those to be appended.
		commit()

		cable := ResumeWith(relays[1], ResumeAfter(position))
		Expect(ReadFrames(cable, 3)).To(Equal([]string{"1", `"late"`, "confirm_history"}))
		db.Broadcast("chat", "2")
		Expect(ReadFrames(cable, 1)).To(Equal([]string{"2"}))
		Consistently(cable.Frames).ShouldNot(Receive())
	})

	It("closes the gap between rendering a page and subscribing, by since", func() {
		r := db.startRelay(relay.Options{Config: AllPublic})
		ResumePoint(db, r)
		rendered := time.Now().Unix() + 1
		time.Sleep(time.Until(time.Unix(rendered, 0)))
		db.Broadcast("chat", "1")

		cable := ResumeWith(r, wire.History{Since: rendered})
		Expect(ReadFrames(cable, 2)).To(Equal([]string{"1", "confirm_history"}))
	})

	It("replays more than a page, by count and by size, and skips a payload that is too large", func() {
		r := db.startRelay(relay.Options{Config: AllPublic + "limits: {payloadBytes: 400000}"})
		position := ResumePoint(db, r)
		const small, all = 1500, 1505
		db.Broadcast("chat", numbered(1, small, 0)...)
		db.Broadcast("chat", ledger.Payload(0, 400_001))
		db.Broadcast("chat", numbered(small+1, all, 400_000)...)

		cable := ResumeWith(r, ResumeAfter(position))
		var book ledger.Ledger
		for frame := Next(cable.Frames); frame.Type != "confirm_history"; frame = Next(cable.Frames) {
			book.RecordPayload(frame.Message)
		}
		Expect(book.Tally(all)).To(BeZero())
	})

	Describe("when the history cannot be given", func() {
		toldAndStillLive := func(r *relay.Relay, history any) {
			GinkgoHelper()
			cable := ResumeWith(r, history)
			Expect(ReadFrames(cable, 1)).To(Equal([]string{"reject_history"}), "for %v", history)
			db.Broadcast("chat", `"live"`)
			Expect(ReadFrames(cable, 1)).To(Equal([]string{`"live"`}))
		}

		It("says so for a cursor that the log never gave", func() {
			r := db.startRelay(relay.Options{Config: AllPublic})
			good := ResumePoint(db, r)
			for _, bad := range []any{
				ResumeAfter(wire.Position{Epoch: "other", Offset: good.Offset}),
				ResumeAfter(wire.Position{Epoch: good.Epoch, Offset: good.Offset + 1000}),
				ResumeAfter(wire.Position{Epoch: good.Epoch, Offset: 1<<64 - 1}),
				ResumeAfter(wire.Position{}),
				map[string]any{"streams": "all"},
			} {
				toldAndStillLive(r, bad)
			}
			Expect(r.Metric("tidewire_resumes_total", `outcome="not_in_log"`)).To(BeEquivalentTo(5))
		})

		It("says so for a time before the log began, and then gives what auth.historyWindow allows", func() {
			r := db.startRelay(relay.Options{Config: "auth: {publicChannels: [chat], historyWindow: 1h}"})
			ResumePoint(db, r)
			cable := ResumeWith(r, wire.History{Since: 1})
			Expect(ReadFrames(cable, 2)).To(Equal([]string{"reject_history", `"seen"`}))
			db.Broadcast("chat", `"live"`)
			Expect(ReadFrames(cable, 1)).To(Equal([]string{`"live"`}))
			Expect(r.Metric("tidewire_resumes_total", `outcome="not_in_log"`)).To(BeEquivalentTo(1))
		})

		It("says so past retention, but not to a client that had everything", func() {
			r := db.startRelay(relay.Options{Config: AllPublic + "tuning: {retention: 1s}"})
			before := time.Now().Unix()
			behind, current := ResumePoint(db, r), ResumePoint(db, r)
			Eventually(db.messages).Should(BeZero())

			Expect(ReadFrames(ResumeWith(r, ResumeAfter(current)), 1)).To(Equal([]string{"confirm_history"}))
			toldAndStillLive(r, ResumeAfter(behind))
			toldAndStillLive(r, wire.History{Since: before})
		})

		It("says so, before sending any, past limits.replayMessages", func() {
			r := db.startRelay(relay.Options{Config: AllPublic + "limits: {replayMessages: 3}"})
			tooFar, within := ResumePoint(db, r), ResumePoint(db, r)
			for n := range 3 {
				db.Broadcast("chat", fmt.Sprint(n))
			}
			Expect(ReadFrames(ResumeWith(r, ResumeAfter(within)), 4)).To(Equal([]string{"0", "1", "2", "confirm_history"}))
			toldAndStillLive(r, ResumeAfter(tooFar))
		})

		It("says so when someone else has deleted the rows", func() {
			r := db.startRelay(relay.Options{Config: AllPublic})
			position := ResumePoint(db, r)
			db.Broadcast("chat", "1")
			SubscribeCable(r.URL, wire.Options{}, wire.Public("other")) // Waits for it to be appended.
			db.mustExec("delete from solid_cable_messages")
			toldAndStillLive(r, ResumeAfter(position))
		})
	})
})
