package stores_test

import (
	"syscall"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/status"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	"github.com/tidewire/tidewire/test/support/wire"
)

func expectProblem(r *relay.Relay, reason status.Reason) {
	GinkgoHelper()
	Eventually(r.Status).Should(HaveField("Problem", HaveValue(HaveField("Reason", reason))))
}

var _ = onEachBackend("New messages flow, stale cursors are refused and no channel gets another's", func(db *database) {
	var (
		r         *relay.Relay
		witnesses *Witnesses
	)
	BeforeEach(func() {
		r = db.startRelay(relay.Options{Config: AllPublic})
		witnesses = Witness(r)
		witnesses.Read(db)
	})

	It("after the table is dropped and recreated", func() {
		db.mustExec(`drop table solid_cable_messages`)
		expectProblem(r, status.MessagesTableMissing)
		witnesses.Survive(func() Broadcaster {
			db.mustExec(db.SolidCable)
			return db
		})
	})

	It("after the table is truncated and its ids start again", func() {
		witnesses.Survive(func() Broadcaster {
			db.mustExec(db.Truncate)
			return db
		})
	})
})

var _ = onEachBackend("A restart", func(db *database) {
	It("of the database and of every relay loses nothing, and keeps cursors valid", func() {
		first := db.startRelay(relay.Options{Config: AllPublic})
		position := ResumePoint(db, first)
		reader := StartReader(wire.Plain, first.URL, "chat")
		Expect(db.server.Restart(Soon())).To(Succeed())
		db.Pool.SetMaxIdleConns(0)
		db.Broadcast("chat", "1")
		reader.Expect("1")

		first.Stop(syscall.SIGKILL)
		db.Broadcast("chat", "2")
		cable := ResumeWith(db.startRelay(relay.Options{Config: AllPublic}), ResumeAfter(position))
		Expect(ReadFrames(cable, 3)).To(Equal([]string{"1", "2", "confirm_history"}))
	})
})
