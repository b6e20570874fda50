package rails_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/test/support/npm"
	"github.com/tidewire/tidewire/test/support/railsapp"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

var _ = Describe("A Rails app in trouble", func() {
	lobby, secret := Room("lobby"), Room("secret")

	// getsEachOnce shows that subscriptions are alive, and not doubled.
	getsEachOnce := func(site *RailsSite, stream string, subscriptions ...*npm.Subscription) {
		GinkgoHelper()
		for _, subscription := range subscriptions {
			Eventually(subscription.Connected).Should(BeTrue(), func() string { return fmt.Sprint(subscription.EventNames()) })
		}
		site.Broadcast(stream, `"a"`)
		site.Broadcast(stream, `"b"`)
		for _, subscription := range subscriptions {
			Eventually(subscription.Messages).Should(Equal([]string{`"a"`, `"b"`}))
		}
	}

	It("neither allows nor rejects, however it fails", func() {
		site := StartRailsSite(1, "")
		url := site.Relays[0].URL
		cable := SubscribeCable(url, AsUser("1"))
		confirming := fmt.Sprintf(`"streams":["room:lobby"],"transmissions":[%q]`, fmt.Sprintf(`{"identifier":%q,"type":"confirm_subscription"}`, lobby))
		for _, failure := range []railsapp.Hook{
			railsapp.Answer(http.StatusOK, `{"error_msg":"could not obtain a connection from the pool"}`),
			railsapp.Answer(http.StatusOK, `{`+confirming+`}`),
			railsapp.Answer(http.StatusOK, `<html>Under maintenance</html>`),
			railsapp.Answer(http.StatusOK, ``),
			railsapp.Answer(http.StatusOK, `{"status":1,`+confirming+strings.Repeat(" ", 4<<20)+`}`),
			railsapp.Answer(http.StatusInternalServerError, `{"status":1,`+confirming+`}`),
			railsapp.Answer(http.StatusForbidden, `{"status":2}`),
			railsapp.Answer(http.StatusFound, ``),
		} {
			site.App.SetHook(failure)
			Expect(Next(DialCable(url, AsUser("2")).Frames)).To(BeFarewell("unavailable", true))
			Expect(cable.Subscribe(lobby)).To(Succeed())
			site.Broadcast("room:lobby", `"not yet"`)
			settle(cable)
		}

		site.App.SetHook(nil)
		Expect(cable.Subscribe(lobby)).To(Succeed())
		Expect(Next(cable.Frames).Type).To(Equal("confirm_subscription"))
		site.Broadcast("room:lobby", `"now"`)
		Expect(Next(cable.Frames).Message).To(MatchJSON(`"now"`))
	})

	It("leaves no client doubled, dead or let in when each call takes 800 ms", func() {
		// So many that the last are answered after AnyCable's client would have given them up.
		const rooms = 14
		site := StartRailsSite(2, "")
		site.App.SetHook(railsapp.Delay(800 * time.Millisecond))
		var clients, strangers []*npm.Client
		var forbidden, forbiddenLast []*npm.Subscription
		inRoom := make([][]*npm.Subscription, rooms)
		wanted := []string{"connect"}
		for room := range rooms {
			wanted = append(wanted, fmt.Sprint("subscribed ", room))
		}
		for i, kind := range slices.Repeat(kinds, 2) {
			clients = append(clients, site.Open(kind, site.Relays[i%2].URL, fmt.Sprint(i)))
			strangers = append(strangers, site.Open(kind, site.Relays[i%2].URL, ""))
		}
		for _, client := range clients {
			// Before its socket opens, the stock client may send subscribes in another order.
			Eventually(client.Connected).Should(BeTrue())
			forbidden = append(forbidden, Must(client.StartSubscribe(Soon(), secret)))
			for room := range rooms {
				inRoom[room] = append(inRoom[room], Must(client.StartSubscribe(Soon(), Room(fmt.Sprint(room)))))
			}
			forbiddenLast = append(forbiddenLast, Must(client.StartSubscribe(Soon(), wire.Identifier("RoomChannel", "last", true, "room", "secret"))))
		}

		By("leaving unanswered a repeat that crossed its confirmation, however long it waits")
		crossed := SubscribeCable(site.Relays[0].URL, extendedUser("crossed"), lobby)
		for range rooms - 1 {
			Expect(crossed.Perform(lobby, `{"action":"save"}`)).To(Succeed())
		}
		Expect(crossed.Subscribe(lobby)).To(Succeed())
		Expect(crossed.Perform(lobby, `{"action":"echo","n":1}`)).To(Succeed())

		// The last room first, since some of its confirmations come before the app's answer.
		for room, subscriptions := range slices.Backward(inRoom) {
			site.Broadcast("room:secret", `"secret"`)
			getsEachOnce(site, fmt.Sprint("room:", room), subscriptions...)
		}
		Expect(Next(crossed.Frames).Message).To(MatchJSON(`{"n":1}`))
		for i, client := range clients {
			Expect(client.EventNames()).To(Equal([]string{"connected"}))
			Expect(site.App.Events(fmt.Sprint(i))()).To(Equal(wanted))
			Expect(forbidden[i].EventNames()).To(Equal([]string{"rejected"}))
			Expect(forbiddenLast[i].Messages()).To(BeEmpty())
			Expect(strangers[i].Events()).To(beToldToStop("unauthorized"))
		}
	})

	It("sends no ping while a failed subscribe is unanswered, since the client would move its since past what it lacks", func() {
		site := StartRailsSite(1, "")
		cable := SubscribeCable(site.Relays[0].URL, extendedUser("1"))
		site.ToApp.Refuse()
		site.ToApp.Cut()
		Expect(cable.Send(wire.Command{Command: "subscribe", Identifier: lobby, History: &wire.History{Since: time.Now().Unix()}})).To(Succeed())
		Eventually(cable.Pongs).Should(BeNumerically(">=", 2))
		Expect(cable.Frames).NotTo(Receive())
	})

	It("leaves no client doubled, dead or let in when it is down for 30 s", func() {
		site := StartRailsSite(2, "")
		var strangers []*npm.Client
		var settled, late, forbidden []*npm.Subscription
		var clients []*npm.Client
		for i, kind := range slices.Repeat(kinds, 2) {
			url := site.Relays[i%2].URL
			settled = append(settled, Must(site.Open(kind, url, "settled").Subscribe(Soon(), Room("calm"))))
			clients = append(clients, site.Open(kind, url, fmt.Sprint(i)))
			Eventually(clients[i].Connected).Should(BeTrue())
		}
		leaver := SubscribeCable(site.Relays[0].URL, AsUser("leaver"), lobby, Room("study"))

		site.ToApp.Refuse()
		site.ToApp.Cut()
		back := time.After(30 * time.Second)
		Expect(leaver.Unsubscribe(lobby)).To(Succeed())
		settle(leaver)
		leaver.Close()
		for i, kind := range slices.Repeat(kinds, 2) {
			url := site.Relays[i%2].URL
			strangers = append(strangers, site.Open(kind, url, ""))
			for _, client := range []*npm.Client{clients[i], site.Open(kind, url, fmt.Sprint("new", i))} {
				late = append(late, Must(client.StartSubscribe(Soon(), lobby)))
				forbidden = append(forbidden, Must(client.StartSubscribe(Soon(), secret)))
			}
		}
		By("delivering meanwhile to those who were subscribed, and to nobody else")
		getsEachOnce(site, "room:calm", settled...)
		for outage := true; outage; {
			site.Broadcast("room:secret", `"secret"`)
			select {
			case <-back:
				outage = false
			case <-time.After(500 * time.Millisecond):
			}
		}
		for i, subscription := range late {
			// The one confirmation is that which keeps a subscription of the extended protocol alive as its socket closes.
			if wasOpen, kind := i%2 == 0, kinds[i/2%3]; wasOpen && kind == npm.AnyCableExtended {
				Expect(clients[i/2].Connected()).To(BeFalse())
			} else {
				Expect(subscription.EventNames()).NotTo(ContainElement("connected"))
			}
		}

		Expect(site.ToApp.Restore()).To(Succeed())
		getsEachOnce(site, "room:lobby", late...)
		for _, subscription := range forbidden {
			Eventually(subscription.EventNames).Should(ContainElement("rejected"))
			Expect(subscription.Messages()).To(BeEmpty())
		}
		for i, stranger := range strangers {
			Eventually(stranger.Events).Should(beToldToStop("unauthorized"))
			Expect(stranger.EventNames()).NotTo(ContainElement("connected"))
			Expect(settled[i].EventNames()).NotTo(ContainElement("disconnected"))
		}
		// A client whose own timer ends its socket just as the app returns asks once more, on its next one.
		least := len(settled) + 2 + len(late) + len(forbidden)
		Expect(site.Calls("subscribe")()).To(And(BeNumerically(">=", least), BeNumerically("<=", least+4)))
		Eventually(site.App.Events("leaver")).Should(Equal([]string{
			"connect", "subscribed lobby", "subscribed study", "unsubscribed lobby", "unsubscribed study", "disconnect",
		}))
	})

	It("has AnyCable's client try again after an exception, but not for a channel that does not exist", func() {
		site := StartRailsSite(2, "")
		var raised, unknown []*npm.Client
		var rooms []*npm.Subscription
		site.App.SetHook(func(request railsapp.Request, response http.ResponseWriter) bool {
			return request.Identifier == lobby && railsapp.Answer(http.StatusOK, `{"error_msg":"deadlock"}`)(request, response)
		})
		for i, kind := range []npm.Kind{npm.AnyCable, npm.AnyCableExtended} {
			unknown = append(unknown, site.Open(kind, site.Relays[i].URL, "1"))
			Must(unknown[i].StartSubscribe(Soon(), wire.Identifier("NoSuchChannel")))
			raised = append(raised, site.Open(kind, site.Relays[i].URL, "2"))
			rooms = append(rooms, Must(raised[i].StartSubscribe(Soon(), lobby)))
		}
		for _, client := range raised {
			Eventually(client.EventNames).Should(HaveExactElements("connected", "disconnected", "connected"))
		}
		site.App.SetHook(nil)
		getsEachOnce(site, "room:lobby", rooms...)
		for _, client := range unknown {
			Expect(client.EventNames()).To(Equal([]string{"connected"}))
		}
	})

	It("ends a connection whose call is never answered, so that nothing overtakes it and nothing stays open", func() {
		site := StartRailsSite(1, "")
		cable := SubscribeCable(site.Relays[0].URL, AsUser("1"), lobby)
		site.Hold("subscribe")
		Expect(cable.Subscribe(Room("stuck"))).To(Succeed())
		Expect(cable.Perform(lobby, `{"action":"echo","n":1}`)).To(Succeed())
		Expect(Next(cable.Frames)).To(BeFarewell("unavailable", true))
		Eventually(site.App.Events("1")).Should(Equal([]string{
			"connect", "subscribed lobby", "unsubscribed stuck", "unsubscribed lobby", "disconnect",
		}))
	})

	It("has the client reconnect when a subscribe fails behind an action of the subscription before it", func() {
		site := StartRailsSite(1, "")
		cable := SubscribeCable(site.Relays[0].URL, extendedUser("1"), lobby)
		arrived, release := site.Hold("message")
		Expect(cable.Perform(lobby, `{"action":"save"}`)).To(Succeed())
		Next(arrived)
		Expect(cable.Unsubscribe(lobby)).To(Succeed())
		Expect(cable.Subscribe(lobby)).To(Succeed())
		Expect(cable.Send(wire.Command{Command: "ping"})).To(Succeed())
		Eventually(cable.Pongs).Should(Equal(1))

		site.App.SetHook(railsapp.Answer(http.StatusBadGateway, "", "subscribe"))
		release()
		Eventually(cable.Frames).Should(Receive(BeFarewell("unavailable", true)))
	})

	It("hears of a failed unsubscribe before the next subscribe", func() {
		site := StartRailsSite(1, "")
		cable := SubscribeCable(site.Relays[0].URL, AsUser("1"), lobby)
		site.App.SetHook(railsapp.Answer(http.StatusBadGateway, "", "unsubscribe"))
		Expect(cable.Unsubscribe(lobby)).To(Succeed())
		Expect(cable.Subscribe(lobby)).To(Succeed())
		settle(cable)
		site.App.SetHook(nil)
		Expect(cable.Subscribe(lobby)).To(Succeed())
		Expect(Next(cable.Frames).Type).To(Equal("confirm_subscription"))
		Expect(site.App.Events("1")()).To(Equal([]string{"connect", "subscribed lobby", "unsubscribed lobby", "subscribed lobby"}))
	})
})
