package relay_test

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/test/support/browser"
	"github.com/tidewire/tidewire/test/support/ledger"
	"github.com/tidewire/tidewire/test/support/npm"
	"github.com/tidewire/tidewire/test/support/railsapp"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

func railsToken(key, user string, lifetime time.Duration) string {
	claims := jwt.MapClaims{"ext": railsapp.Identifiers(user), "exp": time.Now().Add(lifetime).Unix()}
	return Must(jwt.NewWithClaims(jwt.SigningMethodHS256, claims).SignedString([]byte(key)))
}

func railsTokenURL(r *relay.Relay, token string) string {
	return "ws://" + r.Addr + "/cable?jid=" + token
}

var _ = Describe("JWT identification", func() {
	It("identifies the real clients without a call, and turns away a token that is forged or expired", func() {
		site := startRailsSite(2, "")
		for i, kind := range railsKinds {
			r, user := site.relays[i%2], fmt.Sprint(i)
			client := site.open(kind, railsTokenURL(r, railsToken(railsJWTKey, user, time.Hour)), "")
			Must(client.Subscribe(soon(), railsRoom("lobby")))
			Expect(client.Close(soon())).To(Succeed())
			Eventually(site.app.Events(user)).Should(Equal([]string{"subscribed lobby", "unsubscribed lobby", "disconnect"}))

			// A good cookie does not make up for a bad token.
			Eventually(site.open(kind, railsTokenURL(r, railsToken(railsJWTKey, user, -time.Second)), "1").Events).Should(railsToldToStop("token_expired"))
			Eventually(site.open(kind, railsTokenURL(r, railsToken("another-key", user, time.Hour)), "1").Events).Should(railsToldToStop("unauthorized"))
		}
		Expect(site.calls("connect")()).To(BeZero())

		subscribeCable(site.relays[0].URL, railsUser("with-cookie"))
		Expect(site.calls("connect")()).To(Equal(1))
	})

	It("takes the token from the query, a header or a subprotocol, and can require one", func() {
		r := startRelay(newDatabase(), railsOptions("auth: {requireJWT: true}"))
		token := railsToken(railsJWTKey, "1", time.Hour)
		subscribeCable(r.URL, wire.Options{Query: url.Values{"jid": {token}}})
		subscribeCable(r.URL, wire.Options{Header: http.Header{"X-JID": {token}}})
		byProtocol := subscribeCable(r.URL, wire.Options{Subprotocols: []string{"actioncable-v1-json", "anycable-token." + token}})
		Expect(byProtocol.Subprotocol).To(Equal("actioncable-v1-json"))
		Expect(next(dialCable(r.URL, wire.Options{}).Frames)).To(railsFarewell("unauthorized", false))
	})
})

var _ = Describe("Remote disconnect", func() {
	fromRails := func(site *railsSite, user string, reconnect bool) {
		site.broadcast("action_cable/"+railsapp.Param(user), fmt.Sprintf(`{"type":"disconnect","reconnect":%t}`, reconnect))
	}
	overHTTP := func(site *railsSite, user string, reconnect bool) {
		body := fmt.Sprintf(`{"command":"disconnect","payload":{"identifier":%q,"reconnect":%t}}`, railsapp.Identifiers(user), reconnect)
		request := Must(http.NewRequestWithContext(soon(), http.MethodPost, site.relays[0].URL+"/_broadcast", strings.NewReader(body)))
		request.Header.Set("Authorization", "Bearer "+railsPublishKey)
		Expect(http.DefaultClient.Do(request)).To(HaveHTTPStatus(http.StatusCreated))
	}

	DescribeTable("reaches one user's connections on every relay", func(disconnect func(*railsSite, string, bool)) {
		site := startRailsSite(2, "")
		var anns []*npm.Client
		for i, kind := range slices.Repeat(railsKinds, 2) {
			anns = append(anns, site.open(kind, site.relays[i%2].URL, "1"))
		}
		anns = append(anns, site.open(npm.ActionCable, railsTokenURL(site.relays[1], railsToken(railsJWTKey, "1", time.Hour)), ""))
		bo := site.open(npm.AnyCableExtended, site.relays[1].URL, "2")
		for _, client := range append(anns, bo) {
			Eventually(client.Connected).Should(BeTrue())
		}

		disconnect(site, "1", false)
		for _, ann := range anns {
			Eventually(ann.Events).Should(railsToldToStop("remote"))
			Eventually(ann.Connected).Should(BeFalse())
		}
		Expect(bo.EventNames()).To(Equal([]string{"connected"}))

		disconnect(site, "2", true)
		Eventually(bo.EventNames).Should(Equal([]string{"connected", "disconnected", "connected"}))
		By("leaving a later login alone")
		railsSettle(subscribeCable(site.relays[1].URL, railsUser("1"), railsRoom("lobby")))
	}, Entry("from Rails' own broadcast", fromRails), Entry("from /_broadcast", overHTTP))

	expectCaughtWhileChecked := func(site *railsSite) {
		GinkgoHelper()
		arrived, release := site.hold("connect")
		cable := dialCable(site.relays[0].URL, railsUser("1"))
		next(arrived)
		fromRails(site, "1", false)
		railsSettleLog(site)
		release()
		Eventually(cable.Frames).Should(Receive(railsFarewell("remote", false)))
	}

	It("catches a connection that the app is still checking", func() {
		expectCaughtWhileChecked(startTrustingRailsSite(1, ""))
	})

	It("does not wait for room that slow readers have taken", func() {
		const total = 4 << 20
		site := startTrustingRailsSite(1, fmt.Sprintf("limits: {backlogBytes: %d, totalBacklogBytes: %[1]d}", total))
		r := site.relays[0]
		slow := Must(wire.DialSocket(soon(), r.URL, railsUser("slow")))
		DeferCleanup(slow.Close)
		Expect(slow.Subscribe(railsRoom("lobby"))).To(Succeed())
		Eventually(r.Status).Should(HaveField("Subscriptions", 2))
		for n := range 3 {
			site.broadcast("room:lobby", ledger.Payload(n+1, total/4))
		}
		halfTaken := HaveField("BacklogBytes", BeNumerically(">", total/2))
		Eventually(r.Status).Should(halfTaken)

		expectCaughtWhileChecked(site)
		Expect(r.Status()).To(halfTaken)
	})

	It("drops the actions that were still waiting", func() {
		site := startRailsSite(1, "")
		cable := subscribeCable(site.relays[0].URL, railsUser("1"), railsRoom("lobby"))
		arrived, release := site.hold("message")
		Expect(cable.Perform(railsRoom("lobby"), `{"action":"first"}`)).To(Succeed())
		Expect(cable.Perform(railsRoom("lobby"), `{"action":"second"}`)).To(Succeed())
		next(arrived)
		// Before 7.1, Rails does not say whether to reconnect.
		site.broadcast("action_cable/"+railsapp.Param("1"), `{"type":"disconnect"}`)
		Expect(next(cable.Frames)).To(railsFarewell("remote", true))
		release()
		Eventually(site.app.Events("1")).Should(Equal([]string{"connect", "subscribed lobby", "first", "unsubscribed lobby", "disconnect"}))
	})
})

// railsSettleLog returns once the first relay has passed everything committed so far. The site must trust signatures.
func railsSettleLog(site *railsSite) {
	GinkgoHelper()
	options := wire.Options{Query: url.Values{"jid": {railsToken(railsJWTKey, "bystander", time.Hour)}}}
	subscribeCable(site.relays[0].URL, options, wire.Signed(wire.Sign(railsStreamKey, "anything")))
}

var _ = Describe("Signed streams in a Rails app", func() {
	DescribeTable("are read under rails.channelPrefix only, by the name that tidewire sign makes", func(start func(int, string) *railsSite) {
		site := start(2, "")
		signed := strings.TrimSpace(runTidewire(railsOptions("rails: {channelPrefix: shop, trustSignatures: true}"), "sign", "notes").Stdout)
		var all []*npm.Subscription
		for i, kind := range railsKinds {
			all = append(all, Must(site.open(kind, site.relays[i%2].URL, "1").Subscribe(soon(), wire.Turbo(signed))))
		}
		insert(site.db.Pool, "notes", `"no prefix"`)
		insert(site.db.Pool, "blog:notes", `"another app"`)
		site.db.exec(`select tidewire.publish('shop:notes', '"ours"')`)
		for _, notes := range all {
			Expect(notes.Next(soon())).To(Equal(`"ours"`))
		}
	}, Entry("when the app decides", startRailsSite), Entry("when the relay does", startTrustingRailsSite))

	It("are signed by tidewire sign as by Turbo, without a database", func() {
		// What turbo-rails 2.0.21 derives from the secret_key_base test-secret-key-base, and signs with it.
		withKey := relay.Options{Env: map[string]string{config.StreamKeyVar: "base64:" +
			"BOrrkjK/rlLM/p09tv8QTOqyGPOm1kHUYn5B3u6RdAAgwjapzJY336L71r1JXi0dR8btvUdB+1o6e/zBiK2zNw==\nan-older-stream-key\n"}}
		Expect(runTidewire(withKey, "sign", "Z2lkOi8vc2hvcC9Vc2VyLzE:notes")).To(Equal(relay.Result{
			Stdout: "IloybGtPaTh2YzJodmNDOVZjMlZ5THpFOm5vdGVzIg==--fdd1709a45ab7564a4e4435203b02c647917f6e84b039577c4973b7a4d89e384\n",
		}))

		fails := func(options relay.Options, stream, message string) {
			GinkgoHelper()
			Expect(runTidewire(options, "sign", stream)).To(And(
				HaveField("ExitCode", Not(BeZero())), HaveField("Stdout", BeEmpty()), HaveField("Stderr", ContainSubstring(message))))
		}
		fails(relay.Options{}, "notes", "TIDEWIRE_STREAM_KEY is not set")
		fails(withKey, "", "1 to 1024 bytes")
		fails(withKey, "action_cable/1", "internal")
	})

	It("give the guide's resuming client what was broadcast between rendering and connecting", func() {
		db := newDatabase()
		r := startRelay(db, railsOptions("rails: {trustSignatures: true}"))
		appendText := func(text string) {
			insert(db.Pool, "notes", `"<turbo-stream action=\"append\" target=\"notes\"><template>`+text+`</template></turbo-stream>"`)
		}
		rendered := time.Now().Unix()
		appendText("missed")
		time.Sleep(time.Until(time.Unix(rendered+2, 0)))

		chromium := StartChromium()
		page := Must(chromium.Open(soon(), Must(chromium.Serve(soon(), browser.Site{
			Relay: r.URL,
			Head:  fmt.Sprintf(`<meta name="cable-history-timestamp" content="%d">`, rendered),
			Body: `<p id="notes">Notes:</p><turbo-cable-stream-source channel="Turbo::StreamsChannel" signed-stream-name="` +
				wire.Sign(railsStreamKey, "notes") + `"></turbo-cable-stream-source>`,
			Script: `
				import "@hotwired/turbo"
				import { start } from "@anycable/turbo-stream"
				import { createCable } from "@anycable/web"

				start(createCable({ protocol: "actioncable-v1-ext-json" }))`,
		}))))
		Must(page.Text(soon(), "turbo-cable-stream-source[connected]"))
		appendText(",live")
		Eventually(func() (string, error) { return page.Text(soon(), "#notes") }).Should(Equal("Notes:missed,live"))
	})
})
