package cable

import (
	"bytes"
	"cmp"
	"encoding/json"
	"strconv"
	"time"

	"github.com/gobwas/ws"

	"github.com/tidewire/tidewire/internal/auth"
	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/hub"
	"github.com/tidewire/tidewire/internal/protocol/disconnect"
	"github.com/tidewire/tidewire/internal/socket"
)

var (
	closingBrace = []byte("}")
	plainWelcome = text(`{"type":"welcome"}`)
	pong         = text(`{"type":"pong"}`)
)

func text(frame string) *socket.Frame { return socket.TextFrame(frame, nil, nil) }

func quote(value string) string {
	quoted, _ := json.Marshal(value) // A string always encodes.
	return string(quoted)
}

// identity is a subscription's identifier, quoted once for all its frames.
type identity string

func identityOf(identifier string) identity { return identity(quote(identifier)) }

func (id identity) reply(kind string) *socket.Frame {
	return text(`{"identifier":` + string(id) + `,"type":"` + kind + `"}`)
}

func (id identity) confirmation() *socket.Frame { return id.reply("confirm_subscription") }

// message wraps a JSON value. fields is empty, or ends in a comma.
func (id identity) message(fields string, value []byte) *socket.Frame {
	return socket.TextFrame(id.opening(fields), value, closingBrace)
}

func (id identity) opening(fields string) string {
	return `{"identifier":` + string(id) + `,` + fields + `"message":`
}

// form is the frame for one identifier. In the extended protocol it carries the stream and a sealed cursor.
type form struct {
	identity
	quotedStream string
	channelHash  int64
	sealer       *auth.Sealer
	deflates     bool
}

// wrap uses the message's compressed payload, if it has one and the client can take it.
func (f form) wrap(fields string, message *eventlog.Message) *socket.Frame {
	if f.deflates && message.Deflated != nil {
		return socket.DeflatedFrame(f.opening(fields), message.Deflated, closingBrace)
	}
	return f.message(fields, message.Payload)
}

const sealLength = 12

func (f form) seal(position int64) string {
	return f.sealer.Seal(uint64(f.channelHash), position, sealLength)
}

func (f form) Encode(message *eventlog.Message) *socket.Frame {
	if f.quotedStream == "" {
		return f.wrap("", message)
	}
	return f.wrap(`"stream_id":`+f.quotedStream+`,"epoch":"`+message.Epoch.String()+"-"+f.seal(message.Position)+
		`","offset":`+strconv.FormatInt(message.Position, 10)+`,`, message)
}

// lastFrame keeps the last frame made for a room, since most of its listeners need the same one. It is used only in turns.
type lastFrame struct {
	identity identity
	fields   string
	frame    *socket.Frame
}

func (e *lastFrame) of(id identity, fields string, value []byte) *socket.Frame {
	if e.frame == nil || e.identity != id || e.fields != fields || !bytes.Equal(e.frame.Body, value) {
		*e = lastFrame{id, fields, id.message(fields, value)}
	}
	return e.frame
}

// pingFrame keeps the current second's ping. It is used only in turns.
type pingFrame struct {
	second int64
	frame  *socket.Frame
}

func (p *pingFrame) now() *socket.Frame {
	if second := time.Now().Unix(); second != p.second {
		*p = pingFrame{second, text(`{"type":"ping","message":` + strconv.FormatInt(second, 10) + `}`)}
	}
	return p.frame
}

// Reasons to close, beside the hub's.
var (
	unauthorized = hub.NewReason("unauthorized")
	tokenExpired = hub.NewReason("token_expired")
	remote       = disconnect.Remote.Reconnect
	remoteFinal  = disconnect.Remote.Final
	// loginOutdated follows a refusal of the cookies that a socket was opened with. The browser may have newer ones.
	loginOutdated = hub.NewReason("unauthorized")
	// byApp follows a disconnect frame of the app's own, or its hanging up.
	byApp = hub.NewReason("app")
	// brokeProtocol and overLimit are the peer's doing, and the close code says how.
	brokeProtocol = hub.NewReason("protocol_error")
	overLimit     = hub.NewReason("over_limit")
)

// LastFrames tells the client why, and whether to come back.
func (c *session) LastFrames(reason *hub.Reason) (frames []*socket.Frame) {
	if frame := c.resumer.switchFrame(reason); frame != nil {
		return []*socket.Frame{frame}
	}
	code, explanation := ws.StatusNormalClosure, ""
	if cause := c.closeCause.Load(); cause != nil {
		code, explanation = cause.Code, cause.Cause
	}
	if c.welcomed.Load() && reason != hub.Gone && reason != remoteFinal {
		frames = c.confirmAwaited()
	}
	reconnect := true
	switch reason {
	case hub.Gone, byApp, brokeProtocol:
		return append(frames, socket.CloseFrame("", code, explanation))
	case remoteFinal:
		reason, reconnect = remote, false
	case unauthorized, tokenExpired:
		reconnect = false
	}
	// A disconnect frame would make AnyCable's client forget its sid. It reconnects without one too.
	if reconnect && c.extended && c.needsSID() {
		return append(frames, socket.CloseFrame("", code, cmp.Or(explanation, reason.Name)))
	}
	frame := `{"type":"disconnect","reason":"` + reason.Name + `","reconnect":` + strconv.FormatBool(reconnect) + `}`
	return append(frames, socket.CloseFrame(frame, code, explanation))
}

// frameType returns the type of a frame that the app encoded.
func frameType(frame string) string {
	var header struct{ Type string }
	_ = json.Unmarshal([]byte(frame), &header) // What is not an object has no type.
	return header.Type
}
