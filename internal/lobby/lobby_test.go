package lobby_test

import (
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/lobby"
)

func TestLobby(t *testing.T) {
	RegisterFailHandler(Fail)
	RunSpecs(t, "Lobby")
}

type guest struct {
	lobby.Guest
	evictions int
}

func (g *guest) Evict() { g.evictions++ }

var _ = Describe("A lobby", func() {
	var room *lobby.Lobby
	enter := func(bytes int) *guest {
		g := &guest{}
		g.Owner = g
		room.Charge(&g.Guest, bytes)
		return g
	}
	BeforeEach(func() { room = lobby.New(func() int { return 100 }) })

	It("evicts those who came first, once and for good, and no more than it must", func() {
		first, second, third := enter(30), enter(30), enter(30)
		last := enter(60)
		Expect([]int{first.evictions, second.evictions, third.evictions, last.evictions}).To(Equal([]int{1, 1, 0, 0}))
		_, ok := room.Charge(&first.Guest, 90)
		Expect(ok).To(BeFalse())
		Expect([]int{first.evictions, third.evictions}).To(Equal([]int{1, 0}))
	})

	It("counts a guest who finished and began again as a newcomer", func() {
		regular, staller := enter(40), enter(40)
		room.Charge(&regular.Guest, -40)
		room.Charge(&regular.Guest, 70)
		Expect([]int{regular.evictions, staller.evictions}).To(Equal([]int{0, 1}))
	})

	It("counts a sheltered guest but evicts it only after the shelter ends", func() {
		sheltered := enter(80)
		room.Shelter(&sheltered.Guest, true)
		room.MakeRoom(0)
		Expect(enter(30).evictions).To(Equal(1))
		Expect(sheltered.evictions).To(BeZero())
		room.Shelter(&sheltered.Guest, false)
		Expect(enter(30).evictions).To(BeZero())
		Expect(sheltered.evictions).To(Equal(1))
	})

	It("makes room only at the cost of those past their grace", func() {
		first, second := enter(40), enter(40)
		room.MakeRoom(time.Hour)
		Expect(room.Busy()).To(BeTrue())
		room.MakeRoom(0)
		Expect(room.Busy()).To(BeFalse())
		Expect([]int{first.evictions, second.evictions}).To(Equal([]int{1, 0}))
	})
})
