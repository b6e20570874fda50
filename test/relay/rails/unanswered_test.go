package rails_test

import (
	"net/http"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/test/support/railsapp"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
)

var _ = Describe("A call that failed after the app may have run it", func() {
	hangUp := func(method string) railsapp.Hook {
		return func(request railsapp.Request, response http.ResponseWriter) bool {
			if request.Method == method {
				conn, _, err := http.NewResponseController(response).Hijack()
				Expect(Must(conn, err).Close()).To(Succeed())
			}
			return request.Method == method
		}
	}
	status := func(code int) func(string) railsapp.Hook {
		return func(method string) railsapp.Hook { return railsapp.Answer(code, "", method) }
	}

	DescribeTable("is not made again", func(failure func(string) railsapp.Hook) {
		site := StartRailsSite(1, "")
		cable := SubscribeCable(site.Relays[0].URL, AsUser("1"), Room("lobby"))
		site.App.SetHook(failure("unsubscribe"))
		Expect(cable.Unsubscribe(Room("lobby"))).To(Succeed())
		Eventually(site.Calls("unsubscribe")).Should(Equal(1))
		cable.Close()
		Eventually(site.App.Events("1")).WithTimeout(Patience / 3).Should(ContainElement("disconnect"))
		Expect(site.Calls("unsubscribe")()).To(Equal(1))
	},
		Entry("after a 500", status(http.StatusInternalServerError)),
		Entry("after a 504", status(http.StatusGatewayTimeout)),
		Entry("after the connection broke", hangUp),
	)

	DescribeTable("is not overtaken, and a subscribe is undone", func(failure func(string) railsapp.Hook) {
		site := StartRailsSite(1, "")
		cable := SubscribeCable(site.Relays[0].URL, AsUser("1"))
		site.App.SetHook(failure("subscribe"))
		Expect(cable.Subscribe(Room("lobby"))).To(Succeed())
		Expect(Next(cable.Frames)).To(BeFarewell("unavailable", true))
		Eventually(site.App.Events("1")).Should(Equal([]string{"connect", "unsubscribed lobby", "disconnect"}))
	},
		Entry("after a 504", status(http.StatusGatewayTimeout)),
		Entry("after the connection broke", hangUp),
	)
})
