package limits_test

import (
	"bufio"
	"io"
	"net/http"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
)

// A handshake that comes whole with its connection takes another way through the relay than any other.
var _ = DescribeTable("A WebSocket handshake gets the same answers", func(send func(r *relay.Relay, request string) *bufio.Reader) {
	// The key and its digest are RFC 6455's example.
	const good = "GET /cable HTTP/1.1\r\nHost: relay\r\nConnection: keep-alive, Upgrade\r\nUpgrade: WebSocket\r\n" +
		"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n" +
		"Sec-WebSocket-Protocol: actioncable-v1-json, actioncable-unsupported\r\n\r\n"
	r := StartRelay(NewDatabase(), relay.Options{})
	answerTo := func(from, to string) *http.Response {
		return Must(http.ReadResponse(send(r, strings.Replace(good, from, to, 1)), nil))
	}

	accepted := send(r, good)
	Expect(http.ReadResponse(accepted, nil)).To(And(HaveHTTPStatus(http.StatusSwitchingProtocols),
		HaveHTTPHeaderWithValue("Sec-WebSocket-Accept", "s3pPLMBiTxaQ9kYGzzhZRbK+xOo="),
		HaveHTTPHeaderWithValue("Sec-WebSocket-Protocol", "actioncable-v1-json")))
	Expect(accepted.ReadString('}')).To(HaveSuffix(`{"type":"welcome"}`))

	Expect(answerTo("Version: 13", "Version: 8")).To(And(HaveHTTPStatus(http.StatusUpgradeRequired),
		HaveHTTPHeaderWithValue("Sec-WebSocket-Version", "13")))
	Expect(answerTo("dGhl", "")).To(And(HaveHTTPStatus(http.StatusBadRequest), HaveHTTPBody(ContainSubstring("Sec-WebSocket-Key"))))
	Expect(answerTo(", Upgrade", "")).To(And(HaveHTTPStatus(http.StatusBadRequest), HaveHTTPBody(ContainSubstring("a proxy must pass on"))))
	Expect(answerTo("\r\n", "\r\nOrigin: https://elsewhere.example\r\n")).To(HaveHTTPStatus(http.StatusForbidden))
	Expect(answerTo("\r\n", "\r\nSec-WebSocket-Extensions: permessage-deflate; client_max_window_bits\r\n")).To(
		HaveHTTPHeaderWithValue("Sec-WebSocket-Extensions", "permessage-deflate; server_no_context_takeover; client_no_context_takeover"))
	Expect(answerTo("/cable", "/shop/websocket")).To(HaveHTTPStatus(http.StatusSwitchingProtocols))
	Expect(answerTo("HTTP/1.1", "HTTP/1.0")).To(HaveHTTPStatus(http.StatusSwitchingProtocols))
},
	Entry("when it comes whole", func(r *relay.Relay, request string) *bufio.Reader {
		return bufio.NewReader(dialTCP(r, request))
	}),
	Entry("when it comes in pieces", func(r *relay.Relay, request string) *bufio.Reader {
		conn := dialTCP(r, request[:20])
		time.Sleep(50 * time.Millisecond)
		Must(io.WriteString(conn, request[20:]))
		return bufio.NewReader(conn)
	}),
	Entry("when it follows another request", func(r *relay.Relay, request string) *bufio.Reader {
		answers := bufio.NewReader(dialTCP(r, "GET / HTTP/1.1\r\nHost: relay\r\n\r\n"+request))
		Must(io.ReadAll(Must(http.ReadResponse(answers, nil)).Body))
		return answers
	}),
)
