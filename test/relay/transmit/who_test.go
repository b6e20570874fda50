package transmit_test

import (
	"bufio"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"syscall"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/test/support/npm"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

// plainEvents is a stream from GET /events.
type plainEvents struct {
	*bufio.Scanner
	lastID string
}

func openPlainEvents(r *relay.Relay, query, lastID string) *plainEvents {
	GinkgoHelper()
	request := Must(http.NewRequestWithContext(Soon(), http.MethodGet, r.URL+"/events?"+query, nil))
	request.Header.Set("Last-Event-ID", lastID)
	response := Must(http.DefaultClient.Do(request)) //nolint:bodyclose // It is closed when the spec ends.
	DeferCleanup(func() { _ = response.Body.Close() })
	return &plainEvents{Scanner: bufio.NewScanner(response.Body)}
}

// next returns the data of the next event that is no ping.
func (p *plainEvents) next() (data string) {
	for p.Scan() {
		switch field, value, _ := strings.Cut(p.Text(), ": "); {
		case field == "data" && value != "{}":
			data = value
		case field == "id":
			p.lastID = value
		case field == "" && data != "":
			return data
		}
	}
	return "the stream ended"
}

var _ = Describe("Asking who is there", func() {
	var db *Database
	BeforeEach(func() { db = NewDatabase() })

	It("counts every protocol on every relay, each client once, and names a relay that does not answer", func() {
		relays := StartRelays(3, db, RailsOptions(AllPublic+"drain: {window: 0s}"))
		first, second, third := relays[0], relays[1], relays[2]
		SubscribeCable(first.URL, wire.Options{Query: url.Values{"jid": {Token(JWTKey, "1", Patience)}}},
			wire.Public("café 1"), wire.Turbo(wire.Sign(StreamKey, "café 1")))
		SubscribeCable(second.URL, wire.Options{}, wire.Public("other"))
		openPlainEvents(second, "stream=caf%C3%A9+1", "")
		OpenStream(second.URL, wire.Options{UID: "ann"})
		OpenStream(third.URL, wire.Options{UID: "ann"}, "café 1")

		const path = "/_subscribers?channel=caf%C3%A9+1"
		Expect(AskWho(first, "GET", "/_connections")).To(Equal(Who{Count: 5, Complete: true, Missing: []string{}}))
		who := AskWho(first, "GET", path)
		Expect(who).To(And(HaveField("Count", 3), HaveField("Complete", true), HaveField("Subscribers", ConsistOf(
			WhoSubscriber{ID: "ann", Transmit: true},
			HaveField("User", Not(BeEmpty())),
			And(HaveField("ID", HaveLen(32)), HaveField("User", ""), HaveField("Transmit", false)),
		))))
		Expect(AskWho(third, "GET", path)).To(Equal(who))
		Expect(AskWho(third, "GET", path+"&id=ann").Subscribers).To(HaveLen(1))
		Expect(AskWho(third, "GET", "/_subscribers?channel=nobody")).To(Equal(Who{Subscribers: []WhoSubscriber{}, Complete: true, Missing: []string{}}))

		By("not waiting for a relay that has shut down")
		Expect(third.Signal(syscall.SIGTERM)).To(Succeed())
		Expect(third.Wait(Soon())).To(BeZero())
		Expect(AskWho(first, "GET", "/_connections")).To(Equal(Who{Count: 4, Complete: true, Missing: []string{}}))

		By("saying that one which was killed is missing")
		replica := Must(second.Status()).Replica
		second.Stop(syscall.SIGKILL)
		Expect(AskWho(first, "GET", "/_connections")).To(Equal(Who{Count: 1, Missing: []string{replica}}))
	})

	It("cuts a long list short, says so, and still counts everyone", func() {
		r := StartRelay(db, RailsOptions(AllPublic))
		// JSON takes six bytes for each of these characters.
		concurrently(200, func(n int) { OpenStream(r.URL, wire.Options{UID: fmt.Sprint(n, strings.Repeat("<", 250))}, "chat") })
		who := AskWho(r, "GET", "/_subscribers?channel=chat")
		Expect(who).To(And(HaveField("Count", 200), HaveField("Complete", false), HaveField("Missing", BeEmpty())))
		Expect(len(who.Subscribers)).To(BeNumerically("~", 170, 10))
	})

	It("names what is wrong with a request, and writes nothing for it", func() {
		r := StartRelay(db, RailsOptions(AllPublic))
		for request, cause := range map[string]string{
			"GET ":            "name a channel",
			"GET channel=":    "channel must be 1 to 1024 bytes",
			"GET channel=%00": "channel must be 1 to 1024 bytes",
			"GET channel=%ff": "channel must be 1 to 1024 bytes",
			"GET channel=" + strings.Repeat("x", 1025): "channel must be 1 to 1024 bytes",
			"GET channel=%zz":                          "percent-encode",
			"GET channel=a&channel=b":                  "each at most once",
			"DELETE channel=a":                         "with id or user",
			"DELETE channel=a&id=":                     "id must be",
			"DELETE channel=a&uid=1":                   "takes channel, id and user",
		} {
			method, query, _ := strings.Cut(request, " ")
			response, body := RoundTrip(method, r.URL+"/_subscribers?"+query, "", "Authorization", "Bearer "+PublishKey)
			Expect(response.StatusCode).To(Equal(http.StatusBadRequest), request)
			Expect(body).To(ContainSubstring(cause), request)
		}
		Expect(CountControls(db)).To(BeZero())
	})

	It("ends a Transmit subscription for good, until the page drops it and asks anew", func() {
		relays := StartRelays(2, db, RailsOptions(AllPublic))
		way := gateTo(relays[0].URL)
		client := newClient(StartNode(), npm.Options{URL: way.URL()})
		chat, news := Must(client.Subscribe(Soon(), "chat")), Must(client.Subscribe(Soon(), "news"))
		other := OpenStream(relays[0].URL, wire.Options{}, "chat")
		const told = `{"channel":"chat","reason":"ended"}`

		Expect(AskWho(relays[1], "DELETE", "/_subscribers?channel=chat&id="+client.UID).Subscribers).To(Equal([]WhoSubscriber{{ID: client.UID, Transmit: true}}))
		for n := 1; n <= 3; n++ {
			Eventually(way.Payloads).WithArguments(TransmitGap).Should(HaveLen(n))
			insertNumbers(db, "chat", n, n)
			insertNumbers(db, "news", n, n)
			Eventually(news.Messages).Should(Equal(numbers(1, n)))
			way.Cut()
		}
		Eventually(way.Payloads).WithArguments(TransmitGap).Should(Equal([]string{told, told, told, told}))
		Expect(way.Payloads("chat")).To(BeEmpty())
		Expect(TakeEvents(other, 3)).To(Equal([]string{"chat 1", "chat 2", "chat 3"}))

		Expect(chat.Unsubscribe(Soon())).To(Succeed())
		chat = Must(client.Subscribe(Soon(), "chat"))
		insertNumbers(db, "chat", 4, 4)
		Eventually(chat.Messages).Should(Equal(numbers(4, 4)))
	})

	It("ends one stream of GET /events, also after a resume on another relay", func() {
		relays := StartRelays(2, db, RailsOptions(AllPublic))
		const query, told = "stream=chat&stream=news", `{"channel":"chat","reason":"ended"}`
		events := openPlainEvents(relays[0], query, "")
		id := AskWho(relays[1], "GET", "/_subscribers?channel=chat").Subscribers[0].ID
		Expect(AskWho(relays[1], "DELETE", "/_subscribers?channel=chat&id="+id).Count).To(Equal(1))
		Expect(events.next()).To(Equal(told))
		insertNumbers(db, "chat", 1, 1)
		insertNumbers(db, "news", 2, 2)
		Expect(events.next()).To(Equal("2"))

		events = openPlainEvents(relays[1], query, events.lastID)
		Expect(events.next()).To(Equal(told))
		insertNumbers(db, "chat", 3, 3)
		insertNumbers(db, "news", 4, 4)
		Expect(events.next()).To(Equal("4"))
	})
})
