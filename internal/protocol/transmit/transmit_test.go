package transmit

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/protocol/sse"
)

// A name that is accepted must cross the bus unchanged, and stay text in an event.
func FuzzParsePost(f *testing.F) {
	for _, seed := range []string{
		`{"uid":"1f0e","channel":"chat/1"}`, `{"uid":"u","channel":"a\n\ndata: \"\\\u2028<"}`, "{\"uid\":\"u\",\"channel\":\"\xff\"}",
		`{"uid":1,"channel":[]}`, `null`, `{"uid":"u","channel":"c"} {}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		post, err := parsePost(body)
		if err != nil {
			return
		}
		if post.UID == "" || len(post.UID) > maxUIDBytes || len(post.Channel) > maxNameBytes {
			t.Fatalf("accepted %q", body)
		}
		heard, ok := heardChange(subscribeEntry(eventlog.Address{}, grant{Name: post.Channel}), eventlog.Cursor{})
		if !ok || heard.granted.channel() != post.Channel || heard.tag != sse.TagOf(post.Channel) {
			t.Fatalf("%q crossed the bus as %v", post.Channel, heard)
		}
		frame := heard.form.Encode(&eventlog.Message{Payload: []byte("[\r\n]")})
		line, rest, _ := strings.Cut(fmt.Sprintf("%s%s%s", frame.Head, frame.Body, frame.Tail), "\n")
		var event struct{ Channel string }
		err = json.Unmarshal([]byte(strings.TrimPrefix(line, "data: ")), &event)
		if err != nil || event.Channel != post.Channel || rest != "id: 0.0" || strings.Contains(line, "\r") {
			t.Fatalf("%q gave the event %q", post.Channel, line)
		}
	})
}
