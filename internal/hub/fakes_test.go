package hub_test

import (
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/auth"
	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/hub"
	"github.com/tidewire/tidewire/internal/metrics"
	"github.com/tidewire/tidewire/internal/socket"
	"github.com/tidewire/tidewire/internal/status"
)

// These tests are not Ginkgo specs, because the fake clock needs a testing.T.

// memoryStore is a log in memory. Its first entry is a bare mark, as in a new installation.
type memoryStore struct {
	mu        sync.Mutex
	messages  []*eventlog.Message
	times     []time.Time
	readDelay time.Duration
	readError error
}

func cursorAt(position int) eventlog.Cursor {
	return eventlog.Cursor{Epoch: 7, Position: int64(position)}
}

// commit appends one transaction, and returns the cursor of its last message.
func (s *memoryStore) commit(channel string, payloads ...string) eventlog.Cursor {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, payload := range payloads {
		at := cursorAt(len(s.messages) + 1)
		s.messages = append(s.messages, &eventlog.Message{Cursor: at, ID: at.Position, Channel: channel, Payload: []byte(payload)})
		s.times = append(s.times, time.Now())
	}
	return cursorAt(len(s.messages))
}

func (s *memoryStore) after(position int64) []*eventlog.Message {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.messages[position:]
}

func (s *memoryStore) head() eventlog.Cursor { return cursorAt(len(s.after(0))) }

// setReads makes each read of history take that long, and then fail unless err is nil.
func (s *memoryStore) setReads(delay time.Duration, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.readDelay, s.readError = delay, err
}

func (s *memoryStore) Check(context.Context) error                 { return nil }
func (s *memoryStore) Reconnect()                                  {}
func (s *memoryStore) CursorKey(context.Context) ([16]byte, error) { return [16]byte{}, nil }

func (s *memoryStore) Head(context.Context) (head, anchor eventlog.Cursor, err error) {
	head = s.head()
	return head, head, nil
}

func (s *memoryStore) Poll(_ context.Context, poll eventlog.Poll) (page eventlog.Page, _ error) {
	if poll.Own.Position == 0 {
		return page, eventlog.ErrNotInLog
	}
	for _, m := range s.after(poll.Own.Position) {
		page.Entries = append(page.Entries, eventlog.Entry{Cursor: m.Cursor, ChannelHash: eventlog.ChannelHash(m.Channel), MessageID: m.ID, Size: len(m.Payload)})
	}
	return page, nil
}

func (s *memoryStore) Load(_ context.Context, _ eventlog.Cursor, entries []eventlog.Entry, _ int) (messages []*eventlog.Message, _ error) {
	for _, entry := range entries {
		messages = append(messages, s.after(entry.Position - 1)[0])
	}
	return messages, nil
}

func (s *memoryStore) Locate(_ context.Context, starts []eventlog.Start, _ time.Duration) (found []eventlog.Cursor, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, start := range starts {
		cursor := start.Cursor
		if !start.Since.IsZero() {
			older, _ := slices.BinarySearchFunc(s.times, start.Since, time.Time.Compare)
			cursor = cursorAt(max(older, 1))
		}
		if cursor != cursorAt(int(cursor.Position)) {
			cursor = eventlog.Cursor{}
		}
		found = append(found, cursor)
	}
	return found, nil
}

func (s *memoryStore) Measure(ctx context.Context, own eventlog.Cursor, span eventlog.Span, most int) (size eventlog.Size, _ error) {
	messages, _, err := s.History(ctx, own, span, eventlog.Size{Messages: most, Bytes: 1 << 40}, 0)
	for _, m := range messages {
		size.Messages, size.Bytes = size.Messages+1, size.Bytes+len(m.Payload)
	}
	return size, err
}

func (s *memoryStore) History(_ context.Context, _ eventlog.Cursor, span eventlog.Span, page eventlog.Size, _ int) (found []*eventlog.Message, all bool, _ error) {
	s.mu.Lock()
	delay, err := s.readDelay, s.readError
	s.mu.Unlock()
	if time.Sleep(delay); err != nil {
		return nil, false, err
	}
	for _, m := range s.after(span.After) {
		if m.Position <= span.Upto && eventlog.ChannelHash(m.Channel) == span.ChannelHash {
			found = append(found, m)
			if page.Bytes -= len(m.Payload); page.Bytes <= 0 || len(found) == page.Messages {
				return found, false, nil
			}
		}
	}
	return found, true, nil
}

// client is both ends of a connection, with a protocol that sends each message or event as a line.
type client struct {
	conn *hub.Conn

	mu       sync.Mutex
	received strings.Builder
	// room is how much more the client will take.
	room    int
	gotRoom chan struct{}
	closed  chan struct{}
}

const unlimited = 1 << 40

func line(text string) *socket.Frame { return &socket.Frame{Head: []byte(text + "\n")} }

// lineForm pads each line, as a long identifier would.
type lineForm struct{ padding int }

func (f lineForm) Encode(message *eventlog.Message) *socket.Frame {
	return &socket.Frame{Head: []byte(strings.Repeat(" ", f.padding)), Body: message.Payload, Tail: []byte("\n")}
}

func (c *client) Deliver(t *hub.Turn, _ *eventlog.Message, frame *socket.Frame) {
	t.Send(c.conn, frame)
}
func (c *client) HistoryLost(t *hub.Turn, _ eventlog.Cursor) { t.Send(c.conn, line("lost")) }
func (c *client) CaughtUp(*hub.Turn)                         {}
func (c *client) Ping(*hub.Turn)                             {}
func (c *client) Connections() metrics.Gauge                 { return metrics.CableConnections }
func (c *client) LastFrames(reason *hub.Reason) []*socket.Frame {
	return []*socket.Frame{line(reason.Name)}
}

func (c *client) Receive(socket.Buffers) ([]byte, error) { return nil, errors.ErrUnsupported }
func (c *client) SetReadDeadline(time.Time) error        { return nil }
func (c *client) CloseWrite() error                      { return c.Close() }
func (c *client) Reset()                                 { _ = c.Close() }

func (c *client) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	select {
	case <-c.closed:
	default:
		close(c.closed)
	}
	return nil
}

func (c *client) TryWrite(data []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	n := min(len(data), c.room)
	c.room -= n
	return c.received.Write(data[:n])
}

func (c *client) AwaitRoom() error {
	select {
	case <-c.gotRoom:
		return nil
	case <-c.closed:
		return net.ErrClosed
	}
}

// take lets that many more bytes through.
func (c *client) take(bytes int) {
	c.mu.Lock()
	c.room += bytes
	c.mu.Unlock()
	select {
	case c.gotRoom <- struct{}{}:
	default:
	}
}

// lines returns the first word of each whole line, once the hub has nothing more to do.
func (c *client) lines() (words []string) {
	synctest.Wait()
	c.mu.Lock()
	defer c.mu.Unlock()
	for text := range strings.Lines(c.received.String()) {
		if word, _, _ := strings.Cut(strings.TrimLeft(text, " "), " "); strings.HasSuffix(text, "\n") {
			words = append(words, strings.TrimSpace(word))
		}
	}
	return words
}

// world is a running hub, on a fake clock.
type world struct {
	*hub.Hub
	*WithT
	store   *memoryStore
	clients []*client
}

// inWorld runs a test, which also fails if the hub leaves a goroutine behind.
func inWorld(t *testing.T, limit func(*config.Limits), test func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		settings := &config.Settings{Config: config.Default()}
		if limit != nil {
			limit(&settings.Limits)
		}
		w := &world{WithT: NewWithT(t), store: &memoryStore{}}
		w.store.commit("", "")
		w.Hub = hub.New(w.store, w.store, func() *config.Settings { return settings })
		go w.Run(t.Context())
		defer func() {
			for _, c := range w.clients {
				_ = c.Close()
			}
			time.Sleep(time.Minute)
			w.Expect(w.Report()).To(And(HaveField("Subscriptions", 0), HaveField("BacklogBytes", BeZero())))
		}()
		synctest.Wait()
		test(w)
	})
}

func (w *world) connect(room int) *client {
	c := &client{room: room, gotRoom: make(chan struct{}, 1), closed: make(chan struct{})}
	w.Do(func(t *hub.Turn) { c.conn = t.Connect(c, eventlog.Address{}, c) })
	w.clients = append(w.clients, c)
	go func() {
		<-c.closed
		c.conn.Release()
	}()
	return c
}

// subscribe fills in what the request leaves out.
func (w *world) subscribe(c *client, request hub.Request) *client {
	if request.Form == nil {
		request.Form = lineForm{}
	}
	w.Do(func(t *hub.Turn) {
		request.Receiver, request.After = c, t.Cursor()
		t.Subscribe(c.conn, request)
	})
	return c
}

func (w *world) listen(channel string, room int) *client {
	return w.subscribe(w.connect(room), hub.Request{Channel: channel})
}

func from(cursor eventlog.Cursor) *hub.History {
	return &hub.History{Start: eventlog.Start{Cursor: cursor}, Reach: auth.Unlimited}
}

// poll lets one polling interval pass.
func (w *world) poll() {
	time.Sleep(config.Default().Tuning.PollingInterval.Duration)
	synctest.Wait()
}

var errNoConnection = status.Problemf(status.DatabaseUnreachable, "too many connections")
