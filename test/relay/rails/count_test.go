package rails_test

import (
	"fmt"
	"os"
	"os/exec"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/test/support/railsapp"
	. "github.com/tidewire/tidewire/test/support/relayspec"
)

var _ = It("gives a Rails app the count of all relays' connections, with the manual's lines", func() {
	db := NewDatabase()
	relays := StartRelays(2, db, RailsOptions(fmt.Sprintf("rails: {cableURL: 'ws://%s/cable'}", StartPuma(db, railsapp.PumaOptions{}).Addr)))
	for n := range 3 {
		url := relays[n%2].URL
		SubscribeCable(url, InBrowser(url, "1"), Room("lobby"))
	}
	ruby := exec.Command("ruby", "-e", Documented("who.md", "ruby count")[0]+"print connection_count")
	ruby.Env = append(os.Environ(), "TIDEWIRE_URL="+relays[1].URL, config.PublishKeyVar+"="+PublishKey)
	Expect(ruby.CombinedOutput()).To(BeEquivalentTo("3"))
})
