package limits_test

import (
	"bufio"
	"bytes"
	"net/http"
	"strings"

	"github.com/gobwas/ws"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/socket"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
)

var _ = DescribeTable("Compressed commands count as what they inflate to", func(size, count int, code ws.StatusCode, cause string) {
	r := StartRelay(NewDatabase(), relay.Options{Config: "limits: {subscriptions: 20, commandsPerSecond: 1}"})
	command := ws.NewTextFrame(append(socket.Deflate(bytes.Repeat([]byte(" "), size)), 0))
	command.Header.Rsv = ws.Rsv(true, false, false)
	source := bufio.NewReader(dialTCP(r, "GET /cable HTTP/1.1\r\nHost: relay\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"+
		"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\nSec-WebSocket-Extensions: permessage-deflate\r\n\r\n"+
		strings.Repeat(string(maskedFrame(command)), count)))
	Expect(http.ReadResponse(source, nil)).To(HaveHTTPStatus(http.StatusSwitchingProtocols))

	var frame ws.Frame
	for frame.Header.OpCode != ws.OpClose {
		frame = Must(ws.ReadFrame(source)) //nolint:staticcheck // The peer is our own relay.
	}
	given, reason := ws.ParseCloseFrameData(frame.Payload)
	Expect(given).To(Equal(code))
	Expect(reason).To(ContainSubstring(cause))
},
	Entry("in size", 8<<20, 1, ws.StatusMessageTooBig, "limits.commandBytes"),
	Entry("in rate", 128<<10, 20, ws.StatusPolicyViolation, "limits.commandsPerSecond"),
)
