package socket

import (
	"crypto/sha1"
	"encoding/base64"
	"net/http"

	"golang.org/x/net/http/httpguts"
)

const acceptSuffix = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"

// AcceptWebSocket returns the response that completes an opening handshake, unsent, so that it can share a write with
// the first message. It answers a request that is no such handshake itself, and returns nil.
func AcceptWebSocket(response http.ResponseWriter, request *http.Request, protocol string) *Frame {
	key := request.Header.Get("Sec-Websocket-Key")
	if nonce, err := base64.StdEncoding.DecodeString(key); err != nil || len(nonce) != 16 ||
		request.Method != http.MethodGet || !request.ProtoAtLeast(1, 1) ||
		!httpguts.HeaderValuesContainsToken(request.Header["Connection"], "upgrade") ||
		!httpguts.HeaderValuesContainsToken(request.Header["Upgrade"], "websocket") {
		http.Error(response, "this is not a WebSocket handshake: a proxy must pass on the Upgrade and Connection headers", http.StatusBadRequest)
		return nil
	}
	if request.Header.Get("Sec-Websocket-Version") != "13" {
		response.Header().Set("Sec-Websocket-Version", "13")
		http.Error(response, "only WebSocket version 13 is understood", http.StatusUpgradeRequired)
		return nil
	}

	digest := sha1.Sum([]byte(key + acceptSuffix))
	head := append(make([]byte, 0, 224), "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: "...)
	head = base64.StdEncoding.AppendEncode(head, digest[:])
	if protocol != "" {
		head = append(append(head, "\r\nSec-WebSocket-Protocol: "...), protocol...)
	}
	return &Frame{Head: append(head, "\r\n\r\n"...)}
}
