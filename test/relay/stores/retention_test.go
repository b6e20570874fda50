package stores_test

import (
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/status"
	"github.com/tidewire/tidewire/internal/store"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
)

// advance does what a relay does, until all that has committed is in the log, and returns the head.
func advance(on store.Store) eventlog.Cursor {
	GinkgoHelper()
	for {
		head, _, err := on.Head(Soon())
		Expect(err).NotTo(HaveOccurred())
		page, err := on.Poll(Soon(), eventlog.Poll{Own: head, Thorough: true, LateCommitWindow: time.Second})
		Expect(err).To(Or(Succeed(), MatchError(eventlog.ErrNotInLog)))
		if err == nil && len(page.Entries) == 0 && !page.More {
			return head
		}
	}
}

// trim deletes all that has expired.
func trim(on store.Store, retention time.Duration) {
	GinkgoHelper()
	for more := true; more; {
		var err error
		_, more, err = on.Trim(Soon(), retention)
		Expect(err).NotTo(HaveOccurred())
	}
}

var _ = onEachBackend("Retention", func(db *database) {
	It("has relays trim with no traffic: messages, rows older than the installation, control entries, keys and exclusions", func() {
		db := emptyDatabase(db.Backend)
		db.mustExec(db.SolidCable)
		db.Broadcast("chat", numbered(1, 1200, 0)...)
		store := db.openStore()
		Must(store.Migrate(Soon(), config.Default()))
		db.Broadcast("chat", numbered(1, 1200, 0)...)
		keyed := []eventlog.Publication{{Channel: "chat", Payload: []byte("0"), IdempotencyKey: "key", Exclude: "someone"}}
		Expect(store.Publish(Soon(), keyed)).To(Equal(1))
		advance(store)
		for range 3 {
			Expect(store.Append(Soon(), []eventlog.Control{{Kind: "whisper", Body: []byte("0")}})).To(Succeed())
		}

		db.startRelays(2, relay.Options{Config: "tuning: {retention: 1s}"})
		Eventually(db.messages).Should(BeZero())
		// The last cursor of a client stays, and that of a relay.
		Eventually(db.entries).Should(Equal(2))
		for _, table := range []string{"exclusions", "idempotency_keys"} {
			Eventually(func() (count int, err error) {
				err = db.Pool.QueryRowContext(Soon(), `select count(*) from `+db.Prefix+table).Scan(&count)
				return count, err
			}).Should(BeZero(), table)
		}
		Expect(store.Publish(Soon(), keyed)).To(Equal(1))
	})

	It("goes by the time in the log, and takes no row that is not in it", func() {
		store := db.openStore()
		db.Broadcast("chat", "1")
		db.mustExec(`update solid_cable_messages set created_at = '2001-01-01 00:00:00'`)
		head := advance(store)
		trim(store, time.Hour)
		Expect(db.messages()).To(Equal(1))

		db.Broadcast("chat", "2")
		trim(store, 0)
		Expect(db.messages()).To(Equal(1))
		Expect(Must(store.Poll(Soon(), eventlog.Poll{Own: head, Thorough: true})).Entries).To(HaveLen(1))
	})

	It("is the longest that a cluster has asked for, also while its relays are gone, until that cluster asks for less", func() {
		store := db.openStore()
		db.Broadcast("chat", "1")
		advance(store)
		ask := func(relay int64, cluster string, retention time.Duration) {
			GinkgoHelper()
			Must(store.Heartbeat(Soon(), relay, status.Relay{Cluster: cluster, RetentionSeconds: retention.Seconds(), At: time.Now()}))
		}
		ask(1, "keeper", time.Hour)
		Must(db.LogPool.ExecContext(Soon(), `delete from `+db.Prefix+`relays`))
		ask(2, "brief", 0)
		trim(store, 0)
		Expect(db.messages()).To(Equal(1))
		ask(3, "keeper", 0)
		trim(store, 0)
		Expect(db.messages()).To(BeZero())
	})

	It("spares the rows of a new table that have the ids of expired entries", func() {
		store := db.openStore()
		db.Broadcast("chat", "1", "2")
		advance(store)
		db.mustExec(db.Truncate)
		db.Broadcast("chat", "3", "4", "5")
		trim(store, 0)
		Expect(db.messages()).To(Equal(3))
	})
})
