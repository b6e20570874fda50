package rails_test

import (
	"fmt"
	"strings"
	"syscall"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/test/support/npm"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

// comings is the joins and leaves that a real client has heard of, as "join 1".
func comings(subscription *npm.Subscription) func() []string {
	return func() (changes []string) {
		for _, event := range subscription.Events() {
			if change := DecodeObject(event.Data); event.Name == "presence" && change["id"] != nil {
				changes = append(changes, fmt.Sprint(change["type"], " ", change["id"]))
			}
		}
		return changes
	}
}

var _ = Describe("Presence", func() {
	hall := wire.Signed(wire.Sign(StreamKey, "room:hall"))
	seated := wire.Identifier("RoomChannel", "presence", true, "room", "hall")
	start := func(relays int, moreConfig string) *RailsSite {
		GinkgoHelper()
		return startTrustingRailsSite(relays, "auth: {presenceChannels: ['room:hall']}\n"+moreConfig)
	}
	send := func(cable *wire.Cable, command, identifier string, presence any) {
		GinkgoHelper()
		Expect(cable.Send(wire.Command{Command: command, Identifier: identifier, Presence: presence})).To(Succeed())
	}
	hears := func(cable *wire.Cable, message string) {
		GinkgoHelper()
		Expect(Next(cable.Frames)).To(And(HaveField("Type", "presence"), HaveField("Message", MatchJSON(message))))
	}
	watch := func(site *RailsSite, url string) *npm.Subscription {
		watcher := Must(site.Open(npm.AnyCableExtended, url, "watcher").Subscribe(Soon(), hall))
		Expect(watcher.Presence(Soon())).To(BeEmpty())
		return watcher
	}
	members := func(subscription *npm.Subscription) func() (map[string]any, error) {
		return func() (map[string]any, error) { return subscription.Presence(Soon()) }
	}

	It("counts a member with tabs on two relays once, whether the client joins or the app seats it", func() {
		site := start(2, "")
		watcher := watch(site, site.Relays[0].URL)
		stock := Must(site.Open(npm.ActionCable, site.Relays[1].URL, "2").Subscribe(Soon(), seated))
		Eventually(members(watcher)).Should(Equal(map[string]any{"2": map[string]any{"name": "Bo"}}))

		var tabs []*npm.Subscription
		for i, r := range site.Relays {
			tabs = append(tabs, Must(site.Open(npm.AnyCableExtended, r.URL, "1").Subscribe(Soon(), hall)))
			Expect(tabs[i].Join(Soon(), "1", "Ann")).To(Succeed())
			Eventually(members(tabs[i])).Should(And(HaveLen(2), HaveKeyWithValue("1", "Ann")))
		}
		Expect(tabs[0].Leave(Soon())).To(Succeed())
		Eventually(func() int { return Scalar[int](site.Db.Pool, "select count(*) from tidewire.presence") }).Should(Equal(2))
		Expect(stock.Perform(Soon(), "away", nil)).To(Succeed())
		Eventually(comings(watcher)).Should(Equal([]string{"join 2", "join 1", "leave 2"}))
		Expect(tabs[1].Unsubscribe(Soon())).To(Succeed())
		Eventually(comings(watcher)).Should(Equal([]string{"join 2", "join 1", "leave 2", "leave 1"}))
		Expect(watcher.Presence(Soon())).To(BeEmpty())
		Expect(stock.Messages()).To(BeEmpty())
	})

	It("does not flap through a drain, and expires the members of a killed relay and of a closed tab", func() {
		site := start(3, "drain: {window: 1s}")
		staying, drained, killed := site.Relays[0], site.Relays[1], site.Relays[2]
		watcher := watch(site, staying.URL)
		balancer := StartProxy(drained.Addr)
		movers := []*npm.Client{site.Open(npm.AnyCableExtended, "http://"+balancer.Addr, "mover"), site.Open(npm.ActionCable, "http://"+balancer.Addr, "stock")}
		Expect(Must(movers[0].Subscribe(Soon(), hall)).Join(Soon(), "mover", nil)).To(Succeed())
		Must(movers[1].Subscribe(Soon(), seated))
		Must(site.Open(npm.AnyCableExtended, killed.URL, "killed").Subscribe(Soon(), seated))
		closing := site.Open(npm.AnyCableExtended, staying.URL, "closed")
		Must(closing.Subscribe(Soon(), seated))
		Eventually(members(watcher)).Should(HaveLen(4))

		balancer.SetTargets(staying.Addr)
		drained.Stop(syscall.SIGTERM)
		killed.Stop(syscall.SIGKILL)
		// This tab is the last to go, so the others' grace has ended once its own has.
		Expect(closing.Close(Soon())).To(Succeed())
		Eventually(members(watcher)).WithPolling(250 * time.Millisecond).Should(And(HaveLen(2), HaveKey("mover"), HaveKey("stock")))
		Expect(comings(watcher)()).To(ConsistOf("join mover", "join stock", "join killed", "join closed", "leave killed", "leave closed"))
		for _, mover := range movers {
			Expect(mover.EventNames()).To(ContainElement("disconnected"))
		}
	})

	It("keeps a member whose one tab leaves while the other is reconnecting", func() {
		site := start(1, "")
		url := site.Relays[0].URL
		watcher := SubscribeCable(url, extendedUser("watcher"), hall)
		leaving, reconnecting := SubscribeCable(url, AsUser("1"), seated), SubscribeCable(url, AsUser("1"), seated)
		hears(watcher, `{"type":"join","id":"1","info":{"name":"Ann"}}`)
		settle(leaving)
		settle(reconnecting)
		reconnecting.Close()
		Eventually(site.App.Events("1")).Should(ContainElement("disconnect"))
		Expect(leaving.Unsubscribe(seated)).To(Succeed())
		settle(leaving)
		send(watcher, "presence", hall, nil)
		hears(watcher, `{"type":"info","total":1,"records":[{"id":"1","info":{"name":"Ann"}}]}`)
	})

	It("sends a list before any change that happened while it was being read", func() {
		site := start(1, "")
		cable := SubscribeCable(site.Relays[0].URL, extendedUser("1"), hall)
		slow := site.Db.Begin()
		Must(slow.Exec(Soon(), "lock table tidewire.presence"))
		send(cable, "presence", hall, nil)
		Eventually(func() bool {
			return Scalar[bool](site.Db.Pool, `select exists (select from pg_stat_activity
				where datname = current_database() and wait_event_type = 'Lock' and query like '%room_members%')`)
		}).Should(BeTrue())
		room := eventlog.RoomAddress("shop:room:hall")
		site.Db.MustExec(`select tidewire.announce_presence(array[$1::bytea], array['{"type":"leave","id":"2"}'::json])`, room[:])
		site.Broadcast("room:hall", `"after the change"`)
		Expect(Next(cable.Frames).Message).To(MatchJSON(`"after the change"`))
		Expect(slow.Rollback(Soon())).To(Succeed())
		hears(cable, `{"type":"info","total":0,"records":[]}`)
		hears(cable, `{"type":"leave","id":"2"}`)
	})

	It("seats members again after their relay was given up for dead", func() {
		site := start(1, "")
		cable := SubscribeCable(site.Relays[0].URL, extendedUser("1"), seated)
		hears(cable, `{"type":"join","id":"1","info":{"name":"Ann"}}`)
		site.Db.MustExec("with gone as (delete from tidewire.presence) delete from tidewire.relays")
		hears(cable, `{"type":"join","id":"1","info":{"name":"Ann"}}`)
	})

	It("holds a client to the member that the app seated, and ends with the stream", func() {
		site := start(1, "")
		url := site.Relays[0].URL
		watcher := SubscribeCable(url, extendedUser("watcher"), hall)
		named := wire.Identifier("RoomChannel", "presence", true, "room", "hall", "info", "just text")
		cable := SubscribeCable(url, extendedUser("1"), named)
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
		settle(cable)
	})

	It("stores any JSON as info, and refuses what is past the limits", func() {
		site := start(1, "")
		cable := SubscribeCable(site.Relays[0].URL, extendedUser("1"), hall)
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
			Expect(Next(cable.Frames).Raw).To(ContainSubstring(info))
			send(cable, "presence", hall, nil)
			Expect(Next(cable.Frames).Raw).To(And(ContainSubstring("records"), ContainSubstring(info)))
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
	signed := func(stream string) string { return wire.Signed(wire.Sign(StreamKey, stream)) }

	It("reach the others on every relay, only where allowed, and are never stored or replayed", func() {
		site := startTrustingRailsSite(2, "auth: {whisperChannels: ['cursors/*']}")
		speaker := site.Open(npm.AnyCableExtended, site.Relays[0].URL, "1")
		began := time.Now().Add(-time.Minute).Unix()
		for _, room := range []struct {
			identifier, stream string
			heard              []string
		}{
			{signed("notes"), "notes", []string{`"end"`}},
			{signed("cursors/1"), "cursors/1", []string{`{"x":1}`, `"end"`}},
			{Room("lobby"), "room:lobby", []string{`{"x":1}`, `"end"`}},
		} {
			var others []*npm.Subscription
			for i, kind := range kinds {
				others = append(others, Must(site.Open(kind, site.Relays[(i+1)%2].URL, "2").Subscribe(Soon(), room.identifier)))
			}
			own := Must(speaker.Subscribe(Soon(), room.identifier))
			Expect(own.Whisper(Soon(), map[string]any{"x": 1})).To(Succeed())
			_, err := speaker.Subscribe(Soon(), wire.Signed("forged"))
			Expect(err).To(MatchError(npm.ErrRejected))
			site.Broadcast(room.stream, `"end"`)
			for _, other := range others {
				Eventually(other.Messages).Should(Equal(room.heard))
			}
			Eventually(own.Messages).Should(Equal([]string{`"end"`}))

			late := SubscribeCable(site.Relays[1].URL, extendedUser("3"))
			Expect(late.Send(wire.Command{Command: "subscribe", Identifier: room.identifier, History: &wire.History{Since: began}})).To(Succeed())
			var got []string
			for len(got) < 3 {
				frame := Next(late.Frames)
				got = append(got, frame.Type+string(frame.Message))
			}
			Expect(got).To(Equal([]string{"confirm_subscription", `"end"`, "confirm_history"}))
		}
		Expect(Scalar[int](site.Db.Pool, "select count(*) from solid_cable_messages")).To(Equal(3))
	})

	It("are dropped past their size or rate, and once the app stops the stream", func() {
		const flood = 600
		site := StartRailsSite(1, "")
		lobby := Room("lobby")
		speaker, listener := SubscribeCable(site.Relays[0].URL, extendedUser("1"), lobby), SubscribeCable(site.Relays[0].URL, AsUser("2"), lobby)
		began := time.Now()
		whisper(speaker, lobby, strings.Repeat("a", 4096))
		for range flood {
			whisper(speaker, lobby, "flood")
		}
		settle(speaker)
		allowed := 60 + 30*time.Since(began).Seconds()

		stopped := SubscribeCable(site.Relays[0].URL, extendedUser("3"), lobby)
		Expect(stopped.Perform(lobby, `{"action":"only","stream":"news"}`)).To(Succeed())
		whisper(stopped, lobby, "stopped")
		settle(stopped)
		site.Broadcast("room:lobby", `"end"`)
		heard := 0
		for frame := Next(listener.Frames); string(frame.Message) != `"end"`; frame = Next(listener.Frames) {
			Expect(frame.Message).To(MatchJSON(`"flood"`))
			heard++
		}
		Expect(heard).To(And(BeNumerically(">=", 60), BeNumerically("<=", allowed)))
		Expect(site.Relays[0].Metric("tidewire_refusals_total", `reason="whisper"`)).To(BeEquivalentTo(flood + 1 - heard))
	})
})
