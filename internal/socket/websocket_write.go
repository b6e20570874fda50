package socket

import (
	"bytes"

	"github.com/gobwas/ws"
)

// TextFrame makes one text frame of three parts. Only the head is copied.
func TextFrame(head string, body, tail []byte) *Frame { return textFrame(0, head, body, tail) }

func textFrame(reservedBits byte, head string, body, tail []byte) *Frame {
	start := bytes.NewBuffer(make([]byte, 0, 10+len(head)))
	_ = ws.WriteHeader(start, ws.Header{Fin: true, Rsv: reservedBits, OpCode: ws.OpText, Length: int64(len(head) + len(body) + len(tail))})
	start.WriteString(head)
	return &Frame{Head: start.Bytes(), Body: body, Tail: tail}
}

// PingFrame is answered by every client, with no help from its page.
var PingFrame = &Frame{Head: ws.CompiledPing}

// PongFrame answers a ping.
func PongFrame(payload []byte) *Frame {
	return &Frame{Head: ws.MustCompileFrame(ws.NewPongFrame(payload))}
}

// CloseFrame makes a close frame, after a last text frame if there is text.
func CloseFrame(text string, code ws.StatusCode, reason string) *Frame {
	frame := &Frame{}
	if text != "" {
		frame = TextFrame(text, nil, nil)
	}
	frame.Tail = ws.MustCompileFrame(ws.NewCloseFrame(ws.NewCloseFrameBody(code, reason)))
	return frame
}
