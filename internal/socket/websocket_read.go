package socket

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"unicode/utf8"

	"github.com/gobwas/ws"
)

const (
	// maxFrames bounds the fragments of one message, and maxControls the control frames among them.
	maxFrames, maxControls = 4096, 16
	// firstStep is how much is set aside on a header's word alone. After it, memory follows what has arrived.
	firstStep = 4096
)

// CloseError ends a connection with a close code: the peer's own, or that of the rule it broke.
type CloseError struct {
	Code ws.StatusCode
	// Cause is empty if the peer asked to close.
	Cause string
}

func (e *CloseError) Error() string { return fmt.Sprintf("close %d %s", e.Code, e.Cause) }

// Peer is asked about what a client sends.
type Peer interface {
	// Reserve is called before a message grows by n bytes on its way to total, and may refuse.
	Reserve(n, total int) error
	// Pinged is called with each ping's payload.
	Pinged(payload []byte)
	// Ponged is called for each pong.
	Ponged()
}

// ReadMessage reads a text message. It returns nil, and no error, after a control frame between messages.
// If the handshake agreed that the peer deflates, both a message and what it inflates to are reserved.
func ReadMessage(source io.Reader, peer Peer, deflates bool) (message []byte, err error) {
	state, controls, deflated := ws.StateServerSide, 0, false
	for frames := 0; frames < maxFrames && controls <= maxControls; frames++ {
		header, err := readHeader(source, state, deflates)
		if err != nil {
			return nil, err
		}
		if header.OpCode.IsControl() {
			if err := readControl(source, header, peer); err != nil || !state.Fragmented() {
				return nil, err
			}
			controls++
			continue
		}
		if message, err = appendPayload(message, source, header, peer); err != nil {
			return nil, err
		}
		if deflated = deflated || header.Rsv1(); header.Fin {
			return textOf(message, deflated, peer)
		}
		state = state.Set(ws.StateFragmented)
	}
	return nil, &CloseError{ws.StatusMessageTooBig, "too many fragments"}
}

func textOf(message []byte, deflated bool, peer Peer) (_ []byte, err error) {
	if deflated {
		message, err = inflate(message, peer)
	}
	if !utf8.Valid(message) {
		return nil, &CloseError{ws.StatusInvalidFramePayloadData, "text is not UTF-8"}
	}
	return message, err
}

func readHeader(source io.Reader, state ws.State, deflates bool) (ws.Header, error) {
	header, err := ws.ReadHeader(source)
	if err != nil && !errors.Is(err, ws.ErrHeaderLengthMSB) {
		return header, err
	}
	// Only a message's first frame may say that it is compressed.
	if deflates && header.Rsv == compressedBit && (header.OpCode == ws.OpText || header.OpCode == ws.OpBinary) {
		state = state.Set(ws.StateExtended)
	}
	if err == nil {
		err = ws.CheckHeader(header, state)
	}
	if err != nil {
		return header, &CloseError{ws.StatusProtocolError, err.Error()}
	}
	if header.OpCode == ws.OpBinary {
		return header, &CloseError{ws.StatusUnsupportedData, "only text is understood"}
	}
	return header, nil
}

func appendPayload(message []byte, source io.Reader, header ws.Header, peer Peer) ([]byte, error) {
	// No limit comes near the cap, which keeps the sum from overflowing.
	start, total := len(message), len(message)+int(min(header.Length, 1<<30))
	for have := start; have < total; have = len(message) {
		step := min(total-have, max(firstStep, have))
		if err := peer.Reserve(step, total); err != nil {
			return nil, err
		}
		message = slices.Grow(message, step)[:have+step]
		if _, err := io.ReadFull(source, message[have:]); err != nil {
			return nil, err
		}
	}
	ws.Cipher(message[start:], header.Mask, 0)
	return message, nil
}

func readControl(source io.Reader, header ws.Header, peer Peer) error {
	payload := make([]byte, header.Length)
	_, err := io.ReadFull(source, payload)
	ws.Cipher(payload, header.Mask, 0)
	switch {
	case err != nil:
		return err
	case header.OpCode == ws.OpPong:
		peer.Ponged()
		return nil
	case header.OpCode == ws.OpPing:
		peer.Pinged(payload)
		return nil
	case len(payload) == 0:
		return &CloseError{Code: ws.StatusNormalClosure}
	}
	code, reason := ws.ParseCloseFrameData(payload)
	if !utf8.ValidString(reason) {
		return &CloseError{ws.StatusInvalidFramePayloadData, "close reason is not UTF-8"}
	}
	registeredLater := code >= 1012 && code <= 1014
	if code >= 5000 || !registeredLater && ws.CheckCloseFrameData(code, reason) != nil {
		return &CloseError{ws.StatusProtocolError, "bad close code"}
	}
	return &CloseError{Code: code}
}
