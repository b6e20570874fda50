package rails_test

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
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

var _ = Describe("A Rails app's own channels", func() {
	lobby := Room("lobby")

	for _, kind := range kinds {
		It("run from connect to disconnect, on two relays, with the client "+string(kind), func() {
			site := StartRailsSite(2, "")
			annClient, boClient := site.Open(kind, site.Relays[0].URL, "1"), site.Open(kind, site.Relays[1].URL, "2")
			ann, bo := Must(annClient.Subscribe(Soon(), lobby)), Must(boClient.Subscribe(Soon(), lobby))
			perform := func(on *npm.Subscription, action string, data map[string]any) {
				GinkgoHelper()
				Expect(on.Perform(Soon(), action, data)).To(Succeed())
			}

			perform(ann, "speak", map[string]any{"text": "hi"})
			Expect(ann.Next(Soon())).To(MatchJSON(`{"text":"hi"}`))
			Expect(bo.Next(Soon())).To(MatchJSON(`{"text":"hi"}`))

			By("keeping state for each channel and for the connection, through an exception")
			study := Must(annClient.Subscribe(Soon(), Room("study")))
			perform(ann, "tally", nil)
			perform(ann, "boom", nil)
			perform(study, "tally", nil)
			Expect(study.Next(Soon())).To(MatchJSON(`{"count":1,"visits":2}`))
			perform(ann, "tally", nil)
			Expect(ann.Next(Soon())).To(MatchJSON(`{"count":1,"visits":1}`))
			Expect(ann.Next(Soon())).To(MatchJSON(`{"count":2,"visits":3}`))

			By("starting and stopping streams")
			act := func(action, stream string) {
				GinkgoHelper()
				perform(bo, action, map[string]any{"stream": stream})
				perform(bo, "echo", map[string]any{"n": 1})
				Expect(bo.Next(Soon())).To(MatchJSON(`{"n":1}`))
			}
			site.Broadcast("news", `"too old"`)
			act("follow", "news")
			site.Broadcast("news", `"followed"`)
			Expect(bo.Next(Soon())).To(Equal(`"followed"`))
			act("unfollow", "news")
			site.Broadcast("news", `"unfollowed"`)
			act("only", "sport")
			site.Broadcast("room:lobby", `"stopped"`)
			site.Broadcast("sport", `"only"`)
			Expect(bo.Next(Soon())).To(Equal(`"only"`))

			_, err := boClient.Subscribe(Soon(), Room("secret"))
			Expect(err).To(MatchError(npm.ErrRejected))

			Expect(study.Unsubscribe(Soon())).To(Succeed())
			Eventually(site.App.Events("1")).Should(ContainElement("unsubscribed study"))
			Expect(annClient.Close(Soon())).To(Succeed())
			Eventually(site.App.Events("1")).Should(Equal([]string{
				"connect", "subscribed lobby", "speak", "subscribed study", "tally", "boom", "tally", "tally",
				"unsubscribed study", "unsubscribed lobby", "disconnect",
			}))
			requests := site.App.Requests()
			Expect(requests[len(requests)-1].Env.IState[lobby]).To(MatchJSON(`{"count":"2","$w":"room:lobby"}`))

			perform(bo, "quit", nil)
			Eventually(boClient.Events).Should(beToldToStop("bye"))
		})
	}

	It("check every connection, even one that wants only a signed stream", func() {
		site := startTrustingRailsSite(2, "")
		signed := wire.Turbo(wire.Sign(StreamKey, "notes"))
		for i, kind := range kinds {
			stranger := site.Open(kind, site.Relays[i%2].URL, "")
			refused := Must(stranger.StartSubscribe(Soon(), signed))
			notes := Must(site.Open(kind, site.Relays[i%2].URL, "1").Subscribe(Soon(), signed))
			Eventually(stranger.Events).Should(beToldToStop("unauthorized"))
			site.Broadcast("notes", `"private"`)
			Expect(notes.Next(Soon())).To(Equal(`"private"`))
			Expect(refused.EventNames()).NotTo(ContainElement("connected"))
		}
		Expect(site.Calls("subscribe")()).To(BeZero())

		By("running nothing that was sent before the refusal")
		arrived, release := site.Hold("connect")
		eager := DialCable(site.Relays[0].URL, wire.Options{Extended: true})
		Expect(eager.Subscribe(signed)).To(Succeed())
		Next(arrived)
		release()
		Expect(Next(eager.Frames)).To(BeFarewell("unauthorized", false))
		Eventually(eager.Frames).Should(BeClosed())
	})

	It("are never opened by a signature alone", func() {
		site := startTrustingRailsSite(1, "")
		withoutApp := StartRelay(site.Db, RailsOptions("rails: {channelPrefix: shop, trustSignatures: true}"))
		forbidden := wire.Identifier("RoomChannel", "room", "secret", "signed_stream_name", wire.Sign(StreamKey, "room:secret"))
		for _, url := range []string{site.Relays[0].URL, withoutApp.URL} {
			for _, kind := range kinds {
				_, err := site.Open(kind, url, "1").Subscribe(Soon(), forbidden)
				Expect(err).To(MatchError(npm.ErrRejected))
			}
		}
	})

	It("see the request as Rails would have", func() {
		site := StartRailsSite(1, "")
		r := site.Relays[0]
		SubscribeCable(r.URL, wire.Options{Query: url.Values{"tenant": {"a&b"}}, Header: http.Header{
			"Cookie": {"theme=dark", "user=1"}, "X-Api-Token": {"t"}, "X-Forwarded-Proto": {"https"},
			"X-Forwarded-For": {"203.0.113.7"}, "X_forwarded_for": {"203.0.113.8"}, "Origin": {"https://" + r.Addr},
		}}, lobby)
		Expect(site.App.Requests()).To(HaveEach(And(
			HaveField("Env.URL", "https://"+r.Addr+"/cable?tenant=a%26b"),
			HaveField("Env.Headers", Equal(map[string]string{
				"cookie": "theme=dark; user=1", "x-api-token": "t", "x-forwarded-proto": "https", "x-forwarded-for": "203.0.113.7",
				"host": r.Addr, "REMOTE_ADDR": "127.0.0.1", "sec-websocket-protocol": "actioncable-v1-json, actioncable-unsupported",
			})),
		)))
	})

	It("try each RPC key, and say so when none is right", func() {
		site := StartRailsSite(0, "")
		options := RailsOptions("rails: {rpcURL: " + site.App.URL + "}")
		delete(options.Env, config.RPCKeyVar)
		options.Files = map[string]string{config.RPCKeyVar: "the-next-rpc-key\n"}
		r := StartRelay(site.Db, options)
		Expect(Next(DialCable(r.URL, AsUser("1")).Frames)).To(BeFarewell("unavailable", true))
		Eventually(r.Logs).Should(ContainSubstring("TIDEWIRE_RPC_KEY is not the app's http_rpc_secret"))
		Expect(r.Logs()).NotTo(ContainSubstring("the-next-rpc-key"))

		Expect(r.WriteSecret(config.RPCKeyVar, "the-next-rpc-key\n"+railsapp.Key+"\n")).To(Succeed())
		Eventually(func() string { return Next(DialCable(r.URL, AsUser("1")).Frames).Type }).
			WithPolling(200 * time.Millisecond).Should(Equal("welcome"))
	})

	It("get what is broadcast during a call once, when it starts a stream or restarts one", func() {
		site := StartRailsSite(1, "")
		cable := SubscribeCable(site.Relays[0].URL, AsUser("1"))
		arrived, release := site.Hold("subscribe")
		Expect(cable.Subscribe(lobby)).To(Succeed())
		Next(arrived)
		site.Broadcast("room:lobby", `1`)
		release()
		Expect(Next(cable.Frames).Type).To(Equal("confirm_subscription"))
		Expect(Next(cable.Frames).Message).To(MatchJSON(`1`))

		arrived, release = site.Hold("message")
		Expect(cable.Perform(lobby, `{"action":"only","stream":"room:lobby"}`)).To(Succeed())
		Next(arrived)
		site.Broadcast("room:lobby", `2`)
		Expect(Next(cable.Frames).Message).To(MatchJSON(`2`))
		release()
		settle(cable)
		site.Broadcast("room:lobby", `3`)
		Expect(Next(cable.Frames).Message).To(MatchJSON(`3`))
	})

	It("run each connection's commands in order, and at most limits.appCalls at once", func() {
		const commands = 15
		site := StartRailsSite(2, "limits: {appCalls: 2}")
		site.App.SetHook(func(railsapp.Request, http.ResponseWriter) bool {
			time.Sleep(rand.N(30 * time.Millisecond))
			return false
		})
		var rooms []*npm.Subscription
		for i, kind := range slices.Repeat(kinds, 4) {
			rooms = append(rooms, Must(site.Open(kind, site.Relays[i%2].URL, fmt.Sprint(i)).Subscribe(Soon(), lobby)))
		}
		var wanted []string
		for n := range commands {
			wanted = append(wanted, fmt.Sprintf(`{"n":%d}`, n))
			for _, room := range rooms {
				Expect(room.Perform(Soon(), "echo", map[string]any{"n": n})).To(Succeed())
			}
		}
		for _, room := range rooms {
			Eventually(room.Messages).Should(Equal(wanted))
		}
		Expect(site.App.Peak()).To(BeNumerically("<=", 2*len(site.Relays)))
	})

	It("run once for a repeated subscribe, which is confirmed as often as the client needs", func() {
		site := StartRailsSite(1, "")
		arrived, release := site.Hold("subscribe")
		cable := SubscribeCable(site.Relays[0].URL, extendedUser("1"))
		for range 3 {
			Expect(cable.Subscribe(lobby)).To(Succeed())
		}
		Next(arrived)
		release()
		Expect(Next(cable.Frames).Type).To(Equal("confirm_subscription"))
		for range 3 {
			Expect(cable.Subscribe(lobby)).To(Succeed())
		}
		settle(cable)

		By("answering the stock client's second subscription to the same identifier")
		client := site.Open(npm.ActionCable, site.Relays[0].URL, "2")
		first, second := Must(client.Subscribe(Soon(), lobby)), Must(client.Subscribe(Soon(), lobby))
		site.Broadcast("room:lobby", `"a"`)
		site.Broadcast("room:lobby", `"b"`)
		Eventually(second.Messages).Should(Equal([]string{`"a"`, `"b"`}))
		Eventually(first.Messages).Should(Equal([]string{`"a"`, `"b"`}))
		Expect(site.Calls("subscribe")()).To(Equal(2))
	})

	It("answer a subscribe that follows its rejection at once", func() {
		site := StartRailsSite(1, "")
		cable := SubscribeCable(site.Relays[0].URL, AsUser("1"))
		for range 100 {
			settle(cable)
		}
		for range 100 {
			Expect(cable.Subscribe(Room("secret"))).To(Succeed())
			Expect(Next(cable.Frames).Type).To(Equal("reject_subscription"))
		}
	})

	It("close a connection for which the app opens too many streams", func() {
		site := StartRailsSite(1, "limits: {subscriptions: 1}")
		cable := SubscribeCable(site.Relays[0].URL, AsUser("1"), lobby)
		follow := func(n int) {
			Expect(cable.Perform(lobby, fmt.Sprintf(`{"action":"follow","stream":"%d"}`, n))).To(Succeed())
		}
		for n := range 3 {
			follow(n)
		}
		settle(cable)
		follow(3)
		Expect(Next(cable.Frames)).To(BeFarewell("over_limit", true))
	})

	It("run what a client sent just before it left, but not a long queue", func() {
		const commands = 100
		site := StartRailsSite(1, "")
		cable := SubscribeCable(site.Relays[0].URL, AsUser("1"), lobby)
		site.App.SetHook(railsapp.Delay(500 * time.Millisecond))
		for range commands {
			Expect(cable.Perform(lobby, `{"action":"save"}`)).To(Succeed())
		}
		Expect(cable.Unsubscribe(lobby)).To(Succeed())
		Eventually(site.Calls("message")).ShouldNot(BeZero())
		cable.Close()
		Eventually(site.App.Events("1")).Should(ContainElements("unsubscribed lobby", "disconnect"))
		Expect(site.Calls("message")()).To(And(BeNumerically(">=", 2), BeNumerically("<", commands/2)))
	})
})
