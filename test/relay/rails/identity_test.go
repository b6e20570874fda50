package rails_test

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/test/support/browser"
	"github.com/tidewire/tidewire/test/support/ledger"
	"github.com/tidewire/tidewire/test/support/npm"
	"github.com/tidewire/tidewire/test/support/railsapp"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

func tokenURL(r *relay.Relay, token string) string {
	return "ws://" + r.Addr + "/cable?jid=" + token
}

var _ = Describe("JWT identification", func() {
	It("identifies the real clients without a call, and turns away a token that is forged or expired", func() {
		site := StartRailsSite(2, "")
		for i, kind := range kinds {
			r, user := site.Relays[i%2], fmt.Sprint(i)
			client := site.Open(kind, tokenURL(r, Token(JWTKey, user, time.Hour)), "")
			Must(client.Subscribe(Soon(), Room("lobby")))
			Expect(client.Close(Soon())).To(Succeed())
			Eventually(site.App.Events(user)).Should(Equal([]string{"subscribed lobby", "unsubscribed lobby", "disconnect"}))

			// A good cookie does not make up for a bad token.
			Eventually(site.Open(kind, tokenURL(r, Token(JWTKey, user, -time.Second)), "1").Events).Should(beToldToStop("token_expired"))
			Eventually(site.Open(kind, tokenURL(r, Token("another-key", user, time.Hour)), "1").Events).Should(beToldToStop("unauthorized"))
		}
		Expect(site.Calls("connect")()).To(BeZero())

		SubscribeCable(site.Relays[0].URL, AsUser("with-cookie"))
		Expect(site.Calls("connect")()).To(Equal(1))
	})

	It("takes the token from the query, a header or a subprotocol, and can require one", func() {
		r := StartRelay(NewDatabase(), RailsOptions("auth: {requireJWT: true}"))
		token := Token(JWTKey, "1", time.Hour)
		SubscribeCable(r.URL, wire.Options{Query: url.Values{"jid": {token}}})
		SubscribeCable(r.URL, wire.Options{Header: http.Header{"X-JID": {token}}})
		byProtocol := SubscribeCable(r.URL, wire.Options{Subprotocols: []string{"actioncable-v1-json", "anycable-token." + token}})
		Expect(byProtocol.Subprotocol).To(Equal("actioncable-v1-json"))
		Expect(Next(DialCable(r.URL, wire.Options{}).Frames)).To(BeFarewell("unauthorized", false))
	})
})

var _ = Describe("Remote disconnect", func() {
	fromRails := func(site *RailsSite, user string, reconnect bool) {
		site.Broadcast("action_cable/"+railsapp.Param(user), fmt.Sprintf(`{"type":"disconnect","reconnect":%t}`, reconnect))
	}
	overHTTP := func(site *RailsSite, user string, reconnect bool) {
		body := fmt.Sprintf(`{"command":"disconnect","payload":{"identifier":%q,"reconnect":%t}}`, railsapp.Identifiers(user), reconnect)
		request := Must(http.NewRequestWithContext(Soon(), http.MethodPost, site.Relays[0].URL+"/_broadcast", strings.NewReader(body)))
		request.Header.Set("Authorization", "Bearer "+PublishKey)
		Expect(http.DefaultClient.Do(request)).To(HaveHTTPStatus(http.StatusCreated))
	}

	DescribeTable("reaches one user's connections on every relay", func(disconnect func(*RailsSite, string, bool)) {
		site := StartRailsSite(2, "")
		var anns []*npm.Client
		for i, kind := range slices.Repeat(kinds, 2) {
			anns = append(anns, site.Open(kind, site.Relays[i%2].URL, "1"))
		}
		anns = append(anns, site.Open(npm.ActionCable, tokenURL(site.Relays[1], Token(JWTKey, "1", time.Hour)), ""))
		bo := site.Open(npm.AnyCableExtended, site.Relays[1].URL, "2")
		for _, client := range append(anns, bo) {
			Eventually(client.Connected).Should(BeTrue())
		}

		disconnect(site, "1", false)
		for _, ann := range anns {
			Eventually(ann.Events).Should(beToldToStop("remote"))
			Eventually(ann.Connected).Should(BeFalse())
		}
		Expect(bo.EventNames()).To(Equal([]string{"connected"}))

		disconnect(site, "2", true)
		Eventually(bo.EventNames).Should(Equal([]string{"connected", "disconnected", "connected"}))
		By("leaving a later login alone")
		settle(SubscribeCable(site.Relays[1].URL, AsUser("1"), Room("lobby")))
	}, Entry("from Rails' own broadcast", fromRails), Entry("from /_broadcast", overHTTP))

	expectCaughtWhileChecked := func(site *RailsSite) {
		GinkgoHelper()
		arrived, release := site.Hold("connect")
		cable := DialCable(site.Relays[0].URL, AsUser("1"))
		Next(arrived)
		fromRails(site, "1", false)
		settleLog(site)
		release()
		Eventually(cable.Frames).Should(Receive(BeFarewell("remote", false)))
	}

	It("catches a connection that the app is still checking", func() {
		expectCaughtWhileChecked(startTrustingRailsSite(1, ""))
	})

	It("does not wait for room that slow readers have taken", func() {
		const total = 4 << 20
		site := startTrustingRailsSite(1, fmt.Sprintf("limits: {backlogBytes: %d, totalBacklogBytes: %[1]d}", total))
		r := site.Relays[0]
		slow := Must(wire.DialSocket(Soon(), r.URL, AsUser("slow")))
		DeferCleanup(slow.Close)
		Expect(slow.Subscribe(Room("lobby"))).To(Succeed())
		Eventually(r.Status).Should(HaveField("Subscriptions", 2))
		for n := range 3 {
			site.Broadcast("room:lobby", ledger.Payload(n+1, total/4))
		}
		halfTaken := HaveField("BacklogBytes", BeNumerically(">", total/2))
		Eventually(r.Status).Should(halfTaken)

		expectCaughtWhileChecked(site)
		Expect(r.Status()).To(halfTaken)
	})

	It("drops the actions that were still waiting", func() {
		site := StartRailsSite(1, "")
		cable := SubscribeCable(site.Relays[0].URL, AsUser("1"), Room("lobby"))
		arrived, release := site.Hold("message")
		Expect(cable.Perform(Room("lobby"), `{"action":"first"}`)).To(Succeed())
		Expect(cable.Perform(Room("lobby"), `{"action":"second"}`)).To(Succeed())
		Next(arrived)
		// Before 7.1, Rails does not say whether to reconnect.
		site.Broadcast("action_cable/"+railsapp.Param("1"), `{"type":"disconnect"}`)
		Expect(Next(cable.Frames)).To(BeFarewell("remote", true))
		release()
		Eventually(site.App.Events("1")).Should(Equal([]string{"connect", "subscribed lobby", "first", "unsubscribed lobby", "disconnect"}))
	})
})

// settleLog returns once the first relay has passed everything committed so far. The site must trust signatures.
func settleLog(site *RailsSite) {
	GinkgoHelper()
	options := wire.Options{Query: url.Values{"jid": {Token(JWTKey, "bystander", time.Hour)}}}
	SubscribeCable(site.Relays[0].URL, options, wire.Signed(wire.Sign(StreamKey, "anything")))
}

var _ = Describe("Signed streams in a Rails app", func() {
	DescribeTable("are read under rails.channelPrefix only, by the name that tidewire sign makes", func(start func(int, string) *RailsSite) {
		site := start(2, "")
		signed := strings.TrimSpace(RunTidewire(RailsOptions("rails: {channelPrefix: shop, trustSignatures: true}"), "sign", "notes").Stdout)
		var all []*npm.Subscription
		for i, kind := range kinds {
			all = append(all, Must(site.Open(kind, site.Relays[i%2].URL, "1").Subscribe(Soon(), wire.Turbo(signed))))
		}
		Insert(site.Db.Pool, "notes", `"no prefix"`)
		Insert(site.Db.Pool, "blog:notes", `"another app"`)
		site.Db.MustExec(`select tidewire.publish('shop:notes', '"ours"')`)
		for _, notes := range all {
			Expect(notes.Next(Soon())).To(Equal(`"ours"`))
		}
	}, Entry("when the app decides", StartRailsSite), Entry("when the relay does", startTrustingRailsSite))

	It("are signed by tidewire sign as by Turbo, without a database", func() {
		// What turbo-rails 2.0.21 derives from the secret_key_base test-secret-key-base, and signs with it.
		withKey := relay.Options{Env: map[string]string{config.StreamKeyVar: "base64:" +
			"BOrrkjK/rlLM/p09tv8QTOqyGPOm1kHUYn5B3u6RdAAgwjapzJY336L71r1JXi0dR8btvUdB+1o6e/zBiK2zNw==\nan-older-stream-key\n"}}
		Expect(RunTidewire(withKey, "sign", "Z2lkOi8vc2hvcC9Vc2VyLzE:notes")).To(Equal(relay.Result{
			Stdout: "IloybGtPaTh2YzJodmNDOVZjMlZ5THpFOm5vdGVzIg==--fdd1709a45ab7564a4e4435203b02c647917f6e84b039577c4973b7a4d89e384\n",
		}))

		fails := func(options relay.Options, stream, message string) {
			GinkgoHelper()
			Expect(RunTidewire(options, "sign", stream)).To(And(
				HaveField("ExitCode", Not(BeZero())), HaveField("Stdout", BeEmpty()), HaveField("Stderr", ContainSubstring(message))))
		}
		fails(relay.Options{}, "notes", "TIDEWIRE_STREAM_KEY is not set")
		fails(withKey, "", "1 to 1024 bytes")
		fails(withKey, "action_cable/1", "internal")
	})

	It("give the guide's resuming client what was broadcast between rendering and connecting", func() {
		db := NewDatabase()
		r := StartRelay(db, RailsOptions("rails: {trustSignatures: true}\nauth: {historyWindow: 10m}"))
		appendText := func(text string) {
			Insert(db.Pool, "notes", `"<turbo-stream action=\"append\" target=\"notes\"><template>`+text+`</template></turbo-stream>"`)
		}
		rendered := time.Now().Unix()
		appendText("missed")
		time.Sleep(time.Until(time.Unix(rendered+2, 0)))

		chromium := StartChromium()
		page := Must(chromium.Open(Soon(), Must(chromium.Serve(Soon(), browser.Site{
			Relay: r.URL,
			Head:  fmt.Sprintf(`<meta name="cable-history-timestamp" content="%d">`, rendered),
			Body: `<p id="notes">Notes:</p><turbo-cable-stream-source channel="Turbo::StreamsChannel" signed-stream-name="` +
				wire.Sign(StreamKey, "notes") + `"></turbo-cable-stream-source>`,
			Script: `
				import "@hotwired/turbo"
				import { start } from "@anycable/turbo-stream"
				import { createCable } from "@anycable/web"

				start(createCable({ protocol: "actioncable-v1-ext-json" }))`,
		}))))
		Must(page.Text(Soon(), "turbo-cable-stream-source[connected]"))
		appendText(",live")
		Eventually(func() (string, error) { return page.Text(Soon(), "#notes") }).Should(Equal("Notes:missed,live"))
	})
})
