package delivery_test

import (
	"fmt"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/test/support/npm"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

var _ = Describe("Compression", func() {
	const size = 100_000
	html := func(n, size int) string { return fmt.Sprintf(`"%d%s"`, n, strings.Repeat("<li>café</li>", size/14)) }

	It("reaches each npm client whatever its identifier, and leaves alone a client that did not offer it", func() {
		db := NewDatabase()
		r := StartRelay(db, relay.Options{Config: AllPublic})
		network, node := StartProxy(r.Addr), StartNode()
		var chats []*npm.Subscription
		for _, kind := range []npm.Kind{npm.ActionCable, npm.AnyCable, npm.AnyCableExtended} {
			// The package ws compresses a command of this length.
			identifier := wire.Identifier("$pubsub", "stream_name", "chat", "pad", strings.Repeat(string(kind), 150))
			chats = append(chats, Must(Must(node.Open(Soon(), npm.Options{Kind: kind, URL: network.URL})).Subscribe(Soon(), identifier)))
		}
		plain := SubscribeCable(r.URL, wire.Options{}, wire.Public("chat"))

		sent := []string{html(1, size), `"small"`, html(2, size)}
		for _, payload := range sent {
			Insert(db.Pool, "chat", payload)
			Expect(string(Next(plain.Frames).Message)).To(Equal(payload))
		}
		for _, chat := range chats {
			Eventually(chat.Messages).Should(Equal(sent))
		}
		Expect(network.BytesToClients()).To(BeNumerically("<", size/2))
	})

	DescribeTable("covers a replay", func(size int) {
		const missed = 3
		db := NewDatabase()
		r := StartRelay(db, relay.Options{Config: AllPublic})
		network := StartProxy(r.Addr)
		client := Must(StartNode().Open(Soon(), npm.Options{Kind: npm.AnyCableExtended, URL: network.URL, RetryDelay: 100 * time.Millisecond}))
		chat := Must(client.Subscribe(Soon(), wire.Public("chat")))
		Insert(db.Pool, "chat", `"first"`)
		Expect(chat.Next(Soon())).To(Equal(`"first"`))

		network.Refuse()
		network.Cut()
		Eventually(r.Status).Should(HaveField("Subscriptions", 0))
		for n := range missed {
			Insert(db.Pool, "chat", html(n, size))
		}
		Expect(network.Restore()).To(Succeed())
		for n := range missed {
			Expect(chat.Next(Soon())).To(Equal(html(n, size)))
		}
		Expect(network.BytesToClients()).To(BeNumerically("<", size))
	},
		Entry("that is read in pages", size),
		Entry("that is short enough to be read with others", 10_000),
	)
})
