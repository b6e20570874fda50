package socket_test

import (
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/socket"
)

type holder struct {
	socket.Account
	evictions int
}

func (g *holder) Evict() { g.evictions++ }

var _ = Describe("A quota", func() {
	var room *socket.Quota
	enter := func(bytes int) *holder {
		g := &holder{}
		g.Owner = g
		room.Charge(&g.Account, bytes)
		return g
	}
	BeforeEach(func() { room = socket.NewQuota(func() int { return 100 }) })

	It("evicts those who came first, once and for good, and no more than it must", func() {
		first, second, third := enter(30), enter(30), enter(30)
		last := enter(60)
		Expect([]int{first.evictions, second.evictions, third.evictions, last.evictions}).To(Equal([]int{1, 1, 0, 0}))
		_, ok := room.Charge(&first.Account, 90)
		Expect(ok).To(BeFalse())
		Expect([]int{first.evictions, third.evictions}).To(Equal([]int{1, 0}))
	})

	It("counts a holder who finished and began again as a newcomer", func() {
		regular, staller := enter(40), enter(40)
		room.Charge(&regular.Account, -40)
		room.Charge(&regular.Account, 70)
		Expect([]int{regular.evictions, staller.evictions}).To(Equal([]int{0, 1}))
	})

	It("counts a protected holder but evicts it only after the protection ends", func() {
		protected := enter(80)
		room.Protect(&protected.Account, true)
		room.MakeRoom(0)
		Expect(enter(30).evictions).To(Equal(1))
		Expect(protected.evictions).To(BeZero())
		room.Protect(&protected.Account, false)
		Expect(enter(30).evictions).To(BeZero())
		Expect(protected.evictions).To(Equal(1))
	})

	It("makes room only at the cost of those past their grace", func() {
		first, second := enter(40), enter(40)
		room.MakeRoom(time.Hour)
		Expect(room.NearlyFull()).To(BeTrue())
		room.MakeRoom(0)
		Expect(room.NearlyFull()).To(BeFalse())
		Expect([]int{first.evictions, second.evictions}).To(Equal([]int{1, 0}))
	})
})
