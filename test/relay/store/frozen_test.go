package store_test

import (
	"context"
	"fmt"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/status"
	"github.com/tidewire/tidewire/test/support/postgres"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
)

var _ = onEachSetup("A relay that freezes", func(setup *setup) {
	It("holds no lock that the app's DDL or another relay needs, between any two of its messages or in a large answer", func() {
		db := setup.migrated()
		direct := Connect(db.At(setup.server.Addr))
		freezer := Must(postgres.StartFreezer(db.Database))
		DeferCleanup(freezer.Close)
		store := openStore(freezer.Database)
		own, _, err := store.Head(Soon())
		Expect(err).NotTo(HaveOccurred())
		// These are too large to lie in the row. They are not UTF-8, which spares the store from parsing them.
		db.MustExec(`insert into solid_cable_messages (channel, payload, channel_hash, created_at)
			select 'chat', '\xff'::bytea || repeat('x', 1000000)::bytea, 0, now() from generate_series(1, 16)`)
		advance(db.Pool)
		entries := Must(store.Poll(Soon(), eventlog.Poll{Own: own})).Entries
		span := eventlog.Span{ChannelHash: eventlog.ChannelHash("chat"), After: own.Position, Upto: own.Position + 16}

		locks := countRows(direct.Pool, `pg_locks where database = (select oid from pg_database where datname = current_database())
			and (relation = 'solid_cable_messages'::regclass or locktype = 'advisory')
			and pid in (select pid from pg_stat_activity where backend_type = 'client backend' and usename = current_user)`)
		for name, call := range map[string]func(context.Context) error{
			"Poll": func(ctx context.Context) error {
				_, err := store.Poll(ctx, eventlog.Poll{Own: own, Bytes: 1 << 30, SizeLimit: 1 << 20})
				return err
			},
			"Poll with an advance": func(ctx context.Context) error {
				Insert(direct.Pool, "other", "0")
				_, err := store.Poll(ctx, eventlog.Poll{Own: own, LateCommitWindow: time.Second})
				return err
			},
			"Load": func(ctx context.Context) error { _, err := store.Load(ctx, own, entries, 1<<20); return err },
			"History": func(ctx context.Context) error {
				_, _, err := store.History(ctx, own, span, eventlog.Size{Messages: 100, Bytes: 1 << 30}, 1<<20)
				return err
			},
			"Trim": func(ctx context.Context) error { _, _, err := store.Trim(ctx, time.Hour); return err },
			"Publish": func(ctx context.Context) error {
				_, err := store.Publish(ctx, []eventlog.Publication{{Channel: "other", Payload: []byte("0")}})
				return err
			},
			"Append": func(ctx context.Context) error { return store.Append(ctx, []eventlog.Control{{Kind: "whisper"}}) },
			"ChangePresence": func(ctx context.Context) error {
				return store.ChangePresence(ctx, 1, []eventlog.SeatChange{{Action: eventlog.Leave}})
			},
			"Heartbeat": func(ctx context.Context) error { _, err := store.Heartbeat(ctx, 1, status.Relay{}); return err },
		} {
			Expect(call(Soon())).To(Succeed(), name)
			for messages, frozen := 1, true; frozen; messages++ {
				freezer.FreezeAfter(messages)
				done := make(chan error, 1)
				go func() { done <- call(Soon()) }()
				select {
				case <-freezer.Frozen:
					// The server gets a moment to act on what it has. If that is too short, the spec only checks less.
					time.Sleep(15 * time.Millisecond)
					func() {
						defer freezer.Thaw()
						Eventually(locks).WithTimeout(Patience/2).Should(BeZero(), fmt.Sprintf("%s, after %d messages", name, messages))
					}()
					err = Next(done)
				case err = <-done:
					freezer.FreezeAfter(0)
					frozen = false
					Expect(messages).To(BeNumerically(">", 3), name)
				}
				Expect(err).NotTo(HaveOccurred(), name)
			}
		}
	})
})
