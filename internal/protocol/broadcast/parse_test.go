package broadcast

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/auth"
	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/eventlog"
)

func TestBroadcast(t *testing.T) {
	RegisterFailHandler(Fail)
	RunSpecs(t, "Broadcast")
}

func prefixed() *auth.Policy {
	settings := &config.Settings{Config: config.Default()}
	settings.Rails = &config.Rails{ChannelPrefix: "app"}
	return auth.NewPolicy(settings)
}

const message = `{"stream":"chat","data":"1"}`

var _ = Describe("A body", func() {
	It("gives messages and commands, under the channel prefix", func() {
		Expect(parse([]byte(`[
			{"stream":"chat","data":"{}","meta":{"exclude_socket":"sid","idempotency_key":"key","transient":true}},
			{"stream":"chat","data":"1","meta":null},
			{"command":"disconnect","payload":{"identifier":"{\"user\":\"7\"}","reconnect":true}}]`), prefixed()),
		).To(Equal([]eventlog.Publication{
			{Channel: "app:chat", Payload: []byte(`{}`), Exclude: "sid", IdempotencyKey: "key"},
			{Channel: "app:chat", Payload: []byte(`1`)},
			{Channel: "app:action_cable/7", Payload: []byte(`{"type":"disconnect","reconnect":true}`)},
		}))
	})

	DescribeTable("is refused, naming the cause", func(body, cause string) {
		Expect(parse([]byte(body), prefixed())).Error().To(MatchError(ContainSubstring(cause)))
	},
		Entry("empty", ``, "must be JSON such as"),
		Entry("cut short", `[`+message, "must be JSON such as"),
		Entry("with more after it", `[`+message+`]]`, "must be JSON such as"),
		Entry("not UTF-8", "{\"stream\":\"\xff\"}", "not UTF-8"),
		Entry("with data that is not a string", `{"stream":"chat","data":{}}`, `"data":"{\"text\"`),
		Entry("with such data further on", `[`+message+`,{"stream":"chat","data":{}}]`, "message 2: data cannot be a JSON object"),
		Entry("with no data", `{"stream":"chat"}`, "stream and data are required"),
		Entry("with a NUL in the stream", `{"stream":"\u0000","data":"1"}`, "channel name"),
		Entry("with a NUL in the key", `{"stream":"a","data":"1","meta":{"idempotency_key":"\u0000"}}`, "NUL"),
		Entry("nested too deeply", `{"stream":"a","data":"`+strings.Repeat("[", 10_001)+`"}`, "nests deeper than 10000"),
		Entry("with an unknown command", `{"command":"restart"}`, "the only command"),
		Entry("with too many messages", `[`+strings.Repeat(message+",", maxMessages)+message+`]`, "at most 10000"),
	)
})

// Whatever is accepted must be something that PostgreSQL takes, or it would fail other requests' batch.
func FuzzParse(f *testing.F) {
	for _, seed := range []string{
		message, `[` + message + `,` + message + `]`, `[null]`, ` [ ] `, `{"stream":"\ud800","data":"\"\\u0000\"","meta":{"exclude_socket":"s"}}`,
		`{"command":"disconnect","payload":{"identifier":"{\"a\":\"b\"}"}}`,
	} {
		f.Add([]byte(seed))
	}
	policy := prefixed()
	f.Fuzz(func(t *testing.T, body []byte) {
		publications, err := parse(body, policy)
		if err == nil && !json.Valid(body) {
			t.Fatal("accepted a body that is not JSON")
		}
		for _, p := range publications {
			text := strings.Join([]string{p.Channel, string(p.Payload), p.IdempotencyKey, p.Exclude}, " ")
			if !json.Valid(p.Payload) || !utf8.ValidString(text) || strings.Contains(text, "\x00") ||
				!strings.HasPrefix(p.Channel, "app:") || len(p.Channel) > eventlog.MaxChannelBytes {
				t.Fatalf("accepted %+v", p)
			}
		}
	})
}
