package eventlog_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/eventlog"
)

// This is no Ginkgo spec because the fake clock needs a testing.T.
func TestABusKeepsItsPaceUnderAFlood(t *testing.T) {
	const perSecond, seconds = 100, 60
	for size, weight := range map[int]int{0: 1, 1024: 5} {
		synctest.Test(t, func(t *testing.T) {
			var written, refused atomic.Int64
			lane := eventlog.Paced(perSecond, func(size int) int { return size }, func(_ context.Context, items []int) error {
				written.Add(int64(len(items)))
				return nil
			})
			var flood sync.WaitGroup
			for range seconds {
				for range 3 * perSecond {
					flood.Go(func() {
						if _, err := lane.Do(t.Context(), size); errors.Is(err, eventlog.ErrBusy) {
							refused.Add(1)
						}
					})
				}
				time.Sleep(time.Second)
			}
			g := NewWithT(t)
			g.Expect(int(written.Load()) * weight).To(BeNumerically("~", (seconds+1)*perSecond, perSecond))
			flood.Wait()
			g.Expect(written.Load() + refused.Load()).To(BeEquivalentTo(seconds * 3 * perSecond))
		})
	}
}
