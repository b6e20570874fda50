package delivery_test

import (
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"syscall"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/test/support/ledger"
	"github.com/tidewire/tidewire/test/support/process"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

var _ = Describe("/events", func() {
	// With no window, only a sealed id can bring back what a client missed.
	const settings = "auth: {publicChannels: ['news/*'], historyWindow: 0s, allowedOrigins: ['https://app.test']}\n"
	var db *Database
	BeforeEach(func() { db = NewDatabase() })
	start := func(more string) *relay.Relay { return StartRelay(db, RailsOptions(settings+more)) }
	inEnvelopes := func(lastID string) wire.Options {
		return wire.Options{Query: url.Values{"format": {"envelope"}}, LastEventID: lastID}
	}
	envelope := func(channel, payload string) string {
		return fmt.Sprintf(`{"channel":%q,"payload":%s}`, channel, payload)
	}
	beGapOf := func(channel string) OmegaMatcher {
		return And(HaveField("Name", "tidewire:gap"), HaveField("Data", MatchJSON(`{"channel":"`+channel+`","reason":"history_lost"}`)))
	}

	It("gives public and signed streams in one order, each message once, under any prefix and the app's channel prefix", func() {
		r := start("rails: {trustSignatures: true, channelPrefix: shop}")
		Insert(db.Pool, "shop:news/1", `"earlier"`)
		stream := OpenEvents(r.URL+"/tenant/cable", inEnvelopes(""), "news/1", wire.Sign(StreamKey, "room"), wire.Sign(StreamKey, "news/1"), "news/1")
		for i, channel := range []string{"shop:room", "room", "shop:news/1", "shop:news/2", "shop:room"} {
			Insert(db.Pool, channel, fmt.Sprint(i))
		}
		for _, expected := range []string{envelope("room", "0"), envelope("news/1", "2"), envelope("room", "4")} {
			Expect(Next(stream.Events)).To(And(HaveField("Name", ""), HaveField("Data", expected)))
		}
		Expect(r.Metric("tidewire_connections", `protocol="events"`)).To(BeEquivalentTo(1))
		stream.Close()
		Eventually(r.Status).Should(And(HaveField("Connections", 0), HaveField("Subscriptions", 0)))
	})

	It("serves curl the names that the manual's lines sign, even with a + left as it is", func() {
		r := start("")
		const name = "a>/café ☕"
		signers := map[string][]string{
			"python3": {"-c", Documented("events.md", "python")[0] + "print(sign(os.environ['NAME']))"},
			"node":    {"--input-type=module", "-e", Documented("events.md", "js sign")[0] + "console.log(sign(process.env.NAME))"},
		}
		for program, args := range signers {
			signer := exec.Command(program, args...)
			signer.Env = append(os.Environ(), config.StreamKeyVar+"="+StreamKey, "NAME="+name)
			signed := strings.TrimSpace(string(Must(signer.Output())))
			Expect(signed).To(ContainSubstring("+"))

			curl := Must(process.Start(exec.Command("curl", "-sSN", "--noproxy", "*", r.URL+"/events?format=text&stream="+signed)))
			DeferCleanup(curl.Stop, syscall.SIGKILL)
			Eventually(curl.Stdout).Should(ContainSubstring("event: " + wire.EventsPing))
			Insert(db.Pool, name, `"<b>Hi</b>"`)
			Eventually(curl.Stdout).Should(MatchRegexp(`\n\ndata: <b>Hi</b>\nid: \S+\n\n`))
		}
	})

	It("refuses what it cannot serve, says why, and answers HEAD and CORS", func() {
		r := start("")
		many := strings.Repeat("&stream=news/1", 100)
		for query, expected := range map[string]string{
			"":                            "400 name 1 to 100 streams",
			"stream=news/1" + many:        "400 name 1 to 100 streams",
			"stream=news/1&stream=%zz":    "400 the query cannot be read",
			"stream=news/1&format=html":   "400 format must be",
			"stream=news/1&stream=secret": "403 the name is not signed",
			"stream=":                     "403 the name is not signed",
			"stream=news/%00":             "403 a channel name must be",
			"stream=" + wire.Sign("the-key-of-another-app", "a"): "403 the name's signature",
			"stream=" + wire.Sign(StreamKey, "action_cable/1"):   "403 no client may read an internal channel",
		} {
			response, body := RoundTrip(http.MethodGet, r.URL+"/events?"+query, "", "Origin", "https://app.test")
			Expect(fmt.Sprint(response.StatusCode, " ", body)).To(HavePrefix(expected))
			Expect(response).To(HaveHTTPHeaderWithValue("Access-Control-Allow-Origin", "https://app.test"))
		}
		answer := func(method string, headers ...string) *http.Response {
			response, _ := RoundTrip(method, r.URL+"/events?"+many, "", headers...)
			return response
		}
		Expect(answer(http.MethodGet, "Origin", "https://elsewhere.test")).To(HaveHTTPStatus(http.StatusForbidden))
		Expect(answer(http.MethodPost)).To(HaveHTTPStatus(http.StatusMethodNotAllowed))
		Expect(answer(http.MethodHead)).To(And(HaveHTTPStatus(http.StatusOK), HaveHTTPHeaderWithValue("Content-Type", "text/event-stream")))
		Expect(answer(http.MethodOptions, "Origin", "https://app.test", "Access-Control-Request-Method", "GET", "Access-Control-Request-Headers", "authorization")).
			To(HaveHTTPHeaderWithValue("Access-Control-Allow-Headers", "authorization"))
		Expect(r.Status()).To(HaveField("Connections", 0))

		source := Must(wire.DialEvents(Soon(), r.URL, wire.Options{Header: http.Header{"Origin": {"https://app.test"}}}, "news/1"))
		DeferCleanup(source.Close)
		Expect(source.Header.Get("Access-Control-Allow-Origin")).To(Equal("https://app.test"))
	})

	It("resumes on any relay from the id of each event, the first ping's included", func() {
		relays, names := StartRelays(2, db, RailsOptions(settings)), []string{"news/1", "news/2", "news/3"}
		lastID := OpenEvents(relays[0].URL, inEnvelopes(""), names...).First.ID
		sent, got := map[string][]string{}, map[string][]string{}
		for i := range 12 {
			Insert(db.Pool, names[i%3], fmt.Sprint(i))
			sent[names[i%3]] = append(sent[names[i%3]], envelope(names[i%3], fmt.Sprint(i)))
		}
		// Each stream is cut after one message, in the middle of its replays.
		for i := range 12 {
			options := inEnvelopes(lastID)
			// The header is newer than the URL.
			options.Query.Set("lastEventId", "stale")
			if i%2 == 1 {
				options.LastEventID, options.Query["lastEventId"] = "", []string{lastID}
			}
			stream := OpenEvents(relays[i%2].URL, options, names...)
			event := Next(stream.Events)
			channel := DecodeObject(event.Data)["channel"].(string)
			got[channel], lastID = append(got[channel], event.Data), event.ID
			stream.Close()
		}
		Expect(got).To(Equal(sent))
	})

	It("signals a gap for each stream that an id cannot resume, and goes on", func() {
		r := start("limits: {replayMessages: 2}")
		genuine := OpenEvents(r.URL, wire.Options{}, "news/1").First.ID
		other := OpenEvents(r.URL, wire.Options{}, "news/2").First.ID
		tagOf := func(id string) string { return id[strings.Index(id, "~")+1:][:8] }
		Insert(db.Pool, "news/1", `"missed"`)

		expectGap := func(lastID string) {
			GinkgoHelper()
			stream := OpenEvents(r.URL, wire.Options{LastEventID: lastID}, "news/1")
			if stream.First.Name == wire.EventsPing {
				stream.First = Next(stream.Events)
			}
			Expect(stream.First).To(beGapOf("news/1"), lastID)
			Insert(db.Pool, "news/1", `"live"`)
			Expect(Next(stream.Events).Data).To(Equal(`"live"`))
		}
		expectGap("42")
		expectGap(other)
		expectGap(strings.Replace(other, tagOf(other), tagOf(genuine), 1))
		expectGap("t0~" + tagOf(genuine) + ";0")
		// By now it is further behind than a replay may be.
		expectGap(genuine)
	})

	It("gives a reader that has stalled every message when it goes on", func() {
		r := start("limits: {backlogBytes: 64Ki}")
		source := Must(wire.DialEvents(Soon(), r.URL, wire.Options{}, "news/1", "news/2"))
		DeferCleanup(source.Close)
		const count = 160
		db.MustExec(`select tidewire.publish('news/' || n % 2 + 1, format('[%s,"%s"]', n, repeat('x', 60000))::json) from generate_series(1, $1::integer) n`, count)
		Eventually(r.Status).Should(HaveField("BacklogBytes", Not(BeZero())))

		next := map[int]int{1: 1, 0: 2}
		for next[1] <= count || next[0] <= count {
			if event := Must(source.NextRaw()); event.Name != wire.EventsPing {
				var n int
				Must(fmt.Sscanf(event.Data, "[%d,", &n))
				Expect(n).To(Equal(next[n%2]))
				next[n%2] += 2
			}
		}
	})

	DescribeTable("answers 200 with an id from which a new client loses nothing", func(window string, turnAway func(relay.Options) *relay.Relay) {
		options := relay.Options{Config: "auth: {publicChannels: ['*'], historyWindow: " + window + "}\ndrain: {window: 1s}\nlimits: {connections: 1}"}
		other, refusing := StartRelay(db, options), turnAway(Against(db, options))
		Insert(db.Pool, "chat", `"earlier"`)
		// A stream opens only once that row is in the log.
		OpenEvents(other.URL, wire.Options{}, "chat").Close()

		stream := OpenEvents(refusing.URL, wire.Options{}, "chat")
		Eventually(stream.Events).Should(BeClosed())
		Insert(db.Pool, "chat", ledger.Payload(1, 0))

		Eventually(other.Status).Should(HaveField("Connections", 0))
		Expect(Next(OpenEvents(other.URL, wire.Options{LastEventID: stream.First.ID}, "chat").Events).Data).To(Equal(ledger.Payload(1, 0)))
	},
		Entry("when it is full", "0s", func(options relay.Options) *relay.Relay {
			r := StartRelay(db, options)
			OpenEvents(r.URL, wire.Options{}, "chat")
			return r
		}),
		Entry("when it has lost the database", "0s", func(options relay.Options) *relay.Relay {
			way := StartProxy(db.Addr)
			options.DatabaseURL = db.At(way.Addr).URL()
			r := StartRelay(db, options)
			way.Close()
			Eventually(r.Status).Should(HaveField("Problem", Not(BeNil())))
			return r
		}),
		Entry("when it has never reached the database", "1h", func(options relay.Options) *relay.Relay {
			options.DatabaseURL = db.At(Must(process.FreeAddr())).URL()
			return LaunchRelay(options)
		}),
	)

	DescribeTable("is routed by the manual's proxy, which hangs up when no relay answers", func(label string, startProxy func(string) string) {
		r := start("")
		front := startProxy(strings.NewReplacer("127.0.0.1:8081", r.Addr, "127.0.0.1:8082", r.Addr, "127.0.0.1:3000", Must(process.FreeAddr()),
			"lb_try_duration 5s", "lb_try_duration 10ms").Replace(Documented("without-kubernetes.md", label)[0]))
		bases := []string{front, front + "/cable"}
		for _, base := range bases {
			stream := OpenEvents(base, wire.Options{}, "news/1")
			Insert(db.Pool, "news/1", "1")
			Expect(Next(stream.Events).Data).To(Equal("1"))
			stream.Close()
		}
		Expect(r.Close()).To(Succeed())
		for _, base := range bases {
			Expect(wire.DialEvents(Soon(), base, wire.Options{}, "news/1")).Error().To(MatchError(ContainSubstring("EOF")))
		}
		response, _ := RoundTrip(http.MethodGet, front+"/events/7", "")
		Expect(response).To(HaveHTTPStatus(http.StatusBadGateway), "the app's own pages are as they were")
	},
		Entry("in nginx", "nginx", StartNginx),
		Entry("in Caddy", "caddyfile", startCaddy),
	)
})
