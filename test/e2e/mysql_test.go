package e2e_test

import (
	"context"
	"database/sql"
	"fmt"
	"net"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"golang.org/x/sync/errgroup"

	"github.com/tidewire/tidewire/test/support/ledger"
	"github.com/tidewire/tidewire/test/support/mysql"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

var _ = Describe("A RealtimeCluster on MySQL", onNode, Ordered, func() {
	const spec = "replicas: 2\ndrain: {delay: 5s, window: 2s}\n" + allPublic
	var (
		app *app
		// db is the database as pods reach it.
		db   mysql.Database
		pool *sql.DB
	)

	BeforeAll(func() {
		server := Must(mysql.Start(soon(), mysql.Options{Flavor: mysql.MySQL}))
		DeferCleanup(server.Close)
		db = Must(server.CreateDatabase(soon()))
		pool = db.Open()
		DeferCleanup(pool.Close)
		app, db = newApp(), db.At(exposeToPods(db.Addr).Addr)
	})

	It("refuses SQLite, reports a wrong password, and is Ready with the right one", func() {
		app.setSecret("chat-db", "uri", "sqlite3:storage/production_cable.sqlite3")
		app.apply(spec)
		app.expectFault("DatabaseUnsupported", "SQLite")

		wrong := db
		wrong.Password = "mistyped"
		app.setSecret("chat-db", "uri", wrong.URL())
		app.expectFault("AuthenticationFailed", "Access denied")

		app.setSecret("chat-db", "uri", db.URL())
		app.awaitReady()
	})

	It("loses nothing in a rollout, which here changes the URL for its parts", func() {
		books, subscribers := make([]*ledger.Ledger, 20), make([]*wire.Subscriber, 20)
		url := app.serviceURL()
		for i := range books {
			books[i] = new(ledger.Ledger)
			subscription := wire.Subscription{
				Protocol: wire.Transmit, URL: url, Channels: []string{"room"}, RetryDelay: 500 * time.Millisecond,
				OnMessage: func(_ string, payload []byte) { books[i].RecordPayload(payload) },
			}
			if i%2 == 0 {
				subscription.Protocol, subscription.Channels = wire.Extended, []string{wire.Public("room")}
			}
			subscribers[i] = Must(wire.Subscribe(soon(), subscription))
			DeferCleanup(subscribers[i].Close)
		}

		ctx, stop := context.WithCancel(context.Background())
		defer stop()
		var sent int
		var publisher errgroup.Group
		publisher.Go(func() (err error) {
			for ; err == nil && ctx.Err() == nil; time.Sleep(messageInterval) {
				sent++
				_, err = mysql.Insert(context.Background(), pool, "room", ledger.Payload(sent, 0))
			}
			return err
		})

		old := names(app.pods())
		host, port, _ := net.SplitHostPort(db.Addr)
		app.setSecret("login", "password", db.Password)
		app.apply(spec + fmt.Sprintf("database: {adapter: mysql, host: %s, port: %s, name: %s, username: %s, passwordSecretRef: {name: login, key: password}}",
			host, port, db.Name, db.User))
		app.awaitReplaced(old, 2)
		stop()
		Expect(publisher.Wait()).To(Succeed())

		Eventually(func() ledger.Tally { return ledger.Sum(books, sent) }).Should(BeZero())
		for _, subscriber := range subscribers {
			Expect(subscriber.Reconnects()).NotTo(BeEmpty())
			Expect(subscriber.Notices()).To(BeEmpty())
		}
	})
})
