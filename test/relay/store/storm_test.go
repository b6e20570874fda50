package store_test

import (
	"context"
	"crypto/rand"
	random "math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/test/support/postgres"
	"github.com/tidewire/tidewire/test/support/proxy"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

// storm is 16 writers and 3 relays, each with a client of either protocol that resumes.
type storm struct {
	db                  *Database
	toDatabase          *proxy.Proxy
	relays              []*relay.Relay
	toRelays            []*proxy.Proxy
	readers             []*reader
	numbers             atomic.Int64
	mu                  sync.Mutex
	committed           []string
	insertedAfterCommit map[string]int
	committedAs         map[string]int
}

type stormVerdict struct{ Lost, Duplicated, Unexpected, Misordered, Disagreeing int }

func (s *storm) options() relay.Options {
	// Most holds outlast this window, so only the proof keeps them.
	return relay.Options{
		DatabaseURL: s.db.At(s.toDatabase.Addr).URL(), Config: AllPublic + "tuning: {lateCommitWindow: 10ms}",
	}
}

func (s *storm) number() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	payload := strconv.FormatInt(s.numbers.Add(1), 10)
	s.insertedAfterCommit[payload] = len(s.committed)
	return payload
}

func (s *storm) record(payloads ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, payload := range payloads {
		s.committed = append(s.committed, payload)
		s.committedAs[payload] = len(s.committed)
	}
}

// transact runs one transaction of a random kind.
func (s *storm) transact(conn *pgxpool.Conn, dice *random.Rand) {
	exec := func(sql string) { Must(conn.Exec(Soon(), sql)) }
	hold := func() { time.Sleep(time.Duration(dice.IntN(3)*dice.IntN(150)) * time.Millisecond) }
	var kept []string
	exec("begin")
	for range 1 + dice.IntN(3) {
		switch payload := s.number(); dice.IntN(5) {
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
			for _, payload := range []string{payload, s.number(), s.number()} {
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
		s.record(kept...)
	}
}

// proveSoFar waits until no gap is left among the ids drawn until now.
func (s *storm) proveSoFar() {
	GinkgoHelper()
	drawn := Scalar[int64](s.db.Pool, `select last_value from solid_cable_messages_id_seq`)
	Eventually(func() bool {
		return Scalar[bool](s.db.Pool, `select high > $1 and coalesce(least(lower(gaps), (select min(lower(ids)) from tidewire.parked)) > $1, true)
			from tidewire.last_checkpoint()`, drawn)
	}).WithPolling(100*time.Millisecond).Should(BeTrue(), "gap proofs have stalled")
}

func (s *storm) strike(fault string, i int) {
	switch fault {
	case "kill":
		s.toRelays[i].SetTargets(s.relays[(i+1)%3].Addr)
		s.relays[i].Stop(syscall.SIGKILL)
		s.proveSoFar()
		s.relays[i] = StartRelay(s.db, s.options())
		s.toRelays[i].SetTargets(s.relays[i].Addr)
		s.toRelays[i].Cut()
	case "freeze":
		Expect(s.relays[i].Signal(syscall.SIGSTOP)).To(Succeed())
		s.proveSoFar()
		Expect(s.relays[i].Signal(syscall.SIGCONT)).To(Succeed())
	case "cut the database":
		s.toDatabase.Cut()
		s.proveSoFar()
	case "cut the clients":
		s.toRelays[i].Cut()
		s.proveSoFar()
	}
}

// flush waits until every reader has a new message, and so all that it will get from before.
func (s *storm) flush() {
	GinkgoHelper()
	marker := s.number()
	Insert(s.db.Pool, "storm", marker)
	s.record(marker)
	for _, reader := range s.readers {
		Eventually(func() bool {
			Expect(reader.Err()).NotTo(HaveOccurred())
			return slices.Contains(reader.Payloads(), marker)
		}).Should(BeTrue())
	}
}

func runStorm(db *Database, faults ...string) stormVerdict {
	s := &storm{db: db, toDatabase: StartProxy(db.Addr), insertedAfterCommit: map[string]int{}, committedAs: map[string]int{}}
	for range 3 {
		r := StartRelay(db, s.options())
		front := StartProxy(r.Addr)
		s.relays, s.toRelays = append(s.relays, r), append(s.toRelays, front)
		s.readers = append(s.readers, subscribe(wire.Extended, front.URL, "storm"), subscribe(wire.Transmit, front.URL, "storm"))
	}
	s.flush()

	seed := uint64(GinkgoRandomSeed())
	ctx, stop := context.WithCancel(context.Background())
	var writers sync.WaitGroup
	defer writers.Wait()
	defer stop()
	for i := range uint64(16) {
		writers.Go(func() {
			defer GinkgoRecover()
			conn := Must(db.Pool.Acquire(Soon()))
			defer conn.Release()
			for dice := random.New(random.NewPCG(seed, i)); ctx.Err() == nil; {
				s.transact(conn, dice)
			}
		})
	}
	dice := random.New(random.NewPCG(seed, 16))
	for _, i := range dice.Perm(len(faults)) {
		s.strike(faults[i], dice.IntN(3))
		for _, reader := range s.readers {
			Eventually(reader.Connected).Should(BeTrue())
		}
	}
	Eventually(s.numbers.Load).Should(BeNumerically(">", 500))
	stop()
	writers.Wait()
	s.flush()
	Eventually(openGaps).WithArguments(db.Pool).Should(BeZero())
	AddReportEntry("commits", len(s.committed), ReportEntryVisibilityFailureOrVerbose)
	return s.judge()
}

func (s *storm) judge() (verdict stormVerdict) {
	for _, reader := range s.readers {
		Expect(reader.Notices()).NotTo(ContainElement(Or(Equal("reject_history"), ContainSubstring("gap"))))
		seen, latest := map[string]bool{}, 0
		for _, payload := range reader.Payloads() {
			switch commit := s.committedAs[payload]; {
			case commit == 0:
				verdict.Unexpected++
				continue
			case seen[payload]:
				verdict.Duplicated++
			case commit <= latest:
				verdict.Misordered++
			}
			seen[payload], latest = true, max(latest, s.insertedAfterCommit[payload])
		}
		verdict.Lost += len(s.committed) - len(seen)
		if !slices.Equal(reader.Payloads(), s.readers[0].Payloads()) {
			verdict.Disagreeing++
		}
	}
	return verdict
}

var _ = onEachSetup("A seeded storm", func(setup *setup) {
	It("loses nothing, repeats nothing and keeps one order, while relays are killed and frozen and connections cut", func() {
		faults := slices.Repeat([]string{"kill", "freeze", "cut the database", "cut the clients"}, 2)
		Expect(runStorm(setup.migrated(), faults...)).To(BeZero())
	})
})

var _ = It("A seeded storm loses messages once the proof is blind to publishers", func() {
	db := install(EmptyDatabase())
	db.MustExec(`create or replace function tidewire.publishers(sequence regclass) returns table (virtual_xid text, pid integer, xid xid8)
		language sql as $$ select '', 0, null::xid8 where false $$`)
	Expect(runStorm(db, "freeze", "cut the database", "cut the clients").Lost).To(BeNumerically(">", 0))
})
