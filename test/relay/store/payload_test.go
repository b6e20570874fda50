package store_test

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/test/support/ledger"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

func nested(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }

// compact drops white space between tokens, and changes nothing else.
func compact(payload []byte) string {
	GinkgoHelper()
	var compact bytes.Buffer
	Expect(json.Compact(&compact, payload)).To(Succeed())
	return compact.String()
}

var _ = onEachSetup("Payloads", func(setup *setup) {
	var (
		db       *Database
		r        *relay.Relay
		audience audience
	)
	BeforeEach(func() {
		db = setup.migrated()
		r = StartRelay(db, relay.Options{Config: AllPublic})
		audience = gather(r)
	})

	It("arrive intact, whatever JSON they are", func() {
		for _, payload := range []string{
			`null`, `false`, `0`, `-0.0e-0`, `""`, `[]`, `{}`, `123456789012345678901234567890.10`, `1E400`, `{"a":1,"a":2,"":3}`,
			`"\u0000 \ud800 \ud83d\ude00 \/ \\"`, "\"<script>&é😀\u2028\u2029\x7f\"", " \r\n{\n\t\"a\" :\r[ 1 ,\n\n2 ]\n}\n",
			`"\n\ndata: {}\n\n"`, nested(9000), ledger.Payload(1, 1<<20), ledger.Payload(2, config.Default().Limits.PayloadBytes),
		} {
			Scalar[int64](db.Pool, `select tidewire.publish('chat', $1::text::json)`, payload)
			wanted := compact([]byte(payload))
			Expect(compact(Next(audience.cable.Frames).Message)).To(Equal(wanted))
			Expect(compact(Next(audience.stream.Events).Payload)).To(Equal(wanted))
		}
	})

	It("that cannot be delivered are counted by cause, alter no frame and block nothing, live or replayed", func() {
		bad := map[string][]string{
			"not_json":  {``, `hello`, `1,"type":"disconnect"`, `1}`, "1\n\ndata: {\"channel\":\"chat\",\"payload\":2}", `{} {}`, "\"\x00\"", `NaN`},
			"not_utf8":  {"\"\xff\"", "\"\xed\xa0\x80\""},
			"encrypted": {"\xcc\x80\x82\xa1p\xc4\x03abc\xa1h\x80"},
			"too_large": {ledger.Payload(1, config.Default().Limits.PayloadBytes+1), nested(10_001)},
		}
		since, lastIDs := time.Now().Unix()-1, map[string]int64{}
		for cause, payloads := range bad {
			for _, payload := range payloads {
				lastIDs[cause] = Insert(db.Pool, "chat", payload)
			}
		}
		Insert(db.Pool, "chat", `"good"`)
		audience.expect(`"good"`)
		for cause, payloads := range bad {
			Expect(Must(r.Status()).Undeliverable[cause]).To(And(HaveField("Count", BeEquivalentTo(len(payloads))), HaveField("LastID", lastIDs[cause])))
			Expect(r.Metric("tidewire_undeliverable_total", `cause="`+cause+`"`)).To(BeEquivalentTo(len(payloads)))
			Expect(strings.Count(r.Logs(), `"cause":"`+cause+`"`)).To(Equal(1))
		}

		returning := SubscribeCable(r.URL, wire.Options{Extended: true})
		Expect(returning.Send(wire.Command{Command: "subscribe", Identifier: wire.Public("chat"), History: &wire.History{Since: since}})).To(Succeed())
		Expect(Next(returning.Frames).Type).To(Equal("confirm_subscription"))
		Expect(string(Next(returning.Frames).Message)).To(Equal(`"good"`))
	})
})

var _ = It("A huge transaction reaches readers that are too slow for it at their own pace, and the others meanwhile", func() {
	const rows = 12_000
	db := install(EmptyDatabase())
	r := StartRelay(db, relay.Options{Config: AllPublic + "limits: {backlogBytes: 524288}"})
	asleep, wake := context.WithCancel(context.Background())
	var books []*ledger.Ledger
	var subscribers []*wire.Subscriber
	for protocol, channel := range map[wire.Protocol]string{wire.Plain: wire.Public("chat"), wire.Transmit: "chat"} {
		book := &ledger.Ledger{}
		books, subscribers = append(books, book), append(subscribers, StartSubscriber(wire.Subscription{
			Protocol: protocol, URL: r.URL, Channels: []string{channel},
			OnMessage: func(_ string, payload []byte) {
				<-asleep.Done()
				book.RecordPayload(payload)
			},
		}))
	}
	DeferCleanup(wake)
	other := StartReader(wire.Plain, r.URL, "other")
	client := wire.Options{UID: "reads-both"}
	both := Must(wire.DialEventSource(Soon(), r.URL, client))
	defer both.Close()
	for _, channel := range []string{"chat", "other"} {
		Expect(wire.Post(Soon(), r.URL, "subscribe", channel, client)).To(Equal(http.StatusNoContent))
	}

	db.MustExec(`select tidewire.publish(case when n > $1 then 'other' else 'chat' end, jsonb_build_object('n', n, 'pad', repeat('x', 300))::json)
		from generate_series(1, $1::integer + 1) n`, rows)
	Eventually(other.Payloads).Should(HaveLen(1))
	Expect(Must(r.Status()).BacklogBytes).To(BeNumerically("<", 4<<20))
	wake()

	By("giving a live event an id from which the channel that is behind resumes")
	Expect(both.SetReadDeadline(time.Now().Add(Patience))).To(Succeed())
	read := 0
	for event := Must(both.Next()); event.Channel != "other"; event = Must(both.Next()) {
		read = max(read, ledger.Number(event.Payload))
	}
	Expect(read).To(BeNumerically("<", rows))
	client.LastEventID = both.LastEventID
	Expect(both.Close()).To(Succeed())
	resumed := OpenStream(r.URL, client, "chat")
	Expect(ledger.Number(Next(resumed.Events).Payload)).To(Equal(read + 1))
	resumed.Close()

	Eventually(ledger.Sum).WithArguments(books, rows).Should(BeZero())
	Scalar[int64](db.Pool, `select tidewire.publish('chat', $1)`, ledger.Payload(rows+1, 0))
	Eventually(ledger.Sum).WithArguments(books, rows+1).Should(BeZero())
	for _, subscriber := range subscribers {
		Expect(subscriber.Reconnects()).To(BeEmpty())
	}
})

var _ = It("A million-row transaction reaches a subscriber that keeps reading, under default limits, in bounded memory", Label("slow"), func() {
	const rows = 1_000_000
	db := install(EmptyDatabase())
	db.MustExec(`drop index index_solid_cable_messages_on_channel, index_solid_cable_messages_on_channel_hash, index_solid_cable_messages_on_created_at`)
	// The race detector would multiply both the memory and the time.
	r := Must(Must(relay.Build(GinkgoT().Context(), relay.Optimized)).Serve(Soon(), Against(db, relay.Options{Config: AllPublic})))
	DeferCleanup(r.Close)
	Expect(r.WaitReady(Soon())).To(Succeed())

	huge := db.Begin()
	for from := 0; from < rows; from += rows / 10 {
		fill(huge, "chat", from+1, from+rows/10)
	}
	socket := Must(wire.DialSocket(Soon(), r.URL, wire.Options{}))
	DeferCleanup(socket.Close)
	Expect(socket.Subscribe(wire.Public("chat"))).To(Succeed())
	for !bytes.Contains(Must(socket.Next()), []byte("confirm_subscription")) {
	}
	idle := Must(r.RSS())
	Expect(huge.Commit(Soon())).To(Succeed())

	peak, lastAt := idle, time.Now()
	for wanted := 1; wanted <= rows; {
		frame, err := socket.Next()
		if n := ledger.Number(frame); err == nil && n == wanted {
			if wanted++; wanted%10_000 == 0 {
				peak, lastAt = max(peak, Must(r.RSS())), time.Now()
			}
			continue
		}
		Expect(err).NotTo(HaveOccurred(), "at message %d", wanted)
		Expect(string(frame)).To(ContainSubstring(`"ping"`), "at message %d", wanted)
		Expect(time.Since(lastAt)).To(BeNumerically("<", Patience), "nothing has come since message %d", wanted)
	}
	AddReportEntry("memory", []int{idle >> 20, peak >> 20}, ReportEntryVisibilityFailureOrVerbose)
	Expect(peak-idle).To(BeNumerically("<", 64<<20), "holding every message would take over 200 MiB")
})
