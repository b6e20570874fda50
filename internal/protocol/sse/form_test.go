package sse

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"

	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/hub"
)

var lineBreak = regexp.MustCompile("\r\n|\r|\n")

// No payload may make a field other than data, and text must arrive as it is but for the kind of line break.
func FuzzForms(f *testing.F) {
	for _, seed := range []string{`""`, ` " a\r\n\rid: 1\n\n"`, "{\r\"a\":\n\n1}", `null`, `"\ud800\u0000"`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, payload []byte) {
		var value any
		if eventlog.Inspect(payload) != "" || json.Unmarshal(payload, &value) != nil {
			return
		}
		read := func(form hub.Form) string {
			frame := form.Encode(&eventlog.Message{Payload: payload})
			event, ended := strings.CutSuffix(string(frame.Head)+string(frame.Body)+string(frame.Tail), "\nid: 0.0")
			lines := lineBreak.Split(event, -1)
			for i, line := range lines {
				var isData bool
				if lines[i], isData = strings.CutPrefix(line, "data: "); !isData || !ended {
					t.Fatalf("%q gave the event %q", payload, event)
				}
			}
			return strings.Join(lines, "\n")
		}
		expected := read(JSON{})
		if !json.Valid([]byte(expected)) || !json.Valid([]byte(read(Envelope("a\nb")))) {
			t.Fatalf("%q is no longer JSON", payload)
		}
		if text, isText := value.(string); isText {
			expected = lineBreak.ReplaceAllString(text, "\n")
		}
		if got := read(Text{}); got != expected {
			t.Fatalf("%q arrived as %q", payload, got)
		}
	})
}
