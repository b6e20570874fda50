package relay_test

import (
	"fmt"
	"strings"
	"syscall"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/log"
	"github.com/tidewire/tidewire/test/support/npm"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

// railsComings is the joins and leaves that a real client has heard of, as "join 1".
func railsComings(subscription *npm.Subscription) func() []string {
	return func() (changes []string) {
		for _, event := range subscription.Events() {
			if change := railsDecode(event.Data); event.Name == "presence" && change["id"] != nil {
				changes = append(changes, fmt.Sprint(change["type"], " ", change["id"]))
			}
		}
		return changes
	}
}

var _ = Describe("Presence", func() {
	hall := wire.Signed(wire.Sign(railsStreamKey, "room:hall"))
	seated := wire.Identifier("RoomChannel", "presence", true, "room", "hall")
	start := func(relays int, moreConfig string) *railsSite {
		GinkgoHelper()
		return startTrustingRailsSite(relays, "auth: {presenceChannels: ['room:hall']}\n"+moreConfig)
	}
	send := func(cable *wire.Cable, command, identifier string, presence any) {
		GinkgoHelper()
		Expect(cable.Send(wire.Command{Command: command, Identifier: identifier, Presence: presence})).To(Succeed())
	}
	hears := func(cable *wire.Cable, message string) {
		GinkgoHelper()
		Expect(next(cable.Frames)).To(And(HaveField("Type", "presence"), HaveField("Message", MatchJSON(message))))
	}
	watch := func(site *railsSite, url string) *npm.Subscription {
		watcher := Must(site.open(npm.AnyCableExtended, url, "watcher").Subscribe(soon(), hall))
		Expect(watcher.Presence(soon())).To(BeEmpty())
		return watcher
	}
	members := func(subscription *npm.Subscription) func() (map[string]any, error) {
		return func() (map[string]any, error) { return subscription.Presence(soon()) }
	}

	It("counts a member with tabs on two relays once, whether the client joins or the app seats it", func() {
		site := start(2, "")
		watcher := watch(site, site.relays[0].URL)
		stock := Must(site.open(npm.ActionCable, site.relays[1].URL, "2").Subscribe(soon(), seated))
		Eventually(members(watcher)).Should(Equal(map[string]any{"2": map[string]any{"name": "Bo"}}))

		var tabs []*npm.Subscription
		for i, r := range site.relays {
			tabs = append(tabs, Must(site.open(npm.AnyCableExtended, r.URL, "1").Subscribe(soon(), hall)))
			Expect(tabs[i].Join(soon(), "1", "Ann")).To(Succeed())
			Eventually(members(tabs[i])).Should(And(HaveLen(2), HaveKeyWithValue("1", "Ann")))
		}
		Expect(tabs[0].Leave(soon())).To(Succeed())
		Eventually(func() int { return scalar[int](site.db.Pool, "select count(*) from tidewire.presence") }).Should(Equal(2))
		Expect(stock.Perform(soon(), "away", nil)).To(Succeed())
		Eventually(railsComings(watcher)).Should(Equal([]string{"join 2", "join 1", "leave 2"}))
		Expect(tabs[1].Unsubscribe(soon())).To(Succeed())
		Eventually(railsComings(watcher)).Should(Equal([]string{"join 2", "join 1", "leave 2", "leave 1"}))
		Expect(watcher.Presence(soon())).To(BeEmpty())
		Expect(stock.Messages()).To(BeEmpty())
	})

	It("does not flap through a drain, and expires the members of a killed relay and of a closed tab", func() {
		site := start(3, "drain: {window: 1s}")
		staying, drained, killed := site.relays[0], site.relays[1], site.relays[2]
		watcher := watch(site, staying.URL)
		balancer := startProxy(drained.Addr)
		movers := []*npm.Client{site.open(npm.AnyCableExtended, "http://"+balancer.Addr, "mover"), site.open(npm.ActionCable, "http://"+balancer.Addr, "stock")}
		Expect(Must(movers[0].Subscribe(soon(), hall)).Join(soon(), "mover", nil)).To(Succeed())
		Must(movers[1].Subscribe(soon(), seated))
		Must(site.open(npm.AnyCableExtended, killed.URL, "killed").Subscribe(soon(), seated))
		closing := site.open(npm.AnyCableExtended, staying.URL, "closed")
		Must(closing.Subscribe(soon(), seated))
		Eventually(members(watcher)).Should(HaveLen(4))

		balancer.SetTargets(staying.Addr)
		drained.Stop(syscall.SIGTERM)
		killed.Stop(syscall.SIGKILL)
		// This tab is the last to go, so the others' grace has ended once its own has.
		Expect(closing.Close(soon())).To(Succeed())
		Eventually(members(watcher)).WithPolling(250 * time.Millisecond).Should(And(HaveLen(2), HaveKey("mover"), HaveKey("stock")))
		Expect(railsComings(watcher)()).To(ConsistOf("join mover", "join stock", "join killed", "join closed", "leave killed", "leave closed"))
		for _, mover := range movers {
			Expect(mover.EventNames()).To(ContainElement("disconnected"))
		}
	})

	It("keeps a member whose one tab leaves while the other is reconnecting", func() {
		site := start(1, "")
		url := site.relays[0].URL
		watcher := subscribeCable(url, railsExtendedUser("watcher"), hall)
		leaving, reconnecting := subscribeCable(url, railsUser("1"), seated), subscribeCable(url, railsUser("1"), seated)
		hears(watcher, `{"type":"join","id":"1","info":{"name":"Ann"}}`)
		railsSettle(leaving)
		railsSettle(reconnecting)
		reconnecting.Close()
		Eventually(site.app.Events("1")).Should(ContainElement("disconnect"))
		Expect(leaving.Unsubscribe(seated)).To(Succeed())
		railsSettle(leaving)
		send(watcher, "presence", hall, nil)
		hears(watcher, `{"type":"info","total":1,"records":[{"id":"1","info":{"name":"Ann"}}]}`)
	})

	It("sends a list before any change that happened while it was being read", func() {
		site := start(1, "")
		cable := subscribeCable(site.relays[0].URL, railsExtendedUser("1"), hall)
		slow := site.db.begin()
		Must(slow.Exec(soon(), "lock table tidewire.presence"))
		send(cable, "presence", hall, nil)
		Eventually(func() bool {
			return scalar[bool](site.db.Pool, `select exists (select from pg_stat_activity
				where datname = current_database() and wait_event_type = 'Lock' and query like '%room_members%')`)
		}).Should(BeTrue())
		room := log.RoomAddress("shop:room:hall")
		site.db.exec(`select tidewire.announce_presence(array[$1::bytea], array['{"type":"leave","id":"2"}'::json])`, room[:])
		site.broadcast("room:hall", `"after the change"`)
		Expect(next(cable.Frames).Message).To(MatchJSON(`"after the change"`))
		Expect(slow.Rollback(soon())).To(Succeed())
		hears(cable, `{"type":"info","total":0,"records":[]}`)
		hears(cable, `{"type":"leave","id":"2"}`)
	})

	It("seats members again after their relay was given up for dead", func() {
		site := start(1, "")
		cable := subscribeCable(site.relays[0].URL, railsExtendedUser("1"), seated)
		hears(cable, `{"type":"join","id":"1","info":{"name":"Ann"}}`)
		site.db.exec("with gone as (delete from tidewire.presence) delete from tidewire.relays")
		hears(cable, `{"type":"join","id":"1","info":{"name":"Ann"}}`)
	})

	It("holds a client to the member that the app seated, and ends with the stream", func() {
		site := start(1, "")
		url := site.relays[0].URL
		watcher := subscribeCable(url, railsExtendedUser("watcher"), hall)
		named := wire.Identifier("RoomChannel", "presence", true, "room", "hall", "info", "just text")
		cable := subscribeCable(url, railsExtendedUser("1"), named)
		hears(watcher, `{"type":"join","id":"1","info":"just text"}`)
		hears(cable, `{"type":"join","id":"1","info":"just text"}`)
		send(cable, "join", named, map[string]any{"id": "2"})
		hears(cable, `{"type":"error"}`)

		Expect(cable.Perform(named, `{"action":"only","stream":"news"}`)).To(Succeed())
		hears(watcher, `{"type":"leave","id":"1"}`)
		send(cable, "presence", named, nil)
		Eventually(cable.Frames).Should(Receive(HaveField("Message", MatchJSON(`{"type":"error"}`))))
		send(watcher, "join", hall, map[string]any{"id": 3})
		hears(watcher, `{"type":"join","id":"3","info":null}`)
		railsSettle(cable)
	})

	It("stores any JSON as info, and refuses what is past the limits", func() {
		site := start(1, "")
		cable := subscribeCable(site.relays[0].URL, railsExtendedUser("1"), hall)
		join := func(member string) {
			Expect(cable.SendText(fmt.Sprintf(`{"command":"join","identifier":%q,"presence":%s}`, hall, member))).To(Succeed())
		}
		for _, bad := range []string{
			`{"id":""}`, `{"id":null}`, `{"id":{}}`, `{"id":"a\u0000"}`, `{"id":"` + strings.Repeat("a", 256) + `"}`,
			`{"id":"a","info":"` + strings.Repeat("a", 4096) + `"}`,
		} {
			join(bad)
			hears(cable, `{"type":"error"}`)
		}
		for _, info := range []string{`"\u0000"`, `"\ud800"`, `"'); --é日本"`, `1e999999`, strings.Repeat("[", 2048) + strings.Repeat("]", 2048)} {
			join(`{"id":"\"é","info":` + info + `}`)
			Expect(next(cable.Frames).Raw).To(ContainSubstring(info))
			send(cable, "presence", hall, nil)
			Expect(next(cable.Frames).Raw).To(And(ContainSubstring("records"), ContainSubstring(info)))
			send(cable, "leave", hall, nil)
			hears(cable, `{"type":"leave","id":"\"é"}`)
		}
	})
})

var _ = Describe("Whispers", func() {
	whisper := func(cable *wire.Cable, identifier string, data any) {
		GinkgoHelper()
		Expect(cable.Send(wire.Command{Command: "whisper", Identifier: identifier, Data: data})).To(Succeed())
	}
	signed := func(stream string) string { return wire.Signed(wire.Sign(railsStreamKey, stream)) }

	It("reach the others on every relay, only where allowed, and are never stored or replayed", func() {
		site := startTrustingRailsSite(2, "auth: {whisperChannels: ['cursors/*']}")
		speaker := site.open(npm.AnyCableExtended, site.relays[0].URL, "1")
		began := time.Now().Add(-time.Minute).Unix()
		for _, room := range []struct {
			identifier, stream string
			heard              []string
		}{
			{signed("notes"), "notes", []string{`"end"`}},
			{signed("cursors/1"), "cursors/1", []string{`{"x":1}`, `"end"`}},
			{railsRoom("lobby"), "room:lobby", []string{`{"x":1}`, `"end"`}},
		} {
			var others []*npm.Subscription
			for i, kind := range railsKinds {
				others = append(others, Must(site.open(kind, site.relays[(i+1)%2].URL, "2").Subscribe(soon(), room.identifier)))
			}
			own := Must(speaker.Subscribe(soon(), room.identifier))
			Expect(own.Whisper(soon(), map[string]any{"x": 1})).To(Succeed())
			_, err := speaker.Subscribe(soon(), wire.Signed("forged"))
			Expect(err).To(MatchError(npm.ErrRejected))
			site.broadcast(room.stream, `"end"`)
			for _, other := range others {
				Eventually(other.Messages).Should(Equal(room.heard))
			}
			Eventually(own.Messages).Should(Equal([]string{`"end"`}))

			late := subscribeCable(site.relays[1].URL, railsExtendedUser("3"))
			Expect(late.Send(wire.Command{Command: "subscribe", Identifier: room.identifier, History: &wire.History{Since: began}})).To(Succeed())
			Expect(next(late.Frames).Type).To(Equal("confirm_subscription"))
			Expect(next(late.Frames).Message).To(MatchJSON(`"end"`))
			Expect(next(late.Frames).Type).To(Equal("confirm_history"))
		}
		Expect(scalar[int](site.db.Pool, "select count(*) from solid_cable_messages")).To(Equal(3))
	})

	It("are dropped past their size or rate, and once the app stops the stream", func() {
		const flood = 600
		site := startRailsSite(1, "")
		lobby := railsRoom("lobby")
		speaker, listener := subscribeCable(site.relays[0].URL, railsExtendedUser("1"), lobby), subscribeCable(site.relays[0].URL, railsUser("2"), lobby)
		began := time.Now()
		whisper(speaker, lobby, strings.Repeat("a", 4096))
		for range flood {
			whisper(speaker, lobby, "flood")
		}
		railsSettle(speaker)
		allowed := 60 + 30*time.Since(began).Seconds()

		stopped := subscribeCable(site.relays[0].URL, railsExtendedUser("3"), lobby)
		Expect(stopped.Perform(lobby, `{"action":"only","stream":"news"}`)).To(Succeed())
		whisper(stopped, lobby, "stopped")
		railsSettle(stopped)
		site.broadcast("room:lobby", `"end"`)
		heard := 0
		for frame := next(listener.Frames); string(frame.Message) != `"end"`; frame = next(listener.Frames) {
			Expect(frame.Message).To(MatchJSON(`"flood"`))
			heard++
		}
		Expect(heard).To(And(BeNumerically(">=", 60), BeNumerically("<=", allowed)))
		Expect(site.relays[0].Metric("tidewire_refusals_total", `reason="whisper"`)).To(BeEquivalentTo(flood + 1 - heard))
	})
})
