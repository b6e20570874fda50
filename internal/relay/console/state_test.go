package console

import (
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/status"
)

var _ = Describe("A relay's state", func() {
	start := time.Now()
	var known *peers
	var own status.Report
	BeforeEach(func() {
		known, own = &peers{}, status.Report{Ready: true, Config: status.Config{PollingInterval: "1s"}}
	})
	// observe has the database list the same descriptions once a second.
	observe := func(from, to int, relays ...status.Relay) {
		for second := from; second <= to; second++ {
			known.update(relays, start.Add(time.Duration(second)*time.Second))
		}
	}
	statesAt := func(second int) (states []string) {
		for _, relay := range newState(own, status.Relay{Replica: "own"}, known.list(start.Add(time.Duration(second)*time.Second))).Relays {
			states = append(states, relay.State)
		}
		return states
	}

	It("is Lagging past the operator's limit, for this relay and for others", func() {
		observe(0, 0, status.Relay{Replica: "a", At: start, LagSeconds: 10.9}, status.Relay{Replica: "b", At: start, LagSeconds: 11.1})
		own.LagSeconds = 11.1
		Expect(statesAt(0)).To(HaveExactElements("Lagging", "Delivering", "Lagging"))
	})

	It("is Not reporting for a minute after its last report, unless it was draining", func() {
		observe(0, 6, status.Relay{Replica: "a", At: start}, status.Relay{Replica: "b", At: start, Draining: true})
		Expect(statesAt(6)).To(HaveExactElements("Delivering", "Delivering", "Draining"))
		observe(7, 60)
		Expect(statesAt(60)).To(HaveExactElements("Delivering", "Not reporting"))
		observe(61, 61)
		Expect(statesAt(61)).To(HaveExactElements("Delivering"))
	})

	It("is Unknown while this relay cannot read the database", func() {
		observe(0, 0, status.Relay{Replica: "a", At: start})
		Expect(statesAt(8)).To(HaveExactElements("Delivering", "Unknown"))
		own.Problem = status.ErrTimedOut
		Expect(statesAt(0)).To(HaveExactElements("Not delivering", "Unknown"))
	})
})
