package relay_test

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
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

const logPublishKey = "a-key-for-publishing"

var logPublishEnv = map[string]string{config.PublishKeyVar: logPublishKey}

// logRequest returns the status and the body, as in "401 send a publish key".
func logRequest(r *relay.Relay, method, key, body string) string {
	GinkgoHelper()
	request := Must(http.NewRequestWithContext(soon(), method, r.URL+"/_broadcast", strings.NewReader(body)))
	request.Header.Set("Authorization", "Bearer "+key)
	response, err := http.DefaultClient.Do(request)
	Expect(err).NotTo(HaveOccurred())
	defer response.Body.Close()
	return strings.TrimSpace(fmt.Sprintf("%d %s", response.StatusCode, Must(io.ReadAll(response.Body))))
}

func logBroadcast(r *relay.Relay, body string) string {
	GinkgoHelper()
	return logRequest(r, http.MethodPost, logPublishKey, body)
}

// logItem is a message to "chat". Meta alternates between names and values.
func logItem(data string, meta ...string) string {
	fields := map[string]string{}
	for i := 0; i < len(meta); i += 2 {
		fields[meta[i]] = meta[i+1]
	}
	return string(Must(json.Marshal(map[string]any{"stream": "chat", "data": data, "meta": fields})))
}

// logBroadcastLater sends a request in the background.
func logBroadcastLater(r *relay.Relay, body string) <-chan string {
	answer := make(chan string, 1)
	go func() {
		defer GinkgoRecover()
		answer <- logBroadcast(r, body)
	}()
	return answer
}

var _ = logOnEachSetup("tidewire.publish", func(setup *logSetup) {
	It("delivers if and only if the caller commits, once for each key, and not to excluded connections on any relay", func() {
		db := setup.migrated()
		relays := startRelays(2, db, relay.Options{Config: allPublic})
		audience, excluded := logGather(relays[0]), openStream(relays[1].URL, wire.Options{}, "chat")
		publish := func(on postgres.Querier, arguments string, args ...any) *int64 {
			return scalar[*int64](on, `select tidewire.publish(`+arguments+`)`, args...)
		}
		open, doomed := db.begin(), db.begin()
		publish(open, `'chat', '"late"'`)
		publish(doomed, `'chat', '"never"', 'key'`)
		Expect(doomed.Rollback(soon())).To(Succeed())
		Expect(publish(db.Pool, `'chat', '1', 'key'`)).NotTo(BeNil())
		Expect(publish(db.Pool, `'chat', '"repeat"', 'key'`)).To(BeNil())
		Expect(publish(db.Pool, `'other', '0', 'key'`)).NotTo(BeNil())
		for range 2 {
			Expect(publish(db.Pool, `'keyless', '0', ''`)).NotTo(BeNil())
		}
		publish(db.Pool, `'chat', '2', exclude => array[$1, null]`, excluded.UID)
		audience.expect("1", "2")
		Expect(open.Commit(soon())).To(Succeed())
		audience.expect(`"late"`)
		Expect([]string{string(next(excluded.Events).Payload), string(next(excluded.Events).Payload)}).To(Equal([]string{"1", `"late"`}))

		By("writing the row that Solid Cable would, and no uid")
		Expect(scalar[int64](db.Pool, `select channel_hash from solid_cable_messages where channel = 'other'`)).To(Equal(postgres.ChannelHash("other")))
		Expect(logRows(db.Pool, `tidewire.exclusions where position('`+excluded.UID+`' in addresses[1]) = 0`)()).To(Equal(1))
		for arguments, complaint := range map[string]string{
			`'', '1'`: "channel must be", `null, '1'`: "channel must be", `repeat('é', 513), '1'`: "channel must be",
			`'chat', null`: "payload is NULL", `'chat', 'hello'`: "invalid input syntax for type json",
			`'chat', '1', exclude => array_fill('a'::text, '{1001}')`: "at most 1000",
		} {
			Expect(db.Pool.Exec(soon(), `select tidewire.publish(`+arguments+`)`)).Error().To(MatchError(ContainSubstring(complaint)))
		}
	})
})

var _ = Describe("POST /_broadcast", func() {
	var (
		db       *database
		r        *relay.Relay
		messages func() int
	)
	BeforeEach(func() {
		db = throughPgBouncer(logInstall(emptyDatabase()))
		r = startRelay(db, relay.Options{Config: allPublic, Env: logPublishEnv})
		messages = logRows(db.Pool, "solid_cable_messages")
	})

	It("publishes one message or an array, and answers 201 once they are committed", func() {
		audience := logGather(r)
		Expect(logBroadcast(r, logItem(`{"a":"\u0000\ud800é"}`))).To(Equal("201"))
		Expect(messages()).To(Equal(1))
		keyed := logItem("1", "idempotency_key", "key")
		Expect(logBroadcast(r, "\r\n["+keyed+","+keyed+","+logItem("2")+"]\n")).To(Equal("201"))
		Expect(logBroadcast(r, keyed)).To(Equal("201"))
		Expect(logBroadcast(r, "[]")).To(Equal("201"))
		Expect(messages()).To(Equal(3))
		audience.expect(`{"a":"\u0000\ud800é"}`, "1", "2")

		extended := dialCable(r.URL, wire.Options{Extended: true})
		sid := next(extended.Frames).SID
		Expect(extended.Subscribe(wire.Public("chat"))).To(Succeed())
		next(extended.Frames)
		Expect(logBroadcast(r, "["+logItem("3", "exclude_socket", sid)+","+logItem(logNested(9000))+"]")).To(Equal("201"))
		audience.expect("3", logNested(9000))
		Expect(string(next(extended.Frames).Message)).To(HavePrefix("[["))
	})

	It("refuses what is wrong, naming the cause, and publishes no part of it", func() {
		off := startRelay(db, relay.Options{})
		Expect(logRequest(off, http.MethodPost, "", logItem("1"))).To(HavePrefix("404 publishing over HTTP is off"))
		Expect(logRequest(r, http.MethodPost, "", logItem("1"))).To(HavePrefix("401"))
		Expect(logRequest(r, http.MethodPost, logPublishKey+"x", logItem("1"))).To(HavePrefix("401"))
		Expect(logRequest(r, http.MethodGet, logPublishKey, "")).To(HavePrefix("422"))
		Expect(logBroadcast(r, "["+logItem("1")+","+logItem("hello")+"]")).To(HavePrefix("400 message 2: the payload is not JSON"))
		Expect(logBroadcast(r, logItem(ledger.Payload(1, 2<<20+1)))).To(MatchRegexp("^413 .*limits.payloadBytes"))
		Expect(logBroadcast(r, strings.Repeat(" ", 8<<20+1))).To(HavePrefix("413 the body"))
		Expect(messages()).To(BeZero())

		db.exec(`alter table solid_cable_messages add check (payload <> '13')`)
		Expect(logBroadcast(r, logItem("13"))).To(MatchRegexp("^503 .*check constraint"))
	})

	It("gathers concurrent requests into few transactions, and answers none before its commit", func() {
		const requests = 40
		lock := db.begin()
		Must(lock.Exec(soon(), `lock table solid_cable_messages in share mode`))
		var answers []<-chan string
		for n := range requests {
			answers = append(answers, logBroadcastLater(r, logItem(fmt.Sprint(n))))
		}
		logWaiting(db, 1)
		Consistently(func() []<-chan string { return answers }, "1s").Should(HaveEach(BeEmpty()))
		Expect(lock.Rollback(soon())).To(Succeed())
		for _, answer := range answers {
			Expect(next(answer)).To(Equal("201"))
		}
		Expect(messages()).To(Equal(requests))
		Expect(scalar[int](db.Pool, `select count(distinct xmin::text) from solid_cable_messages`)).To(BeNumerically("<", requests/2))
	})

	It("refuses only the request whose key an open transaction holds", func() {
		open := db.begin()
		scalar[int64](open, `select tidewire.publish('chat', '0', 'held')`)
		first := logBroadcastLater(r, logItem("0", "idempotency_key", "held"))
		var others sync.WaitGroup
		for n := range 6 {
			others.Go(func() {
				defer GinkgoRecover()
				Expect(logBroadcast(r, logItem("1", "idempotency_key", fmt.Sprint(n)))).To(Equal("201"))
			})
		}
		Expect(logBroadcast(r, logItem("0", "idempotency_key", "held"))).To(HavePrefix("409 an open transaction"))
		Expect(next(first)).To(HavePrefix("409"))
		others.Wait()
		Expect(messages()).To(Equal(6))
	})
})

var _ = It("tidewire publish and tail work with no relay", func() {
	db := logInstall(emptyDatabase())
	options := against(db, relay.Options{})
	insert(db.Pool, "chat", `"old"`)
	one, all := startTidewire(options, "tail", "chat"), startTidewire(options, "tail")
	for _, tail := range []*relay.Command{one, all} {
		Must(tail.Await(soon(), regexp.MustCompile("following")))
	}
	publish := func(stdin string, args ...string) relay.Result {
		return runTidewire(against(db, relay.Options{Stdin: stdin}), append([]string{"publish"}, args...)...)
	}
	Expect(publish("", "chat", `{"a": "<b>"}`, "--key", "key")).To(BeZero())
	Expect(publish("", "chat", `2`, "--key", "key")).To(And(HaveField("ExitCode", 0), HaveField("Stderr", ContainSubstring("already used"))))
	Expect(publish("", "chat", "0", "--exclude", "a", "--exclude", "b").Stderr).To(ContainSubstring("takes one connection"))
	Expect(publish("\ufeff[\r\n3\r\n]\r\n", "other")).To(BeZero())
	Expect(publish("", "chat", "hello")).To(And(HaveField("ExitCode", 1), HaveField("Stderr", ContainSubstring("needs its quotes"))))
	Expect(publish(ledger.Payload(1, 3<<20), "chat").Stderr).To(ContainSubstring("limits.payloadBytes"))
	insert(db.Pool, "chat", "not JSON")
	insert(db.Pool, "chat", "4")

	const first, last = `{"position":3,"channel":"chat","payload":{"a":"<b>"}}` + "\n", `{"position":6,"channel":"chat","payload":4}` + "\n"
	Eventually(one.Stdout).Should(Equal(first + last))
	Eventually(all.Stdout).Should(Equal(first + `{"position":4,"channel":"other","payload":[3]}` + "\n" + last))
	Eventually(one.Stderr).Should(ContainSubstring("row 4 cannot be delivered: not_json"))

	db.exec(`truncate solid_cable_messages restart identity`)
	Expect(one.Wait(soon())).To(Equal(1))
	Expect(one.Stderr()).To(ContainSubstring("messages may have been missed"))
})

var _ = It("tidewire publish and tail give up on a database that does not answer", func() {
	db := logInstall(emptyDatabase())
	options := against(db, relay.Options{})
	tail := startTidewire(options, "tail")
	Must(tail.Await(soon(), regexp.MustCompile("following")))
	Must(db.begin().Exec(soon(), `lock table solid_cable_messages`))

	logExpectFailure(runTidewire(options, "publish", "chat", "1"), status.DatabaseUnreachable, "does not answer in time")
	Expect(tail.Wait(soon())).NotTo(BeZero())
	Expect(tail.Stderr()).To(ContainSubstring("does not answer in time"))
})

var _ = It("tidewire tail and sign fail, without blaming the database, when their output is full", func() {
	db := logInstall(emptyDatabase())
	publishNumbers(db, 50*time.Millisecond)
	for _, command := range []string{"tail", "sign"} {
		cmd := exec.Command("sh", "-c", `exec "$@" >/dev/full`, "sh", string(shared.Binary), command, "chat")
		cmd.Env = []string{config.DatabaseURLVar + "=" + db.URL(), config.StreamKeyVar + "=" + railsStreamKey}
		Expect(process.Run(soon(), cmd)).Error().To(MatchError(ContainSubstring("tidewire: write /dev/stdout: no space")))
	}
})
