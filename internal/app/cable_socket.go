package app

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/gobwas/ws"
	"github.com/gobwas/ws/wsutil"
)

const (
	// silenceTimeout is five of Action Cable's pings.
	silenceTimeout = 15 * time.Second
	writeTimeout   = 10 * time.Second
	// envelopeBytes is what a frame may hold beside its payload.
	envelopeBytes = 8 << 10
)

var (
	// ErrHungUp means that the app closed a socket on purpose, as Rails before 7.1 does at a remote disconnect.
	ErrHungUp = errors.New("the app closed the socket")
	// ErrFrameTooLarge means that the app sent more than a relay passes on.
	ErrFrameTooLarge = errors.New("the app sent a message that is larger than limits.payloadBytes")

	errConnectRaised = fmt.Errorf("%w: its connection class raised", ErrRaised)
)

// The initializer tells the relay what the app does, in frames of a type that no browser is sent.
const (
	InitializerFrame = "tidewire"

	// These three come while the app connects. The last also ends each command.
	eventHello, eventRemote, EventDone = "hello", "remote", "done"
	// These stand for stream_from, stop_stream_from and stop_all_streams.
	EventStart, EventStop, EventStopAll = "start", "stop", "stop_all"
	// EventKeep stands for a stream_from that stays in Rails.
	EventKeep = "keep"
)

// Tag goes with a command, and comes back in the initializer's frames for what that command does.
type Tag struct {
	// Serial is set if the relay waits for the command to end.
	Serial int `json:"serial,omitempty"`
	// After is the cursor at which the command was sent.
	After string `json:"after,omitempty"`
}

// CableFrame is a frame from the app's Action Cable.
type CableFrame struct {
	Text       string `json:"-"`
	Type       string `json:"type"`
	Identifier string `json:"identifier"`
	Reason     string `json:"reason"`

	// These are in the initializer's frames.
	Event  string `json:"event"`
	Stream string `json:"stream"`
	Prefix string `json:"prefix"`
	Tag    Tag    `json:"tag"`
}

// IsRestart reports whether the app says that it is going away, and not that the user must.
func (f CableFrame) IsRestart() bool { return f.Type == "disconnect" && f.Reason == "server_restart" }

// AnswerOf is the answer to a subscribe that the app has confirmed or rejected with this frame.
func AnswerOf(frame CableFrame, streams []string) *Answer {
	if frame.Type == "confirm_subscription" {
		return &Answer{Status: statusSuccess, Transmissions: []string{frame.Text}, Streams: streams}
	}
	return &Answer{Status: statusRefused, Transmissions: []string{frame.Text}}
}

// CableLogin is what the app said before its welcome.
type CableLogin struct {
	Refused bool
	// Transmissions are frames for the client. After a refusal, the last is the app's disconnect frame.
	Transmissions []string

	// Initializer says that the app has it. Without it, the rest are empty.
	Initializer bool
	// Prefix is the channel_prefix of the app's cable.yml.
	Prefix string
	// RemoteStream carries the user's remote disconnects, and RemoteFrame says whether Rails tells a client of one.
	RemoteStream string
	RemoteFrame  bool
}

// CableSocket is one socket to the app's own Action Cable. One goroutine may read it, and any may write.
type CableSocket struct {
	CableLogin
	conn     net.Conn
	reader   wsutil.Reader
	maxBytes int
	writing  sync.Mutex
}

// newCableSocket gives up the handshake's buffer, which would otherwise be most of what an idle socket costs.
func newCableSocket(conn net.Conn, buffered *bufio.Reader, maxBytes int) *CableSocket {
	s := &CableSocket{conn: conn, maxBytes: maxBytes}
	s.reader = wsutil.Reader{Source: conn, State: ws.StateClientSide, CheckUTF8: true, OnIntermediate: s.control}
	if buffered != nil {
		early, _ := buffered.Peek(buffered.Buffered())
		s.reader.Source = io.MultiReader(bytes.NewReader(bytes.Clone(early)), conn)
		ws.PutReader(buffered)
	}
	return s
}

func (s *CableSocket) readLogin() error {
	for kept := 0; ; {
		frame, err := s.Next()
		switch {
		case err != nil:
			return err
		case frame.Type == "welcome":
			return nil
		case frame.IsRestart():
			return errors.New("the app is restarting")
		case frame.Type != InitializerFrame:
			if kept += len(frame.Text); kept > maxAnswerBytes {
				return ErrFrameTooLarge
			}
			if s.Transmissions, s.Refused = append(s.Transmissions, frame.Text), frame.Type == "disconnect"; s.Refused {
				return nil
			}
		case frame.Event == eventHello:
			s.Initializer, s.Prefix = true, frame.Prefix
		case frame.Event == eventRemote:
			s.RemoteStream, s.RemoteFrame = frame.Stream, frame.Reason != ""
		case frame.Event == EventDone:
			return errConnectRaised
		}
	}
}

// Next returns the next frame, pings included.
func (s *CableSocket) Next() (frame CableFrame, err error) {
	_ = s.conn.SetReadDeadline(time.Now().Add(silenceTimeout))
	header, err := s.reader.NextFrame()
	for err == nil && header.OpCode.IsControl() {
		if err = s.control(header, &s.reader); err == nil {
			header, err = s.reader.NextFrame()
		}
	}
	if err != nil {
		return frame, err
	}
	message, err := io.ReadAll(io.LimitReader(&s.reader, int64(s.maxBytes)+1))
	if len(message) > s.maxBytes {
		return frame, ErrFrameTooLarge
	}
	_ = json.Unmarshal(message, &frame) // A frame that the relay cannot read is the client's to read.
	frame.Text = string(message)
	return frame, err
}

func (s *CableSocket) control(header ws.Header, body io.Reader) error {
	payload, err := io.ReadAll(body)
	switch code, _ := ws.ParseCloseFrameData(payload); {
	case err != nil:
		return err
	case header.OpCode == ws.OpPing:
		s.write(ws.NewPongFrame(payload))
	case header.OpCode == ws.OpClose && code == ws.StatusNormalClosure:
		return ErrHungUp
	case header.OpCode == ws.OpClose:
		return fmt.Errorf("the socket was closed with code %d", code)
	}
	return nil
}

// Send sends subscribe, unsubscribe or message. If that fails the socket closes, which its reader learns.
func (s *CableSocket) Send(command, identifier, data string, tag Tag) {
	message, _ := json.Marshal(struct { // Strings always encode.
		Command    string `json:"command"`
		Identifier string `json:"identifier"`
		Data       string `json:"data,omitempty"`
		Tag        Tag    `json:"tidewire"`
	}{command, identifier, data, tag})
	s.write(ws.NewTextFrame(message))
}

func (s *CableSocket) write(frame ws.Frame) {
	s.writing.Lock()
	defer s.writing.Unlock()
	_ = s.conn.SetWriteDeadline(time.Now().Add(writeTimeout))
	if _, err := s.conn.Write(ws.MustCompileFrame(ws.MaskFrameInPlace(frame))); err != nil {
		_ = s.conn.Close()
	}
}

// Close hangs up as a browser does.
func (s *CableSocket) Close() {
	s.write(ws.NewCloseFrame(ws.NewCloseFrameBody(ws.StatusNormalClosure, "")))
	_ = s.conn.Close()
}
