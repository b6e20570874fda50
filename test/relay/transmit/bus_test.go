package transmit_test

import (
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/test/support/npm"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

var _ = Describe("Transmit's bus", func() {
	var (
		db   *Database
		a, b *relay.Relay
	)
	BeforeEach(func() {
		db = NewDatabase()
		relays := StartRelays(2, db, relay.Options{Config: AllPublic})
		a, b = relays[0], relays[1]
	})

	It("delivers what is published as a subscribe returns, and nothing published after an unsubscribe, 1,000 times", func() {
		const clients, rounds = 20, 50
		node := StartNode()
		concurrently(clients, func(i int) {
			// With an uneven load, a relay would hand its clients over.
			urls := []string{a.URL, b.URL}
			gate, channel := gateTo(urls[i%2]), fmt.Sprint("room/", i)
			client := newClient(node, npm.Options{URL: gate.URL(), PostURL: urls[1-i%2]})
			for round := 1; round <= rounds+1; round++ {
				subscription := Must(client.Subscribe(Soon(), channel))
				Insert(db.Pool, channel, strconv.Itoa(round))
				Expect(subscription.Next(Soon())).To(Equal(strconv.Itoa(round)))
				if round <= rounds {
					Expect(subscription.Unsubscribe(Soon())).To(Succeed())
					Insert(db.Pool, channel, `"too late"`)
				}
			}
			Expect(gate.Payloads(channel)).To(Equal(numbers(1, rounds+1)))
			Expect(client.EventNames()).To(Equal([]string{"connected"}))
		})
	})

	It("lets the last acknowledged change win, through any replica, with the holder or another one slow", func() {
		way := StartProxy(db.Addr)
		slow := StartRelay(Connect(db.At(way.Addr)), relay.Options{Config: AllPublic})
		way.Delay(15 * time.Millisecond)
		relays, node := []*relay.Relay{a, b, slow}, StartNode()

		concurrently(6, func(i int) {
			random := rand.New(rand.NewPCG(uint64(GinkgoRandomSeed()), uint64(i)))
			gate := gateTo(relays[i%3].URL)
			client := newClient(node, npm.Options{URL: gate.URL()})
			channels := []string{fmt.Sprint("left/", i), fmt.Sprint("right/", i)}
			held, owed := map[string]*npm.Subscription{}, map[string][]string{}
			for step := range 50 {
				channel := channels[random.IntN(2)]
				Expect(client.PostTo(Soon(), relays[random.IntN(3)].URL)).To(Succeed())
				if held[channel] == nil {
					held[channel] = Must(client.Subscribe(Soon(), channel))
				} else {
					Expect(held[channel].Unsubscribe(Soon())).To(Succeed())
					held[channel] = nil
				}
				for _, probed := range channels[:random.IntN(3)] {
					if Insert(db.Pool, probed, strconv.Itoa(step)); held[probed] != nil {
						owed[probed] = append(owed[probed], strconv.Itoa(step))
					}
				}
			}
			end := Must(client.Subscribe(Soon(), fmt.Sprint("end/", i)))
			Insert(db.Pool, fmt.Sprint("end/", i), "0")
			Must(end.Next(Soon()))
			for _, channel := range channels {
				Expect(gate.Payloads(channel)).To(Equal(owed[channel]))
			}
		})
	})

	It("gives one row to both kinds of client, with line breaks and odd names kept as text", func() {
		const channel = "caf\u00e9 \"1\"\n\ndata: x"
		node := StartNode()
		sse := Must(newClient(node, npm.Options{URL: a.URL}).Subscribe(Soon(), channel))
		socket := Must(Must(node.Open(Soon(), npm.Options{Kind: npm.ActionCable, URL: b.URL})).Subscribe(Soon(), wire.Public(channel)))
		Insert(db.Pool, channel, "{\r\n\n\"text\": \"one\\n\\nid: 7\u2028\"\r}\n")
		for _, subscription := range []*npm.Subscription{sse, socket} {
			Expect(subscription.Next(Soon())).To(MatchJSON(`{"text":"one\n\nid: 7\u2028"}`))
		}
	})

	It("leaves out the excluded uids on every replica, live and in a replay", func() {
		node, gate := StartNode(), gateTo(b.URL)
		var uids []string
		var chats []*npm.Subscription
		for _, url := range []string{a.URL, gate.URL(), b.URL} {
			client := newClient(node, npm.Options{URL: url, PostURL: a.URL})
			uids, chats = append(uids, client.UID), append(chats, Must(client.Subscribe(Soon(), "chat")))
		}
		for n := 1; n <= 3; n += 2 {
			db.MustExec(`select tidewire.publish('chat', to_json($1::int), exclude => $2), tidewire.publish('chat', to_json($1::int + 1))`, n, uids[:2])
			Eventually(chats[1].Messages).Should(ContainElement(strconv.Itoa(n + 1)))
			gate.Cut()
		}
		Eventually(chats[0].Messages).Should(Equal([]string{"2", "4"}))
		Expect(chats[1].Messages()).To(Equal([]string{"2", "4"}))
		Eventually(chats[2].Messages).Should(Equal(numbers(1, 4)))
	})

	DescribeTable("keeps two streams with one uid apart", func(sameRelay bool) {
		node, holder := StartNode(), map[bool]*relay.Relay{true: a, false: b}[sameRelay]
		older := newClient(node, npm.Options{URL: a.URL})
		Must(older.Subscribe(Soon(), "secret"))
		gate := gateTo(holder.URL)
		newer := newClient(node, npm.Options{URL: gate.URL(), PostURL: a.URL, UID: older.UID})
		before := Must(newer.Subscribe(Soon(), "before"))

		Expect(older.Close(Soon())).To(Succeed())
		Eventually(func() int { return Must(a.Status()).Connections + Must(b.Status()).Connections }).Should(Equal(1))
		after := Must(newer.Subscribe(Soon(), "after"))
		for _, channel := range []string{"secret", "before", "after"} {
			Insert(db.Pool, channel, "1")
		}
		Expect(before.Next(Soon())).To(Equal("1"))
		Expect(after.Next(Soon())).To(Equal("1"))
		Expect(gate.Sent()).NotTo(ContainSubstring("secret"))
		Expect(newer.EventNames()).To(Equal([]string{"connected"}))
	}, Entry("on one relay", true), Entry("on two", false))

	It("closes the stream that an unknown kind is addressed to, which starts again, and skips any other", func() {
		node := StartNode()
		addressed, bystander := newClient(node, npm.Options{URL: b.URL}), newClient(node, npm.Options{URL: b.URL})
		chats := []*npm.Subscription{Must(addressed.Subscribe(Soon(), "chat")), Must(bystander.Subscribe(Soon(), "chat"))}
		for i, uid := range []string{"nobody's", addressed.UID} {
			address := eventlog.ConnectionAddress(uid)
			db.MustExec(`select tidewire.append_controls(array['from_the_future'], array[$1::bytea], array['{"channel":"chat"}'::bytea])`, address[:])
			insertNumbers(db, "chat", i+1, i+1)
		}
		Eventually(addressed.EventNames).Should(Equal([]string{"connected", "disconnected", "connected"}))
		insertNumbers(db, "chat", 3, 3)
		for _, chat := range chats {
			Eventually(chat.Messages).Should(Equal(numbers(1, 3)))
		}
		Expect(bystander.EventNames()).To(Equal([]string{"connected"}))
	})

	It("shows no uid or control entry to a client, and keeps no uid in a log, a report or the database", func() {
		app := StartTransmitApp(func(call TransmitCall) int { return Must(strconv.Atoi(call.Channel)) })
		asking := StartRelay(db, relay.Options{Config: app.Config()})
		gate := gateTo(b.URL)
		client := newClient(StartNode(), npm.Options{URL: gate.URL(), PostURL: asking.URL})
		Expect(Must(client.Subscribe(Soon(), "200")).Unsubscribe(Soon())).To(Succeed())
		news := Must(client.Subscribe(Soon(), "news/1"))
		Expect(refusal(client, "403")).To(Equal("400"))
		Expect(refusal(client, "500")).To(Equal("503"))
		response, answer := RoundTrip(http.MethodPost, a.URL+"/__transmit/subscribe", `{"uid":"`+client.UID+`"`)
		Expect(response.StatusCode).To(Equal(http.StatusBadRequest))
		db.MustExec(`select tidewire.publish('news/1', '1', exclude => array[$1]), tidewire.publish('news/1', '2')`, client.UID)
		Expect(news.Next(Soon())).To(Equal("2"))

		for line := range strings.Lines(gate.Sent()) {
			Expect(line).To(MatchRegexp(`^(:ok|id: \S+|data: \{"channel":("\$\$transmit/ping","payload":\{\}|"news/1","payload":2)\}|)\n$`))
		}
		stored := Scalar[string](db.Pool, `select (select string_agg(l::text, '') from tidewire.log l) ||
			(select string_agg(e::text, '') from tidewire.exclusions e)`)
		Expect(asking.Logs()).To(ContainSubstring("HTTP 500"))
		seen := []string{gate.Sent(), answer, stored}
		for _, r := range []*relay.Relay{a, b, asking} {
			seen = append(seen, r.Logs(), Must(r.Metrics()), Must(r.Admin("/status")))
			Expect(r.Logs()).NotTo(ContainSubstring("news/1"))
		}
		Expect(seen).NotTo(ContainElement(Or(ContainSubstring(client.UID), ContainSubstring(hex.EncodeToString([]byte(client.UID))))))
	})
})
