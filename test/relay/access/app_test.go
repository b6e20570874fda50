package access_test

import (
	"fmt"
	"net/http"
	"net/url"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/test/support/npm"
	"github.com/tidewire/tidewire/test/support/railsapp"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

var _ = Describe("Access that a Rails app decides", func() {
	signed := wire.Sign(StreamKey, "room:hall")

	It("asks the app about every Turbo subscribe, and takes the signed name on no other route", func() {
		site := StartRailsSite(1, "")
		r := site.Relays[0]
		member := Must(site.Open(npm.ActionCable, r.URL, "1").Subscribe(Soon(), wire.Turbo(signed)))
		Expect(site.App.Events("1")()).To(Equal([]string{"connect", "subscribed room:hall"}))

		stranger := SubscribeCable(r.URL, AsUser(railsapp.Stranger))
		Expect(Verdict(stranger, wire.Turbo(signed))).To(Equal("reject_subscription"))
		Expect(site.Calls("subscribe")()).To(Equal(2))
		Expect(Verdict(stranger, wire.Signed(signed))).To(Equal("reject_subscription"))
		// Transmit adds no prefix, so this is the name that would open the stream there.
		stream := OpenStream(r.URL, AsUser(railsapp.Stranger))
		Expect(stream.Subscribe(Soon(), r.URL, wire.Sign(StreamKey, "shop:room:hall"))).To(Equal(http.StatusBadRequest))

		site.Broadcast("room:hall", `"for members"`)
		Expect(member.Next(Soon())).To(MatchJSON(`"for members"`))
		Expect(heardSoFar(stranger)).To(BeEmpty())
		Consistently(stream.Events).ShouldNot(Receive())
	})

	It("runs only the channels that are listed, however an identifier spells another", func() {
		site := StartRailsSite(1, "")
		cable := SubscribeCable(site.Relays[0].URL, AsUser("1"))
		for _, identifier := range []string{
			wire.Identifier("InboxChannel"), wire.Identifier("InboxChannel", "signed_stream_name", signed),
			wire.Identifier("::RoomChannel"), wire.Identifier("roomchannel"), wire.Identifier("RoomChannel "),
			wire.Identifier("Admin::RoomChannel"), wire.Identifier("RoomChannel::Inbox"), wire.Identifier("::Turbo::StreamsChannel"),
			`{"channel":"InboxChannel","Channel":"RoomChannel"}`, `{"CHANNEL":"RoomChannel","channel":"InboxChannel"}`,
			`{"channel":"InboxChannel","channel":"RoomChannel"}`, `{"channel":"RoomChannel","channel":"InboxChannel"}`,
			`{"channel":"RoomChannel","\u0063hannel":"InboxChannel"}`,
			`{"channel":"InboxChannel","Channel":"Turbo::StreamsChannel"}`,
		} {
			Expect(Verdict(cable, identifier)).To(Equal("reject_subscription"), identifier)
			Expect(cable.Perform(identifier, `{"action":"speak"}`)).To(Succeed())
			Expect(cable.Unsubscribe(identifier)).To(Succeed())
		}
		Expect(heardSoFar(cable)).To(BeEmpty())
		Expect(site.App.Requests()).To(HaveExactElements(HaveField("Method", "connect")))
		Expect(Verdict(cable, Room("hall"))).To(Equal("confirm_subscription"))
	})

	Describe("with a stream key, and no way to ask the app", func() {
		bothRemedies := And(ContainSubstring("rails.rpcURL"), ContainSubstring("rails.trustSignatures: true"))

		It("is refused by serve and by doctor, with both remedies", func() {
			db := NewDatabase()
			for _, yaml := range []string{"rails: {}", "rails: {channelPrefix: shop, trustSignatures: false}"} {
				options := Against(db, RailsOptions(yaml))
				Expect(RunTidewire(options, "serve")).To(And(HaveField("ExitCode", 10), HaveField("Stderr", bothRemedies)))
				Expect(RunTidewire(options, "doctor")).To(And(HaveField("ExitCode", 10), HaveField("Stdout", bothRemedies)))
			}
			Expect(RunTidewire(Against(db, RailsOptions("rails: {trustSignatures: true}")), "doctor").ExitCode).To(BeZero())
		})

		It("is refused by a running relay, which keeps its last good settings", func() {
			site := StartRailsSite(1, "")
			r := site.Relays[0]
			Expect(r.WriteConfig("rails: {channelPrefix: shop}")).To(Succeed())
			Eventually(r.Status).Should(HaveField("Config.Error", bothRemedies))
			SubscribeCable(r.URL, AsUser("1"), wire.Turbo(signed))
			Expect(heardSoFar(DialCable(r.URL, wire.Options{}))).To(HaveExactElements(BeFarewell("unauthorized", false)))
		})
	})
})

var _ = DescribeTable("A required login leaves no way to a signed stream without it",
	func(rails string, requireJWT bool) {
		app := railsapp.Start(func(string, string) {})
		DeferCleanup(app.Close)
		if rails != "" {
			rails = fmt.Sprintf(rails, app.URL)
		}
		webhook := StartTransmitApp(func(TransmitCall) int { return http.StatusNoContent })
		db := NewDatabase()
		r := StartRelay(db, RailsOptions(fmt.Sprintf("auth: {requireJWT: %t, publicChannels: ['I*'], webhook: {url: '%s'}}\n%s", requireJWT, webhook.URL, rails)))
		// Every signed name starts with I, so the pattern would let it through as a plain one, and so would the webhook.
		signed := wire.Sign(StreamKey, "room:hall")
		loggedIn := AsUser("1")
		if requireJWT {
			loggedIn.Query = url.Values{"jid": {Token(JWTKey, "1", time.Hour)}}
		}
		member := SubscribeCable(r.URL, loggedIn, wire.Turbo(signed))

		anonymous := DialCable(r.URL, wire.Options{})
		// The socket may have been closed already.
		_, _ = anonymous.Subscribe(wire.Turbo(signed)), anonymous.Subscribe(wire.Signed(signed))
		streams := []*wire.Stream{OpenStream(r.URL, wire.Options{}, "plain"), OpenStream(r.URL, loggedIn, "plain")}
		for _, stream := range streams {
			Expect(stream.Subscribe(Soon(), r.URL, signed)).To(Equal(http.StatusBadRequest))
		}

		Insert(db.Pool, "room:hall", `"for members"`)
		Insert(db.Pool, "plain", `"for all"`)
		Expect(Next(member.Frames).Message).To(MatchJSON(`"for members"`))
		Expect(heardSoFar(anonymous)).To(HaveExactElements(BeFarewell("unauthorized", false)))
		for _, stream := range streams {
			Expect(TakeEvents(stream, 1)).To(HaveExactElements(`plain "for all"`))
		}
	},
	Entry("by a token", "", true),
	Entry("by the app", "rails: {rpcURL: '%s'}", false),
	Entry("by an app that trusts signatures", "rails: {rpcURL: '%s', trustSignatures: true}", false),
)

var _ = Describe("A key's file", func() {
	withKeys := func(keys string) relay.Options {
		return relay.Options{Files: map[string]string{config.StreamKeyVar: keys}}
	}

	It("signs nothing with a comment", func() {
		const comment = "#rotated-on-the-first-of-march"
		cable := SubscribeCable(StartRelay(NewDatabase(), withKeys(comment+"\n"+StreamKey+"\n")).URL, wire.Options{})
		Expect(Verdict(cable, wire.Turbo(wire.Sign(comment, "chat")))).To(Equal("reject_subscription"))
		Expect(Verdict(cable, wire.Turbo(wire.Sign(StreamKey, "chat")))).To(Equal("confirm_subscription"))
	})

	It("stops a relay from starting if a line is too short or is no key, and is not shown", func() {
		db := NewDatabase()
		for _, line := range []string{"fifteen-bytes-x", "the old key, from before March:", "------------------------"} {
			Expect(RunTidewire(Against(db, withKeys(StreamKey+"\n"+line+"\n")), "serve")).To(And(HaveField("ExitCode", 10), HaveField("Stderr", And(
				ContainSubstring(config.StreamKeyVar), ContainSubstring("line 2"), Not(ContainSubstring(line)), Not(ContainSubstring(StreamKey)),
			))))
		}
	})
})
