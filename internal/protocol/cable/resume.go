package cable

import (
	"encoding/json"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tidewire/tidewire/internal/auth"
	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/hub"
	"github.com/tidewire/tidewire/internal/socket"
)

// resumingProtocol is what resume.js speaks. It is the plain protocol with these additions:
//
//	S {"identifier":ID,"stream":S,"cursor":C,"message":…}
//	S {"identifier":ID,"stream":S,"cursor":C,"type":"cursor"}          without a cursor, the stream has ended
//	S {"identifier":ID,"stream":S,"cursor":C,"type":"gap","reason":…}  the stream goes on from C
//	S {"identifier":ID,"streams":[S],"type":"gap","reason":…}          these were not opened again
//	S {"type":"ping","message":…,"reached":R}                          every stream has been sent all up to R
//	S {"type":"switch","taken":N}                                      reconnect; only the first N actions have run
//	C {"command":"subscribe","identifier":ID,"resume":{"streams":{S:{"cursor":C,"reached":R}},"since":T,"waited":MS}}
//
// S is a digest of the stream's name, and C is sealed for that stream. R needs no seal, since it only moves
// a sealed cursor forwards. So one ping keeps every quiet stream of every connection fresh.
const resumingProtocol = "tidewire-v1-json"

const (
	// reopenWithin is how long a cursor waits for an action to open its stream again.
	reopenWithin         = 30 * time.Second
	maxStreamCursorBytes = 128
)

// resumer is a connection's side of the resuming protocol. It is nil on any other connection.
type resumer struct {
	// actions counts those that have begun. It is negative once the client has been told the count.
	actions atomic.Int64

	// These are used only in turns. waiting are the subscriptions that hold cursors for streams that are not open.
	streams []*cursorStream
	waiting []*subscription
}

// resumeRequest is what the client says that it has of one subscription.
type resumeRequest struct {
	Streams map[string]streamCursor `json:"streams"`
	// Since is when the app rendered the page, in Unix seconds.
	Since float64 `json:"since"`
	// Waited is how many milliseconds ago the page first asked, if it has had no cursor since.
	Waited float64 `json:"waited"`

	received time.Time
	// answered is set once the streams of the subscribe itself are open.
	answered bool
}

type streamCursor struct {
	Cursor  string `json:"cursor"`
	Reached string `json:"reached"`
}

// readResume takes what it can of a malformed request. A cursor that is left empty gives a gap.
func readResume(cmd *command) *resumeRequest {
	request := &resumeRequest{received: cmd.received}
	_ = json.Unmarshal(cmd.Resume, request)
	// Cursors may be kept for a while, and names sent back, so what no relay could have given goes.
	maps.DeleteFunc(request.Streams, func(name string, had streamCursor) bool {
		_, err := strconv.ParseUint(name, 36, 64)
		return err != nil || len(name)+len(had.Cursor)+len(had.Reached) > maxStreamCursorBytes
	})
	return request
}

// claim returns the history to ask for when a stream opens, or nil if it starts now.
func (r *resumeRequest) claim(wire cursorForm, policy *auth.Policy) *hub.History {
	if had, ok := r.Streams[wire.stream]; ok {
		delete(r.Streams, wire.stream)
		return had.history(wire, policy)
	}
	window := policy.Auth.HistoryWindow.Duration
	since := r.received.Add(-time.Duration(min(max(r.Waited, 0), math.MaxInt32)) * time.Millisecond)
	// A subscription that the page makes much later does not belong to its rendering.
	if rendered := time.UnixMilli(int64(min(r.Since, 1<<36) * 1000)); rendered.Before(since) && since.Sub(rendered) <= window {
		since = rendered
	}
	if r.answered || since.Equal(r.received) {
		return nil
	}
	return &hub.History{Start: eventlog.Start{Since: since}, Reach: window}
}

func (c streamCursor) history(wire cursorForm, policy *auth.Policy) *hub.History {
	text, seal, _ := strings.Cut(c.Cursor, "~")
	cursor, ok := eventlog.ParseCursor(text)
	if !ok {
		return &hub.History{}
	}
	reach := policy.HistoryReach(seal, wire.seal(cursor.Position))
	if reached, ok := eventlog.ParseCursor(c.Reached); ok && reached.Position > cursor.Position {
		cursor = reached
	}
	return &hub.History{Start: eventlog.Start{Cursor: cursor}, Reach: reach}
}

// cursorForm is the frame for one stream of one identifier.
type cursorForm struct {
	form
	stream string
}

func (f cursorForm) fields(at eventlog.Cursor) string {
	return `"stream":"` + f.stream + `","cursor":"` + at.String() + "~" + f.seal(at.Position) + `",`
}

func (f cursorForm) Encode(message *eventlog.Message) *socket.Frame {
	return f.wrap(f.fields(message.Cursor), message)
}

// notice is a frame about a stream. fields ends in a comma, and kind is the type with any further fields.
func notice(id identity, fields, kind string) *socket.Frame {
	return text(`{"identifier":` + string(id) + `,` + fields + `"type":` + kind + `}`)
}

const (
	cursorNotice      = `"cursor"`
	historyLostNotice = `"gap","reason":"history_lost"`
	notReopenedNotice = `"gap","reason":"not_resubscribed"`
)

// cursorStream receives one stream, and keeps the client's cursor for it.
type cursorStream struct {
	*stream
	wire cursorForm
}

func (s *cursorStream) HistoryLost(t *hub.Turn, from eventlog.Cursor) {
	t.Send(s.session.conn, notice(s.wire.identity, s.wire.fields(from), historyLostNotice))
}

func (s *cursorStream) CaughtUp(t *hub.Turn) { s.sendCursor(t, t.Cursor()) }

func (s *cursorStream) sendCursor(t *hub.Turn, at eventlog.Cursor) {
	t.Send(s.session.conn, notice(s.wire.identity, s.wire.fields(at), cursorNotice))
}

// open starts the named streams where the client left them, and any that it did not have after a cursor.
func (r *resumer) open(t *hub.Turn, s *subscription, names []string, after eventlog.Cursor) {
	c, policy := s.session, s.session.server.Policy()
	for _, name := range names {
		if s.hasStream(name) {
			continue
		}
		channel := s.channelOf(name)
		hash := eventlog.ChannelHash(channel)
		wire := cursorForm{form{identity: s.identity, channelHash: hash, sealer: c.server.Hub.Sealer(), deflates: c.deflates}, strconv.FormatUint(uint64(hash), 36)}
		opened := &cursorStream{&stream{name: name, session: c}, wire}
		request := hub.Request{Channel: channel, Form: wire, Receiver: opened, After: after, History: s.resume.claim(wire, policy), Inflates: c.deflates}
		if opened.subscription = t.Subscribe(c.conn, request); request.History == nil && !opened.subscription.Live() {
			opened.sendCursor(t, after)
		}
		s.streams, r.streams = append(s.streams, opened.stream), append(r.streams, opened)
	}
	if !s.resume.answered {
		s.resume.answered = true
		r.keepCursors(t, s, policy.Limits.Subscriptions)
	}
}

// keepCursors holds the cursors of streams that an action opened last time, since the page may perform it again.
func (r *resumer) keepCursors(t *hub.Turn, s *subscription, most int) {
	for _, other := range r.waiting {
		most -= len(other.resume.Streams)
	}
	if left := len(s.resume.Streams); left == 0 || left > most || !s.ofApp {
		s.giveUpCursors(t)
		return
	}
	// A copy, since the parsed map keeps room for all that have left it.
	s.resume.Streams, r.waiting = maps.Collect(maps.All(s.resume.Streams)), append(r.waiting, s)
}

// giveUpCursors tells the client of the streams that it had before and does not have now.
func (s *subscription) giveUpCursors(t *hub.Turn) {
	if len(s.resume.Streams) > 0 {
		names, _ := json.Marshal(slices.Collect(maps.Keys(s.resume.Streams))) // Strings always encode.
		t.Send(s.session.conn, notice(s.identity, `"streams":`+string(names)+`,`, notReopenedNotice))
	}
	s.resume.Streams = nil
}

// closed has the client forget a stream, or opening it again would bring all that came in between.
func (r *resumer) closed(t *hub.Turn, ended *stream) {
	if r == nil {
		return
	}
	i := slices.IndexFunc(r.streams, func(each *cursorStream) bool { return each.stream == ended })
	wire := r.streams[i].wire
	t.Send(ended.session.conn, notice(wire.identity, `"stream":"`+wire.stream+`",`, cursorNotice))
	r.streams = slices.Delete(r.streams, i, i+1)
}

// ping moves the client's cursors on, unless a stream is still catching up.
func (r *resumer) ping(t *hub.Turn, c *session) {
	r.waiting = slices.DeleteFunc(r.waiting, func(s *subscription) bool {
		if s.is(ended) || s.is(abandoned) {
			s.resume.Streams = nil
		} else if time.Since(s.resume.received) > reopenWithin {
			s.giveUpCursors(t)
		}
		return len(s.resume.Streams) == 0
	})
	if slices.ContainsFunc(r.streams, func(each *cursorStream) bool { return !each.subscription.Live() }) {
		t.Send(c.conn, c.server.ping.now())
		return
	}
	t.Send(c.conn, c.server.reachedPing.at(t.Cursor()))
}

// reachedPingFrame keeps the ping that all resuming connections share. It is used only in turns.
type reachedPingFrame struct {
	pingFrame
	reached eventlog.Cursor
}

func (p *reachedPingFrame) at(reached eventlog.Cursor) *socket.Frame {
	if second := time.Now().Unix(); second != p.second || reached != p.reached {
		frame := text(`{"type":"ping","message":` + strconv.FormatInt(second, 10) + `,"reached":"` + reached.String() + `"}`)
		*p = reachedPingFrame{pingFrame{second, frame}, reached}
	}
	return p.frame
}

// takeAction reports whether an action may run here. If not, the client sends it on its next connection.
func (r *resumer) takeAction() bool { return r == nil || r.actions.Add(1) > 0 }

// switchFrame asks the client to reconnect without telling the page. It is nil if the reason concerns the page.
func (r *resumer) switchFrame(reason *hub.Reason) *socket.Frame {
	passing := []*hub.Reason{hub.Restarting, hub.TooSlow, hub.Overloaded, hub.Unavailable, hub.MessagesLost, hub.Silent}
	if r == nil || !slices.Contains(passing, reason) {
		return nil
	}
	return text(`{"type":"switch","taken":` + strconv.FormatInt(r.actions.Swap(math.MinInt64), 10) + `}`)
}

// switched reports whether the client has been asked to reconnect.
func (r *resumer) switched() bool { return r != nil && r.actions.Load() < 0 }

// clientHangsUp leaves it to the client to close after a switch. A proxy closes both ways when one side does,
// and a browser that is still sending then gets a reset, which can cost it the switch frame.
type clientHangsUp struct {
	socket.Conn
	resumer *resumer
}

func (c clientHangsUp) CloseWrite() error {
	if c.resumer.switched() {
		return nil
	}
	return c.Conn.CloseWrite()
}
