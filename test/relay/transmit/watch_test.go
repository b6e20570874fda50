package transmit_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	"github.com/tidewire/tidewire/test/support/wire"
)

const watchRooms = AllPublic + "drain: {window: 0s}\nwatch: {channels: ['rooms/*'], connections: true}\n"

// toldSoFar reads the events with the query in docs/who.md, each as "event channel uid".
func toldSoFar(db *Database) func() []string {
	query := strings.TrimSuffix(strings.TrimSpace(Documented("who.md", "sql events")[0]), ";")
	query = strings.Replace(query, ":last_id", "0", 1)
	return func() (told []string) {
		for _, payload := range Scalar[[][]byte](db.Pool, `select array(select payload from (`+query+`) events)`) {
			event := DecodeObject(string(payload))
			words := slices.DeleteFunc([]any{event["event"], event["channel"], event["uid"]}, func(word any) bool { return word == nil })
			told = append(told, strings.TrimSpace(fmt.Sprintln(words...)))
		}
		return told
	}
}

// startWatching returns relays of which the first has announced its gap, and the events after that.
func startWatching(count int, db *Database, options relay.Options) ([]*relay.Relay, func() []string) {
	GinkgoHelper()
	relays, told := StartRelays(1, db, options), toldSoFar(db)
	Eventually(told).Should(Equal([]string{"gap"}))
	return append(relays, StartRelays(count-1, db, options)...), func() []string { return told()[1:] }
}

var _ = Describe("Watching who is there", func() {
	var db *Database
	BeforeEach(func() { db = NewDatabase() })

	It("tells of each Transmit event once and in order, whatever the names hold", func() {
		relays, told := startWatching(3, db, RailsOptions(watchRooms))
		uid, room := "a \"b\"\x00%é", "rooms/"+strings.Repeat("é \"", 250)+"."
		stream := OpenStream(relays[0].URL, wire.Options{UID: uid})
		wanted := []string{"connect " + uid, "occupied " + room}
		for range 5 {
			Expect(stream.Subscribe(Soon(), relays[1].URL, room)).To(Equal(http.StatusNoContent))
			Expect(stream.Subscribe(Soon(), relays[1].URL, "unwatched")).To(Equal(http.StatusNoContent))
			Expect(stream.Unsubscribe(Soon(), relays[2].URL, room)).To(Equal(http.StatusNoContent))
			wanted = append(wanted, "subscribe "+room+" "+uid, "unsubscribe "+room+" "+uid)
		}
		Eventually(told).Should(Equal(wanted))

		By("counting the other protocols towards occupied")
		SubscribeCable(relays[1].URL, wire.Options{}, wire.Public("rooms/cable"))
		Eventually(told).Should(Equal(append(wanted, "occupied rooms/cable")))
		openPlainEvents(relays[2], "stream=rooms/cable&stream=rooms/events", "")
		Eventually(told).Should(Equal(append(wanted, "occupied rooms/cable", "occupied rooms/events")))
		Expect(stream.Subscribe(Soon(), relays[0].URL, "$$tidewire/who")).To(Equal(http.StatusBadRequest))
	})

	It("does not flap in a rollout or a crash, and tells once of those who do not return", func() {
		relays, told := startWatching(3, db, RailsOptions(watchRooms))
		drained, killed, kept := relays[0], relays[1], relays[2]
		var wanted []string
		for n, r := range []*relay.Relay{drained, killed} {
			uid, lost, room := fmt.Sprint("back", n), fmt.Sprint("lost", n), fmt.Sprint("rooms/", n)
			service := StartProxy(r.Addr)
			StartSubscriber(wire.Subscription{Protocol: wire.Transmit, URL: service.URL, Channels: []string{room}, Options: wire.Options{UID: uid}})
			StartSubscriber(wire.Subscription{Protocol: wire.Extended, URL: service.URL, Channels: []string{wire.Public(room + "/cable")}})
			service.SetTargets(kept.Addr)
			OpenStream(r.URL, wire.Options{UID: lost}, room+"/lost")
			wanted = append(wanted, "connect "+uid, "occupied "+room, "subscribe "+room+" "+uid, "occupied "+room+"/cable",
				"connect "+lost, "occupied "+room+"/lost", "subscribe "+room+"/lost "+lost)
		}
		Eventually(told).Should(ConsistOf(wanted))

		Expect(drained.Signal(syscall.SIGTERM)).To(Succeed())
		killed.Stop(syscall.SIGKILL)
		StartRelay(db, RailsOptions(watchRooms))
		for n := range 2 {
			lost, room := fmt.Sprint("lost", n), fmt.Sprint("rooms/", n, "/lost")
			wanted = append(wanted, "disconnect "+lost, "empty "+room, "unsubscribe "+room+" "+lost)
		}
		Eventually(told, Patience+eventlog.PresenceGrace, 200*time.Millisecond).Should(ConsistOf(wanted))
		Consistently(told).Should(ConsistOf(wanted))
		Expect(AskWho(kept, "GET", "/_connections")).To(And(HaveField("Count", 4), HaveField("Complete", true)))
	})

	It("writes nothing for channels that are not listed, and follows a change of the list", func() {
		r := StartRelay(db, RailsOptions(AllPublic+"rails: {channelPrefix: shop, trustSignatures: true}"))
		SubscribeCable(r.URL, wire.Options{}, wire.Public("rooms/1"), wire.Public("news"))
		OpenStream(r.URL, wire.Options{})
		Consistently(func() int {
			return CountControls(db) + Scalar[int](db.Pool, `select (select count(*) from tidewire.presence) + count(*) from solid_cable_messages`)
		}).Should(BeZero())

		for _, step := range []struct {
			list string
			told []string
		}{{"rooms/*", []string{"occupied rooms/1"}}, {"news", []string{"occupied rooms/1", "occupied news", "empty rooms/1"}}} {
			Expect(r.WriteConfig(AllPublic + "rails: {channelPrefix: shop, trustSignatures: true}\nwatch: {channels: ['" + step.list + "']}")).To(Succeed())
			Eventually(func() []string {
				return slices.DeleteFunc(toldSoFar(db)(), func(event string) bool { return event == "gap" })
			}).Should(Equal(step.told))
			Expect(Scalar[int](db.Pool, `select count(*) from tidewire.presence`)).To(Equal(1))
		}
	})

	It("takes its seats again after being given up, and tells of a gap when no relay was left", func() {
		relays, told := startWatching(1, db, RailsOptions(watchRooms))
		SubscribeCable(relays[0].URL, wire.Options{}, wire.Public("rooms/1"))
		Eventually(told).Should(Equal([]string{"occupied rooms/1"}))
		db.MustExec(`with forgotten as (delete from tidewire.relays) delete from tidewire.presence`)
		Eventually(told).Should(Equal([]string{"occupied rooms/1", "occupied rooms/1"}))

		relays[0].Stop(syscall.SIGKILL)
		StartRelay(db, RailsOptions(watchRooms))
		Eventually(told).Should(ContainElement("gap"))
	})
})
