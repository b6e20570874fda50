package stores_test

import (
	"encoding/json"
	"net/http"
	"regexp"
	"strings"
	"sync"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/test/support/postgres"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

const publishKey = "a-key-for-publishing"

var publishEnv = map[string]string{config.PublishKeyVar: publishKey}

// publication is one message of a request to /_broadcast.
type publication struct {
	Stream string            `json:"stream"`
	Data   string            `json:"data"`
	Meta   map[string]string `json:"meta"`
}

func post(r *relay.Relay, publications ...publication) {
	GinkgoHelper()
	response, answer := RoundTrip(http.MethodPost, r.URL+"/_broadcast", string(Must(json.Marshal(publications))), "Authorization", "Bearer "+publishKey) //nolint:bodyclose // RoundTrip has closed it.
	Expect(response.StatusCode).To(Equal(http.StatusCreated), answer)
}

var _ = onEachBackend("Publishing", func(db *database) {
	It("over HTTP keeps the order, takes each key once on any relay, and leaves out an excluded connection, live and in a replay", func() {
		relays := db.startRelays(2, relay.Options{Config: AllPublic, Env: publishEnv})
		reader, excluded := StartReader(wire.Extended, relays[1].URL, "chat"), OpenStream(relays[1].URL, wire.Options{}, "chat")
		key, exclude := map[string]string{"idempotency_key": "key"}, map[string]string{"exclude_socket": excluded.UID}

		var racing sync.WaitGroup
		for _, r := range relays {
			racing.Go(func() {
				defer GinkgoRecover()
				post(r, publication{"chat", "1", key}, publication{"chat", `"repeat"`, key})
			})
		}
		racing.Wait()
		back := wire.Options{UID: excluded.UID, LastEventID: Next(excluded.Events).ID}
		const text = `"\u0000'\\é😀"`
		post(relays[0], publication{"chat", "2", nil}, publication{"chat", "3", exclude}, publication{"other", "0", key}, publication{"chat", text, nil})
		reader.Expect("1", "2", "3", text)
		Expect(TakeEvents(excluded, 2)).To(Equal([]string{"chat 2", "chat " + text}))
		excluded.Close()
		Expect(TakeEvents(OpenStream(relays[0].URL, back, "chat"), 2)).To(Equal([]string{"chat 2", "chat " + text}))

		By("writing the row that Solid Cable would")
		var hash int64
		Expect(db.Pool.QueryRowContext(Soon(), `select channel_hash from solid_cable_messages order by id limit 1`).Scan(&hash)).To(Succeed())
		Expect(hash).To(Equal(postgres.ChannelHash("chat")))
		Expect(db.messages()).To(Equal(5))
	})

	It("reaches a channel with the longest name, and only that one, beside names that are not text or differ in case", func() {
		longest := strings.Repeat("é", eventlog.MaxChannelBytes/2-1) + "'a"
		r := db.startRelay(relay.Options{Config: AllPublic, Env: publishEnv})
		reader := StartReader(wire.Transmit, r.URL, longest)
		for _, other := range []string{strings.ToUpper(longest), longest[:len(longest)-1] + "\xff", "\x00", ""} {
			db.Broadcast(other, "0")
		}
		db.Broadcast(longest, "1")
		post(r, publication{longest, "2", nil})
		reader.Expect("1", "2")
	})

	It("from the command line reaches tail with no relay, beside rows that cannot be delivered", func() {
		options := db.against(relay.Options{})
		db.Broadcast("chat", `"old"`)
		tail := StartTidewire(options, "tail", "chat")
		Must(tail.Await(Soon(), regexp.MustCompile("following")))
		Expect(RunTidewire(options, "publish", "chat", `"first"`, "--key", "key")).To(BeZero())
		Expect(RunTidewire(options, "publish", "chat", `"again"`, "--key", "key").Stderr).To(ContainSubstring("already used"))
		db.Broadcast("chat", "not JSON", "\xff", "", `"last"`)
		Eventually(tail.Stdout).Should(MatchRegexp(`^\{.*"first"\}\n\{.*"last"\}\n$`))
		Eventually(tail.Stderr).Should(MatchRegexp(`not_json\n.*not_utf8\n.*not_json\n`))
	})
})
