package admin_test

import (
	"net/http"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/test/support/railsapp"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
)

var _ = Describe("tidewire doctor calls the app", func() {
	const appUnusable = 24
	var db *Database
	BeforeEach(func() { db = NewDatabase() })
	examine := func(settings, key string) relay.Result {
		result := RunTidewire(Against(db, relay.Options{Config: settings, Env: map[string]string{config.RPCKeyVar: key}}), "doctor")
		Expect(result.Stdout).To(And(MatchRegexp(`(?m)^ok +schema`), Not(ContainSubstring(key))))
		return result
	}
	says := func(code int, line string) OmegaMatcher {
		return And(HaveField("ExitCode", code), HaveField("Stdout", MatchRegexp(`(?m)^`+line)))
	}

	It("at rails.rpcURL, and names a wrong key, a wrong path and a dead address", func() {
		app := railsapp.Start(func(string, string) {})
		DeferCleanup(app.Close)
		at := func(url string) string { return "rails: {rpcURL: '" + url + "'}" }
		Expect(examine(at(app.URL), railsapp.Key)).To(says(0, `ok +rpc +the app takes the key`))
		Expect(examine(at(app.URL), "not-the-key-of-the-app")).To(says(appUnusable, `FIX +rpc .*TIDEWIRE_RPC_KEY`))
		Expect(examine(at(app.URL+"/elsewhere"), railsapp.Key)).To(says(appUnusable, `FIX +rpc .*404`))

		app.SetHook(railsapp.Answer(http.StatusOK, `{"error_msg":"undefined method 'id' for nil"}`))
		Expect(examine(at(app.URL), railsapp.Key)).To(says(0, `warn +rpc .*undefined method`))

		dead := StartProxy(app.Addr)
		dead.Refuse()
		Expect(examine(at("http://"+dead.Addr+"/_anycable"), railsapp.Key)).To(says(appUnusable, `FIX +rpc .*connection refused`))
	})

	DescribeTable("at the webhook", func(answer, code int, line string) {
		app := StartTransmitApp(func(TransmitCall) int { return answer })
		Expect(examine(app.Config(), railsapp.Key)).To(says(code, line))
	},
		Entry("which denies", http.StatusForbidden, 0, `ok +webhook`),
		Entry("which allows anything", http.StatusOK, 0, `warn +webhook .*last rule`),
		Entry("which is not there", http.StatusNotFound, 0, `warn +webhook .*path`),
		Entry("which fails", http.StatusBadGateway, appUnusable, `FIX +webhook .*502`),
	)
})
