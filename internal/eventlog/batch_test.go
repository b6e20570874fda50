package eventlog

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
)

func TestEventLog(t *testing.T) {
	RegisterFailHandler(ginkgo.Fail)
	SetDefaultEventuallyTimeout(time.Minute)
	ginkgo.RunSpecs(t, "Event log")
}

var _ = ginkgo.Describe("A Batcher", func() {
	var (
		b        *Batcher[int, int]
		batches  chan []int
		outcomes chan error
	)
	// start returns once the input, which is also its weight, is waiting. Its result is the input's negative, or an error.
	start := func(ctx context.Context, input int) <-chan any {
		result := make(chan any, 1)
		go func() {
			if output, err := b.Do(ctx, input); err != nil {
				result <- err
			} else {
				result <- output
			}
		}()
		Eventually(func() bool {
			b.mu.Lock()
			defer b.mu.Unlock()
			return len(batches) > 0 || len(b.waiting) > 0 && b.waiting[len(b.waiting)-1].input == input
		}).Should(BeTrue())
		return result
	}
	ginkgo.BeforeEach(func() {
		started, ended := make(chan []int, 1), make(chan error, 8)
		batches, outcomes = started, ended
		b = &Batcher[int, int]{
			Batch: 5, Queue: 10, Timeout: time.Minute, Weigh: func(input int) int { return input },
			Run: func(_ context.Context, inputs []int) (outputs []int, err error) {
				started <- inputs
				for _, input := range inputs {
					outputs = append(outputs, -input)
				}
				return outputs, <-ended
			},
		}
		// A lone caller runs at once, whatever it weighs.
		start(context.Background(), 100)
		Eventually(batches).Should(Receive(Equal([]int{100})))
	})

	ginkgo.It("gathers what arrives during a call into bounded batches, in order, and refuses more than the queue holds", func(ctx context.Context) {
		two, three, four := start(ctx, 2), start(ctx, 3), start(ctx, 4)
		Expect(b.Do(ctx, 2)).Error().To(MatchError(ErrBusy))
		failure := errors.New("the call failed")
		for _, outcome := range []error{nil, nil, failure} {
			outcomes <- outcome
		}
		Eventually(batches).Should(Receive(Equal([]int{2, 3})))
		Eventually(batches).Should(Receive(Equal([]int{4})))
		Eventually(two).Should(Receive(Equal(-2)))
		Eventually(three).Should(Receive(Equal(-3)))
		Eventually(four).Should(Receive(MatchError(failure)))
	})

	ginkgo.It("leaves out a caller that gave up", func(ctx context.Context) {
		impatient, giveUp := context.WithCancel(ctx)
		one, two := start(impatient, 1), start(ctx, 2)
		giveUp()
		Eventually(one).Should(Receive(MatchError(context.Canceled)))
		outcomes <- nil
		outcomes <- nil
		Eventually(batches).Should(Receive(Equal([]int{2})))
		Eventually(two).Should(Receive(Equal(-2)))
	})
})
