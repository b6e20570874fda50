package cable

import (
	"encoding/json"
	"net/url"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/tidewire/tidewire/internal/auth"
	"github.com/tidewire/tidewire/internal/config"
)

func FuzzCommand(f *testing.F) {
	for _, seed := range []string{
		`{"command":"subscribe","identifier":"{\"channel\":\"A\"}","history":{"since":1}}`,
		`{"command":"message","identifier":"\ud800\u2028","data":"{}"}`, `{"command":1}`, `null`, `[`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, message []byte) {
		cmd, ok := readCommand(message, time.Time{})
		if !ok {
			return
		}
		// Whatever the identifier holds, a frame carries it back unchanged and as text.
		var echoed string
		quoted := quote(cmd.Identifier)
		if err := json.Unmarshal([]byte(quoted), &echoed); err != nil || echoed != cmd.Identifier || !utf8.ValidString(quoted) {
			t.Fatalf("%q is echoed as %s", cmd.Identifier, quoted)
		}
		// A whisper's data goes into other people's frames as it is.
		if cmd.Data != nil && !json.Valid(cmd.Data) {
			t.Fatalf("the data %q is not one JSON value", cmd.Data)
		}
	})
}

func FuzzIdentifier(f *testing.F) {
	key := config.Key{Bytes: []byte("key")}
	policy := auth.NewPolicy(&config.Settings{
		Config: config.Config{Auth: config.Auth{PublicChannels: []string{"news/*"}}}, StreamKeys: []config.Key{key},
	})
	for _, seed := range []string{
		`{"channel":"$pubsub","stream_name":"news/1"}`, `{"channel":"$pubsub","stream_name":"private"}`,
		`{"channel":"$pubsub","stream_name":"news/:action_cable/1"}`, `{"channel":"$pubsub","signed_stream_name":7}`,
		`{"channel":"Turbo::StreamsChannel","signed_stream_name":"` + auth.Sign(key, "signed") + `"}`,
		`{"channel":"RoomChannel","signed_stream_name":"` + auth.Sign(key, "signed") + `"}`, `null`,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, identifier string) {
		wanted, ok := readIdentifier(identifier)
		grant, refusal := policy.DecideCable(wanted)
		name := grant.Stream
		if !ok || refusal != nil {
			return
		}
		builtIn := wanted.Channel == auth.PubSubChannel || wanted.Channel == auth.TurboChannel
		if !builtIn || auth.IsInternal(name) || name != "signed" && !policy.IsPublic(name) {
			t.Fatalf("%s opens %q", identifier, name)
		}
	})
}

func FuzzHistory(f *testing.F) {
	for _, seed := range []string{
		`{"since":1700000000,"streams":{"chat":{"epoch":"3vdtjp0z5wjau","offset":2}}}`, `{"since":false}`, `{"since":"NaN"}`,
		`{"since":1e300}`, `{"streams":{"chat":{"offset":-1}}}`, `{"streams":{"chat":null}}`, `{"streams":[]}`, `null`,
	} {
		f.Add([]byte(seed), "name-tkq3k0-r")
	}
	f.Fuzz(func(t *testing.T, raw []byte, sid string) {
		c, query := &session{extended: true}, url.Values{"sid": {sid}}
		asked, clock := c.readHistory(raw), newSinceClock(query, time.Now())
		if wantsNone := len(raw) == 0 || string(raw) == "null"; wantsNone != (asked == nil) {
			t.Fatalf("%q must be answered if, and only if, it asks for something", raw)
		}
		// PostgreSQL would refuse a time outside its range.
		if asked == nil || asked.since.IsZero() {
			return
		}
		if start := clock.start(asked.since, time.Now()); start.Since.Year() < 1 || start.Since.Year() > 9999 {
			t.Fatalf("%q starts at %v", raw, start.Since)
		}
	})
}
