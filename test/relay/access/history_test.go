package access_test

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"strconv"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	"github.com/tidewire/tidewire/test/support/wire"
)

var _ = Describe("Access to history", func() {
	const (
		told, untold = "reject_history", "confirm_history"
		old, recent  = `"old"`, `"recent"`
		live         = `"live"`
	)
	var (
		db *Database
		// r has given out no cursor, so it can check one only by what the database holds.
		r *relay.Relay
		// cursors and ids are by channel, and date from before every other message.
		cursors map[string]wire.Position
		ids     map[string]string
	)
	age := func(by string) { db.MustExec("update tidewire.log set appended_at = appended_at - $1::interval", by) }
	longAgo := func() *wire.History { return &wire.History{Since: time.Now().Add(-2 * time.Hour).Unix()} }
	from := func(channel string, cursor wire.Position) *wire.History {
		return &wire.History{Streams: map[string]wire.Position{channel: cursor}}
	}

	// The channel "busy" has a message from an hour ago and one from just now, "fresh" only the latter, and "quiet" neither.
	start := func(auth string) {
		db = NewDatabase()
		relays := StartRelays(2, db, relay.Options{Config: "auth: {publicChannels: ['*'], " + auth + "}"})
		r, cursors, ids = relays[1], map[string]wire.Position{}, map[string]string{}
		for _, channel := range []string{"busy", "fresh", "quiet"} {
			cable := SubscribeCable(relays[0].URL, wire.Options{Extended: true}, wire.Public(channel))
			stream := OpenStream(relays[0].URL, wire.Options{}, channel)
			Insert(db.Pool, channel, `"first"`)
			cursors[channel], ids[channel] = Next(cable.Frames).Position, Next(stream.Events).ID
			cable.Close()
			stream.Close()
		}
		Insert(db.Pool, "busy", old)
		catchUp(db, r)
		age("1 hour")
		Insert(db.Pool, "busy", recent)
		Insert(db.Pool, "fresh", recent)
		catchUp(db, r)
	}

	// answer returns the messages and verdicts that a request for history brings, in their order.
	// It ends at a live message, so a spec can ask about each channel once.
	answer := func(cable *wire.Cable, channel string) (got []string) {
		GinkgoHelper()
		for ended := false; ; {
			frame := Next(cable.Frames)
			if string(frame.Message) == live {
				return got
			}
			got = append(got, cmp.Or(frame.Type, string(frame.Message)))
			if !ended && frame.Type != "" {
				ended = true
				Insert(db.Pool, channel, live)
			}
		}
	}
	onSubscribe := func(channel string, history *wire.History) []string {
		GinkgoHelper()
		cable := SubscribeCable(r.URL, wire.Options{Extended: true})
		Expect(cable.Send(wire.Command{Command: "subscribe", Identifier: wire.Public(channel), History: history})).To(Succeed())
		Expect(Next(cable.Frames).Type).To(Equal("confirm_subscription"))
		return answer(cable, channel)
	}
	byCommand := func(channel string, history *wire.History) []string {
		GinkgoHelper()
		cable := SubscribeCable(r.URL, wire.Options{Extended: true}, wire.Public(channel))
		Expect(cable.Send(wire.Command{Command: "history", Identifier: wire.Public(channel), History: history})).To(Succeed())
		return answer(cable, channel)
	}

	for way, ask := range map[string]func(string, *wire.History) []string{"on subscribing": onSubscribe, "by the history command": byCommand} {
		Describe("asked for "+way, func() {
			It("reaches back by time only as far as the window, and says so only if that withheld something", func() {
				start("historyWindow: 10m")
				sinceOld := &wire.History{Since: time.Now().Add(-30 * time.Minute).Unix()}
				Expect(ask("busy", longAgo())).To(HaveExactElements(told, recent))
				Expect(ask("fresh", sinceOld)).To(HaveExactElements(recent, untold))
				Expect(ask("never used", longAgo())).To(HaveExactElements(untold))
			})

			It("reaches past the window with the channel's own cursor, on any relay", func() {
				start("historyWindow: 0s")
				Expect(ask("busy", from("busy", cursors["busy"]))).To(HaveExactElements(old, recent, untold))
			})

			It("gives nothing for another channel's cursor, and says so only if that withheld something", func() {
				start("historyWindow: 10m")
				Expect(ask("busy", from("busy", cursors["quiet"]))).To(HaveExactElements(told))
				Expect(ask("never used", from("never used", cursors["quiet"]))).To(HaveExactElements(untold))
			})
		})
	}

	It("has a window of 30 seconds by default", func() {
		start("")
		age("31 seconds")
		Insert(db.Pool, "fresh", `"now"`)
		catchUp(db, r)
		Expect(onSubscribe("fresh", longAgo())).To(HaveExactElements(told, `"now"`))
	})

	It("gives nothing by time with a window of 0", func() {
		start("historyWindow: 0")
		lately := &wire.History{Since: time.Now().Add(-time.Minute).Unix()}
		Expect(onSubscribe("fresh", lately)).To(HaveExactElements(told))
		Expect(onSubscribe("quiet", lately)).To(HaveExactElements(untold))
	})

	It("gives nothing for an earlier place under a later cursor's seal", func() {
		start("historyWindow: 10m")
		cable := SubscribeCable(r.URL, wire.Options{Extended: true}, wire.Public("busy"))
		Insert(db.Pool, "busy", `"since I joined"`)
		_, seal, sealed := strings.Cut(Next(cable.Frames).Epoch, "-")
		Expect(sealed).To(BeTrue())
		epoch, _, _ := strings.Cut(cursors["quiet"].Epoch, "-")
		Expect(onSubscribe("busy", from("busy", wire.Position{Epoch: epoch + "-" + seal, Offset: cursors["quiet"].Offset}))).To(HaveExactElements(told))
	})

	It("takes a cursor with no seal, as 0.1.0 gave, as far back as the window", func() {
		start("historyWindow: 10m")
		unsealed := cursors["quiet"]
		unsealed.Epoch, _, _ = strings.Cut(unsealed.Epoch, "-")
		Expect(onSubscribe("busy", from("busy", unsealed))).To(HaveExactElements(told, recent))
		Expect(onSubscribe("fresh", from("fresh", unsealed))).To(HaveExactElements(recent, untold))
	})

	Describe("by a Transmit event id", func() {
		const gap = "gap"
		BeforeEach(func() { start("historyWindow: 10m") })
		tag := func(channel string) string {
			sum := sha256.Sum256([]byte(channel))
			return base64.RawURLEncoding.EncodeToString(sum[:6])
		}
		swapped := func(own, wanted string) string {
			Expect(ids[own]).To(ContainSubstring(tag(own)))
			return strings.Replace(ids[own], tag(own), tag(wanted), 1)
		}
		resume := func(channel, id string) (got []string) {
			GinkgoHelper()
			stream := OpenStream(r.URL, wire.Options{LastEventID: id}, channel)
			Insert(db.Pool, channel, live)
			for {
				switch event := Next(stream.Events); {
				case event.Channel == TransmitGap:
					Expect(event.Payload).To(MatchJSON(fmt.Sprintf(`{"channel":%q,"reason":"history_lost"}`, channel)))
					got = append(got, gap)
				case string(event.Payload) == live:
					return got
				default:
					got = append(got, string(event.Payload))
				}
			}
		}

		It("reaches past the window on the id's own channel, on any relay", func() {
			Expect(resume("busy", ids["busy"])).To(HaveExactElements(old, recent))
		})

		It("gives nothing on a channel that was swapped in", func() {
			Expect(resume("busy", swapped("quiet", "busy"))).To(HaveExactElements(gap))
		})

		It("gives nothing for an earlier place under a later id's seal", func() {
			stream := OpenStream(r.URL, wire.Options{}, "busy")
			Insert(db.Pool, "busy", `"since I joined"`)
			earlier, _, _ := strings.Cut(ids["quiet"], "~")
			_, later, _ := strings.Cut(Next(stream.Events).ID, "~")
			Expect(resume("busy", earlier+"~"+later)).To(HaveExactElements(gap))
		})

		It("takes an id with no seals, as 0.1.0 gave, as far back as the window", func() {
			epoch, _, _ := strings.Cut(cursors["quiet"].Epoch, "-")
			unsealed := func(channel string) string {
				return fmt.Sprintf("%s.%d~%s;%s", epoch, cursors["quiet"].Offset, tag(channel), strconv.FormatInt(time.Now().Unix(), 36))
			}
			Expect(resume("busy", unsealed("busy"))).To(HaveExactElements(gap, recent))
			Expect(resume("fresh", unsealed("fresh"))).To(HaveExactElements(recent))
		})
	})
})
