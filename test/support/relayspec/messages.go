package relayspec

import (
	"context"
	"sync"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/test/support/ledger"
	"github.com/tidewire/tidewire/test/support/postgres"
	"github.com/tidewire/tidewire/test/support/wire"
)

// Verdict subscribes, and returns the type of the answer.
func Verdict(cable *wire.Cable, identifier string) string {
	GinkgoHelper()
	Expect(cable.Subscribe(identifier)).To(Succeed())
	answer := Next(cable.Frames)
	Expect(answer.Identifier).To(Equal(identifier))
	return answer.Type
}

// Consume returns the payloads of one batch.
func Consume(on postgres.Querier, name string, most int, channels ...string) []string {
	GinkgoHelper()
	return Scalar[[]string](on, `select array(select payload::text from tidewire.consume($1, $2, $3))`, name, most, channels)
}

// PublishNumbers publishes on chat until the returned function is called, which says how many were sent.
func PublishNumbers(db *Database, every time.Duration) (stop func() int) {
	ctx, cancel := context.WithCancel(context.Background())
	var sent int
	var publisher sync.WaitGroup
	publisher.Go(func() {
		defer GinkgoRecover()
		for ; ctx.Err() == nil; time.Sleep(every) {
			sent++
			Insert(db.Pool, "chat", ledger.Payload(sent, 0))
		}
	})
	stop = func() int {
		cancel()
		publisher.Wait()
		return sent
	}
	DeferCleanup(func() { stop() })
	return stop
}
