package admin_test

import (
	"strings"
	"syscall"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

var _ = It("The console shows the cluster's channels and the operator's verdicts, also on a phone", func() {
	long := "Z2lkOi8vc2hvcC9Db252ZXJzYXRpb24v" + strings.Repeat("MTIzNDU2Nzg5", 6) + ":messages:"
	db := NewDatabase()
	here := StartRelay(db, relay.Options{Config: consoleOn})
	others := StartRelays(3, db, relay.Options{Config: AllPublic})
	for _, r := range others[:2] {
		SubscribeCable(r.URL, wire.Options{}, wire.Public(long+"1"))
	}
	SubscribeCable(others[0].URL, wire.Options{}, wire.Public(long+"2"))
	db.MustExec(`select from tidewire.consume('indexer', 1)`)

	page := Must(StartChromium().Open(Soon(), here.AdminURL))
	Expect(page.Resize(Soon(), 390, 800)).To(Succeed())
	texts := func(selector string) func() (any, error) { return textsOf(page, selector) }

	By("adding up the channels of other relays, which /status does not name")
	Eventually(func() (any, error) {
		Insert(db.Pool, long+"1", "1")
		return texts("#channels td:nth-child(-n+3)")()
	}).WithPolling(200 * time.Millisecond).Should(HaveExactElements(long+"1", "2", MatchRegexp(`^[\d.]*[1-9]`), long+"2", "1", "0"))
	Expect(here.Admin("/status")).NotTo(ContainSubstring(`"channels"`))

	By("marking a consumer that is over five minutes behind")
	Expect(texts("#consumers .badge.good")()).To(HaveExactElements("Valid"))
	db.MustExec(`update tidewire.log set appended_at = appended_at - interval '6 minutes'`)
	Eventually(texts("#consumers .badge.warn")).Should(HaveExactElements("Behind"))

	By("telling a relay that has stalled from one that was stopped")
	Expect(others[1].Signal(syscall.SIGSTOP)).To(Succeed())
	DeferCleanup(others[1].Signal, syscall.SIGCONT)
	Expect(others[2].Signal(syscall.SIGTERM)).To(Succeed())
	Eventually(texts("#replicas .badge")).Should(ConsistOf("Delivering", "Delivering", "Not reporting"))
	Eventually(texts("#connections dd")).Should(HaveExactElements("2", "0"))

	By("cutting nothing off")
	Expect(page.Eval(Soon(), `[...document.querySelectorAll('td, bdi, .badge')]
		.filter((found) => found.getBoundingClientRect().right > 390 || found.scrollWidth > found.clientWidth + 1)
		.map((found) => found.textContent)`)).To(BeEmpty())
	Expect(page.Errors(Soon())).To(BeEmpty())
})
