package store_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/status"
	"github.com/tidewire/tidewire/test/support/ledger"
	"github.com/tidewire/tidewire/test/support/postgres"
	"github.com/tidewire/tidewire/test/support/process"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

const publishKey = "a-key-for-publishing"

var publishEnv = map[string]string{config.PublishKeyVar: publishKey}

// sendRequest returns the status and the body, as in "401 send a publish key".
func sendRequest(r *relay.Relay, method, key, body string) string {
	GinkgoHelper()
	request := Must(http.NewRequestWithContext(Soon(), method, r.URL+"/_broadcast", strings.NewReader(body)))
	request.Header.Set("Authorization", "Bearer "+key)
	response, err := http.DefaultClient.Do(request)
	Expect(err).NotTo(HaveOccurred())
	defer response.Body.Close()
	return strings.TrimSpace(fmt.Sprintf("%d %s", response.StatusCode, Must(io.ReadAll(response.Body))))
}

func broadcast(r *relay.Relay, body string) string {
	GinkgoHelper()
	return sendRequest(r, http.MethodPost, publishKey, body)
}

// item is a message to "chat". Meta alternates between names and values.
func item(data string, meta ...string) string {
	fields := map[string]string{}
	for i := 0; i < len(meta); i += 2 {
		fields[meta[i]] = meta[i+1]
	}
	return string(Must(json.Marshal(map[string]any{"stream": "chat", "data": data, "meta": fields})))
}

// broadcastLater sends a request in the background.
func broadcastLater(r *relay.Relay, body string) <-chan string {
	answer := make(chan string, 1)
	go func() {
		defer GinkgoRecover()
		answer <- broadcast(r, body)
	}()
	return answer
}

var _ = onEachSetup("tidewire.publish", func(setup *setup) {
	It("delivers if and only if the caller commits, once for each key, and not to excluded connections on any relay", func() {
		db := setup.migrated()
		relays := StartRelays(2, db, relay.Options{Config: AllPublic})
		audience, excluded := gather(relays[0]), OpenStream(relays[1].URL, wire.Options{}, "chat")
		publish := func(on postgres.Querier, arguments string, args ...any) *int64 {
			return Scalar[*int64](on, `select tidewire.publish(`+arguments+`)`, args...)
		}
		open, doomed := db.Begin(), db.Begin()
		publish(open, `'chat', '"late"'`)
		publish(doomed, `'chat', '"never"', 'key'`)
		Expect(doomed.Rollback(Soon())).To(Succeed())
		Expect(publish(db.Pool, `'chat', '1', 'key'`)).NotTo(BeNil())
		Expect(publish(db.Pool, `'chat', '"repeat"', 'key'`)).To(BeNil())
		Expect(publish(db.Pool, `'other', '0', 'key'`)).NotTo(BeNil())
		for range 2 {
			Expect(publish(db.Pool, `'keyless', '0', ''`)).NotTo(BeNil())
		}
		publish(db.Pool, `'chat', '2', exclude => array[$1, null]`, excluded.UID)
		audience.expect("1", "2")
		Expect(open.Commit(Soon())).To(Succeed())
		audience.expect(`"late"`)
		Expect([]string{string(Next(excluded.Events).Payload), string(Next(excluded.Events).Payload)}).To(Equal([]string{"1", `"late"`}))

		By("writing the row that Solid Cable would, and no uid")
		Expect(Scalar[int64](db.Pool, `select channel_hash from solid_cable_messages where channel = 'other'`)).To(Equal(postgres.ChannelHash("other")))
		Expect(countRows(db.Pool, `tidewire.exclusions where position('`+excluded.UID+`' in addresses[1]) = 0`)()).To(Equal(1))
		for arguments, complaint := range map[string]string{
			`'', '1'`: "channel must be", `null, '1'`: "channel must be", `repeat('é', 513), '1'`: "channel must be",
			`'chat', null`: "payload is NULL", `'chat', 'hello'`: "invalid input syntax for type json",
			`'chat', '1', exclude => array_fill('a'::text, '{1001}')`: "at most 1000",
		} {
			Expect(db.Pool.Exec(Soon(), `select tidewire.publish(`+arguments+`)`)).Error().To(MatchError(ContainSubstring(complaint)))
		}
	})
})

var _ = Describe("POST /_broadcast", func() {
	var (
		db       *Database
		r        *relay.Relay
		messages func() int
	)
	BeforeEach(func() {
		db = ThroughPgBouncer(install(EmptyDatabase()))
		r = StartRelay(db, relay.Options{Config: AllPublic, Env: publishEnv})
		messages = countRows(db.Pool, "solid_cable_messages")
	})

	It("publishes one message or an array, and answers 201 once they are committed", func() {
		audience := gather(r)
		Expect(broadcast(r, item(`{"a":"\u0000\ud800é"}`))).To(Equal("201"))
		Expect(messages()).To(Equal(1))
		keyed := item("1", "idempotency_key", "key")
		Expect(broadcast(r, "\r\n["+keyed+","+keyed+","+item("2")+"]\n")).To(Equal("201"))
		Expect(broadcast(r, keyed)).To(Equal("201"))
		Expect(broadcast(r, "[]")).To(Equal("201"))
		Expect(messages()).To(Equal(3))
		audience.expect(`{"a":"\u0000\ud800é"}`, "1", "2")

		extended := DialCable(r.URL, wire.Options{Extended: true})
		sid := Next(extended.Frames).SID
		Expect(extended.Subscribe(wire.Public("chat"))).To(Succeed())
		Next(extended.Frames)
		Expect(broadcast(r, "["+item("3", "exclude_socket", sid)+","+item(nested(9000))+"]")).To(Equal("201"))
		audience.expect("3", nested(9000))
		Expect(string(Next(extended.Frames).Message)).To(HavePrefix("[["))
	})

	It("refuses what is wrong, naming the cause, and publishes no part of it", func() {
		off := StartRelay(db, relay.Options{})
		Expect(sendRequest(off, http.MethodPost, "", item("1"))).To(HavePrefix("404 publishing over HTTP is off"))
		Expect(sendRequest(r, http.MethodPost, "", item("1"))).To(HavePrefix("401"))
		Expect(sendRequest(r, http.MethodPost, publishKey+"x", item("1"))).To(HavePrefix("401"))
		Expect(sendRequest(r, http.MethodGet, publishKey, "")).To(HavePrefix("422"))
		Expect(broadcast(r, "["+item("1")+","+item("hello")+"]")).To(HavePrefix("400 message 2: the payload is not JSON"))
		Expect(broadcast(r, item(ledger.Payload(1, 2<<20+1)))).To(MatchRegexp("^413 .*limits.payloadBytes"))
		Expect(broadcast(r, strings.Repeat(" ", 8<<20+1))).To(HavePrefix("413 the body"))
		Expect(messages()).To(BeZero())

		db.MustExec(`alter table solid_cable_messages add check (payload <> '13')`)
		Expect(broadcast(r, item("13"))).To(MatchRegexp("^503 .*check constraint"))
	})

	It("gathers concurrent requests into few transactions, and answers none before its commit", func() {
		const requests = 40
		lock := db.Begin()
		Must(lock.Exec(Soon(), `lock table solid_cable_messages in share mode`))
		var answers []<-chan string
		for n := range requests {
			answers = append(answers, broadcastLater(r, item(fmt.Sprint(n))))
		}
		expectWaiting(db, 1)
		Consistently(func() []<-chan string { return answers }, "1s").Should(HaveEach(BeEmpty()))
		Expect(lock.Rollback(Soon())).To(Succeed())
		for _, answer := range answers {
			Expect(Next(answer)).To(Equal("201"))
		}
		Expect(messages()).To(Equal(requests))
		Expect(Scalar[int](db.Pool, `select count(distinct xmin::text) from solid_cable_messages`)).To(BeNumerically("<", requests/2))
	})

	It("refuses only the request whose key an open transaction holds", func() {
		open := db.Begin()
		Scalar[int64](open, `select tidewire.publish('chat', '0', 'held')`)
		first := broadcastLater(r, item("0", "idempotency_key", "held"))
		var others sync.WaitGroup
		for n := range 6 {
			others.Go(func() {
				defer GinkgoRecover()
				Expect(broadcast(r, item("1", "idempotency_key", fmt.Sprint(n)))).To(Equal("201"))
			})
		}
		Expect(broadcast(r, item("0", "idempotency_key", "held"))).To(HavePrefix("409 an open transaction"))
		Expect(Next(first)).To(HavePrefix("409"))
		others.Wait()
		Expect(messages()).To(Equal(6))
	})
})

var _ = It("tidewire publish and tail work with no relay", func() {
	db := install(EmptyDatabase())
	options := Against(db, relay.Options{})
	Insert(db.Pool, "chat", `"old"`)
	one, all := StartTidewire(options, "tail", "chat"), StartTidewire(options, "tail")
	for _, tail := range []*relay.Command{one, all} {
		Must(tail.Await(Soon(), regexp.MustCompile("following")))
	}
	publish := func(stdin string, args ...string) relay.Result {
		return RunTidewire(Against(db, relay.Options{Stdin: stdin}), append([]string{"publish"}, args...)...)
	}
	Expect(publish("", "chat", `{"a": "<b>"}`, "--key", "key")).To(BeZero())
	Expect(publish("", "chat", `2`, "--key", "key")).To(And(HaveField("ExitCode", 0), HaveField("Stderr", ContainSubstring("already used"))))
	Expect(publish("", "chat", "0", "--exclude", "a", "--exclude", "b").Stderr).To(ContainSubstring("takes one connection"))
	Expect(publish("\ufeff[\r\n3\r\n]\r\n", "other")).To(BeZero())
	Expect(publish("", "chat", "hello")).To(And(HaveField("ExitCode", 1), HaveField("Stderr", ContainSubstring("needs its quotes"))))
	Expect(publish(ledger.Payload(1, 3<<20), "chat").Stderr).To(ContainSubstring("limits.payloadBytes"))
	Insert(db.Pool, "chat", "not JSON")
	Insert(db.Pool, "chat", "4")

	const first, last = `{"position":3,"channel":"chat","payload":{"a":"<b>"}}` + "\n", `{"position":6,"channel":"chat","payload":4}` + "\n"
	Eventually(one.Stdout).Should(Equal(first + last))
	Eventually(all.Stdout).Should(Equal(first + `{"position":4,"channel":"other","payload":[3]}` + "\n" + last))
	Eventually(one.Stderr).Should(ContainSubstring("row 4 cannot be delivered: not_json"))

	db.MustExec(`truncate solid_cable_messages restart identity`)
	Expect(one.Wait(Soon())).To(Equal(1))
	Expect(one.Stderr()).To(ContainSubstring("messages may have been missed"))
})

var _ = It("tidewire publish and tail give up on a database that does not answer", func() {
	db := install(EmptyDatabase())
	options := Against(db, relay.Options{})
	tail := StartTidewire(options, "tail")
	Must(tail.Await(Soon(), regexp.MustCompile("following")))
	Must(db.Begin().Exec(Soon(), `lock table solid_cable_messages`))

	expectFailure(RunTidewire(options, "publish", "chat", "1"), status.DatabaseUnreachable, "does not answer in time")
	Expect(tail.Wait(Soon())).NotTo(BeZero())
	Expect(tail.Stderr()).To(ContainSubstring("does not answer in time"))
})

var _ = It("tidewire tail and sign fail, without blaming the database, when their output is full", func() {
	db := install(EmptyDatabase())
	PublishNumbers(db, 50*time.Millisecond)
	for _, command := range []string{"tail", "sign"} {
		cmd := exec.Command("sh", "-c", `exec "$@" >/dev/full`, "sh", string(Shared.Binary), command, "chat")
		cmd.Env = []string{config.DatabaseURLVar + "=" + db.URL(), config.StreamKeyVar + "=" + StreamKey}
		Expect(process.Run(Soon(), cmd)).Error().To(MatchError(ContainSubstring("tidewire: write /dev/stdout: no space")))
	}
})
