package access_test

import (
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"net/http"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/test/support/npm"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

var _ = Describe("Access", func() {
	var db *Database
	BeforeEach(func() { db = NewDatabase() })

	It("hashes channels as Solid Cable does, in Go and in SQL", func() {
		for channel, hash := range map[string]int64{
			"chat": 3593995087618423194, "number_channel": 490569619119428556,
			"myapp_production:chat": -4661716418829412698, "café:日本語": 7045101697754380040,
		} {
			Expect(eventlog.ChannelHash(channel)).To(Equal(hash))
			Expect(Scalar[int64](db.Pool, "select tidewire.channel_hash($1)", []byte(channel))).To(Equal(hash))
		}
	})

	It("gives the stock client streams by Rails' own tokens or a public name, and rejects everything else", func() {
		const derived = "04eaeb9232bfae52ccfe9d3db6ff104ceab218f3a6d641d4627e41deee91740020c236a9cc9637dfa2fbd6bd495e2d1d47c6edbd4741fb5a3a7bfcc188adb337"
		keys := "test-key-of-the-app\ntest-secret-of-the-app\nbase64:" + base64.StdEncoding.EncodeToString(Must(hex.DecodeString(derived))) + "\n"
		r := StartRelay(db, relay.Options{Config: "auth: {publicChannels: [news/*]}", Files: map[string]string{config.StreamKeyVar: keys}})
		client := Must(StartNode().Open(Soon(), npm.Options{Kind: npm.ActionCable, URL: r.URL}))

		for stream, identifier := range map[string]string{
			"Z2lkOi8vYXBwL1Jvb20vMQ:messages": wire.Turbo("IloybGtPaTh2WVhCd0wxSnZiMjB2TVE6bWVzc2FnZXMi--79fd2c57d9df393a3e2a2d700aeb38729b4c7e721d454e7ce7598210ae611319"),
			"chat":                            wire.Turbo("ImNoYXQi--32410cb347a31d610cc63dff14830efd003a71d15a1a0a24cb66434c5cb78919"),
			"chat/1":                          wire.Signed("ImNoYXQvMSI=--1c687017589397837434ba22a913d38b8628b202dac37a18fabbe40b2c9563a5"),
			"news/café":                       wire.Public("news/café"),
		} {
			subscription := Must(client.Subscribe(Soon(), identifier))
			Insert(db.Pool, stream, fmt.Sprintf("%q", stream))
			Expect(subscription.Next(Soon())).To(MatchJSON(fmt.Sprintf("%q", stream)))
		}

		forged := wire.Sign("another-key", "chat")
		for _, identifier := range []string{
			wire.Turbo(forged), wire.Signed(forged), wire.Turbo("chat"), wire.Turbo(""), wire.Public("chat"),
			wire.Identifier("$pubsub"), wire.Identifier("$pubsub", "stream_name", []string{"news/a"}),
			wire.Identifier("$pubsub", "signed_stream_name", forged, "stream_name", "news/a"),
			wire.Identifier("Turbo::StreamsChannel", "stream_name", "news/a"),
			wire.Identifier("ChatChannel", "stream_name", "news/a"),
			wire.Identifier("ChatChannel", "signed_stream_name", wire.Sign("test-key-of-the-app", "chat")),
		} {
			_, err := client.Subscribe(Soon(), identifier)
			Expect(err).To(MatchError(npm.ErrRejected), identifier)
		}
	})

	It("is closed by default", func() {
		r := StartRelay(db, relay.Options{})
		cable := SubscribeCable(r.URL, wire.Options{})
		for _, identifier := range []string{wire.Public("chat"), wire.Turbo(wire.Sign("", "chat"))} {
			Expect(Verdict(cable, identifier)).To(Equal("reject_subscription"))
		}
		Expect(OpenStream(r.URL, wire.Options{}).Subscribe(Soon(), r.URL, "chat")).To(Equal(http.StatusBadRequest))
		for _, url := range []string{r.URL + "/_broadcast", r.URL + "/status", r.URL + "/metrics", r.AdminURL + "/debug/pprof/"} {
			Expect(http.Get(url)).To(HaveHTTPStatus(http.StatusNotFound), url)
		}
	})

	It("opens no internal channel, by any pattern or signature", func() {
		r := StartRelay(db, relay.Options{
			Config: "auth: {publicChannels: ['*', 'action_cable/*']}\nrails: {channelPrefix: app, trustSignatures: true}",
			Env:    map[string]string{config.StreamKeyVar: StreamKey},
		})
		cable, stream := SubscribeCable(r.URL, wire.Options{}, wire.Public("chat")), OpenStream(r.URL, wire.Options{}, "app:chat")
		for _, name := range []string{"action_cable/7", "app:action_cable/7", "$$transmit/ping", "$$tidewire/gap"} {
			signed := wire.Sign(StreamKey, name)
			for _, identifier := range []string{wire.Public(name), wire.Signed(signed), wire.Turbo(signed)} {
				Expect(Verdict(cable, identifier)).To(Equal("reject_subscription"), identifier)
			}
			Expect(stream.Subscribe(Soon(), r.URL, name)).To(Equal(http.StatusBadRequest), name)
			Expect(stream.Subscribe(Soon(), r.URL, signed)).To(Equal(http.StatusBadRequest), name)
		}
	})

	It("admits its own Origin, a listed one or none, on every route", func() {
		r := StartRelay(db, relay.Options{Config: "auth: {publicChannels: [chat], allowedOrigins: ['https://*.example.com']}"})
		from := func(origin string) wire.Options { return wire.Options{Header: http.Header{"Origin": {origin}}} }
		for _, options := range []wire.Options{{}, from(r.URL), from("https://app.example.com")} {
			SubscribeCable(r.URL, options, wire.Public("chat"))
			OpenStream(r.URL, options, "chat")
		}
		for _, options := range []wire.Options{from("https://example.org"), from("http://app.example.com"), from("null")} {
			Expect(wire.DialSocket(Soon(), r.URL, options)).Error().To(MatchError(wire.StatusError(http.StatusForbidden)))
			Expect(wire.OpenStream(Soon(), r.URL, options)).Error().To(MatchError(wire.StatusError(http.StatusForbidden)))
			options.UID = "someone"
			Expect(wire.Post(Soon(), r.URL, "subscribe", "chat", options)).To(Equal(http.StatusForbidden))
		}
	})
})
