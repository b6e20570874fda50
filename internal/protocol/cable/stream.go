package cable

import (
	"cmp"
	"encoding/json"
	"strconv"
	"strings"
	"time"

	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/hub"
	"github.com/tidewire/tidewire/internal/socket"
)

// stream is one of a subscription's streams.
type stream struct {
	name         string
	session      *session
	subscription *hub.Subscription
	// reply is shared by the streams of one request for history, until each has caught up.
	reply *historyReply
	// quiet is set while the client would ask for this stream by since.
	quiet bool
}

// historyReply becomes confirm_history once no stream is waiting, or reject_history when the first one loses its history.
type historyReply struct {
	identity identity
	waiting  int
	lost     bool
}

func (s *stream) Deliver(t *hub.Turn, message *eventlog.Message, frame *socket.Frame) {
	if !s.session.clock.excludes(message) {
		s.endQuiet()
		t.Send(s.session.conn, frame)
	}
}

func (s *stream) endQuiet() {
	if s.quiet {
		s.quiet = false
		s.session.clock.quietStreams--
	}
}

func (s *stream) HistoryLost(t *hub.Turn, _ eventlog.Cursor) {
	s.session.clock.outdated = true
	if !s.reply.lost {
		s.reply.lost = true
		t.Send(s.session.conn, s.reply.identity.reply("reject_history"))
	}
}

func (s *stream) CaughtUp(t *hub.Turn) {
	if s.reply != nil {
		s.reply.done(t, s.session.conn)
		s.reply = nil
	}
}

func (v *historyReply) done(t *hub.Turn, conn *hub.Conn) {
	if v.waiting--; v.waiting == 0 && !v.lost {
		t.Send(conn, v.identity.reply("confirm_history"))
	}
}

// openStreams starts the named streams after a cursor or, given history, from where that says.
func (s *subscription) openStreams(t *hub.Turn, names []string, after eventlog.Cursor, asked *history) {
	c, policy := s.session, s.session.server.Policy()
	if c.resumer != nil {
		c.resumer.open(t, s, names, after)
		return
	}
	var answer *historyReply
	if asked != nil {
		if !asked.since.IsZero() {
			s.usesSince, asked.others.Start = true, c.clock.start(asked.since, time.Now())
		}
		answer = &historyReply{identity: s.identity, waiting: 1}
		defer answer.done(t, c.conn)
	}
	for _, name := range names {
		if s.hasStream(name) {
			continue
		}
		opened, wire := &stream{name: name, session: c, reply: answer}, form{identity: s.identity, deflates: c.deflates}
		channel := s.channelOf(name)
		if c.extended {
			wire.quotedStream, wire.channelHash, wire.sealer = quote(name), eventlog.ChannelHash(channel), c.server.Hub.Sealer()
		}
		if answer != nil {
			answer.waiting++
		}
		request := hub.Request{Channel: channel, Form: wire, Receiver: opened, After: after, Inflates: c.deflates}
		if opened.quiet = s.usesSince && (asked == nil || asked.cursors[name] == nil); opened.quiet {
			c.clock.quietStreams++
			c.clock.outdated = c.clock.outdated || asked == nil
		}
		if from := asked.start(name); from != nil {
			request.History = &hub.History{Start: from.Start, Reach: policy.HistoryReach(from.seal, wire.seal(from.Cursor.Position))}
		}
		opened.subscription = t.Subscribe(c.conn, request)
		s.streams = append(s.streams, opened)
	}
}

// rewind answers the history command: each stream that it names starts again from there.
func (s *subscription) rewind(cmd *command) {
	c := s.session
	asked := c.readHistory(cmd.History)
	if asked == nil || c.server.Hub.Sync(c.conn.Context(), cmd.received) != nil {
		return
	}
	c.server.Hub.Do(func(t *hub.Turn) {
		var names []string
		s.closeStreams(t, func(each *stream) bool {
			// One that is still catching up has messages due that the new start may not cover.
			again := asked.start(each.name) != nil && each.subscription.Live()
			if again {
				names = append(names, each.name)
			}
			return again
		})
		s.openStreams(t, names, t.Cursor(), asked)
	})
}

// history is what a client of the extended protocol says it has.
type history struct {
	cursors map[string]*start
	// others is the start for streams on which it has received nothing, or nil.
	others *start
	// since is by the client's clock, and is not yet a start.
	since time.Time
}

// start is a time, or a cursor with the seal that came with it.
type start struct {
	eventlog.Start
	seal string
}

func (h *history) start(stream string) *start {
	if h == nil {
		return nil
	}
	return cmp.Or(h.cursors[stream], h.others)
}

// readHistory returns nil if none is asked for. What it cannot read becomes a cursor that the log refuses.
func (c *session) readHistory(raw json.RawMessage) *history {
	if !c.extended || len(raw) == 0 || string(raw) == "null" {
		return nil
	}
	var wire struct {
		// Since is false when the client's historyTimestamp is.
		Since   json.RawMessage `json:"since"`
		Streams map[string]struct {
			Epoch  string `json:"epoch"`
			Offset int64  `json:"offset"`
		} `json:"streams"`
	}
	if json.Unmarshal(raw, &wire) != nil {
		return &history{others: &start{}}
	}
	asked := &history{cursors: map[string]*start{}}
	for name, position := range wire.Streams {
		epoch, seal, _ := strings.Cut(position.Epoch, "-")
		asked.cursors[name] = &start{eventlog.Start{Cursor: eventlog.Cursor{Epoch: eventlog.ParseEpoch(epoch), Position: position.Offset}}, seal}
	}
	if seconds, err := strconv.ParseFloat(strings.Trim(string(wire.Since), `"`), 64); err == nil && seconds > 0 {
		asked.others, asked.since = &start{}, time.Unix(int64(min(seconds, 1<<36)), 0)
	}
	return asked
}
