package browser_test

import (
	"fmt"
	"syscall"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
)

// scene is pages that follow a busy stream, and a quiet one that has brought nothing yet.
type scene struct {
	*site
	pages       []page
	busy, quiet *tokens
}

// wrongClock must come before the tag.
func wrongClock(by time.Duration) string {
	return fmt.Sprintf(`<script nonce="n">
		Date = class extends Date {
			constructor(...parts) { super(...(parts.length ? parts : [Date.now()])) }
			static now() { return super.now() + %d }
		}</script>`, by.Milliseconds())
}

func (s *scene) awaitDisconnected() {
	GinkgoHelper()
	for _, p := range s.pages {
		Eventually(p.confirmed).Should(Equal("0"))
	}
}

// cut resets every connection, and sends tokens before any page can be back.
func cut(s *scene) {
	s.network.Refuse()
	s.network.Cut()
	s.quiet.send(3)
	s.busy.send(3)
	Expect(s.network.Restore()).To(Succeed())
}

// endRelay has the pages return to the second relay, but not before the first has gone.
func endRelay(signal syscall.Signal) func(*scene) {
	return func(s *scene) {
		s.service.Refuse()
		Expect(s.Relays[0].Signal(signal)).To(Succeed())
		Must(s.Relays[0].Wait(Soon()))
		s.quiet.send(3)
		s.service.SetTargets(s.Relays[1].Addr)
		Expect(s.service.Restore()).To(Succeed())
	}
}

// The history window is too short to stand in for a cursor.
var _ = DescribeTable("With the tag, each stock client gets every message once and in order",
	func(heads []string, disrupt func(*scene)) {
		s := &scene{site: startSite(2, "drain: {window: 1s}\nauth: {historyWindow: 0s}")}
		s.busy, s.quiet = s.tokens("busy"), s.tokens("quiet")
		for _, head := range heads {
			s.pages = append(s.pages, s.openEach(head+tag, "busy", "quiet")...)
		}
		stop := repeatedly(200*time.Millisecond, func() { s.busy.send(1) })
		for _, p := range s.pages {
			Eventually(p.shows("busy")).Should(HavePrefix("1,2,"))
		}

		disrupt(s)

		for _, p := range s.pages {
			Eventually(p.shows("quiet")).Should(Equal(s.quiet.all()))
		}
		stop()
		s.busy.send(1)
		s.quiet.send(1)
		for _, p := range s.pages {
			Eventually(p.shows("busy")).Should(Equal(s.busy.all()))
			Eventually(p.shows("quiet")).Should(Equal(s.quiet.all()))
			Expect(p.value("events")()).To(BeEmpty())
		}
	},

	Entry("through a drain", []string{""}, endRelay(syscall.SIGTERM)),
	Entry("through a SIGKILL", []string{""}, endRelay(syscall.SIGKILL)),
	Entry("through a cut with no close frame", []string{""}, cut),
	Entry("with a clock that is 5 minutes off either way", Label("slow"), []string{wrongClock(5 * time.Minute), wrongClock(-5 * time.Minute)}, cut),

	Entry("through a silent black hole", SpecPriority(1), []string{""}, func(s *scene) {
		s.network.BlackHole()
		s.quiet.send(3)
		s.awaitDisconnected()
		Expect(s.network.Restore()).To(Succeed())
	}),

	Entry("through a minute offline", Label("slow"), SpecPriority(2), []string{""}, func(s *scene) {
		s.network.Refuse()
		for _, p := range s.pages {
			Expect(p.SetOffline(Soon(), true)).To(Succeed())
		}
		s.network.Cut()
		s.quiet.send(3)
		time.Sleep(time.Minute)
		s.awaitDisconnected()
		Expect(s.network.Restore()).To(Succeed())
		for _, p := range s.pages {
			Expect(p.SetOffline(Soon(), false)).To(Succeed())
		}
	}),

	Entry("in a tab that is frozen while its relay is replaced", Label("slow"), SpecPriority(1), []string{""}, func(s *scene) {
		for _, p := range s.pages {
			Expect(p.SetFrozen(Soon(), true)).To(Succeed())
		}
		endRelay(syscall.SIGTERM)(s)
		// This outlasts every timer of the script and of the clients.
		Consistently(subscriptionsOf(s.Relays[1]), 16*time.Second, time.Second).Should(BeZero())
		for _, p := range s.pages {
			Expect(p.SetFrozen(Soon(), false)).To(Succeed())
		}
	}),

	Entry("through a cut during a subscribe", []string{""}, func(s *scene) {
		arrived, release := s.Hold("subscribe")
		cut(s)
		for range s.pages {
			Next(arrived)
		}
		cut(s)
		release()
	}),
)
