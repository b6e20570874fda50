package transmit_test

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/test/support/npm"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

var _ = Describe("A Transmit subscribe", func() {
	const key = "the-stream-key-of-the-app"
	var db *Database
	withKey := func(settings string) relay.Options {
		return relay.Options{Config: settings, Env: map[string]string{config.StreamKeyVar: key}}
	}
	BeforeEach(func() { db = NewDatabase() })

	It("needs a signed name by default, and writes nothing when refused", func() {
		client := newClient(StartNode(), npm.Options{URL: StartRelay(db, withKey("")).URL})
		for _, name := range []string{"chat", wire.Sign("another key", "chat"), wire.Sign(key, "chat") + "0", wire.Sign(key, "")} {
			Expect(refusal(client, name)).To(Equal("400"))
		}
		Expect(CountControls(db)).To(BeZero())

		chat := Must(client.Subscribe(Soon(), wire.Sign(key, "chat")))
		Insert(db.Pool, "chat", "1")
		Expect(chat.Next(Soon())).To(Equal("1"))
	})

	It("never opens an internal channel, by pattern, signature or the app's consent", func() {
		app := StartTransmitApp(func(TransmitCall) int { return http.StatusOK })
		for _, settings := range []string{AllPublic, app.Config()} {
			r := StartRelay(db, withKey(settings))
			stream := OpenStream(r.URL, wire.Options{})
			for _, name := range []string{"action_cable/Z2lk", "app_production:action_cable/Z2lk", "$$transmit/ping", TransmitGap} {
				Expect(stream.Subscribe(Soon(), r.URL, name)).To(Equal(http.StatusBadRequest))
				Expect(stream.Subscribe(Soon(), r.URL, wire.Sign(key, name))).To(Equal(http.StatusBadRequest))
			}
		}
		Expect(CountControls(db)).To(BeZero())
		Expect(app.Calls()).To(BeEmpty())
	})

	It("asks the webhook once, with that request's credentials, and obeys it", func() {
		app := StartTransmitApp(func(call TransmitCall) int { return Must(strconv.Atoi(call.Channel)) })
		relays := StartRelays(2, db, withKey(app.Config()))
		client := newClient(StartNode(), npm.Options{URL: relays[0].URL, PostURL: relays[1].URL, Headers: map[string]string{
			"Cookie": "session=1; XSRF-TOKEN=x", "Authorization": "Bearer 2", "X-XSRF-TOKEN": "x", "X-Forwarded-For": "127.0.0.3",
		}})
		asked := []string{"302", "307", "400", "401", "403", "404", "200", "204"}
		for _, channel := range asked[:6] {
			Expect(refusal(client, channel)).To(Equal("400"))
		}
		Expect(CountControls(db)).To(BeZero())
		for name, channel := range map[string]string{"news/1": "news/1", wire.Sign(key, "signed"): "signed", "200": "200", "204": "204"} {
			subscription := Must(client.Subscribe(Soon(), name))
			Insert(db.Pool, channel, "1")
			Expect(subscription.Next(Soon())).To(Equal("1"))
			Expect(subscription.Unsubscribe(Soon())).To(Succeed())
		}

		var channels []string
		for _, call := range app.Calls() {
			channels = append(channels, call.Channel)
			Expect(call.UID).To(Equal(client.UID))
			Expect(call.Header).To(And(
				HaveKeyWithValue("Cookie", ConsistOf("session=1; XSRF-TOKEN=x")), HaveKeyWithValue("Authorization", ConsistOf("Bearer 2")),
				HaveKeyWithValue("X-Xsrf-Token", ConsistOf("x")), HaveKeyWithValue("X-Forwarded-For", ConsistOf("127.0.0.3, 127.0.0.1"))))
		}
		Expect(channels).To(ConsistOf(asked))
	})

	It("outlasts a webhook that times out and then fails", func() {
		var tries atomic.Int64
		app := StartTransmitApp(func(TransmitCall) int {
			switch tries.Add(1) {
			case 1:
				// Consent that comes too late counts for nothing.
				Eventually(tries.Load).Should(BeNumerically(">", 1))
			case 2:
				return http.StatusBadGateway
			}
			return http.StatusOK
		})
		client := newClient(StartNode(), npm.Options{URL: StartRelay(db, withKey(app.Config())).URL})
		chat := Must(client.Subscribe(Soon(), "chat"))
		Expect(app.Calls()).To(HaveLen(3))
		Insert(db.Pool, "chat", "1")
		Expect(chat.Next(Soon())).To(Equal("1"))
	})

	It("closes the stream on another relay while the app fails, and loses nothing once it is back", func() {
		var down atomic.Bool
		app := StartTransmitApp(func(TransmitCall) int { return map[bool]int{true: 500, false: 200}[down.Load()] })
		relays := StartRelays(2, db, withKey(app.Config()))
		gate := gateTo(relays[0].URL)
		client := newClient(StartNode(), npm.Options{URL: gate.URL(), PostURL: relays[1].URL})
		chat := Must(client.Subscribe(Soon(), "chat"))

		down.Store(true)
		gate.Cut()
		Eventually(app.Calls).Should(HaveLen(2))
		insertNumbers(db, "chat", 1, 3)
		Eventually(chat.Events).Should(ContainElement(And(HaveField("Name", "rejected"), HaveField("Data", "503"))))
		Eventually(func() int { return Scalar[int](db.Pool, `select count(*) from tidewire.log where kind = 'restart'`) }).ShouldNot(BeZero())
		Eventually(client.EventNames).Should(HaveExactElements("connected", "disconnected", "connected", "disconnected", "connected"))
		Expect(chat.Messages()).To(BeEmpty())

		down.Store(false)
		Eventually(chat.Messages).Should(Equal(numbers(1, 3)))
	})

	It("has no more calls at the app than limits.appCalls", func() {
		var open, most atomic.Int64
		app := StartTransmitApp(func(TransmitCall) int {
			if open.Add(1) > 3 {
				most.Add(1)
			}
			time.Sleep(50 * time.Millisecond)
			open.Add(-1)
			return http.StatusOK
		})
		r := StartRelay(db, withKey(app.Config()+"limits: {appCalls: 3}"))
		stream := OpenStream(r.URL, wire.Options{})
		concurrently(24, func(i int) { Expect(stream.Subscribe(Soon(), r.URL, fmt.Sprint(i))).To(Equal(http.StatusNoContent)) })
		Expect(most.Load()).To(BeZero())
	})

	It("follows auth.allowedOrigins, with credentials", func() {
		const body = `{"uid":"u","channel":"chat"}`
		r := StartRelay(db, withKey("auth: {publicChannels: ['*'], allowedOrigins: ['https://app.example.com']}"))
		for _, request := range [][2]string{{"OPTIONS", "subscribe"}, {"POST", "subscribe"}, {"POST", "unsubscribe"}, {"GET", "events?uid=u"}} {
			response, _ := RoundTrip(request[0], r.URL+"/__transmit/"+request[1], body, "Origin", "https://other.example.com")
			Expect(response.StatusCode).To(Equal(http.StatusForbidden))
			Expect(response.Header).NotTo(HaveKey("Access-Control-Allow-Origin"))
		}
		Expect(CountControls(db)).To(BeZero())

		origin := http.Header{"Origin": {"https://app.example.com"}}
		preflight, _ := RoundTrip("OPTIONS", r.URL+"/__transmit/subscribe", "", "Origin", origin.Get("Origin"),
			"Access-Control-Request-Method", "POST", "Access-Control-Request-Headers", "content-type,x-xsrf-token")
		Expect(preflight.Header.Get("Access-Control-Allow-Headers")).To(Equal("content-type,x-xsrf-token"))
		post, _ := RoundTrip("POST", r.URL+"/__transmit/subscribe", body, "Origin", origin.Get("Origin"))
		Expect([]http.Header{preflight.Header, post.Header, OpenStream(r.URL, wire.Options{Header: origin}).Header}).To(HaveEach(And(
			HaveKeyWithValue("Access-Control-Allow-Origin", origin["Origin"]),
			HaveKeyWithValue("Access-Control-Allow-Credentials", []string{"true"}))))
	})

	It("names what is wrong with a bad request, and writes nothing", func() {
		r := StartRelay(db, withKey(AllPublic))
		for _, bad := range [][2]string{
			{`uid=u&channel=chat`, "must be JSON"},
			{`{"uid":"u","channel":"chat"} and more`, "must be JSON"},
			{`{"uid":7,"channel":"chat"}`, "must be JSON"},
			{`{"channel":"chat"}`, "uid must be"},
			{`{"uid":"` + strings.Repeat("u", 257) + `","channel":"chat"}`, "uid must be 1 to 256 bytes"},
			{`{"uid":"u"}`, "channel must be"},
			{`{"uid":"u","channel":"a\u0000"}`, "bytes of text"},
			{`{"uid":"u","channel":"` + strings.Repeat("c", 1025) + `"}`, "1 to 1024 bytes"},
			{strings.Repeat(" ", 9000), "larger than 8192 bytes"},
		} {
			response, text := RoundTrip("POST", r.URL+"/__transmit/subscribe", bad[0])
			Expect(response.StatusCode).To(BeElementOf(http.StatusBadRequest, http.StatusRequestEntityTooLarge))
			Expect(text).To(ContainSubstring(bad[1]))
		}
		response, text := RoundTrip("GET", r.URL+"/__transmit/events", "")
		Expect(response.StatusCode).To(Equal(http.StatusBadRequest))
		Expect(text).To(ContainSubstring("uid must be"))
		Expect(CountControls(db)).To(BeZero())
	})

	It("is told when the stream has too many channels, whatever its Last-Event-ID claims", func() {
		generous, strict := StartRelay(db, withKey(AllPublic)), StartRelay(db, withKey(AllPublic+"limits: {subscriptions: 2}"))
		first := OpenStream(generous.URL, wire.Options{}, "a", "b", "c")
		Insert(db.Pool, "a", "1")
		for _, lastID := range []string{"", Next(first.Events).ID} {
			stream := OpenStream(strict.URL, wire.Options{LastEventID: lastID}, "a", "b", "c")
			Expect(TakeEvents(stream, 1)).To(ConsistOf(TransmitGap + ` {"channel":"c","reason":"too_many_channels"}`))
		}
	})
})
