package access_test

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/test/support/railsapp"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	"github.com/tidewire/tidewire/test/support/wire"
)

var _ = Describe("Access to presence", func() {
	const burst, perSecond = 200, 5
	var (
		db *Database
		r  *relay.Relay
	)
	hall := wire.Public("rooms/hall")
	BeforeEach(func() {
		db = NewDatabase()
		r = StartRelay(db, RailsOptions("auth: {publicChannels: ['*'], presenceChannels: ['rooms/*']}"))
	})
	enter := func(identifier string) *wire.Cable {
		return SubscribeCable(r.URL, wire.Options{Extended: true}, identifier)
	}
	// count returns how many of the frames are presence messages of one type.
	count := func(frames []wire.Frame, kind string) int {
		return len(slices.DeleteFunc(slices.Clone(frames), func(frame wire.Frame) bool { return DecodeObject(string(frame.Message))["type"] != kind }))
	}

	It("refuses joins and lists on a stream that is not listed, and neither stores nor shows them", func() {
		for _, identifier := range []string{wire.Public("news"), wire.Turbo(wire.Sign(StreamKey, "private"))} {
			viewer, joiner := enter(identifier), SubscribeCable(r.URL, wire.Options{Extended: true})
			for _, command := range []string{"subscribe", "join", "presence"} {
				Expect(joiner.Send(wire.Command{Command: command, Identifier: identifier, Presence: map[string]string{"id": "me"}})).To(Succeed())
			}
			Expect(count(heardSoFar(joiner), "error")).To(Equal(3))
			catchUp(db, r)
			Expect(heardSoFar(viewer)).To(BeEmpty())
		}
		Expect(Scalar[int](db.Pool, "select count(*) from tidewire.presence")).To(BeZero())
		Expect(CountControls(db)).To(BeZero())
	})

	DescribeTable("limits one connection, and no other",
		func(command string, infoBytes, cost, tries int) {
			viewer, greedy, began := enter(hall), enter(hall), time.Now()
			for i := range tries {
				member := map[string]any{"id": fmt.Sprint(i), "info": strings.Repeat("x", infoBytes)}
				Expect(greedy.Send(wire.Command{Command: command, Identifier: hall, Presence: member})).To(Succeed())
			}
			allowed := tries - count(heardSoFar(greedy), "error")
			Expect(allowed).To(And(BeNumerically(">=", burst/cost), BeNumerically("<", tries)))
			Expect(allowed * cost).To(BeNumerically("<=", burst+perSecond*time.Since(began).Seconds()))

			catchUp(db, r)
			Expect(count(heardSoFar(viewer), "join")).To(BeNumerically("<=", allowed))
			Expect(viewer.Send(wire.Command{Command: "join", Identifier: hall, Presence: map[string]string{"id": "viewer"}})).To(Succeed())
			Eventually(viewer.Frames).Should(Receive(HaveField("Raw", ContainSubstring(`"viewer"`))))
		},
		Entry("in its joins", "join", 0, 1, 1000),
		Entry("in its joins, by their size", "join", 4000, 16, 100),
		Entry("in its lists", "presence", 0, 1, 1000),
	)
})

var _ = Describe("Access to Transmit's unsubscribe", func() {
	signed := wire.Sign(StreamKey, "private")

	DescribeTable("writes nothing for a name that the settings cannot admit",
		func(options relay.Options, names ...string) {
			db := NewDatabase()
			r := StartRelay(db, options)
			for _, name := range names {
				Expect(wire.Post(Soon(), r.URL, "unsubscribe", name, wire.Options{UID: rand.Text()})).To(Equal(http.StatusNoContent), name)
			}
			Expect(CountControls(db)).To(BeZero())
		},
		Entry("with no keys and no rules", relay.Options{}, "chat", signed),
		Entry("outside the patterns", RailsOptions("auth: {publicChannels: [news/*]}"), "chat", wire.Sign("the-key-of-another-app", "private")),
		Entry("that is internal", relay.Options{Config: AllPublic}, "action_cable/7", TransmitGap),
		Entry("that is signed, where a login is required", RailsOptions("auth: {requireJWT: true}"), signed),
	)

	It("ends a subscription whose pattern or key has since been withdrawn", func() {
		db := NewDatabase()
		relays := StartRelays(2, db, relay.Options{
			Config: "auth: {publicChannels: [old, kept]}", Files: map[string]string{config.StreamKeyVar: StreamKey},
		})
		stream := OpenStream(relays[0].URL, wire.Options{}, "old", signed, "kept")
		const narrower = "auth: {publicChannels: [kept]}"
		for _, r := range relays {
			Expect(r.WriteSecret(config.StreamKeyVar, "the-key-that-came-next")).To(Succeed())
			Expect(r.WriteConfig(narrower)).To(Succeed())
		}
		other := relays[1]
		for _, name := range []string{"old", signed} {
			Eventually(func() (int, error) {
				return wire.Post(Soon(), other.URL, "subscribe", name, wire.Options{UID: rand.Text()})
			}).Should(Equal(http.StatusBadRequest))
			Expect(stream.Unsubscribe(Soon(), other.URL, name)).To(Equal(http.StatusNoContent))
		}
		for _, channel := range []string{"old", "private", "kept"} {
			Insert(db.Pool, channel, "1")
		}
		Expect(TakeEvents(stream, 1)).To(HaveExactElements("kept 1"))
	})
})

var _ = Describe("Access refusals in the log", func() {
	type refusal struct{ Msg, Cause, Name string }
	// logged gives the lines whose cause has all these words.
	logged := func(r *relay.Relay, words ...string) func() []refusal {
		return func() (found []refusal) {
			for line := range strings.Lines(r.Logs()) {
				var entry refusal
				if json.Unmarshal([]byte(line), &entry) == nil && entry.Msg == "refused a client" &&
					!slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(entry.Cause, word) }) {
					found = append(found, entry)
				}
			}
			return found
		}
	}
	foreign := wire.Options{Header: http.Header{"Origin": {"https://elsewhere.test"}}}
	forged := wire.Sign("the-key-of-another-app", "private")

	DescribeTable("name the cause, once however often it recurs, and no secret",
		func(refuse func(url string), name string, cause ...string) {
			r := StartRelay(NewDatabase(), RailsOptions("{}"))
			for range 30 {
				refuse(r.URL)
			}
			Eventually(logged(r, cause...)).ShouldNot(BeEmpty())
			Consistently(logged(r, cause...)).Should(HaveExactElements(HaveField("Name", name)))
			data, signature, _ := strings.Cut(forged, "--")
			// Every JWT starts with eyJ.
			for _, secret := range []string{data, signature, "eyJ", StreamKey, JWTKey} {
				Expect(r.Logs()).NotTo(ContainSubstring(secret))
			}
		},
		Entry("a wrong signature on Action Cable", func(url string) {
			Expect(Verdict(SubscribeCable(url, wire.Options{}), wire.Turbo(forged))).To(Equal("reject_subscription"))
		}, "", "signature", config.StreamKeyVar),
		Entry("a wrong signature on Transmit", func(url string) {
			Expect(wire.Post(Soon(), url, "subscribe", forged, wire.Options{UID: rand.Text()})).To(Equal(http.StatusBadRequest))
		}, "", "signature", config.StreamKeyVar),
		Entry("a foreign origin on Action Cable", func(url string) {
			Expect(wire.DialSocket(Soon(), url, foreign)).Error().To(MatchError(wire.StatusError(http.StatusForbidden)))
		}, "https://elsewhere.test", "auth.allowedOrigins"),
		Entry("a foreign origin on Transmit", func(url string) {
			Expect(wire.OpenStream(Soon(), url, foreign)).Error().To(MatchError(wire.StatusError(http.StatusForbidden)))
		}, "https://elsewhere.test", "auth.allowedOrigins"),
		Entry("a bad token", func(address string) {
			token := Token("the-key-of-another-app", "1", time.Hour)
			Expect(Next(DialCable(address, wire.Options{Query: url.Values{"jid": {token}}}).Frames)).To(BeFarewell("unauthorized", false))
		}, "", config.JWTKeyVar),
	)

	It("name each unlisted channel, at a bounded rate that hides no other cause", func() {
		r := StartRailsSite(1, "").Relays[0]
		cable, began := SubscribeCable(r.URL, AsUser("1")), time.Now()
		for i := range 500 {
			Expect(Verdict(cable, wire.Identifier(fmt.Sprintf("Inbox%dChannel", i), "signed_stream_name", forged))).To(Equal("reject_subscription"))
		}
		Expect(wire.DialSocket(Soon(), r.URL, foreign)).Error().To(HaveOccurred())
		Eventually(logged(r, "auth.allowedOrigins")).Should(HaveLen(1))

		lines := logged(r, "rails.rpcChannels")()
		Expect(len(lines)).To(And(BeNumerically(">=", 20), BeNumerically("<=", 20+time.Since(began).Seconds())))
		Expect(lines[0].Name).To(Equal("Inbox0Channel"))
		Expect(r.Logs()).NotTo(Or(ContainSubstring(forged), ContainSubstring(railsapp.Key)))
	})
})
