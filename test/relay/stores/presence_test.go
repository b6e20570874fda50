package stores_test

import (
	"fmt"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/status"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

var _ = onEachBackend("Presence", func(db *database) {
	It("counts a member with tabs on two relays once, and keeps its text as it is", func() {
		relays := db.startRelays(2, relay.Options{Config: "auth: {publicChannels: [chat], presenceChannels: [chat]}"})
		watcher := SubscribeCable(relays[0].URL, extended, chat)
		send := func(cable *wire.Cable, command string, presence any) {
			GinkgoHelper()
			Expect(cable.Send(wire.Command{Command: command, Identifier: chat, Presence: presence})).To(Succeed())
		}
		const id, ann = `"é"'; --`, `"id":"\"é\"'; --"`
		var tabs []*wire.Cable
		for i, r := range relays {
			tabs = append(tabs, SubscribeCable(r.URL, extended, chat))
			send(tabs[i], "join", map[string]any{"id": id, "info": "<日本>"})
			// A list is answered after the join before it.
			send(tabs[i], "presence", nil)
			Eventually(tabs[i].Frames).Should(Receive(HaveField("Message", MatchJSON(`{"type":"info","total":1,"records":[{`+ann+`,"info":"<日本>"}]}`))))
		}
		send(tabs[0], "join", map[string]any{"id": "other"})
		for _, event := range []string{`{"type":"join",` + ann + `,"info":"<日本>"}`, `{"type":"join","id":"other","info":null}`} {
			Expect(Next(watcher.Frames).Message).To(MatchJSON(event))
		}
		send(tabs[1], "leave", nil)
		Expect(Next(watcher.Frames).Message).To(MatchJSON(`{"type":"leave",` + ann + `}`))
	})

	It("expires lingering seats and those of a silent relay, but not a member who is back or has another seat", func() {
		const alive, silent, unknown = 1, 2, 3
		store, room := db.openStore(), eventlog.RoomAddress("chat")
		change := func(relay int64, action eventlog.SeatAction, seat int64, member string) {
			GinkgoHelper()
			Expect(store.ChangePresence(Soon(), relay, []eventlog.SeatChange{{Action: action, Seat: eventlog.Seat{ID: seat, Room: room, Member: member}}})).To(Succeed())
		}
		own, _, err := store.Head(Soon())
		Expect(err).NotTo(HaveOccurred())
		for _, relay := range []int64{alive, silent} {
			Expect(store.Heartbeat(Soon(), relay, status.Relay{})).To(BeFalse())
		}
		change(unknown, eventlog.Join, 1, "unrecorded")
		change(silent, eventlog.Join, 2, "stranded")
		change(silent, eventlog.Join, 3, "twice")
		change(alive, eventlog.Join, 4, "twice")
		for seat, member := range []string{"back", "closed"} {
			change(alive, eventlog.Join, int64(5+seat), member)
			change(alive, eventlog.Linger, int64(5+seat), member)
		}
		change(alive, eventlog.Join, 7, "back")
		Expect(store.ExpirePresence(Soon())).To(BeFalse())
		Expect(store.RoomMembers(Soon(), room, 1)).To(And(MatchRegexp(`"total" ?: ?4`), Not(MatchRegexp(`"id".*"id"`))))

		Must(db.LogPool.ExecContext(Soon(), fmt.Sprintf(`update %srelays set seen_at = %s where id = %d`, db.Prefix, db.LongAgo, silent)))
		Must(db.LogPool.ExecContext(Soon(), fmt.Sprintf(`update %spresence set leaves_at = %s where seat = 6 and leaves_at > %[2]s`, db.Prefix, db.LongAgo)))
		Expect(store.ExpirePresence(Soon())).To(BeFalse())
		Expect(store.RoomMembers(Soon(), room, 10)).To(MatchJSON(`{"type":"info","total":2,"records":[{"id":"back","info":null},{"id":"twice","info":null}]}`))
		Expect(store.Heartbeat(Soon(), alive, status.Relay{})).To(BeTrue())
		Expect(store.Heartbeat(Soon(), silent, status.Relay{})).To(BeFalse())

		var events []string
		for _, entry := range Must(store.Poll(Soon(), eventlog.Poll{Own: own, Thorough: true})).Entries {
			event := DecodeObject(string(entry.Control.Body))
			events = append(events, fmt.Sprint(event["type"], " ", event["id"]))
		}
		Expect(events).To(ConsistOf("join stranded", "join twice", "join back", "join closed", "leave stranded", "leave closed"))
	})
})
