package delivery_test

import (
	"net/http"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/test/support/ledger"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

var _ = Describe("A relay that has all the clients", func() {
	It("hands over only those that resume, and they lose nothing", func() {
		db := NewDatabase()
		relays := StartRelays(2, db, relay.Options{Config: AllPublic})
		front := StartProxy(relays[0].Addr)
		var books []*ledger.Ledger
		subscribe := func(protocol wire.Protocol, channel string, count int) (subscribers []*wire.Subscriber) {
			for range count {
				book := new(ledger.Ledger)
				subscriber := Must(wire.Subscribe(Soon(), wire.Subscription{
					Protocol: protocol, URL: "http://" + front.Addr, Channels: []string{channel}, RetryDelay: 500 * time.Millisecond,
					OnMessage: func(_ string, payload []byte) { book.RecordPayload(payload) },
				}))
				DeferCleanup(subscriber.Close)
				subscribers, books = append(subscribers, subscriber), append(books, book)
			}
			return subscribers
		}
		// The oldest would be the first to go.
		plain := subscribe(wire.Plain, chat, 30)
		resuming := append(subscribe(wire.Extended, chat, 3), subscribe(wire.Transmit, "chat", 3)...)
		resumeJS := Must(wire.DialCable(Soon(), relays[0].URL, wire.Options{Subprotocols: []string{"tidewire-v1-json"}}))
		DeferCleanup(resumeJS.Close)
		curl := OpenEvents(relays[0].URL, wire.Options{Header: http.Header{"Accept": {"*/*"}}}, "quiet")
		eventSource := OpenEvents(relays[0].URL, wire.Options{}, "quiet")
		front.SetTargets(relays[1].Addr)

		sent := 0
		Eventually(func() []*wire.Subscriber {
			sent++
			Insert(db.Pool, "chat", ledger.Payload(sent, 0))
			return resuming
		}).WithPolling(100 * time.Millisecond).WithTimeout(2 * time.Minute).Should(HaveEach(HaveField("Reconnects()", HaveLen(1))))

		Eventually(resumeJS.Frames).Should(Receive(HaveField("Type", "switch")))
		Eventually(eventSource.Events).Should(BeClosed())
		Expect(curl.Events).NotTo(BeClosed())
		Expect(relays[1].Status()).To(HaveField("Connections", len(resuming)))
		Expect(relays[0].Metric("tidewire_handovers_total")).To(BeEquivalentTo(len(resuming) + 2))
		Expect(plain).To(HaveEach(And(HaveField("Connected()", true), HaveField("Reconnects()", BeEmpty()))))
		Expect(resuming).To(HaveEach(HaveField("Notices()", BeEmpty())))
		for _, book := range books {
			Eventually(book.Tally).WithArguments(sent).Should(BeZero())
		}
	})
})
