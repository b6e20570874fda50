package ledger_test

import (
	"testing"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/test/support/ledger"
)

func TestLedger(t *testing.T) {
	RegisterFailHandler(Fail)
	RunSpecs(t, "Ledger")
}

func received(numbers ...int) *ledger.Ledger {
	book := &ledger.Ledger{}
	for _, n := range numbers {
		book.RecordPayload([]byte(ledger.Payload(n, 40)))
	}
	return book
}

var _ = DescribeTable("a tally",
	func(sent int, numbers []int, want ledger.Tally) {
		Expect(received(numbers...).Tally(sent)).To(Equal(want))
	},
	Entry("is zero for a perfect delivery", 3, []int{1, 2, 3}, ledger.Tally{}),
	Entry("counts losses at either end", 200, []int{64, 65}, ledger.Tally{Lost: 198}),
	Entry("counts a repeat only as a duplicate", 2, []int{1, 2, 1}, ledger.Tally{Duplicated: 1}),
	Entry("counts a late arrival", 3, []int{1, 3, 2}, ledger.Tally{OutOfOrder: 1}),
	Entry("counts what was never sent", 1, []int{1, 0, 2, 130}, ledger.Tally{Unexpected: 3}),
)

var _ = It("tells one order from another", func() {
	Expect(received(1, 3, 2).Order()).To(Equal(received(1, 3, 2).Order()))
	Expect(received(1, 3, 2).Order()).NotTo(Equal(received(1, 2, 3).Order()))
})
