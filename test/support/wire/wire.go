// Package wire has light Go clients for Action Cable and Transmit. Every url is http://host:port.
//
// A Cable or a Stream shows a spec each frame:
//
//	cable, err := wire.DialCable(ctx, url, wire.Options{Extended: true})
//	err = cable.Subscribe(wire.Turbo(wire.Sign(key, "chat")))
//	frame := <-cable.Frames // the welcome, then the confirmation, then messages
//
//	stream, err := wire.OpenStream(ctx, url, wire.Options{})
//	code, err := stream.Subscribe(ctx, anotherURL, "chat")
//	event := <-stream.Events
//
// A Subscriber costs one goroutine, and reconnects and resumes by itself:
//
//	subscriber, err := wire.Subscribe(ctx, wire.Subscription{
//		Protocol: wire.Extended, URL: url, Channels: []string{wire.Public("chat")},
//		OnMessage: func(_ string, payload []byte) { book.RecordPayload(payload) },
//	})
//
// A Socket is the bare WebSocket, which reads only when asked.
package wire

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
)

// Options shape a client's requests.
type Options struct {
	// Dial replaces the ordinary dialer.
	Dial func(ctx context.Context, network, addr string) (net.Conn, error)
	// Header goes with every request.
	Header http.Header
	// Query is added to the URL of the socket or the event stream.
	Query url.Values

	// Extended offers Action Cable's extended protocol instead of the plain one.
	Extended bool
	// Subprotocols, unless nil, are offered instead of either.
	Subprotocols []string

	// UID is the Transmit client's. The default is random.
	UID string
	// LastEventID resumes a Transmit stream.
	LastEventID string
}

// unread is how many frames wait for a spec before the client stops reading its socket.
const unread = 256

func (o Options) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	if o.Dial != nil {
		return o.Dial(ctx, network, addr)
	}
	return new(net.Dialer).DialContext(ctx, network, addr)
}

// StatusError is the HTTP status with which a server refused a socket, a stream or a subscribe.
type StatusError int

func (e StatusError) Error() string { return fmt.Sprintf("refused with HTTP status %d", int(e)) }

// Sign makes a signed stream name as Turbo does.
func Sign(key, stream string) string {
	data := base64.StdEncoding.EncodeToString([]byte(encode(stream)))
	mac := hmac.New(sha256.New, []byte(key))
	mac.Write([]byte(data))
	return fmt.Sprintf("%s--%x", data, mac.Sum(nil))
}

// Identifier names an Action Cable subscription. Params alternate between names and values.
func Identifier(channel string, params ...any) string {
	identifier := `{"channel":` + encode(channel)
	for i := 0; i < len(params); i += 2 {
		identifier += "," + encode(params[i]) + ":" + encode(params[i+1])
	}
	return identifier + "}"
}

// Turbo is the identifier of a Turbo stream.
func Turbo(signedName string) string {
	return Identifier("Turbo::StreamsChannel", "signed_stream_name", signedName)
}

// Signed is the identifier of a $pubsub stream by signed name.
func Signed(signedName string) string { return Identifier("$pubsub", "signed_stream_name", signedName) }

// Public is the identifier of a $pubsub stream by plain name.
func Public(stream string) string { return Identifier("$pubsub", "stream_name", stream) }

// encode leaves < and & alone, as Ruby and JavaScript do.
func encode(value any) string {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		panic(err)
	}
	return strings.TrimSuffix(text.String(), "\n")
}
