package console

import (
	"strconv"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/hub"
	"github.com/tidewire/tidewire/internal/status"
)

func TestConsole(t *testing.T) {
	RegisterFailHandler(Fail)
	RunSpecs(t, "Console")
}

var _ = Describe("The busiest channels", func() {
	var channels *ranking
	start := time.Now()
	// rank gives channel "0" the first count of deliveries, "1" the second, and so on.
	rank := func(after time.Duration, deliveries ...int64) []status.Channel {
		channels.busiest = func(int) (all []hub.Activity) {
			for i, count := range deliveries {
				all = append(all, hub.Activity{Channel: strconv.Itoa(i), Deliveries: count})
			}
			return all
		}
		return channels.top(start.Add(after))
	}
	named := func(name string, perSecond OmegaMatcher) OmegaMatcher {
		return And(HaveField("Name", []byte(name)), HaveField("PerSecond", perSecond))
	}
	rate := func(value float64) OmegaMatcher { return HaveValue(Equal(value)) }

	BeforeEach(func() {
		channels = &ranking{}
		Expect(rank(0, 9000, 10)).To(HaveExactElements(named("0", BeNil()), named("1", BeNil())))
	})

	It("are those that are busy now", func() {
		Expect(rank(2*time.Second, 9000, 30, 8)).To(HaveExactElements(named("1", rate(10)), named("2", rate(4)), named("0", rate(0))))
	})

	It("survive a count that starts again", func() {
		Expect(rank(2*time.Second, 6)).To(HaveExactElements(named("0", rate(3))))
	})

	It("are ranked once for all who ask at about the same time", func() {
		Expect(rank(time.Second, 1)).To(HaveLen(2))
	})

	It("have no rate after nobody has looked for a long time", func() {
		Expect(rank(time.Hour, 9000, 30)).To(HaveExactElements(named("0", BeNil()), named("1", BeNil())))
	})

	It("are few", func() {
		Expect(rank(time.Minute, make([]int64, 500)...)).To(HaveLen(channelsShown))
	})
})
