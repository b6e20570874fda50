package relay_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"slices"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/test/support/npm"
	"github.com/tidewire/tidewire/test/support/railsapp"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

var _ = Describe("A Rails app's own channels", func() {
	lobby := railsRoom("lobby")

	for _, kind := range railsKinds {
		It("run from connect to disconnect, on two relays, with the client "+string(kind), func() {
			site := startRailsSite(2, "")
			annClient, boClient := site.open(kind, site.relays[0].URL, "1"), site.open(kind, site.relays[1].URL, "2")
			ann, bo := Must(annClient.Subscribe(soon(), lobby)), Must(boClient.Subscribe(soon(), lobby))
			perform := func(on *npm.Subscription, action string, data map[string]any) {
				GinkgoHelper()
				Expect(on.Perform(soon(), action, data)).To(Succeed())
			}

			perform(ann, "speak", map[string]any{"text": "hi"})
			Expect(ann.Next(soon())).To(MatchJSON(`{"text":"hi"}`))
			Expect(bo.Next(soon())).To(MatchJSON(`{"text":"hi"}`))

			By("keeping state for each channel and for the connection, through an exception")
			study := Must(annClient.Subscribe(soon(), railsRoom("study")))
			perform(ann, "tally", nil)
			perform(ann, "boom", nil)
			perform(study, "tally", nil)
			Expect(study.Next(soon())).To(MatchJSON(`{"count":1,"visits":2}`))
			perform(ann, "tally", nil)
			Expect(ann.Next(soon())).To(MatchJSON(`{"count":1,"visits":1}`))
			Expect(ann.Next(soon())).To(MatchJSON(`{"count":2,"visits":3}`))

			By("starting and stopping streams")
			act := func(action, stream string) {
				GinkgoHelper()
				perform(bo, action, map[string]any{"stream": stream})
				perform(bo, "echo", map[string]any{"n": 1})
				Expect(bo.Next(soon())).To(MatchJSON(`{"n":1}`))
			}
			site.broadcast("news", `"too old"`)
			act("follow", "news")
			site.broadcast("news", `"followed"`)
			Expect(bo.Next(soon())).To(Equal(`"followed"`))
			act("unfollow", "news")
			site.broadcast("news", `"unfollowed"`)
			act("only", "sport")
			site.broadcast("room:lobby", `"stopped"`)
			site.broadcast("sport", `"only"`)
			Expect(bo.Next(soon())).To(Equal(`"only"`))

			_, err := boClient.Subscribe(soon(), railsRoom("secret"))
			Expect(err).To(MatchError(npm.ErrRejected))

			Expect(study.Unsubscribe(soon())).To(Succeed())
			Eventually(site.app.Events("1")).Should(ContainElement("unsubscribed study"))
			Expect(annClient.Close(soon())).To(Succeed())
			Eventually(site.app.Events("1")).Should(Equal([]string{
				"connect", "subscribed lobby", "speak", "subscribed study", "tally", "boom", "tally", "tally",
				"unsubscribed study", "unsubscribed lobby", "disconnect",
			}))
			requests := site.app.Requests()
			Expect(requests[len(requests)-1].Env.IState[lobby]).To(MatchJSON(`{"count":"2","$w":"room:lobby"}`))

			perform(bo, "quit", nil)
			Eventually(boClient.Events).Should(railsToldToStop("bye"))
		})
	}

	It("check every connection, even one that wants only a signed stream", func() {
		site := startTrustingRailsSite(2, "")
		signed := wire.Turbo(wire.Sign(railsStreamKey, "notes"))
		for i, kind := range railsKinds {
			stranger := site.open(kind, site.relays[i%2].URL, "")
			refused := Must(stranger.StartSubscribe(soon(), signed))
			notes := Must(site.open(kind, site.relays[i%2].URL, "1").Subscribe(soon(), signed))
			Eventually(stranger.Events).Should(railsToldToStop("unauthorized"))
			site.broadcast("notes", `"private"`)
			Expect(notes.Next(soon())).To(Equal(`"private"`))
			Expect(refused.EventNames()).NotTo(ContainElement("connected"))
		}
		Expect(site.calls("subscribe")()).To(BeZero())

		By("running nothing that was sent before the refusal")
		arrived, release := site.hold("connect")
		eager := dialCable(site.relays[0].URL, wire.Options{Extended: true})
		Expect(eager.Subscribe(signed)).To(Succeed())
		next(arrived)
		release()
		Expect(next(eager.Frames)).To(railsFarewell("unauthorized", false))
		Eventually(eager.Frames).Should(BeClosed())
	})

	It("are never opened by a signature alone", func() {
		site := startTrustingRailsSite(1, "")
		withoutApp := startRelay(site.db, railsOptions("rails: {channelPrefix: shop, trustSignatures: true}"))
		forbidden := wire.Identifier("RoomChannel", "room", "secret", "signed_stream_name", wire.Sign(railsStreamKey, "room:secret"))
		for _, url := range []string{site.relays[0].URL, withoutApp.URL} {
			for _, kind := range railsKinds {
				_, err := site.open(kind, url, "1").Subscribe(soon(), forbidden)
				Expect(err).To(MatchError(npm.ErrRejected))
			}
		}
	})

	It("see the request as Rails would have", func() {
		site := startRailsSite(1, "")
		r := site.relays[0]
		subscribeCable(r.URL, wire.Options{Query: url.Values{"tenant": {"a&b"}}, Header: http.Header{
			"Cookie": {"theme=dark", "user=1"}, "X-Api-Token": {"t"}, "X-Forwarded-Proto": {"https"},
			"X-Forwarded-For": {"203.0.113.7"}, "X_forwarded_for": {"203.0.113.8"}, "Origin": {"https://" + r.Addr},
		}}, lobby)
		Expect(site.app.Requests()).To(HaveEach(And(
			HaveField("Env.URL", "https://"+r.Addr+"/cable?tenant=a%26b"),
			HaveField("Env.Headers", Equal(map[string]string{
				"cookie": "theme=dark; user=1", "x-api-token": "t", "x-forwarded-proto": "https", "x-forwarded-for": "203.0.113.7",
				"host": r.Addr, "REMOTE_ADDR": "127.0.0.1", "sec-websocket-protocol": "actioncable-v1-json, actioncable-unsupported",
			})),
		)))
	})

	It("try each RPC key, and say so when none is right", func() {
		site := startRailsSite(0, "")
		options := railsOptions("rails: {rpcURL: " + site.app.URL + "}")
		delete(options.Env, config.RPCKeyVar)
		options.Files = map[string]string{config.RPCKeyVar: "the-next-rpc-key\n"}
		r := startRelay(site.db, options)
		Expect(next(dialCable(r.URL, railsUser("1")).Frames)).To(railsFarewell("unavailable", true))
		Eventually(r.Logs).Should(ContainSubstring("TIDEWIRE_RPC_KEY is not the app's http_rpc_secret"))
		Expect(r.Logs()).NotTo(ContainSubstring("the-next-rpc-key"))

		Expect(r.WriteSecret(config.RPCKeyVar, "the-next-rpc-key\n"+railsapp.Key+"\n")).To(Succeed())
		Eventually(func() string { return next(dialCable(r.URL, railsUser("1")).Frames).Type }).
			WithPolling(200 * time.Millisecond).Should(Equal("welcome"))
	})

	It("get what is broadcast during a call once, when it starts a stream or restarts one", func() {
		site := startRailsSite(1, "")
		cable := subscribeCable(site.relays[0].URL, railsUser("1"))
		arrived, release := site.hold("subscribe")
		Expect(cable.Subscribe(lobby)).To(Succeed())
		next(arrived)
		site.broadcast("room:lobby", `1`)
		release()
		Expect(next(cable.Frames).Type).To(Equal("confirm_subscription"))
		Expect(next(cable.Frames).Message).To(MatchJSON(`1`))

		arrived, release = site.hold("message")
		Expect(cable.Perform(lobby, `{"action":"only","stream":"room:lobby"}`)).To(Succeed())
		next(arrived)
		site.broadcast("room:lobby", `2`)
		Expect(next(cable.Frames).Message).To(MatchJSON(`2`))
		release()
		railsSettle(cable)
		site.broadcast("room:lobby", `3`)
		Expect(next(cable.Frames).Message).To(MatchJSON(`3`))
	})

	It("run each connection's commands in order, and at most limits.appCalls at once", func() {
		const commands = 15
		site := startRailsSite(2, "limits: {appCalls: 2}")
		site.app.SetHook(func(railsapp.Request, http.ResponseWriter) bool {
			time.Sleep(rand.N(30 * time.Millisecond))
			return false
		})
		var rooms []*npm.Subscription
		for i, kind := range slices.Repeat(railsKinds, 4) {
			rooms = append(rooms, Must(site.open(kind, site.relays[i%2].URL, fmt.Sprint(i)).Subscribe(soon(), lobby)))
		}
		var wanted []string
		for n := range commands {
			wanted = append(wanted, fmt.Sprintf(`{"n":%d}`, n))
			for _, room := range rooms {
				Expect(room.Perform(soon(), "echo", map[string]any{"n": n})).To(Succeed())
			}
		}
		for _, room := range rooms {
			Eventually(room.Messages).Should(Equal(wanted))
		}
		Expect(site.app.Peak()).To(BeNumerically("<=", 2*len(site.relays)))
	})

	It("run once for a repeated subscribe, which is confirmed as often as the client needs", func() {
		site := startRailsSite(1, "")
		arrived, release := site.hold("subscribe")
		cable := subscribeCable(site.relays[0].URL, railsExtendedUser("1"))
		for range 3 {
			Expect(cable.Subscribe(lobby)).To(Succeed())
		}
		next(arrived)
		release()
		Expect(next(cable.Frames).Type).To(Equal("confirm_subscription"))
		for range 3 {
			Expect(cable.Subscribe(lobby)).To(Succeed())
		}
		railsSettle(cable)

		By("answering the stock client's second subscription to the same identifier")
		client := site.open(npm.ActionCable, site.relays[0].URL, "2")
		first, second := Must(client.Subscribe(soon(), lobby)), Must(client.Subscribe(soon(), lobby))
		site.broadcast("room:lobby", `"a"`)
		site.broadcast("room:lobby", `"b"`)
		Eventually(second.Messages).Should(Equal([]string{`"a"`, `"b"`}))
		Eventually(first.Messages).Should(Equal([]string{`"a"`, `"b"`}))
		Expect(site.calls("subscribe")()).To(Equal(2))
	})

	It("answer a subscribe that follows its rejection at once", func() {
		site := startRailsSite(1, "")
		cable := subscribeCable(site.relays[0].URL, railsUser("1"))
		for range 100 {
			railsSettle(cable)
		}
		for range 100 {
			Expect(cable.Subscribe(railsRoom("secret"))).To(Succeed())
			Expect(next(cable.Frames).Type).To(Equal("reject_subscription"))
		}
	})

	It("close a connection for which the app opens too many streams", func() {
		site := startRailsSite(1, "limits: {subscriptions: 1}")
		cable := subscribeCable(site.relays[0].URL, railsUser("1"), lobby)
		follow := func(n int) {
			Expect(cable.Perform(lobby, fmt.Sprintf(`{"action":"follow","stream":"%d"}`, n))).To(Succeed())
		}
		for n := range 3 {
			follow(n)
		}
		railsSettle(cable)
		follow(3)
		Expect(next(cable.Frames)).To(railsFarewell("over_limit", true))
	})

	It("run what a client sent just before it left, but not a long queue", func() {
		const commands = 100
		site := startRailsSite(1, "")
		cable := subscribeCable(site.relays[0].URL, railsUser("1"), lobby)
		site.app.SetHook(railsapp.Delay(500 * time.Millisecond))
		for range commands {
			Expect(cable.Perform(lobby, `{"action":"save"}`)).To(Succeed())
		}
		Expect(cable.Unsubscribe(lobby)).To(Succeed())
		Eventually(site.calls("message")).ShouldNot(BeZero())
		cable.Close()
		Eventually(site.app.Events("1")).Should(ContainElements("unsubscribed lobby", "disconnect"))
		Expect(site.calls("message")()).To(And(BeNumerically(">=", 2), BeNumerically("<", commands/2)))
	})
})
