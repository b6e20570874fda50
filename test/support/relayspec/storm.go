package relayspec

import (
	"context"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/test/support/proxy"
	"github.com/tidewire/tidewire/test/support/relay"
	"github.com/tidewire/tidewire/test/support/wire"
)

// Storm is 16 writers on the channel storm, and 3 relays, each with a client of either protocol that resumes.
type Storm struct {
	Database Broadcaster
	// Addr is the database's, if it has one. Relays reach it through a proxy, by the URL that Options gives them.
	Addr    string
	Options func(addr string) relay.Options
	// Transact runs one transaction of a random kind, with Number and Record.
	Transact func(dice *rand.Rand)
	// Outlast returns when a fault has lasted long enough.
	Outlast func()

	toDatabase          *proxy.Proxy
	relays              []*relay.Relay
	toRelays            []*proxy.Proxy
	readers             []*Reader
	numbers             atomic.Int64
	mu                  sync.Mutex
	committed           []string
	insertedAfterCommit map[string]int
	committedAs         map[string]int
}

// StormFaults are all that Run can cause.
var StormFaults = []string{"kill", "freeze", "cut the database", "cut the clients"}

// StormVerdict counts what went wrong, over all readers.
type StormVerdict struct{ Lost, Duplicated, Unexpected, Misordered, Disagreeing int }

// Number returns the payload of a message that is about to be inserted.
func (s *Storm) Number() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	payload := strconv.FormatInt(s.numbers.Add(1), 10)
	s.insertedAfterCommit[payload] = len(s.committed)
	return payload
}

// Record notes messages that have just committed.
func (s *Storm) Record(payloads ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, payload := range payloads {
		s.committed = append(s.committed, payload)
		s.committedAs[payload] = len(s.committed)
	}
}

// Commits counts the messages that have been recorded.
func (s *Storm) Commits() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.committed)
}

// Delivered is the most messages that one reader has.
func (s *Storm) Delivered() (most int) {
	for _, reader := range s.readers {
		most = max(most, len(reader.Payloads()))
	}
	return most
}

func (s *Storm) startRelay() *relay.Relay {
	GinkgoHelper()
	options := s.Options(s.toDatabase.Addr)
	// Most holds outlast this window, so only the store's safeguard keeps them.
	options.Config += AllPublic + "tuning: {lateCommitWindow: 10ms}"
	return StartRelaysWith(1, options)[0]
}

func (s *Storm) strike(fault string, i int) {
	switch fault {
	case "kill":
		s.toRelays[i].SetTargets(s.relays[(i+1)%3].Addr)
		s.relays[i].Stop(syscall.SIGKILL)
		s.Outlast()
		s.relays[i] = s.startRelay()
		s.toRelays[i].SetTargets(s.relays[i].Addr)
		s.toRelays[i].Cut()
	case "freeze":
		Expect(s.relays[i].Signal(syscall.SIGSTOP)).To(Succeed())
		s.Outlast()
		Expect(s.relays[i].Signal(syscall.SIGCONT)).To(Succeed())
	case "cut the database":
		s.toDatabase.Cut()
		s.Outlast()
	case "cut the clients":
		s.toRelays[i].Cut()
		s.Outlast()
	}
}

// flush waits until every reader has a new message, and so all that it will get from before.
func (s *Storm) flush() {
	GinkgoHelper()
	marker := s.Number()
	s.Database.Broadcast("storm", marker)
	s.Record(marker)
	for _, reader := range s.readers {
		Eventually(func() bool {
			Expect(reader.Err()).NotTo(HaveOccurred())
			return slices.Contains(reader.Payloads(), marker)
		}).Should(BeTrue())
	}
}

// Run causes the faults in an order that the suite's seed decides, while the writers work.
func (s *Storm) Run(faults ...string) StormVerdict {
	s.toDatabase, s.insertedAfterCommit, s.committedAs = StartProxy(s.Addr), map[string]int{}, map[string]int{}
	for range 3 {
		r := s.startRelay()
		front := StartProxy(r.Addr)
		s.relays, s.toRelays = append(s.relays, r), append(s.toRelays, front)
		s.readers = append(s.readers, StartReader(wire.Extended, front.URL, "storm"), StartReader(wire.Transmit, front.URL, "storm"))
	}
	s.flush()

	seed := uint64(GinkgoRandomSeed())
	ctx, stop := context.WithCancel(context.Background())
	var writers sync.WaitGroup
	defer writers.Wait()
	defer stop()
	for i := range uint64(16) {
		writers.Go(func() {
			defer GinkgoRecover()
			for dice := rand.New(rand.NewPCG(seed, i)); ctx.Err() == nil; {
				s.Transact(dice)
			}
		})
	}
	dice := rand.New(rand.NewPCG(seed, 16))
	for _, i := range dice.Perm(len(faults)) {
		s.strike(faults[i], dice.IntN(3))
		for _, reader := range s.readers {
			Eventually(reader.Connected).Should(BeTrue())
		}
	}
	Eventually(s.numbers.Load).Should(BeNumerically(">", 500))
	stop()
	writers.Wait()
	s.flush()
	AddReportEntry("commits", len(s.committed), ReportEntryVisibilityFailureOrVerbose)
	return s.judge()
}

func (s *Storm) judge() (verdict StormVerdict) {
	for _, reader := range s.readers {
		Expect(reader.Notices()).NotTo(ContainElement(Or(Equal("reject_history"), ContainSubstring("gap"))))
		seen, latest := map[string]bool{}, 0
		for _, payload := range reader.Payloads() {
			switch commit := s.committedAs[payload]; {
			case commit == 0:
				verdict.Unexpected++
				continue
			case seen[payload]:
				verdict.Duplicated++
			case commit <= latest:
				verdict.Misordered++
			}
			seen[payload], latest = true, max(latest, s.insertedAfterCommit[payload])
		}
		verdict.Lost += len(s.committed) - len(seen)
		if !slices.Equal(reader.Payloads(), s.readers[0].Payloads()) {
			verdict.Disagreeing++
		}
	}
	return verdict
}
