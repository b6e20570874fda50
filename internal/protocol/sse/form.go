package sse

import (
	"bytes"
	"encoding/json"
	"strings"

	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/socket"
)

// A form encodes an event up to the end of its cursor, which all subscribers share. Each stream adds the rest of the id.

// JSON is the form of an event whose data is a payload's JSON. Its zero value adds nothing to that.
type JSON struct{ eventField, before, after string }

// Named is for events that a client must ask for by name, and that never reach its handler of messages.
func Named(event string) JSON { return JSON{eventField: "event: " + event + "\n"} }

// Envelope puts each payload in an object, beside its channel's name.
func Envelope(name string) JSON {
	quoted, _ := json.Marshal(name) // A string always encodes.
	return JSON{before: `{"channel":` + string(quoted) + `,"payload":`, after: "}"}
}

func (f JSON) Encode(message *eventlog.Message) *socket.Frame {
	payload := message.Payload
	// In JSON a line break can only be white space, but here it would end the field.
	for _, lineBreak := range []byte("\r\n") {
		if bytes.IndexByte(payload, lineBreak) >= 0 {
			payload = bytes.ReplaceAll(payload, []byte{lineBreak}, []byte{' '})
		}
	}
	return &socket.Frame{Head: []byte(f.eventField + "data: " + f.before), Body: payload, Tail: []byte(f.after + idField(message))}
}

func idField(message *eventlog.Message) string { return "\nid: " + message.String() }

// Text is the form of an event whose data is the text of a JSON string, or else the payload's JSON.
type Text struct{}

// nextLine starts a field of its own for each line, so that no text can pass for another field.
// A client joins the lines with LF, and drops only the one space that is added here.
var nextLine = strings.NewReplacer("\r\n", "\ndata: ", "\r", "\ndata: ", "\n", "\ndata: ")

func (Text) Encode(message *eventlog.Message) *socket.Frame {
	var text string
	if !bytes.HasPrefix(bytes.TrimSpace(message.Payload), []byte(`"`)) || json.Unmarshal(message.Payload, &text) != nil {
		return JSON{}.Encode(message)
	}
	return &socket.Frame{Head: []byte("data: " + nextLine.Replace(text) + idField(message))}
}
