package relay_test

import (
	"crypto/rand"
	"fmt"
	random "math/rand/v2"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tidewire/tidewire/test/support/spec"
)

// logPause lets a spec stop an advance between its listing of publishers and its snapshot.
const logPause = `
	alter function tidewire.publishers rename to listed_publishers;
	create function tidewire.publishers(sequence regclass) returns table (virtual_xid text, pid integer, xid xid8)
	language plpgsql as $$
	begin
	  return query select * from tidewire.listed_publishers(sequence);
	  perform pg_advisory_xact_lock_shared(7);
	end $$`

// logModel plays a seeded schedule of transactions and advances, one step at a time, and knows what the log must hold.
type logModel struct {
	db      *database
	dice    *random.Rand
	writers []*logModelWriter
	// prepared holds rows by transaction name.
	prepared []logModelPrepared
	// clock counts commits. A row that was drawn at or after another's commit must follow it.
	clock                int
	drawnAt, committedAt map[int64]int
	paused, parked, cut  int
}

type logModelWriter struct {
	conn *pgxpool.Conn
	open bool
	// drawn ids have no row yet. A transaction that has only drawn usually has no xid.
	drawn, rows []int64
	savepoints  []int
}

type logModelPrepared struct {
	name string
	rows []int64
}

func (w *logModelWriter) exec(sql string, args ...any) {
	GinkgoHelper()
	Must(w.conn.Exec(soon(), sql, args...))
}

func (m *logModel) commit(rows []int64) {
	m.clock++
	for _, id := range rows {
		m.committedAt[id] = m.clock
	}
}

func (m *logModel) write() {
	w := m.writers[m.dice.IntN(len(m.writers))]
	if !w.open {
		w.exec("begin")
		*w = logModelWriter{conn: w.conn, open: true}
	}
	switch roll := m.dice.IntN(100); {
	case roll < 35:
		id := insert(w.conn, "chat", "0")
		w.rows, m.drawnAt[id] = append(w.rows, id), m.clock
	case roll < 43:
		id := scalar[int64](w.conn, `select nextval('solid_cable_messages_id_seq')`)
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
		w.open, m.prepared = false, append(m.prepared, logModelPrepared{name, w.rows})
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

func (m *logModel) resolve(i int) {
	if m.dice.IntN(3) == 0 {
		m.db.exec("rollback prepared '" + m.prepared[i].name + "'")
	} else {
		m.db.exec("commit prepared '" + m.prepared[i].name + "'")
		m.commit(m.prepared[i].rows)
	}
	m.prepared = slices.Delete(m.prepared, i, i+1)
}

// advance takes a small page, and half the time lets transactions start and end in the middle of its proof.
func (m *logModel) advance() {
	gate := Must(m.db.Pool.Begin(soon()))
	if m.dice.IntN(2) == 0 {
		Must(gate.Exec(soon(), `select pg_advisory_xact_lock(7)`))
	}
	var more bool
	batch, writes, done := 1+m.dice.IntN(6), m.dice.IntN(8), make(chan error, 1)
	go func() {
		done <- m.db.Pool.QueryRow(soon(), `select more from tidewire.advance('0', $1)`, batch).Scan(&more)
	}()
	Eventually(func() bool {
		return len(done) > 0 || scalar[bool](gate, `select exists (select from pg_locks where locktype = 'advisory' and not granted
			and database = (select oid from pg_database where datname = current_database()))`)
	}).WithPolling(time.Millisecond).Should(BeTrue())
	if len(done) == 0 {
		m.paused++
		for range writes {
			m.write()
		}
	}
	Expect(gate.Rollback(soon())).To(Succeed())
	Expect(next(done)).To(Succeed())

	m.parked += logRows(m.db.Pool, "tidewire.parked")()
	if more {
		m.cut++
	}
	Expect(m.violation(!more)).To(BeEmpty())
}

// violation says how the log differs from what has committed.
func (m *logModel) violation(complete bool) string {
	ids, seen, lastDrawn := logIDs(m.db.Pool), map[int64]bool{}, 0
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

var _ = logOnEachSetup("Advancing", func(setup *logSetup) {
	It("logs exactly what committed, in order, under a seeded schedule that also runs inside the proof", func() {
		db := setup.migrated()
		db.exec(logPause)
		m := &logModel{
			db: db, dice: random.New(random.NewPCG(uint64(GinkgoRandomSeed()), uint64(setup.server.Version))),
			drawnAt: map[int64]int{}, committedAt: map[int64]int{},
		}
		for range 5 {
			conn := Must(db.Pool.Acquire(soon()))
			DeferCleanup(conn.Release)
			m.writers = append(m.writers, &logModelWriter{conn: conn})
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
		logProve(db.Pool)
		Expect(m.violation(true)).To(BeEmpty())
		Expect(logOpenGaps(db.Pool)).To(BeZero())
	})
})
