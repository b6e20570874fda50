package stores_test

import (
	"crypto/rand"
	random "math/rand/v2"
	"slices"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/test/support/backend"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
)

// newStorm has writers that hold transactions open, roll back, use savepoints, prepare, and stall in mid-statement.
func (db *database) newStorm() *Storm {
	s := &Storm{Database: db, Addr: db.Addr, Options: func(addr string) relay.Options { return relay.Options{DatabaseURL: db.URLAt(addr)} }}
	s.Transact = func(dice *random.Rand) { db.transact(s, dice) }
	s.Outlast = func() {
		commits := s.Commits() + 60
		Eventually(s.Commits).Should(BeNumerically(">", commits))
		// Where the database is a file, a frozen relay may hold the log's lock until it thaws.
		if db.Addr != "" {
			Eventually(s.Delivered).Should(BeNumerically(">", commits-30), "delivery has stalled")
		}
	}
	return s
}

func (db *database) transact(s *Storm, dice *random.Rand) {
	conn := Must(db.Pool.Conn(Soon()))
	defer conn.Close()
	exec := func(statements ...string) {
		for _, statement := range statements {
			Must(conn.ExecContext(Soon(), statement))
		}
	}
	unit := time.Millisecond
	if db.OneWriter {
		// All the writers wait for each hold.
		unit /= 10
	}
	pause := func() time.Duration {
		if dice.IntN(100) == 0 {
			// This outlasts the time after which MySQL's store parks a gap.
			return 2500 * unit
		}
		return time.Duration(dice.IntN(3)*dice.IntN(150)) * unit
	}
	insert := func(payloads ...string) []string {
		if len(payloads) > 1 && db.InsertSlowly != nil {
			Expect(db.InsertSlowly(Soon(), conn, "storm", payloads, pause())).To(Succeed())
		} else {
			Expect(db.Insert(Soon(), conn, "storm", payloads...)).To(Succeed())
		}
		return payloads
	}

	steps := backend.TwoPhase{Begin: "begin", Commit: "commit", Rollback: "rollback"}
	if dice.IntN(5) == 0 && db.TwoPhase != nil {
		steps = db.TwoPhase(rand.Text())
	}
	var kept []string
	exec(steps.Begin)
	for range 1 + dice.IntN(3) {
		switch dice.IntN(5) {
		case 0:
			exec("savepoint s")
			insert(s.Number())
			exec("rollback to savepoint s")
		case 1:
			exec("savepoint s")
			kept = append(kept, insert(s.Number())...)
			exec("release savepoint s")
		case 2:
			kept = append(kept, insert(s.Number(), s.Number(), s.Number())...)
		default:
			kept = append(kept, insert(s.Number())...)
		}
	}
	time.Sleep(pause())
	if exec(steps.Prepare...); steps.Prepare != nil {
		time.Sleep(pause())
	}
	if dice.IntN(4) == 0 {
		exec(steps.Rollback)
		return
	}
	exec(steps.Commit)
	s.Record(kept...)
}

var _ = onEachBackend("A seeded storm", func(db *database) {
	It("loses nothing, repeats nothing and keeps one order, while relays are killed and frozen and connections cut", func() {
		Expect(db.newStorm().Run(slices.Repeat(StormFaults, 2)...)).To(BeZero())
	})
})
