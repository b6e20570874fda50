package limits_test

import (
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

var _ = Describe("Replies that repeat an identifier", func() {
	It("are never sent for one that is too long, as it came or once it is escaped", func() {
		r := StartRelay(NewDatabase(), relay.Options{Config: AllPublic})
		cable := SubscribeCable(r.URL, wire.Options{Extended: true})
		for _, identifier := range []string{padded("chat", 0, 120<<10), wire.Public(strings.Repeat("<", 1000))} {
			Expect(cable.Subscribe(identifier)).To(Succeed())
		}
		Expect(cable.Subscribe(wire.Public("chat"))).To(Succeed())
		Expect(Next(cable.Frames).Identifier).To(Equal(wire.Public("chat")))
		Expect(r.Metric("tidewire_refusals_total", `reason="bad_request"`)).To(BeEquivalentTo(2))
		Eventually(r.Logs).Should(ContainSubstring("identifier is longer than 4,096 bytes"))
	})

	It("do not pile up for a client that does not read, and all arrive once it does", func() {
		const sent = 1500
		r := StartRelay(NewDatabase(), relay.Options{Config: "limits: {commandBytes: 2097152}"})
		socket := dialSocket(r)
		Must(socket.Write(subscribes("closed", sent, 3900)))
		Eventually(r.Status).Should(HaveField("BacklogBytes", BeNumerically(">", 0)))
		Consistently(r.Status, 2*time.Second).Should(HaveField("BacklogBytes", BeNumerically("<", 128<<10)))
		for rejected := 0; rejected < sent; {
			rejected += strings.Count(string(Must(socket.Next())), "reject_subscription")
		}
	})
})
