package relay_test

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
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

var _ = Describe("A Rails app in trouble", func() {
	lobby, secret := railsRoom("lobby"), railsRoom("secret")

	// getsEachOnce shows that subscriptions are alive, and not doubled.
	getsEachOnce := func(site *railsSite, stream string, subscriptions ...*npm.Subscription) {
		GinkgoHelper()
		for _, subscription := range subscriptions {
			Eventually(subscription.Connected).Should(BeTrue(), func() string { return fmt.Sprint(subscription.EventNames()) })
		}
		site.broadcast(stream, `"a"`)
		site.broadcast(stream, `"b"`)
		for _, subscription := range subscriptions {
			Eventually(subscription.Messages).Should(Equal([]string{`"a"`, `"b"`}))
		}
	}

	It("neither allows nor rejects, however it fails", func() {
		site := startRailsSite(1, "")
		url := site.relays[0].URL
		cable := subscribeCable(url, railsUser("1"))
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
			site.app.SetHook(failure)
			Expect(next(dialCable(url, railsUser("2")).Frames)).To(railsFarewell("unavailable", true))
			Expect(cable.Subscribe(lobby)).To(Succeed())
			site.broadcast("room:lobby", `"not yet"`)
			railsSettle(cable)
		}

		site.app.SetHook(nil)
		Expect(cable.Subscribe(lobby)).To(Succeed())
		Expect(next(cable.Frames).Type).To(Equal("confirm_subscription"))
		site.broadcast("room:lobby", `"now"`)
		Expect(next(cable.Frames).Message).To(MatchJSON(`"now"`))
	})

	It("leaves no client doubled, dead or let in when each call takes 800 ms", func() {
		// So many that the last are answered after AnyCable's client would have given them up.
		const rooms = 14
		site := startRailsSite(2, "")
		site.app.SetHook(railsapp.Delay(800 * time.Millisecond))
		var clients, strangers []*npm.Client
		var forbidden, forbiddenLast []*npm.Subscription
		inRoom := make([][]*npm.Subscription, rooms)
		wanted := []string{"connect"}
		for room := range rooms {
			wanted = append(wanted, fmt.Sprint("subscribed ", room))
		}
		for i, kind := range slices.Repeat(railsKinds, 2) {
			clients = append(clients, site.open(kind, site.relays[i%2].URL, fmt.Sprint(i)))
			strangers = append(strangers, site.open(kind, site.relays[i%2].URL, ""))
		}
		for _, client := range clients {
			// Before its socket opens, the stock client may send subscribes in another order.
			Eventually(client.Connected).Should(BeTrue())
			forbidden = append(forbidden, Must(client.StartSubscribe(soon(), secret)))
			for room := range rooms {
				inRoom[room] = append(inRoom[room], Must(client.StartSubscribe(soon(), railsRoom(fmt.Sprint(room)))))
			}
			forbiddenLast = append(forbiddenLast, Must(client.StartSubscribe(soon(), wire.Identifier("RoomChannel", "last", true, "room", "secret"))))
		}

		By("leaving unanswered a repeat that crossed its confirmation, however long it waits")
		crossed := subscribeCable(site.relays[0].URL, railsExtendedUser("crossed"), lobby)
		for range rooms - 1 {
			Expect(crossed.Perform(lobby, `{"action":"save"}`)).To(Succeed())
		}
		Expect(crossed.Subscribe(lobby)).To(Succeed())
		Expect(crossed.Perform(lobby, `{"action":"echo","n":1}`)).To(Succeed())

		// The last room first, since some of its confirmations come before the app's answer.
		for room, subscriptions := range slices.Backward(inRoom) {
			site.broadcast("room:secret", `"secret"`)
			getsEachOnce(site, fmt.Sprint("room:", room), subscriptions...)
		}
		Expect(next(crossed.Frames).Message).To(MatchJSON(`{"n":1}`))
		for i, client := range clients {
			Expect(client.EventNames()).To(Equal([]string{"connected"}))
			Expect(site.app.Events(fmt.Sprint(i))()).To(Equal(wanted))
			Expect(forbidden[i].EventNames()).To(Equal([]string{"rejected"}))
			Expect(forbiddenLast[i].Messages()).To(BeEmpty())
			Expect(strangers[i].Events()).To(railsToldToStop("unauthorized"))
		}
	})

	It("sends no ping while a failed subscribe is unanswered, since the client would move its since past what it lacks", func() {
		site := startRailsSite(1, "")
		cable := subscribeCable(site.relays[0].URL, railsExtendedUser("1"))
		site.toApp.Refuse()
		site.toApp.Cut()
		Expect(cable.Send(wire.Command{Command: "subscribe", Identifier: lobby, History: &wire.History{Since: time.Now().Unix()}})).To(Succeed())
		for range 2 {
			Expect(next(cable.Frames).Type).To(Equal("pong"))
		}
	})

	It("leaves no client doubled, dead or let in when it is down for 30 s", func() {
		site := startRailsSite(2, "")
		var strangers []*npm.Client
		var settled, late, forbidden []*npm.Subscription
		var clients []*npm.Client
		for i, kind := range slices.Repeat(railsKinds, 2) {
			url := site.relays[i%2].URL
			settled = append(settled, Must(site.open(kind, url, "settled").Subscribe(soon(), railsRoom("calm"))))
			clients = append(clients, site.open(kind, url, fmt.Sprint(i)))
			Eventually(clients[i].Connected).Should(BeTrue())
		}
		leaver := subscribeCable(site.relays[0].URL, railsUser("leaver"), lobby, railsRoom("study"))

		site.toApp.Refuse()
		site.toApp.Cut()
		back := time.After(30 * time.Second)
		Expect(leaver.Unsubscribe(lobby)).To(Succeed())
		railsSettle(leaver)
		leaver.Close()
		for i, kind := range slices.Repeat(railsKinds, 2) {
			url := site.relays[i%2].URL
			strangers = append(strangers, site.open(kind, url, ""))
			for _, client := range []*npm.Client{clients[i], site.open(kind, url, fmt.Sprint("new", i))} {
				late = append(late, Must(client.StartSubscribe(soon(), lobby)))
				forbidden = append(forbidden, Must(client.StartSubscribe(soon(), secret)))
			}
		}
		By("delivering meanwhile to those who were subscribed, and to nobody else")
		getsEachOnce(site, "room:calm", settled...)
		for outage := true; outage; {
			site.broadcast("room:secret", `"secret"`)
			select {
			case <-back:
				outage = false
			case <-time.After(500 * time.Millisecond):
			}
		}
		for i, subscription := range late {
			// The one confirmation is that which keeps a subscription of the extended protocol alive as its socket closes.
			if wasOpen, kind := i%2 == 0, railsKinds[i/2%3]; wasOpen && kind == npm.AnyCableExtended {
				Expect(clients[i/2].Connected()).To(BeFalse())
			} else {
				Expect(subscription.EventNames()).NotTo(ContainElement("connected"))
			}
		}

		Expect(site.toApp.Restore()).To(Succeed())
		getsEachOnce(site, "room:lobby", late...)
		for _, subscription := range forbidden {
			Eventually(subscription.EventNames).Should(ContainElement("rejected"))
			Expect(subscription.Messages()).To(BeEmpty())
		}
		for i, stranger := range strangers {
			Eventually(stranger.Events).Should(railsToldToStop("unauthorized"))
			Expect(stranger.EventNames()).NotTo(ContainElement("connected"))
			Expect(settled[i].EventNames()).NotTo(ContainElement("disconnected"))
		}
		Expect(site.calls("subscribe")()).To(Equal(len(settled) + 2 + len(late) + len(forbidden)))
		Eventually(site.app.Events("leaver")).Should(Equal([]string{
			"connect", "subscribed lobby", "subscribed study", "unsubscribed lobby", "unsubscribed study", "disconnect",
		}))
	})

	It("has AnyCable's client try again after an exception, but not for a channel that does not exist", func() {
		site := startRailsSite(2, "")
		var raised, unknown []*npm.Client
		var rooms []*npm.Subscription
		site.app.SetHook(func(request railsapp.Request, response http.ResponseWriter) bool {
			return request.Identifier == lobby && railsapp.Answer(http.StatusOK, `{"error_msg":"deadlock"}`)(request, response)
		})
		for i, kind := range []npm.Kind{npm.AnyCable, npm.AnyCableExtended} {
			unknown = append(unknown, site.open(kind, site.relays[i].URL, "1"))
			Must(unknown[i].StartSubscribe(soon(), wire.Identifier("NoSuchChannel")))
			raised = append(raised, site.open(kind, site.relays[i].URL, "2"))
			rooms = append(rooms, Must(raised[i].StartSubscribe(soon(), lobby)))
		}
		for _, client := range raised {
			Eventually(client.EventNames).Should(HaveExactElements("connected", "disconnected", "connected"))
		}
		site.app.SetHook(nil)
		getsEachOnce(site, "room:lobby", rooms...)
		for _, client := range unknown {
			Expect(client.EventNames()).To(Equal([]string{"connected"}))
		}
	})

	It("ends a connection whose call is never answered, so that nothing overtakes it and nothing stays open", func() {
		site := startRailsSite(1, "")
		cable := subscribeCable(site.relays[0].URL, railsUser("1"), lobby)
		site.hold("subscribe")
		Expect(cable.Subscribe(railsRoom("stuck"))).To(Succeed())
		Expect(cable.Perform(lobby, `{"action":"echo","n":1}`)).To(Succeed())
		Expect(next(cable.Frames)).To(railsFarewell("unavailable", true))
		Eventually(site.app.Events("1")).Should(Equal([]string{
			"connect", "subscribed lobby", "unsubscribed stuck", "unsubscribed lobby", "disconnect",
		}))
	})

	It("has the client reconnect when a subscribe fails behind an action of the subscription before it", func() {
		site := startRailsSite(1, "")
		cable := subscribeCable(site.relays[0].URL, railsExtendedUser("1"), lobby)
		arrived, release := site.hold("message")
		Expect(cable.Perform(lobby, `{"action":"save"}`)).To(Succeed())
		next(arrived)
		Expect(cable.Unsubscribe(lobby)).To(Succeed())
		Expect(cable.Subscribe(lobby)).To(Succeed())
		Expect(cable.Send(wire.Command{Command: "ping"})).To(Succeed())
		Expect(next(cable.Frames).Type).To(Equal("pong"))

		site.app.SetHook(railsapp.Answer(http.StatusBadGateway, "", "subscribe"))
		release()
		Eventually(cable.Frames).Should(Receive(railsFarewell("unavailable", true)))
	})

	It("hears of a failed unsubscribe before the next subscribe", func() {
		site := startRailsSite(1, "")
		cable := subscribeCable(site.relays[0].URL, railsUser("1"), lobby)
		site.app.SetHook(railsapp.Answer(http.StatusBadGateway, "", "unsubscribe"))
		Expect(cable.Unsubscribe(lobby)).To(Succeed())
		Expect(cable.Subscribe(lobby)).To(Succeed())
		railsSettle(cable)
		site.app.SetHook(nil)
		Expect(cable.Subscribe(lobby)).To(Succeed())
		Expect(next(cable.Frames).Type).To(Equal("confirm_subscription"))
		Expect(site.app.Events("1")()).To(Equal([]string{"connect", "subscribed lobby", "unsubscribed lobby", "subscribed lobby"}))
	})
})
