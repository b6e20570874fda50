package stores_test

import (
	"fmt"
	"strings"
	"syscall"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

var _ = onEachBackend("Who is there", func(db *database) {
	// told reads the events with the query in docs/who.md.
	told := func() (events []string) {
		rows := Must(db.Pool.QueryContext(Soon(), strings.Replace(Documented("who.md", "sql events")[0], ":last_id", "0", 1)))
		defer func() { Expect(rows.Close()).To(Succeed()) }()
		for rows.Next() {
			var id int64
			var payload string
			Expect(rows.Scan(&id, &payload)).To(Succeed())
			if event := DecodeObject(payload); event["event"] != "gap" {
				events = append(events, fmt.Sprint(event["event"], " ", event["channel"]))
			}
		}
		Expect(rows.Err()).To(Succeed())
		return events
	}
	number := func(query string) (n int64) {
		Expect(db.LogPool.QueryRowContext(Soon(), fmt.Sprintf(query, db.Prefix)).Scan(&n)).To(Succeed())
		return n
	}

	It("is asked and told across relays, once each, while /events resumes from one that is killed", func() {
		options := RailsOptions(AllPublic + "watch: {channels: ['rooms/*']}")
		killed := db.startRelay(options)
		events := Must(wire.OpenEvents(Soon(), killed.URL, wire.Options{}, "rooms/kept", "unwatched"))
		DeferCleanup(events.Close)
		SubscribeCable(killed.URL, wire.Options{}, wire.Public("rooms/lost"))
		wanted := []string{"occupied rooms/kept", "occupied rooms/lost"}
		Eventually(told).Should(Equal(wanted))
		killedID := number(`select id from %srelays`)

		kept := db.startRelay(options)
		OpenStream(killed.URL, wire.Options{UID: "ann"}, "rooms/kept")
		Expect(AskWho(kept, "GET", "/_subscribers?channel=rooms/kept")).To(And(HaveField("Count", 2), HaveField("Complete", true)))
		Expect(AskWho(kept, "DELETE", "/_subscribers?channel=rooms/kept&id=ann").Count).To(Equal(1))
		wanted = append(wanted, "subscribe rooms/kept", "unsubscribe rooms/kept")
		Eventually(told).Should(Equal(wanted))

		killed.Stop(syscall.SIGKILL)
		db.Broadcast("rooms/kept", `"missed"`)
		events = Must(wire.OpenEvents(Soon(), kept.URL, wire.Options{LastEventID: events.First.ID}, "rooms/kept", "unwatched"))
		DeferCleanup(events.Close)
		Expect(Next(events.Events).Data).To(Equal(`"missed"`))

		// Another spec waits the grace out. This one cuts it short, once the client that came back has its new seat.
		Eventually(number).WithArguments(`select count(*) from %spresence`).Should(BeEquivalentTo(3))
		Must(db.LogPool.ExecContext(Soon(), fmt.Sprintf(`update %srelays set seen_at = %s where id = %d`, db.Prefix, db.LongAgo, killedID)))
		Must(db.openStore().ExpirePresence(Soon()))
		wanted = append(wanted, "empty rooms/lost")
		Eventually(told).Should(Equal(wanted))
		Consistently(told).Should(Equal(wanted))
	})
})
