package limits_test

import (
	"fmt"
	"net/http"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/test/support/ledger"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

var _ = Describe("A client that takes more than its share", func() {
	var db *Database
	BeforeEach(func() { db = NewDatabase() })

	It("gets a huge transaction whole and at its own pace, after the other channels have had what followed it", func() {
		const sent = 20
		r := StartRelay(db, relay.Options{Config: AllPublic})
		slow, other := dialSocket(r), SubscribeCable(r.URL, wire.Options{}, wire.Public("chat"))
		Expect(slow.Subscribe(wire.Public("bulk"))).To(Succeed())
		Eventually(r.Status).Should(HaveField("Subscriptions", 2))
		tx := db.Begin()
		for n := 1; n <= sent; n++ {
			Insert(tx, "bulk", ledger.Payload(n, 1<<20))
		}
		Insert(tx, "chat", `"after"`)
		Expect(tx.Commit(Soon())).To(Succeed())
		Expect(Next(other.Frames).Message).To(MatchJSON(`"after"`))

		var book ledger.Ledger
		for book.Received() < sent {
			if n := ledger.Number(Must(slow.Next())); n > 0 {
				book.Record(n)
			}
		}
		Expect(book.Tally(sent)).To(BeZero())
	})

	It("does not keep a newcomer from its history by holding backlog room", func() {
		const total = 4 << 20
		r := StartRelay(db, relay.Options{Config: AllPublic + fmt.Sprintf("limits: {backlogBytes: %d, totalBacklogBytes: %[1]d}", total)})
		since := time.Now().Unix()
		for n := range 3 {
			Expect(dialSocket(r).Subscribe(wire.Public(fmt.Sprint("held/", n)))).To(Succeed())
			Eventually(r.Status).Should(HaveField("Subscriptions", n+1))
			Insert(db.Pool, fmt.Sprint("held/", n), ledger.Payload(1, total/4))
		}
		Insert(db.Pool, "chat", `"missed"`)
		mostIsHeld := HaveField("BacklogBytes", BeNumerically(">", total/2))
		Eventually(r.Status).Should(mostIsHeld)

		newcomer := SubscribeCable(r.URL, wire.Options{Extended: true})
		Expect(newcomer.Send(wire.Command{Command: "subscribe", Identifier: wire.Public("chat"), History: &wire.History{Since: since}})).To(Succeed())
		Eventually(newcomer.Frames).Should(Receive(HaveField("Message", BeEquivalentTo(`"missed"`))))
		Expect(r.Status()).To(mostIsHeld)
	})

	It("cannot multiply a POST by opening many streams with one uid", func() {
		r := StartRelay(db, relay.Options{Config: AllPublic})
		var streams []*wire.Stream
		for range 12 {
			streams = append(streams, OpenStream(r.URL, wire.Options{UID: "shared"}))
		}
		Expect(streams[11].Subscribe(Soon(), r.URL, "chat")).To(Equal(http.StatusNoContent))
		Insert(db.Pool, "chat", "1")
		for i, stream := range streams {
			if i < 4 {
				Eventually(stream.Done()).Should(BeClosed())
			} else {
				Expect(Next(stream.Events).Payload).To(MatchJSON("1"))
			}
		}
		Eventually(r.Status).Should(HaveField("Subscriptions", 8))
	})

	It("cannot subscribe through Transmit past the memory limit", func() {
		r := StartRelay(db, relay.Options{Config: AllPublic, Env: map[string]string{"GOMEMLIMIT": "24MiB"}})
		var streams []*wire.Stream
		for range 400 {
			streams = append(streams, OpenStream(r.URL, wire.Options{UID: fmt.Sprint(len(streams) / 8)}))
		}
		closes := func() float64 { return Must(r.Metric("tidewire_closes_total", `reason="overloaded"`)) }
		posts := &mob{relay: r}
		for round := 0; round < 100 && closes() == 0; round++ {
			posts.each(len(streams)/8*4, func(n int) {
				_, _ = streams[n/4*8].Subscribe(Soon(), r.URL, fmt.Sprint(round, "/", n, strings.Repeat("x", 1000)))
			})
		}
		Expect(closes()).To(BeNumerically(">", 0))
	})
})
