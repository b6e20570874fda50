package socket

import (
	"crypto/sha1"
	"encoding/base64"
	"net/http"

	"golang.org/x/net/http/httpguts"
)

const acceptSuffix = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"

// WantsWebSocket is also true of a handshake from which a proxy has dropped the Upgrade header, so that it can be told so.
func WantsWebSocket(request *http.Request) bool {
	return request.Method == http.MethodGet && (request.Header.Get("Sec-Websocket-Key") != "" || hasToken(request, "Upgrade", "websocket"))
}

func hasToken(request *http.Request, header, token string) bool {
	return httpguts.HeaderValuesContainsToken(request.Header[header], token)
}

// AcceptWebSocket returns the response that completes an opening handshake, unsent, so that it can share a write with
// the first message. It answers a request that is no such handshake itself, and returns nil.
// deflates says that both sides may compress their messages.
func AcceptWebSocket(response http.ResponseWriter, request *http.Request, protocol string) (accepted *Frame, deflates bool) {
	// The RFC asks for HTTP/1.1, but nginx sends 1.0 unless told otherwise, and Rails takes it.
	if request.Method != http.MethodGet || !hasToken(request, "Connection", "upgrade") || !hasToken(request, "Upgrade", "websocket") {
		http.Error(response, "this is not a WebSocket handshake: a proxy must pass on the Upgrade and Connection headers", http.StatusBadRequest)
		return nil, false
	}
	key := request.Header.Get("Sec-Websocket-Key")
	if nonce, err := base64.StdEncoding.DecodeString(key); err != nil || len(nonce) != 16 {
		http.Error(response, "the Sec-WebSocket-Key header must be 16 bytes in Base64", http.StatusBadRequest)
		return nil, false
	}
	if request.Header.Get("Sec-Websocket-Version") != "13" {
		response.Header().Set("Sec-Websocket-Version", "13")
		http.Error(response, "only WebSocket version 13 is understood", http.StatusUpgradeRequired)
		return nil, false
	}

	digest := sha1.Sum([]byte(key + acceptSuffix))
	head := append(make([]byte, 0, 320), "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: "...)
	head = base64.StdEncoding.AppendEncode(head, digest[:])
	if protocol != "" {
		head = append(append(head, "\r\nSec-WebSocket-Protocol: "...), protocol...)
	}
	extension := negotiateDeflate(request.Header)
	if extension != "" {
		head = append(append(head, "\r\nSec-WebSocket-Extensions: "...), extension...)
	}
	return &Frame{Head: append(head, "\r\n\r\n"...)}, extension != ""
}
