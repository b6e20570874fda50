package e2e_test

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/test/support/browser"
	"github.com/tidewire/tidewire/test/support/npm"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

// allPublic is part of a spec.
const allPublic = "auth: {publicChannels: ['*']}\n"

// subscribe returns a real client that is subscribed to a public channel.
func subscribe(node *npm.Driver, kind npm.Kind, url, channel string) (*npm.Client, *npm.Subscription) {
	GinkgoHelper()
	if kind != npm.Transmit {
		channel = wire.Public(channel)
	}
	client := Must(node.Open(soon(), npm.Options{Kind: kind, URL: url}))
	return client, Must(client.Subscribe(soon(), channel))
}

// expectDelivery does the main job once: a row goes in, and a stock client gets it through the Service.
func (a *app) expectDelivery() {
	GinkgoHelper()
	client, subscription := subscribe(StartNode(), npm.ActionCable, a.serviceURL(), "news/today")
	a.insert("news/today", `"hello"`)
	Eventually(subscription.Messages).Should(Equal([]string{`"hello"`}))
	Expect(client.Close(soon())).To(Succeed())
}

// textOf polls an element, for Eventually.
func textOf(page *browser.Page, selector string) func() (string, error) {
	return func() (string, error) { return page.Text(soon(), selector) }
}
