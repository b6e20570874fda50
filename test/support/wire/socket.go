package wire

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"strings"

	"github.com/gobwas/ws"
	"github.com/gobwas/ws/wsutil"
)

// Socket is a WebSocket that reads only when asked. Writing to its Conn bypasses framing.
type Socket struct {
	net.Conn
	// Subprotocol is the one that the server chose.
	Subprotocol string

	reader  wsutil.Reader
	message bytes.Buffer
}

// DialSocket connects to url's /cable, or to exactly url if that starts with ws://.
func DialSocket(ctx context.Context, url string, options Options) (*Socket, error) {
	if host, ok := strings.CutPrefix(url, "http://"); ok {
		url = "ws://" + host + "/cable"
	}
	if len(options.Query) > 0 {
		url += "?" + options.Query.Encode()
	}
	dialer := ws.Dialer{NetDial: options.dial, Header: ws.HandshakeHeaderHTTP(options.Header)}
	switch {
	case options.Subprotocols != nil:
		dialer.Protocols = options.Subprotocols
	case options.Extended:
		dialer.Protocols = []string{"actioncable-v1-ext-json"}
	default:
		dialer.Protocols = []string{"actioncable-v1-json", "actioncable-unsupported"}
	}
	conn, buffered, handshake, err := dialer.Dial(ctx, url)
	if code, ok := errors.AsType[ws.StatusError](err); ok {
		return nil, StatusError(code)
	} else if err != nil {
		return nil, err
	}
	if buffered == nil {
		buffered = bufio.NewReader(conn)
	}
	s := &Socket{Conn: conn, Subprotocol: handshake.Protocol}
	s.reader = wsutil.Reader{Source: buffered, State: ws.StateClientSide, OnIntermediate: s.control}
	return s, nil
}

// Next returns the next message, which is valid until the next call.
// A close frame gives a wsutil.ClosedError.
func (s *Socket) Next() ([]byte, error) {
	for {
		header, err := s.reader.NextFrame()
		if err != nil {
			return nil, err
		}
		if !header.OpCode.IsControl() {
			s.message.Reset()
			_, err := s.message.ReadFrom(&s.reader)
			return s.message.Bytes(), err
		}
		if err := s.control(header, &s.reader); err != nil {
			return nil, err
		}
	}
}

// control answers as best it can: a failed write must not hide what is left to read.
func (s *Socket) control(header ws.Header, body io.Reader) error {
	payload, err := io.ReadAll(body)
	if err != nil {
		return err
	}
	if header.OpCode == ws.OpPing {
		_ = s.WriteFrame(ws.NewPongFrame(payload))
	}
	if header.OpCode == ws.OpClose {
		code, reason := ws.ParseCloseFrameData(payload)
		closed := wsutil.ClosedError{Code: code, Reason: strings.Clone(reason)}
		_ = s.WriteFrame(ws.NewCloseFrame(payload))
		return closed
	}
	return nil
}

// WriteFrame masks a frame and sends it in one write, so any goroutine may call it.
func (s *Socket) WriteFrame(frame ws.Frame) error {
	data, err := ws.CompileFrame(ws.MaskFrame(frame))
	if err == nil {
		_, err = s.Write(data)
	}
	return err
}

// SendText sends a text message as it is.
func (s *Socket) SendText(text string) error { return s.WriteFrame(ws.NewTextFrame([]byte(text))) }

// Send sends a Command, or any other value, as JSON.
func (s *Socket) Send(command any) error { return s.SendText(encode(command)) }

// Subscribe sends the command and does not wait for an answer.
func (s *Socket) Subscribe(identifier string) error {
	return s.Send(Command{Command: "subscribe", Identifier: identifier})
}

// Unsubscribe sends the command, which has no answer.
func (s *Socket) Unsubscribe(identifier string) error {
	return s.Send(Command{Command: "unsubscribe", Identifier: identifier})
}

// Perform sends data, such as {"action":"speak"}, to a channel.
func (s *Socket) Perform(identifier, data string) error {
	return s.Send(Command{Command: "message", Identifier: identifier, Data: data})
}
