package rails_test

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"

	"github.com/tidewire/tidewire/test/support/npm"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	"github.com/tidewire/tidewire/test/support/wire"
)

var kinds = []npm.Kind{npm.ActionCable, npm.AnyCable, npm.AnyCableExtended}

// startTrustingRailsSite has the relays open signed names by themselves, once the app has checked the login.
func startTrustingRailsSite(relays int, moreConfig string) *RailsSite {
	GinkgoHelper()
	return StartRailsSiteWith(relays, "trustSignatures: true", moreConfig)
}

func extendedUser(user string) wire.Options {
	options := AsUser(user)
	options.Extended = true
	return options
}

// settle returns once a connection's earlier commands have run, and fails if they were answered.
func settle(cable *wire.Cable) {
	GinkgoHelper()
	forged := wire.Signed("forged")
	Expect(cable.Subscribe(forged)).To(Succeed())
	Expect(Next(cable.Frames)).To(And(HaveField("Type", "reject_subscription"), HaveField("Identifier", forged)))
}

// beToldToStop matches the events of a real client that was sent away for good.
func beToldToStop(reason string) types.GomegaMatcher {
	return ContainElement(And(HaveField("Name", BeElementOf("told", "closed")), HaveField("Data", `"`+reason+`"`)))
}
