package store_test

import (
	"crypto/rand"
	"fmt"
	random "math/rand/v2"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
)

// pauseTrigger lets a spec stop an advance between its listing of publishers and its snapshot.
const pauseTrigger = `
	alter function tidewire.publishers rename to listed_publishers;
	create function tidewire.publishers(sequence regclass) returns table (virtual_xid text, pid integer, xid xid8)
	language plpgsql as $$
	begin
	  return query select * from tidewire.listed_publishers(sequence);
	  perform pg_advisory_xact_lock_shared(7);
	end $$`

// model plays a seeded schedule of transactions and advances, one step at a time, and knows what the log must hold.
type model struct {
	db      *Database
	dice    *random.Rand
	writers []*modelWriter
	// prepared holds rows by transaction name.
	prepared []modelPrepared
	// clock counts commits. A row that was drawn at or after another's commit must follow it.
	clock                int
	drawnAt, committedAt map[int64]int
	paused, parked, cut  int
}

type modelWriter struct {
	conn *pgxpool.Conn
	open bool
	// drawn ids have no row yet. A transaction that has only drawn usually has no xid.
	drawn, rows []int64
	savepoints  []int
}

type modelPrepared struct {
	name string
	rows []int64
}

func (w *modelWriter) exec(sql string, args ...any) {
	GinkgoHelper()
	Must(w.conn.Exec(Soon(), sql, args...))
}

func (m *model) commit(rows []int64) {
	m.clock++
	for _, id := range rows {
		m.committedAt[id] = m.clock
	}
}

func (m *model) write() {
	w := m.writers[m.dice.IntN(len(m.writers))]
	if !w.open {
		w.exec("begin")
		*w = modelWriter{conn: w.conn, open: true}
	}
	switch roll := m.dice.IntN(100); {
	case roll < 35:
		id := Insert(w.conn, "chat", "0")
		w.rows, m.drawnAt[id] = append(w.rows, id), m.clock
	case roll < 43:
		id := Scalar[int64](w.conn, `select nextval('solid_cable_messages_id_seq')`)
		w.drawn, m.drawnAt[id] = append(w.drawn, id), m.clock
	case roll < 55 && len(w.drawn) > 0:
		w.exec(`insert into solid_cable_messages values ($1, 'chat', '0', now(), 0)`, w.drawn[0])
		w.rows, w.drawn = append(w.rows, w.drawn[0]), w.drawn[1:]
	case roll < 60:
		w.exec("savepoint s")
		w.savepoints = append(w.savepoints, len(w.rows))
	case roll < 68 && len(w.savepoints) > 0:
		w.exec("rollback to s")
		w.rows = w.rows[:w.savepoints[len(w.savepoints)-1]]
	case roll < 74 && len(m.prepared) < 4:
		name := rand.Text()
		w.exec("prepare transaction '" + name + "'")
		w.open, m.prepared = false, append(m.prepared, modelPrepared{name, w.rows})
	case roll < 82:
		w.exec("rollback")
		w.open = false
	default:
		w.exec("commit")
		w.open = false
		m.commit(w.rows)
	}
	if len(m.prepared) > 0 && m.dice.IntN(15) == 0 {
		m.resolve(m.dice.IntN(len(m.prepared)))
	}
}

func (m *model) resolve(i int) {
	if m.dice.IntN(3) == 0 {
		m.db.MustExec("rollback prepared '" + m.prepared[i].name + "'")
	} else {
		m.db.MustExec("commit prepared '" + m.prepared[i].name + "'")
		m.commit(m.prepared[i].rows)
	}
	m.prepared = slices.Delete(m.prepared, i, i+1)
}

// advance takes a small page, and half the time lets transactions start and end in the middle of its proof.
func (m *model) advance() {
	gate := Must(m.db.Pool.Begin(Soon()))
	if m.dice.IntN(2) == 0 {
		Must(gate.Exec(Soon(), `select pg_advisory_xact_lock(7)`))
	}
	var more bool
	batch, writes, done := 1+m.dice.IntN(6), m.dice.IntN(8), make(chan error, 1)
	go func() {
		done <- m.db.Pool.QueryRow(Soon(), `select more from tidewire.advance('0', $1)`, batch).Scan(&more)
	}()
	Eventually(func() bool {
		return len(done) > 0 || Scalar[bool](gate, `select exists (select from pg_locks where locktype = 'advisory' and not granted
			and database = (select oid from pg_database where datname = current_database()))`)
	}).WithPolling(time.Millisecond).Should(BeTrue())
	if len(done) == 0 {
		m.paused++
		for range writes {
			m.write()
		}
	}
	Expect(gate.Rollback(Soon())).To(Succeed())
	Expect(Next(done)).To(Succeed())

	m.parked += countRows(m.db.Pool, "tidewire.parked")()
	if more {
		m.cut++
	}
	Expect(m.violation(!more)).To(BeEmpty())
}

// violation says how the log differs from what has committed.
func (m *model) violation(complete bool) string {
	ids, seen, lastDrawn := ids(m.db.Pool), map[int64]bool{}, 0
	lastOfCommit := map[int]int64{}
	for _, id := range ids {
		commit := m.committedAt[id]
		switch {
		case commit == 0 || seen[id]:
			return fmt.Sprint("uncommitted or repeated: ", id)
		case commit <= lastDrawn:
			return fmt.Sprint(id, " follows a row that was inserted after it committed")
		case lastOfCommit[commit] > id:
			return fmt.Sprint(id, " follows a later row of its transaction")
		}
		seen[id], lastDrawn, lastOfCommit[commit] = true, max(lastDrawn, m.drawnAt[id]), id
	}
	if complete && len(ids) != len(m.committedAt) {
		return fmt.Sprint(len(m.committedAt)-len(ids), " committed rows are missing")
	}
	return ""
}

var _ = onEachSetup("Advancing", func(setup *setup) {
	It("logs exactly what committed, in order, under a seeded schedule that also runs inside the proof", func() {
		db := setup.migrated()
		db.MustExec(pauseTrigger)
		m := &model{
			db: db, dice: random.New(random.NewPCG(uint64(GinkgoRandomSeed()), uint64(setup.server.Version))),
			drawnAt: map[int64]int{}, committedAt: map[int64]int{},
		}
		for range 5 {
			conn := Must(db.Pool.Acquire(Soon()))
			DeferCleanup(conn.Release)
			m.writers = append(m.writers, &modelWriter{conn: conn})
		}
		for range 300 {
			for range m.dice.IntN(6) {
				m.write()
			}
			m.advance()
		}
		Expect([]int{m.paused, m.parked, m.cut}).To(HaveEach(BeNumerically(">", 0)), "the schedule missed a case")

		for _, w := range m.writers {
			if w.open {
				w.exec("commit")
				m.commit(w.rows)
			}
		}
		for len(m.prepared) > 0 {
			m.resolve(0)
		}
		prove(db.Pool)
		Expect(m.violation(true)).To(BeEmpty())
		Expect(openGaps(db.Pool)).To(BeZero())
	})
})
