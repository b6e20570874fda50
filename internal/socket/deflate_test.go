package socket_test

import (
	"bytes"
	"compress/flate"
	"crypto/rand"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/gobwas/ws"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/socket"
)

const agreed = "permessage-deflate; server_no_context_takeover; client_no_context_takeover"

var extensionsHeader = regexp.MustCompile("\r\nSec-WebSocket-Extensions: (.*)\r\n")

func negotiate(offers ...string) (answer string, deflates bool) {
	accepted, deflates := socket.AcceptWebSocket(httptest.NewRecorder(), &http.Request{Method: http.MethodGet, Header: http.Header{
		"Connection": {"Upgrade"}, "Upgrade": {"websocket"}, "Sec-Websocket-Version": {"13"},
		"Sec-Websocket-Key": {"dGhlIHNhbXBsZSBub25jZQ=="}, "Sec-Websocket-Extensions": offers,
	}}, "")
	if found := extensionsHeader.FindSubmatch(accepted.Head); found != nil {
		answer = string(found[1])
	}
	return answer, deflates
}

// compressed is a frame with RSV1.
func compressed(op ws.OpCode, fin bool, payload string) []byte {
	data := frame(op, fin, payload)
	data[0] |= 0x40
	return data
}

// The standard library stands in for the client, here and in inflateFrame.
func deflate(text string) string {
	var deflated strings.Builder
	deflater, _ := flate.NewWriter(&deflated, flate.BestSpeed)
	_, _ = io.WriteString(deflater, text)
	_ = deflater.Flush()
	return strings.TrimSuffix(deflated.String(), "\x00\x00\xff\xff")
}

func inflateFrame(g Gomega, sent *socket.Frame) string {
	source := bytes.NewReader(slices.Concat(sent.Head, sent.Body, sent.Tail))
	g.Expect(ws.ReadHeader(source)).To(Equal(ws.Header{Fin: true, Rsv: ws.Rsv(true, false, false), OpCode: ws.OpText, Length: int64(source.Len())}))
	text, err := io.ReadAll(flate.NewReader(io.MultiReader(source, strings.NewReader("\x00\x00\xff\xff\x01\x00\x00\xff\xff"))))
	g.Expect(err).NotTo(HaveOccurred())
	return string(text)
}

var _ = Describe("Compression by RFC 7692", func() {
	DescribeTable("answers an offer", func(wanted string, offers ...string) {
		answer, deflates := negotiate(offers...)
		Expect(answer).To(Equal(wanted))
		Expect(deflates).To(Equal(wanted != ""))
	},
		Entry("of Firefox and Safari", agreed, "permessage-deflate"),
		Entry("of Chromium", agreed, "permessage-deflate; client_max_window_bits"),
		Entry("with a client's window", agreed, `permessage-deflate;client_max_window_bits = "8"`),
		Entry("with no contexts", agreed, agreed),
		Entry("with the full window", agreed+"; server_max_window_bits=15", "permessage-deflate; server_max_window_bits=15"),
		Entry("that follows one it declines", agreed, "permessage-deflate; server_max_window_bits=10, permessage-deflate"),
		Entry("on a second line", agreed, "x-webkit-deflate-frame", "other; a=1 , permessage-deflate"),
		Entry("of nothing", ""),
		Entry("of old Safari", "", "x-webkit-deflate-frame"),
		Entry("with a small window", "", "permessage-deflate; server_max_window_bits=14"),
		Entry("with a window of no size", "", "permessage-deflate; server_max_window_bits"),
		Entry("with a window out of range", "", "permessage-deflate; client_max_window_bits=16"),
		Entry("with a leading zero", "", "permessage-deflate; client_max_window_bits=08"),
		Entry("with a value where none belongs", "", "permessage-deflate; server_no_context_takeover=1"),
		Entry("with a parameter twice", "", "permessage-deflate; client_max_window_bits; client_max_window_bits=9"),
		Entry("with an unknown parameter", "", "permessage-deflate; level=9"),
	)

	DescribeTable("reads the RFC's examples", func(frames ...[]byte) {
		Expect(read(&peer{deflates: true}, frames...)).To(Equal("Hello"))
	},
		Entry("in one block", compressed(ws.OpText, true, "\xf2\x48\xcd\xc9\xc9\x07\x00")),
		Entry("in fragments", compressed(ws.OpText, false, "\xf2\x48\xcd"), frame(ws.OpPing, true, ""), frame(ws.OpContinuation, true, "\xc9\xc9\x07\x00")),
		Entry("in a stored block", compressed(ws.OpText, true, "\x00\x05\x00\xfa\xffHello\x00")),
		Entry("in a last block", compressed(ws.OpText, true, "\xf3\x48\xcd\xc9\xc9\x07\x00\x00")),
		Entry("in two blocks", compressed(ws.OpText, true, "\xf2\x48\x05\x00\x00\x00\xff\xff\xca\xc9\xc9\x07\x00")),
		Entry("not compressed", frame(ws.OpText, true, "Hello")),
	)

	It("reserves what a message inflates to, up to the limit", func() {
		for _, size := range []int{0, 1, 32 << 10, limit} {
			from, text := &peer{deflates: true}, strings.Repeat("x", size)
			Expect(read(from, compressed(ws.OpText, true, deflate(text)))).To(Equal(text))
			Expect(from.reserved).To(Equal(len(deflate(text)) + size))
		}
	})

	DescribeTable("fails the connection", func(code ws.StatusCode, frames ...[]byte) {
		Expect(read(&peer{deflates: true}, frames...)).Error().To(HaveField("Code", code))
	},
		Entry("one byte past the limit", ws.StatusMessageTooBig, compressed(ws.OpText, true, deflate(strings.Repeat("x", limit+1)))),
		Entry("far past the limit", ws.StatusMessageTooBig, compressed(ws.OpText, true, deflate(strings.Repeat("x", 20*limit)))),
		Entry("with a reserved type of block", ws.StatusInvalidFramePayloadData, compressed(ws.OpText, true, "\x07")),
		Entry("with half a block", ws.StatusInvalidFramePayloadData, compressed(ws.OpText, true, "\x00\x50\x00\xaf\xffHel")),
		Entry("with a reference to the last message", ws.StatusInvalidFramePayloadData, compressed(ws.OpText, true, "\xf2\x00\x11\x00\x00")),
		Entry("with data after the last block", ws.StatusInvalidFramePayloadData, compressed(ws.OpText, true, "\xf3\x48\xcd\xc9\xc9\x07\x00more")),
		Entry("with what inflates to no text", ws.StatusInvalidFramePayloadData, compressed(ws.OpText, true, deflate("\xff"))),
		Entry("with binary data", ws.StatusUnsupportedData, compressed(ws.OpBinary, true, deflate("{}"))),
		Entry("with a compressed ping", ws.StatusProtocolError, compressed(ws.OpPing, true, "")),
		Entry("with the bit on a later fragment", ws.StatusProtocolError, compressed(ws.OpText, false, ""), compressed(ws.OpContinuation, true, "\x00")),
		Entry("with another reserved bit", ws.StatusProtocolError, []byte("\xe1\x80mask")),
	)

	It("puts one compressed payload in frames with different heads", func() {
		payload := strings.Repeat("<li>café</li>", 20_000)
		body := socket.Deflate([]byte(payload))
		for _, head := range []string{"", "a", strings.Repeat("long", 20_000)} {
			sent := socket.DeflatedFrame(head, body, []byte("}"))
			Expect(inflateFrame(Default, sent)).To(Equal(head + payload + "}"))
			Expect(&sent.Body[0]).To(BeIdenticalTo(&body[0]))
		}
	})

	It("leaves alone what would hardly shrink", func() {
		noise := make([]byte, 4096)
		_, _ = rand.Read(noise)
		Expect(socket.Deflate(noise)).To(BeNil())
	})
})

func FuzzNegotiateDeflate(f *testing.F) {
	f.Add(`x; a="b", permessage-deflate; client_max_window_bits="9"; server_max_window_bits=15`)
	f.Fuzz(func(t *testing.T, offers string) {
		answer, deflates := negotiate(offers)
		if deflates && (!strings.Contains(offers, "permessage-deflate") || strings.TrimSuffix(answer, "; server_max_window_bits=15") != agreed) {
			t.Fatalf("answered %q", answer)
		}
	})
}

func FuzzInflate(f *testing.F) {
	f.Add(deflate("Hello, café"))
	f.Add(deflate(strings.Repeat("x", 2*limit)))
	f.Fuzz(func(t *testing.T, payload string) {
		from := &peer{deflates: true}
		message, _ := read(from, compressed(ws.OpText, true, payload))
		if from.reserved > len(payload)+limit || len(message) > from.reserved || !utf8.ValidString(message) {
			t.Fatalf("reserved %d bytes for %q", from.reserved, message)
		}
	})
}

func FuzzDeflatedFrame(f *testing.F) {
	f.Add(`{"message":`, "<p>Hello</p>", "}")
	f.Fuzz(func(t *testing.T, head, part, tail string) {
		g, payload := NewWithT(t), strings.Repeat(part, 50)
		if body := socket.Deflate([]byte(payload)); body != nil {
			g.Expect(inflateFrame(g, socket.DeflatedFrame(head, body, []byte(tail)))).To(Equal(head + payload + tail))
		}
	})
}
