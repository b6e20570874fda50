package store_test

import (
	"crypto/rand"
	random "math/rand/v2"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/test/support/postgres"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
)

// transact runs one transaction of a random kind, with PostgreSQL's own ways to publish among them.
func transact(s *Storm, db *Database, dice *random.Rand) {
	conn := Must(db.Pool.Acquire(Soon()))
	defer conn.Release()
	exec := func(sql string) { Must(conn.Exec(Soon(), sql)) }
	hold := func() { time.Sleep(time.Duration(dice.IntN(3)*dice.IntN(150)) * time.Millisecond) }
	var kept []string
	exec("begin")
	for range 1 + dice.IntN(3) {
		switch payload := s.Number(); dice.IntN(5) {
		case 0:
			exec("savepoint s")
			Insert(conn, "storm", payload)
			exec("rollback to s")
		case 1:
			exec("savepoint s")
			Scalar[int64](conn, `select tidewire.publish('storm', $1)`, payload)
			exec("release s")
			kept = append(kept, payload)
		case 2:
			var rows [][]any
			for _, payload := range []string{payload, s.Number(), s.Number()} {
				rows = append(rows, []any{[]byte("storm"), []byte(payload), postgres.ChannelHash("storm"), time.Now().UTC()})
				kept = append(kept, payload)
			}
			Must(conn.CopyFrom(Soon(), pgx.Identifier{"solid_cable_messages"},
				[]string{"channel", "payload", "channel_hash", "created_at"}, pgx.CopyFromRows(rows)))
		default:
			Insert(conn, "storm", payload)
			kept = append(kept, payload)
		}
	}
	hold()
	ending, name := []string{"commit", "commit", "commit", "rollback"}[dice.IntN(4)], ""
	if dice.IntN(5) == 0 {
		name = " prepared '" + rand.Text() + "'"
		exec("prepare transaction" + name[len(" prepared"):])
		hold()
	}
	if exec(ending + name); ending == "commit" {
		s.Record(kept...)
	}
}

// proveSoFar waits until no gap is left among the ids drawn until now.
func proveSoFar(db *Database) {
	GinkgoHelper()
	drawn := Scalar[int64](db.Pool, `select last_value from solid_cable_messages_id_seq`)
	Eventually(func() bool {
		return Scalar[bool](db.Pool, `select high > $1 and coalesce(least(lower(gaps), (select min(lower(ids)) from tidewire.parked)) > $1, true)
			from tidewire.last_checkpoint()`, drawn)
	}).WithPolling(100*time.Millisecond).Should(BeTrue(), "gap proofs have stalled")
}

func runStorm(db *Database, faults ...string) StormVerdict {
	s := &Storm{
		Database: db, Addr: db.Addr, Outlast: func() { proveSoFar(db) },
		Options: func(addr string) relay.Options { return relay.Options{DatabaseURL: db.At(addr).URL()} },
	}
	s.Transact = func(dice *random.Rand) { transact(s, db, dice) }
	verdict := s.Run(faults...)
	Eventually(openGaps).WithArguments(db.Pool).Should(BeZero())
	return verdict
}

var _ = onEachSetup("A seeded storm", func(setup *setup) {
	It("loses nothing, repeats nothing and keeps one order, while relays are killed and frozen and connections cut", func() {
		Expect(runStorm(setup.migrated(), slices.Repeat(StormFaults, 2)...)).To(BeZero())
	})
})

var _ = It("A seeded storm loses messages once the proof is blind to publishers", func() {
	db := install(EmptyDatabase())
	db.MustExec(`create or replace function tidewire.publishers(sequence regclass) returns table (virtual_xid text, pid integer, xid xid8)
		language sql as $$ select '', 0, null::xid8 where false $$`)
	Expect(runStorm(db, "freeze", "cut the database", "cut the clients").Lost).To(BeNumerically(">", 0))
})
