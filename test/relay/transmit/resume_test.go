package transmit_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/test/support/npm"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

var _ = Describe("Transmit's resume", func() {
	const key = "the-stream-key-of-the-app"
	var (
		db     *Database
		app    *TransmitApp
		denied atomic.Value
		a, b   *relay.Relay
	)
	// cutAfter gives a new client one message on the first channel, and returns what it would come back with.
	cutAfter := func(channels ...string) wire.Options {
		stream := OpenStream(a.URL, wire.Options{}, channels...)
		defer stream.Close()
		insertNumbers(db, channels[0], 0, 0)
		return wire.Options{UID: stream.UID, LastEventID: Next(stream.Events).ID}
	}
	subscribe := func(stream *wire.Stream, channel string) {
		GinkgoHelper()
		Expect(stream.Subscribe(Soon(), a.URL, channel)).To(Equal(http.StatusNoContent))
	}
	gapIn := func(channel, reason string) string {
		return fmt.Sprintf(`%s {"channel":%s,"reason":%q}`, TransmitGap, channel, reason)
	}

	BeforeEach(func() {
		db = NewDatabase()
		denied.Store("")
		app = StartTransmitApp(func(call TransmitCall) int { return map[bool]int{true: 403, false: 200}[call.Channel == denied.Load()] })
		relays := StartRelays(2, db, relay.Options{Config: app.Config(), Env: map[string]string{config.StreamKeyVar: key}})
		a, b = relays[0], relays[1]
	})

	It("gives the real client every message once and in order, wherever its streams are cut", func() {
		const rounds, each = 12, 15
		node := StartNode()
		concurrently(3, func(i int) {
			var mu sync.Mutex
			random := rand.New(rand.NewPCG(uint64(GinkgoRandomSeed()), uint64(i)))
			below := func(n int) int {
				mu.Lock()
				defer mu.Unlock()
				return random.IntN(n)
			}
			// The POSTs come late and in any order, so many cuts fall before or between them.
			posts := (&gate{Route: func(*http.Request) string {
				time.Sleep(time.Duration(below(40)) * time.Millisecond)
				return []string{a.URL, b.URL}[below(2)]
			}}).start()
			var cutting atomic.Bool
			gate := (&gate{Route: posts.Route, Allowance: func() int {
				return map[bool]int{true: 1 + below(1<<(7+below(8)))}[cutting.Load()]
			}}).start()
			client := newClient(node, npm.Options{URL: gate.URL(), PostURL: posts.URL()})

			type follower struct {
				*npm.Subscription
				channel string
				first   int
			}
			var followers []follower
			channels := []string{fmt.Sprint("news/", i), fmt.Sprint("news/", i, "/more"), fmt.Sprint("private/", i)}
			names := []string{channels[0], channels[1], wire.Sign(key, channels[0]), channels[2]}
			for round := range rounds {
				// Channels join one by one, the first of them under a second name too.
				if n := round / 2; round%2 == 0 && n < len(names) {
					channel := []string{channels[0], channels[1], channels[0], channels[2]}[n]
					followers = append(followers, follower{Must(client.Subscribe(Soon(), names[n])), channel, round*each + 1})
				}
				db.MustExec(`select tidewire.publish(channel, to_json(n)) from (
					select n, channel from generate_series($2::int + 1, $2::int + $3::int) n, unnest($1::text[]) channel order by n) ordered`,
					channels, round*each, each)
				if round == 0 {
					Must(followers[0].Next(Soon()))
					cutting.Store(true)
					gate.Cut()
				}
				time.Sleep(time.Duration(below(150)) * time.Millisecond)
			}
			for _, f := range followers {
				Eventually(func() int { return len(f.Messages()) }).Should(BeNumerically(">", rounds*each-f.first), f.channel)
			}
			cutting.Store(false)
			for _, f := range followers {
				insertNumbers(db, f.channel, 0, 0)
				Eventually(f.Messages).Should(ContainElement("0"))
				Expect(f.Messages()[:rounds*each-f.first+2]).To(Equal(append(numbers(f.first, rounds*each), "0")))
			}
			Expect(strings.Count(gate.Sent(), ":ok")).To(BeNumerically(">", 4))
			Expect(gate.Sent()).NotTo(ContainSubstring(TransmitGap))
		})
	})

	It("replays each channel when it is asked for, and keeps the others' places through more cuts", func() {
		back := cutAfter("one", "two", "three")
		for _, channel := range []string{"three", "two", "one"} {
			insertNumbers(db, channel, 1, 4)
		}
		stream := OpenStream(b.URL, back, "one")
		Expect(TakeEvents(stream, 4)).To(HaveExactElements("one 1", "one 2", "one 3", "one 4"))
		subscribe(stream, "two")
		Expect(TakeEvents(stream, 1)).To(ConsistOf("two 1"))
		back.LastEventID = Next(stream.Events).ID
		stream.Close()

		insertNumbers(db, "one", 5, 5)
		stream = OpenStream(a.URL, back, "two")
		Expect(TakeEvents(stream, 2)).To(HaveExactElements("two 3", "two 4"))
		subscribe(stream, "one")
		Expect(TakeEvents(stream, 1)).To(ConsistOf("one 5"))
		subscribe(stream, "three")
		Expect(TakeEvents(stream, 4)).To(HaveExactElements("three 1", "three 2", "three 3", "three 4"))
	})

	It("replays nothing of a channel that the client did not have, or had left", func() {
		back := cutAfter("kept", "left")
		Expect(wire.Post(Soon(), a.URL, "unsubscribe", "left", back)).To(Equal(http.StatusNoContent))
		for _, channel := range []string{"new", "left", "kept"} {
			insertNumbers(db, channel, 1, 1)
		}
		stream := OpenStream(b.URL, back, "new", "left", "kept")
		Expect(TakeEvents(stream, 1)).To(ConsistOf("kept 1"))
		insertNumbers(db, "new", 2, 2)
		insertNumbers(db, "left", 2, 2)
		Expect(TakeEvents(stream, 2)).To(HaveExactElements("new 2", "left 2"))
	})

	It("replays from a subscribe that was acknowledged but never reached an id", func() {
		back := cutAfter("old")
		insertNumbers(db, "late", 0, 0)
		Expect(wire.Post(Soon(), a.URL, "subscribe", "late", back)).To(Equal(http.StatusNoContent))
		insertNumbers(db, "late", 1, 2)
		Expect(TakeEvents(OpenStream(b.URL, back, "late"), 2)).To(HaveExactElements("late 1", "late 2"))
	})

	It("misses no change that commits while the stream is recalling the earlier ones", func() {
		back := cutAfter("old", "left")
		db.MustExec(`alter function tidewire.controls_for rename to at_once;
			create function tidewire.controls_for(bytea[], bigint[], integer)
			returns table (n bigint, kind text, body bytea, anchor bigint, anchor_epoch bigint) language plpgsql as $$
			begin
				return query select * from tidewire.at_once($1, $2, $3);
				perform pg_advisory_xact_lock(7);
			end $$`)
		delay := db.Begin()
		Must(delay.Exec(Soon(), `select pg_advisory_xact_lock(7)`))
		stream := OpenStream(b.URL, back)
		Eventually(func() int {
			return Scalar[int](db.Pool, `select count(*) from pg_stat_activity where datname = current_database() and query like '%controls_for(%' and wait_event = 'advisory'`)
		}).Should(Equal(1))
		subscribe(stream, "left")
		Expect(stream.Unsubscribe(Soon(), a.URL, "left")).To(Equal(http.StatusNoContent))
		subscribe(stream, "late")
		insertNumbers(db, "left", 1, 1)
		insertNumbers(db, "late", 1, 1)
		// A stream opens only once its relay has followed all that came before.
		OpenStream(b.URL, wire.Options{})
		Expect(stream.LastEventID()).To(Equal(back.LastEventID))

		Expect(delay.Rollback(Soon())).To(Succeed())
		insertNumbers(db, "left", 2, 2)
		insertNumbers(db, "late", 2, 2)
		Expect(TakeEvents(stream, 2)).To(HaveExactElements("late 1", "late 2"))
	})

	It("resumes between the two events of a channel that the stream has under two names", func() {
		names := []string{"news/1", wire.Sign(key, "news/1")}
		back := cutAfter(names...)
		stream := OpenStream(b.URL, back, names...)
		Expect(TakeEvents(stream, 1)).To(ConsistOf(HaveSuffix(" 0")))
		insertNumbers(db, "news/1", 1, 1)
		Expect(TakeEvents(stream, 2)).To(ConsistOf(names[0]+" 1", names[1]+" 1"))
	})

	DescribeTable("reports a gap for such a subscribe when it cannot be recalled", func(forget func(back *wire.Options)) {
		back := cutAfter("old")
		Expect(wire.Post(Soon(), a.URL, "subscribe", "late", back)).To(Equal(http.StatusNoContent))
		insertNumbers(db, "late", 1, 1)
		insertNumbers(db, "old", 1, 1)
		forget(&back)
		stream := OpenStream(b.URL, back, "old")
		Expect(TakeEvents(stream, 1)).To(ConsistOf("old 1"))
		subscribe(stream, "late")
		insertNumbers(db, "late", 2, 2)
		Expect(TakeEvents(stream, 2)).To(HaveExactElements(gapIn(`"late"`, "history_lost"), "late 2"))
	},
		Entry("because the client was away for longer than control entries last", func(back *wire.Options) {
			places, _, _ := strings.Cut(back.LastEventID, ";")
			back.LastEventID = places + ";" + strconv.FormatInt(time.Now().Add(-3*time.Minute).Unix(), 36)
			db.MustExec(`delete from tidewire.log where kind is not null`)
		}),
		Entry("because too many changes followed it", func(back *wire.Options) {
			concurrently(16, func(int) {
				for range 16 {
					Expect(wire.Post(Soon(), a.URL, "unsubscribe", "other", *back)).To(Equal(http.StatusNoContent))
				}
			})
		}),
	)

	It("authorizes every channel again, so an id alone gives nothing", func() {
		back := cutAfter("news/1", "private")
		denied.Store("private")
		insertNumbers(db, "private", 1, 1)
		insertNumbers(db, "news/1", 1, 1)
		stream := OpenStream(b.URL, back)
		Expect(stream.Subscribe(Soon(), b.URL, "private")).To(Equal(http.StatusBadRequest))
		subscribe(stream, "news/1")
		insertNumbers(db, "private", 2, 2)
		insertNumbers(db, "news/1", 2, 2)
		Expect(TakeEvents(stream, 2)).To(HaveExactElements("news/1 1", "news/1 2"))
		Expect(app.Calls()).To(HaveLen(2))
	})

	It("has the real client ask again for a channel whose POST went to a dead relay", func() {
		gate := gateTo(b.URL)
		client := newClient(StartNode(), npm.Options{URL: gate.URL(), PostURL: a.URL})
		chat := Must(client.Subscribe(Soon(), "chat"))
		Expect(a.Close()).To(Succeed())
		gate.Cut()
		Eventually(chat.EventNames).Should(ContainElement("failed"))
		insertNumbers(db, "chat", 1, 3)
		Expect(client.PostTo(Soon(), b.URL)).To(Succeed())
		Eventually(chat.Messages).Should(Equal(numbers(1, 3)))
		Expect(gate.Payloads(TransmitGap)).To(BeEmpty())
	})

	It("stops asking for a channel after two prompts, says so, and leaves the stream open", func() {
		back := cutAfter("kept", "dropped")
		back.LastEventID += "!!"
		stream := OpenStream(b.URL, back, "kept")
		Expect(TakeEvents(stream, 1)).To(ConsistOf(gapIn("null", "not_resubscribed")))
		insertNumbers(db, "kept", 1, 1)
		Expect(TakeEvents(stream, 1)).To(ConsistOf("kept 1"))
		Expect(stream.Pings()).To(BeNumerically(">", 4))
	})

	It("reports a gap for an id that it cannot read, and goes on live", func() {
		insertNumbers(db, "chat", 1, 1)
		stream := OpenStream(b.URL, wire.Options{LastEventID: "41"}, "chat")
		insertNumbers(db, "chat", 2, 2)
		Expect(TakeEvents(stream, 2)).To(HaveExactElements(gapIn("null", "history_lost"), "chat 2"))
	})

	DescribeTable("reports a gap once for history that it cannot give, and goes on live", func(settings string, lose func()) {
		back := cutAfter("chat")
		insertNumbers(db, "chat", 1, 20)
		r := StartRelay(db, relay.Options{Config: AllPublic + settings})
		lose()
		stream := OpenStream(r.URL, back, "chat")
		gap := Next(stream.Events)
		Expect(gap.Channel + " " + string(gap.Payload)).To(Equal(gapIn(`"chat"`, "history_lost")))
		stream.Close()
		insertNumbers(db, "chat", 21, 21)
		back.LastEventID = gap.ID
		Expect(TakeEvents(OpenStream(r.URL, back, "chat"), 1)).To(ConsistOf("chat 21"))
	},
		Entry("past limits.replayMessages", "limits: {replayMessages: 10}", func() {}),
		Entry("past retention", "", func() {
			db.MustExec(`update tidewire.log set appended_at = appended_at - interval '2 days'`)
			Eventually(func() int { return Scalar[int](db.Pool, `select count(*) from solid_cable_messages`) }).Should(BeZero())
		}),
	)
})
