package rails_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/test/support/ledger"
	"github.com/tidewire/tidewire/test/support/npm"
	"github.com/tidewire/tidewire/test/support/railsapp"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

var _ = Describe("Deploying a Rails app behind rails.cableURL", func() {
	var (
		site *CableSite
		r    *relay.Relay
	)
	lobby, study := Room("lobby"), Room("study")
	BeforeEach(func() {
		site = StartCableSite(1, railsapp.PumaOptions{}, "")
		r = site.Relays[0]
	})
	kill := func(sockets int) {
		GinkgoHelper()
		site.Puma.Kill()
		Eventually(r.Status).Should(HaveField("Rails.Redialing", sockets))
	}

	It("closes none of 1,000 sockets, loses none of 100 messages a second, and sends the app no herd", Label("slow"), func() {
		const sockets, rooms = 1000, 100
		var confirmations, closed atomic.Int64
		books := make([]*ledger.Ledger, sockets)
		for n := range books {
			Eventually(confirmations.Load).Should(BeNumerically(">", n-50))
			books[n] = &ledger.Ledger{}
			cable := DialCable(r.URL, InBrowser(r.URL, fmt.Sprint(n)))
			Expect(cable.Subscribe(Room(fmt.Sprint(n % rooms)))).To(Succeed())
			go func() {
				defer closed.Add(1)
				for frame := range cable.Frames {
					switch frame.Type {
					case "confirm_subscription":
						confirmations.Add(1)
					case "":
						books[n].RecordPayload(frame.Message)
					}
				}
			}()
		}
		Eventually(confirmations.Load).Should(BeEquivalentTo(sockets))
		var rounds atomic.Int64
		var publisher sync.WaitGroup
		publishing, stop := context.WithCancel(context.Background())
		defer publisher.Wait()
		defer stop()
		publisher.Go(func() {
			defer GinkgoRecover()
			for ticks := time.Tick(time.Second / rooms); publishing.Err() == nil; rounds.Add(1) {
				for room := range rooms {
					<-ticks
					Insert(site.Db.Pool, fmt.Sprint("room:", room), ledger.Payload(int(rounds.Load())+1, 0))
				}
			}
		})

		Eventually(rounds.Load).Should(BeNumerically(">=", 1))
		kill(sockets)
		By("delivering while the app is away")
		Eventually(books[0].Received).Should(BeNumerically(">=", rounds.Load()+2))
		site.StartApp(railsapp.PumaOptions{})
		Eventually(confirmations.Load).Should(BeEquivalentTo(2 * sockets))
		stop()
		publisher.Wait()

		Eventually(ledger.Sum).WithArguments(books, int(rounds.Load())).Should(BeZero())
		Expect(closed.Load()).To(BeZero())
		connects := site.Puma.Times("connect")
		Expect(connects).To(HaveLen(sockets))
		// At 100 a second, less those that may have waited together for a slow start.
		Expect(connects[sockets-1].Sub(connects[0])).To(BeNumerically(">", 7*time.Second))
	})

	It("runs what was performed meanwhile, and goes on with a stream that the page opens again", func() {
		cable := SubscribeCable(r.URL, InBrowser(r.URL, "1"), lobby, wire.Identifier("FilterChannel"))
		Expect(cable.Perform(lobby, `{"action":"follow","stream":"news","text":"first"}`)).To(Succeed())
		Next(cable.Frames)
		kill(1)
		Expect(cable.Perform(lobby, `{"action":"echo","n":1}`)).To(Succeed())
		Insert(site.Db.Pool, "news", `"while away"`)
		Expect(Next(cable.Frames).Message).To(MatchJSON(`"while away"`))

		site.StartApp(railsapp.PumaOptions{})
		for range 2 {
			Expect(Next(cable.Frames).Type).To(Equal("confirm_subscription"))
		}
		Expect(Next(cable.Frames).Message).To(MatchJSON(`{"n":1}`))
		Insert(site.Db.Pool, "news", `"before following again"`)
		Expect(site.Puma.Broadcast("room:filtered", `{"text":"1: from Rails"}`)).To(Succeed())
		Expect(Next(cable.Frames).Message).To(MatchJSON(`{"text":"1: from Rails"}`))
		Consistently(cable.Frames).ShouldNot(Receive())
		Expect(cable.Perform(lobby, `{"action":"follow","stream":"news"}`)).To(Succeed())
		Expect(Next(cable.Frames).Message).To(MatchJSON(`"before following again"`))
	})

	It("ends what the app now refuses or cannot grant, and nothing else", func() {
		banned := SubscribeCable(r.URL, InBrowser(r.URL, "banned"), lobby)
		member := SubscribeCable(r.URL, InBrowser(r.URL, "1"), study)
		unlucky := SubscribeCable(r.URL, InBrowser(r.URL, "2"), Room("attic"))
		kill(3)
		site.StartApp(railsapp.PumaOptions{Revoked: []string{"banned", "study", "raise:attic"}})

		// The browser may have newer cookies than its socket had, so it gets to try those.
		Expect(Next(banned.Frames)).To(BeFarewell("unauthorized", true))
		Expect(Next(member.Frames)).To(And(HaveField("Type", "reject_subscription"), HaveField("Identifier", study)))
		Expect(Verdict(member, lobby)).To(Equal("confirm_subscription"))
		Insert(site.Db.Pool, "room:study", `"secret"`)
		Insert(site.Db.Pool, "room:lobby", `"open"`)
		Expect(Next(member.Frames).Message).To(MatchJSON(`"open"`))
		Expect(Next(unlucky.Frames)).To(BeFarewell("unavailable", true))
	})

	It("keeps the real clients connected, through server_restart too, and takes their subscribes meanwhile", func() {
		node := StartNode()
		var clients []*npm.Client
		var early, late []*npm.Subscription
		for i, kind := range kinds {
			headers := map[string]string{"Cookie": "user=1", "Origin": r.URL}
			clients = append(clients, Must(node.Open(Soon(), npm.Options{Kind: kind, URL: r.URL, Headers: headers})))
			early = append(early, Must(clients[i].Subscribe(Soon(), lobby)))
		}
		site.ToApp.Refuse()
		Expect(site.Puma.CloseAll()).To(Succeed())
		Eventually(r.Status).Should(HaveField("Rails.Redialing", len(kinds)))
		for _, client := range clients {
			late = append(late, Must(client.StartSubscribe(Soon(), study)))
		}
		By("confirming early, before AnyCable's client would give up")
		Eventually(late[1].Connected).Should(BeTrue())
		Eventually(late[2].Connected).Should(BeTrue())
		Expect(site.ToApp.Restore()).To(Succeed())
		Eventually(late[0].Connected).Should(BeTrue())

		Insert(site.Db.Pool, "room:lobby", `"a"`)
		Insert(site.Db.Pool, "room:study", `"a"`)
		for _, subscription := range append(early, late...) {
			Eventually(subscription.Messages).Should(Equal([]string{`"a"`}))
		}
		for _, client := range clients {
			Expect(client.EventNames()).To(Equal([]string{"connected"}))
		}
	})

	It("closes the socket once the app has been silent or away for too long to log anyone out", func() {
		cable := SubscribeCable(r.URL, InBrowser(r.URL, "1"), lobby)
		site.ToApp.BlackHole()
		Eventually(r.Status).Should(HaveField("Rails.Redialing", 1))
		lost := time.Now()
		Eventually(cable.Frames).WithTimeout(2 * Patience).Should(Receive(BeFarewell("unavailable", true)))
		Expect(time.Since(lost)).To(BeNumerically(">", 45*time.Second))
		Eventually(r.Status).Should(HaveField("Rails.Redialing", 0))
	})
})
