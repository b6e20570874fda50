package stores_test

import (
	"fmt"
	"net/http"
	"sync"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	"github.com/tidewire/tidewire/test/support/wire"
)

var _ = onEachBackend("The bus", func(db *database) {
	var a, b *relay.Relay
	BeforeEach(func() {
		relays := db.startRelays(2, relay.Options{Config: "auth: {publicChannels: ['*'], whisperChannels: [chat]}"})
		a, b = relays[0], relays[1]
	})

	It("delivers what is published as a subscribe on another relay returns, and nothing published after an unsubscribe", func() {
		var clients sync.WaitGroup
		defer clients.Wait()
		for i := range 8 {
			holder, other := []*relay.Relay{a, b}[i%2], []*relay.Relay{b, a}[i%2]
			stream, channel := OpenStream(holder.URL, wire.Options{}), fmt.Sprint("room/", i)
			clients.Go(func() {
				defer GinkgoRecover()
				for round := range 15 {
					Expect(stream.Subscribe(Soon(), other.URL, channel)).To(Equal(http.StatusNoContent))
					db.Broadcast(channel, fmt.Sprint(round))
					Expect(TakeEvents(stream, 1)).To(ConsistOf(fmt.Sprint(channel, " ", round)))
					Expect(stream.Unsubscribe(Soon(), other.URL, channel)).To(Equal(http.StatusNoContent))
					db.Broadcast(channel, `"too late"`)
				}
			})
		}
	})

	It("recalls the subscribes and unsubscribes that were acknowledged while a stream was away", func() {
		stream := OpenStream(a.URL, wire.Options{}, "kept", "left")
		db.Broadcast("kept", "0")
		back := wire.Options{UID: stream.UID, LastEventID: Next(stream.Events).ID}
		stream.Close()
		db.Broadcast("late", "0")
		Expect(wire.Post(Soon(), a.URL, "subscribe", "late", back)).To(Equal(http.StatusNoContent))
		Expect(wire.Post(Soon(), a.URL, "unsubscribe", "left", back)).To(Equal(http.StatusNoContent))
		for _, channel := range []string{"left", "late", "kept"} {
			db.Broadcast(channel, "1")
		}
		Expect(TakeEvents(OpenStream(b.URL, back, "left", "late", "kept"), 2)).To(ConsistOf("late 1", "kept 1"))
	})

	It("carries a whisper to another relay, and keeps it out of the table and of history", func() {
		position := ResumePoint(db, a)
		speaker, listener := SubscribeCable(a.URL, extended, chat), SubscribeCable(b.URL, extended, chat)
		Expect(speaker.Send(wire.Command{Command: "whisper", Identifier: chat, Data: "psst"})).To(Succeed())
		Expect(ReadFrames(listener, 1)).To(ConsistOf(`"psst"`))
		db.Broadcast("chat", "1")
		Expect(ReadFrames(ResumeWith(b, ResumeAfter(position)), 2)).To(Equal([]string{"1", "confirm_history"}))
		Expect(db.messages()).To(Equal(2))
	})
})
