package relayspec

import (
	"slices"
	"sync"
	"syscall"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/test/support/relay"
	"github.com/tidewire/tidewire/test/support/wire"
)

// Broadcaster is a database of any kind.
type Broadcaster interface {
	// Broadcast inserts as Solid Cable does, and commits.
	Broadcast(channel string, payloads ...string)
}

func (db *Database) Broadcast(channel string, payloads ...string) {
	GinkgoHelper()
	for _, payload := range payloads {
		Insert(db.Pool, channel, payload)
	}
}

// Reader is a subscriber that keeps what it is sent.
type Reader struct {
	*wire.Subscriber
	mu       sync.Mutex
	payloads []string
}

// StartReader returns a confirmed client that reconnects and resumes by itself.
func StartReader(protocol wire.Protocol, url, channel string) *Reader {
	GinkgoHelper()
	if protocol != wire.Transmit {
		channel = wire.Public(channel)
	}
	reader := &Reader{}
	reader.Subscriber = StartSubscriber(wire.Subscription{
		Protocol: protocol, URL: url, Channels: []string{channel}, RetryDelay: 50 * time.Millisecond,
		OnMessage: func(_ string, payload []byte) {
			reader.mu.Lock()
			defer reader.mu.Unlock()
			reader.payloads = append(reader.payloads, string(payload))
		},
	})
	return reader
}

func (r *Reader) Payloads() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.payloads)
}

// Expect waits until exactly these have arrived.
func (r *Reader) Expect(payloads ...string) {
	GinkgoHelper()
	Eventually(r.Payloads).Should(Equal(payloads))
}

// ResumeWith subscribes to chat with history, and returns the connection past its confirmation.
func ResumeWith(r *relay.Relay, history any) *wire.Cable {
	GinkgoHelper()
	cable := SubscribeCable(r.URL, wire.Options{Extended: true})
	Expect(cable.Send(map[string]any{"command": "subscribe", "identifier": wire.Public("chat"), "history": history})).To(Succeed())
	Expect(Next(cable.Frames)).To(HaveField("Type", "confirm_subscription"))
	return cable
}

// ResumeAfter asks for what came on chat after a position.
func ResumeAfter(position wire.Position) wire.History {
	return wire.History{Streams: map[string]wire.Position{"chat": position}}
}

// ReadFrames takes frames, each as its message or else its type.
func ReadFrames(cable *wire.Cable, count int) (frames []string) {
	GinkgoHelper()
	for range count {
		frame := Next(cable.Frames)
		frames = append(frames, frame.Type+string(frame.Message))
	}
	return frames
}

// ResumePoint publishes a message and returns its position, as a client would have it.
func ResumePoint(db Broadcaster, r *relay.Relay) wire.Position {
	GinkgoHelper()
	cable := SubscribeCable(r.URL, wire.Options{Extended: true}, wire.Public("chat"))
	defer cable.Close()
	db.Broadcast("chat", `"seen"`)
	frame := Next(cable.Frames)
	Expect(frame.StreamID).To(Equal("chat"))
	return frame.Position
}

// Witnesses have read "chat" up to a point that the database is about to lose.
type Witnesses struct {
	Relay            *relay.Relay
	plain            *wire.Cable
	extended, stream *Reader
}

// Witness subscribes with each protocol.
func Witness(r *relay.Relay) *Witnesses {
	GinkgoHelper()
	return &Witnesses{
		Relay: r, plain: SubscribeCable(r.URL, wire.Options{}, wire.Public("chat")),
		extended: StartReader(wire.Extended, r.URL, "chat"), stream: StartReader(wire.Transmit, r.URL, "chat"),
	}
}

// Read gives each of them two messages.
func (w *Witnesses) Read(db Broadcaster) {
	GinkgoHelper()
	db.Broadcast("chat", `{"n":1}`, `{"n":2}`)
	w.extended.Expect(`{"n":1}`, `{"n":2}`)
	w.stream.Expect(`{"n":1}`, `{"n":2}`)
	Next(w.plain.Frames)
	Next(w.plain.Frames)
}

// Survive has another channel take over the old ids and positions while the relay is not looking.
func (w *Witnesses) Survive(replace func() Broadcaster) {
	GinkgoHelper()
	Expect(w.Relay.Signal(syscall.SIGSTOP)).To(Succeed())
	db := replace()
	db.Broadcast("secret", slices.Repeat([]string{`"secret"`}, 10)...)
	Expect(w.Relay.Signal(syscall.SIGCONT)).To(Succeed())

	Expect(Next(w.plain.Frames)).To(And(HaveField("Type", "disconnect"), HaveField("Reconnect", true)))
	Eventually(w.extended.Notices).Should(ContainElement("reject_history"))
	Eventually(w.stream.Notices).Should(ContainElement(ContainSubstring("history_lost")))
	db.Broadcast("chat", `"new"`)
	w.extended.Expect(`{"n":1}`, `{"n":2}`, `"new"`)
	w.stream.Expect(`{"n":1}`, `{"n":2}`, `"new"`)
}
