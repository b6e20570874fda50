package store_test

import (
	"errors"
	"fmt"
	random "math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
)

var _ = onEachSetup("A consumer", func(setup *setup) {
	var db *Database
	publish := func(channel string, payloads ...string) {
		for _, payload := range payloads {
			Insert(db.Pool, channel, payload)
		}
		advance(db.Pool)
	}
	BeforeEach(func() {
		db = setup.migrated()
		publish("chat", `"old"`)
		Expect(Consume(db.Pool, "indexer", 10)).To(BeEmpty())
	})

	It("starts at the head, and moves only with its transaction, from the first batch", func() {
		publish("chat", "1", "2", "3")
		tx := db.Begin()
		Expect(Consume(tx, "indexer", 2)).To(Equal([]string{"1", "2"}))
		Expect(Consume(tx, "indexer", 2)).To(Equal([]string{"3"}))
		Expect(tx.Rollback(Soon())).To(Succeed())
		Expect(Scalar[string](db.Pool, `select concat_ws(' ', position, channel, pg_typeof(channel), payload, pg_typeof(payload))
			from tidewire.consume('indexer', 1)`)).To(Equal("3 chat text 1 json"))
		Expect(Consume(db.Pool, "indexer", 10)).To(Equal([]string{"2", "3"}))

		By("getting a late commit, and passing over what is not JSON")
		late := db.Begin()
		Insert(late, "chat", `"late"`)
		publish("chat", "not JSON", "\xff", "4")
		Expect(Consume(db.Pool, "indexer", 1)).To(Equal([]string{"4"}))
		Expect(late.Commit(Soon())).To(Succeed())
		publish("chat")
		Expect(Consume(db.Pool, "indexer", 10)).To(Equal([]string{`"late"`}))
	})

	It("can filter by channel, and be listed and dropped", func() {
		Expect(Consume(db.Pool, "mailer", 10, "mail", "sms")).To(BeEmpty())
		publish("chat", "1")
		publish("mail", "2")
		publish("chat", "3")
		Expect(Consume(db.Pool, "mailer", 10, "sms", "mail")).To(Equal([]string{"2"}))
		Expect(Scalar[[]string](db.Pool, `select array(select concat_ws(' ', name, channels, behind, valid) from tidewire.list_consumers())`)).
			To(Equal([]string{"indexer 3 t", "mailer {mail,sms} 0 t"}))

		Expect(Scalar[bool](db.Pool, `select tidewire.drop_consumer('indexer')`)).To(BeTrue())
		Expect(Scalar[bool](db.Pool, `select tidewire.drop_consumer('indexer')`)).To(BeFalse())
		Expect(Consume(db.Pool, "indexer", 10)).To(BeEmpty())
		for call, complaint := range map[string]string{
			`'mailer', 1`: "pass the same channels", `'', 1`: "name must be", `null, 1`: "name must be", `'a', 0`: "max must be",
			`'a', null`: "max must be", `'a', 100001`: "max must be", `'a', 1, '{}'`: "channels must be", `'a', 1, '{null}'`: "channels must be",
		} {
			Expect(db.Pool.Exec(Soon(), `select tidewire.consume(`+call+`)`)).Error().To(MatchError(ContainSubstring(complaint)))
		}
	})

	It("makes a second worker wait its turn, and lets no stalled one overwrite progress", func() {
		publish("chat", "1", "2", "3")
		stalled := Must(db.Pool.BeginTx(Soon(), pgx.TxOptions{IsoLevel: pgx.RepeatableRead}))
		defer func() { _ = stalled.Rollback(Soon()) }()
		Scalar[int](stalled, `select 1`)

		first, second := db.Begin(), make(chan []string, 1)
		Expect(Consume(first, "indexer", 1)).To(Equal([]string{"1"}))
		go func() {
			defer GinkgoRecover()
			second <- Consume(db.Pool, "indexer", 1)
		}()
		expectWaiting(db, 1)
		Expect(first.Commit(Soon())).To(Succeed())
		Expect(Next(second)).To(Equal([]string{"2"}))

		Expect(stalled.Exec(Soon(), `select tidewire.consume('indexer', 1)`)).Error().To(MatchError(ContainSubstring("could not serialize")))
		Expect(Consume(db.Pool, "indexer", 10)).To(Equal([]string{"3"}))
	})

	It("raises an error, again and again, rather than skip a deleted row or resume from an invalid cursor", func() {
		publish("chat", "1", "2", "3")
		db.MustExec(`delete from solid_cable_messages where payload = '2'`)
		Expect(Consume(db.Pool, "indexer", 10)).To(Equal([]string{"1"}))
		fails := func(complaint string) {
			GinkgoHelper()
			for range 2 {
				Expect(db.Pool.Exec(Soon(), `select tidewire.consume('indexer', 10)`)).Error().
					To(MatchError(And(ContainSubstring(complaint), ContainSubstring("TW002"))))
			}
		}
		fails("someone else has deleted")
		db.MustExec(`truncate solid_cable_messages restart identity`)
		publish("chat", "4")
		fails("no longer part of the log")
		Expect(Scalar[bool](db.Pool, `select valid from tidewire.list_consumers()`)).To(BeFalse())
	})

	It("applies each message's effect exactly once, although killed, rolled back and raced", func() {
		const messages = 600
		db.MustExec(`create table effects (serial bigserial, n integer)`)
		StartRelay(db, relay.Options{Config: "tuning: {retention: 1s}"})
		var killed, rolledBack atomic.Int64
		work := func(dice *random.Rand) error {
			return pgx.BeginFunc(Soon(), db.Pool, func(tx pgx.Tx) error {
				tag, err := tx.Exec(Soon(), `insert into effects (n) select (payload ->> 'n')::integer from tidewire.consume('indexer', $1)`, 1+dice.IntN(10))
				switch roll := dice.IntN(10); {
				case err != nil:
				case tag.RowsAffected() == 0:
					time.Sleep(20 * time.Millisecond)
				case roll == 0 || killed.Load() == 0:
					killed.Add(1)
					_, err = tx.Exec(Soon(), `select pg_terminate_backend(pg_backend_pid())`)
				case roll < 3:
					rolledBack.Add(1)
					err = errors.New("the work failed")
				}
				return err
			})
		}
		var done atomic.Bool
		var workers sync.WaitGroup
		defer workers.Wait()
		defer done.Store(true)
		for i := range uint64(4) {
			workers.Go(func() {
				for dice := random.New(random.NewPCG(uint64(GinkgoRandomSeed()), i)); !done.Load(); {
					_ = work(dice)
				}
			})
		}
		wanted := make([]int, messages)
		for i := range wanted {
			wanted[i] = i + 1
			Insert(db.Pool, "chat", fmt.Sprintf(`{"n":%d}`, i+1))
		}
		Eventually(countRows(db.Pool, `effects where n = 600`)).ShouldNot(BeZero())
		done.Store(true)
		workers.Wait()
		Expect(Scalar[[]int](db.Pool, `select array(select n from effects order by serial)`)).To(Equal(wanted))
		Expect([]int64{killed.Load(), rolledBack.Load()}).NotTo(ContainElement(BeZero()))
	})
})
