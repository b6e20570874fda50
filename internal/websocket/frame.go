package websocket

import (
	"bytes"

	"github.com/gobwas/ws"

	"github.com/tidewire/tidewire/internal/outbox"
)

// Text makes one text frame of three parts. Only the head is copied.
func Text(head string, body, tail []byte) *outbox.Frame {
	start := bytes.NewBuffer(make([]byte, 0, 10+len(head)))
	_ = ws.WriteHeader(start, ws.Header{Fin: true, OpCode: ws.OpText, Length: int64(len(head) + len(body) + len(tail))})
	start.WriteString(head)
	return &outbox.Frame{Head: start.Bytes(), Body: body, Tail: tail}
}

// Ping is answered by every client, with no help from its page.
var Ping = &outbox.Frame{Head: ws.CompiledPing}

// Pong answers a ping.
func Pong(payload []byte) *outbox.Frame {
	return &outbox.Frame{Head: ws.MustCompileFrame(ws.NewPongFrame(payload))}
}

// Close makes a close frame, after a last text frame if there is text.
func Close(text string, code ws.StatusCode, reason string) *outbox.Frame {
	frame := &outbox.Frame{}
	if text != "" {
		frame = Text(text, nil, nil)
	}
	frame.Tail = ws.MustCompileFrame(ws.NewCloseFrame(ws.NewCloseFrameBody(code, reason)))
	return frame
}
