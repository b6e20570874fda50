package delivery_test

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/test/support/npm"
	"github.com/tidewire/tidewire/test/support/postgres"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

var _ = Describe("Delivery with default tuning, to the stock client on three relays", func() {
	var (
		db     *Database
		relays []*relay.Relay
		node   *npm.Driver
	)
	subscribeEverywhere := func() (subscriptions []*npm.Subscription) {
		for _, r := range relays {
			client := Must(node.Open(Soon(), npm.Options{Kind: npm.ActionCable, URL: r.URL}))
			subscriptions = append(subscriptions, Must(client.Subscribe(Soon(), wire.Public("chat"))))
		}
		return subscriptions
	}
	received := func(subscriptions []*npm.Subscription) func() [][]string {
		return func() (all [][]string) {
			for _, subscription := range subscriptions {
				all = append(all, subscription.Messages())
			}
			return all
		}
	}

	BeforeEach(func() {
		db = NewDatabase()
		relays = StartRelays(3, db, relay.Options{Config: AllPublic})
		node = StartNode()
	})

	It("gives a quick commit at once, a late one when it commits, and a rollback never", func() {
		everyone := received(subscribeEverywhere())
		late, doomed := db.Begin(), db.Begin()
		Insert(late, "chat", `"A"`)
		Insert(doomed, "chat", `"never"`)
		Insert(db.Pool, "chat", `"B"`)
		Eventually(everyone).Should(HaveEach(Equal([]string{`"B"`})))
		Expect(doomed.Rollback(Soon())).To(Succeed())
		Consistently(everyone, "5s").Should(HaveEach(Equal([]string{`"B"`})))

		Expect(late.Commit(Soon())).To(Succeed())
		Insert(db.Pool, "chat", `"C"`)
		Eventually(everyone).Should(HaveEach(Equal([]string{`"B"`, `"A"`, `"C"`})))
		Consistently(everyone).Should(HaveEach(HaveLen(3)))
		Eventually(relays[0].Status).Should(HaveField("Log.OpenGaps", BeZero()))
	})

	It("gives a new subscriber nothing older than itself, and nothing of another channel", func() {
		Insert(db.Pool, "chat", `"old"`)
		everyone := received(subscribeEverywhere())
		Insert(db.Pool, "other", `"elsewhere"`)
		Insert(db.Pool, "chat", `"new"`)
		Eventually(everyone).Should(HaveEach(Equal([]string{`"new"`})))
	})
})

var _ = Describe("Two channels with one hash", func() {
	const ours, theirs = "62efb57d92ab5f00", "e8a4afa803b1b1c7"

	It("stay apart for a live subscriber, a replay, a consumer and tail", func() {
		Expect(postgres.ChannelHash(ours)).To(Equal(postgres.ChannelHash(theirs)))
		db := NewDatabase()
		r := StartRelay(db, relay.Options{Config: AllPublic})
		Consume(db.Pool, "indexer", 10, ours)
		live, neighbour := SubscribeCable(r.URL, extended, wire.Public(ours)), SubscribeCable(r.URL, wire.Options{}, wire.Public(theirs))
		tail := StartTidewire(Against(db, relay.Options{}), "tail", ours)
		Eventually(tail.Stderr).Should(ContainSubstring("following"))
		Insert(db.Pool, ours, "1")
		Insert(db.Pool, theirs, `"private"`)
		Insert(db.Pool, ours, "2")
		first := Next(live.Frames)
		Expect(ReadFrames(live, 1)).To(Equal([]string{"2"}))
		Expect(ReadFrames(neighbour, 1)).To(Equal([]string{`"private"`}))

		returning := SubscribeCable(r.URL, extended)
		history := &wire.History{Streams: map[string]wire.Position{ours: first.Position}}
		Expect(returning.Send(wire.Command{Command: "subscribe", Identifier: wire.Public(ours), History: history})).To(Succeed())
		Expect(ReadFrames(returning, 3)).To(Equal([]string{"confirm_subscription", "2", "confirm_history"}))
		Expect(Consume(db.Pool, "indexer", 10, ours)).To(Equal([]string{"1", "2"}))
		Eventually(tail.Stdout).Should(ContainSubstring(`"payload":2`))
		Expect(tail.Stdout()).NotTo(ContainSubstring("private"))
	})
})
