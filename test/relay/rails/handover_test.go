package rails_test

import (
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/test/support/ledger"
	"github.com/tidewire/tidewire/test/support/railsapp"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	"github.com/tidewire/tidewire/test/support/wire"
)

var _ = Describe("A relay with rails.cableURL that has all the clients", func() {
	It("hands over only the sockets of which Rails holds nothing, and they lose nothing", SpecPriority(1), func() {
		site := StartCableSite(2, railsapp.PumaOptions{}, "")
		front := StartProxy(site.Relays[0].Addr)
		url, lobby := "http://"+front.Addr, Room("lobby")
		options := InBrowser(url, "1")
		options.Extended = true

		// These are the oldest, and so would be the first to go.
		kept := SubscribeCable(url, options, lobby, wire.Identifier("FilterChannel"))
		ticking := SubscribeCable(url, options, wire.Identifier("ClockChannel"))
		acted := SubscribeCable(url, options, lobby)
		Expect(acted.Perform(lobby, `{"action":"unfollow","stream":"none"}`)).To(Succeed())
		for range 17 {
			SubscribeCable(url, InBrowser(url, "1"))
		}
		var book ledger.Ledger
		moved := StartSubscriber(wire.Subscription{
			Protocol: wire.Extended, URL: url, Options: options, Channels: []string{lobby}, RetryDelay: 500 * time.Millisecond,
			OnMessage: func(_ string, payload []byte) { book.RecordPayload(payload) },
		})
		front.SetTargets(site.Relays[1].Addr)

		sent := 0
		Eventually(func() []time.Time {
			sent++
			Insert(site.Db.Pool, "room:lobby", ledger.Payload(sent, 0))
			return moved.Reconnects()
		}).WithPolling(200 * time.Millisecond).WithTimeout(2 * time.Minute).Should(HaveLen(1))

		Eventually(book.Tally).WithArguments(sent).Should(BeZero())
		Expect(moved.Notices()).To(BeEmpty())
		Expect(site.Relays[1].Status()).To(HaveField("Connections", 1))
		Expect(site.Relays[0].Metric("tidewire_handovers_total")).To(BeEquivalentTo(1))
		Expect([]*wire.Cable{kept, ticking, acted}).To(HaveEach(HaveField("Done()", Not(BeClosed()))))
	})
})
