package rails_test

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/test/support/npm"
	"github.com/tidewire/tidewire/test/support/railsapp"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
)

var _ = DescribeTable("A subscription that the app ends is rejected, does not come back, and spares the others", func(kind npm.Kind) {
	site := StartRailsSite(2, "")
	service := StartProxy(site.Relays[0].Addr)
	ann := site.Open(kind, service.URL, "1")
	hall, porch := Must(ann.Subscribe(Soon(), Room("hall"))), Must(ann.Subscribe(Soon(), Room("porch")))
	others := Must(site.Open(kind, service.URL, "2").Subscribe(Soon(), Room("hall")))
	onChannel := func(name string) func() []WhoSubscriber {
		return func() []WhoSubscriber {
			return AskWho(site.Relays[1], "GET", "/_subscribers?channel="+name).Subscribers
		}
	}
	service.SetTargets(site.Relays[1].Addr)

	Expect(AskWho(site.Relays[1], "DELETE", "/_subscribers?channel=room:hall&user="+railsapp.Param("1")).Count).To(Equal(1))
	site.Broadcast("room:hall", `"not for Ann"`)
	Eventually(hall.EventNames).Should(ContainElement("rejected"))
	Eventually(site.App.Requests).Should(ContainElement(And(HaveField("Method", "unsubscribe"), HaveField("Identifier", Room("hall")))))
	Eventually(onChannel("room:porch")).Should(ConsistOf(HaveField("User", railsapp.Param("1"))))
	Expect(onChannel("room:hall")()).To(ConsistOf(HaveField("User", railsapp.Param("2"))))
	site.Broadcast("room:porch", `"for Ann"`)
	Eventually(porch.Messages).Should(Equal([]string{`"for Ann"`}))
	Eventually(others.Messages).Should(Equal([]string{`"not for Ann"`}))
	Expect(hall.Messages()).To(BeEmpty())

	By("letting the page subscribe anew, if the app allows it")
	Expect(hall.Unsubscribe(Soon())).To(Succeed())
	hall = Must(ann.Subscribe(Soon(), Room("hall")))
	site.Broadcast("room:hall", `"welcome back"`)
	// Like any new subscription of the extended protocol, it may also ask for recent history.
	Eventually(hall.Messages).Should(ContainElement(`"welcome back"`))
},
	Entry("on the stock client", npm.ActionCable),
	Entry("on AnyCable's", npm.AnyCable),
	Entry("on AnyCable's, with its extended protocol", npm.AnyCableExtended),
)
