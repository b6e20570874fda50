package railsapp

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"strings"
)

const turboChannel = "Turbo::StreamsChannel"

// Stranger is a user who can log in, but is a member of nothing.
const Stranger = "stranger"

// turbo is Turbo::StreamsChannel in an app that has patched it to check membership as well as the signature.
// It has no actions.
func (c channel) turbo() answer {
	if c.request.Method != "subscribe" {
		return c.answer
	}
	stream := verifiedStream(c.params)
	if stream == "" || c.user == Stranger {
		return c.reject()
	}
	c.app.note(c.user, "subscribed "+stream)
	c.answer["streams"] = []string{stream}
	c.transmit(`"type":"confirm_subscription"`)
	return c.answer
}

// verifiedStream is the stream that the params name, or "" if StreamKey did not sign it.
// It shares no code with the relay, so that a fault in one cannot hide in the other.
func verifiedStream(params map[string]string) (stream string) {
	data, signature, _ := strings.Cut(params["signed_stream_name"], "--")
	mac := hmac.New(sha256.New, []byte(StreamKey))
	mac.Write([]byte(data))
	if signature == hex.EncodeToString(mac.Sum(nil)) {
		name, _ := base64.StdEncoding.DecodeString(data)
		_ = json.Unmarshal(name, &stream)
	}
	return stream
}
