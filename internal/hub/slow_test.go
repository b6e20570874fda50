package hub_test

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/hub"
)

const kib, mib = 1 << 10, 1 << 20

func smallBacklogs(limits *config.Limits) {
	limits.BacklogBytes, limits.TotalBacklogBytes = 64*kib, 256*kib
}

func TestASlowReaderDelaysNobodyAndLosesNothing(t *testing.T) {
	inWorld(t, smallBacklogs, func(w *world) {
		slow, quick, other := w.listen("bulk", 0), w.listen("bulk", unlimited), w.listen("chat", unlimited)
		w.store.commit("bulk", padded(10*kib, numbers(1, 100))...)
		w.store.commit("chat", "hello")
		slow.take(kib)
		w.poll()
		w.Expect(other.lines()).To(Equal([]string{"hello"}))
		w.Expect(quick.lines()).To(Equal(numbers(1, 100)))

		for range 300 {
			w.Expect(w.Report().BacklogBytes).To(BeNumerically("<", 64*kib))
			slow.take(4 * kib)
			time.Sleep(time.Second)
		}
		w.store.commit("bulk", "101")
		w.poll()
		w.Expect(slow.lines()).To(Equal(numbers(1, 101)))
	})
}

func TestAMessageLargerThanTheLimitReachesAReaderWhoKeepsUp(t *testing.T) {
	inWorld(t, smallBacklogs, func(w *world) {
		reader := w.listen("bulk", 0)
		w.store.commit("bulk", padded(200*kib, numbers(1, 3))...)
		w.poll()
		reader.conn.Send(line("4"))
		reader.take(unlimited)
		w.Expect(reader.lines()).To(Equal([]string{"1", "4", "2", "3"}))
	})
}

func TestAReaderWhoStopsIsClosed(t *testing.T) {
	inWorld(t, nil, func(w *world) {
		stopped := w.listen("chat", 0)
		w.store.commit("chat", "1")
		time.Sleep(19 * time.Second)
		w.Expect(stopped.conn.ClosedFor()).To(BeNil())
		time.Sleep(5 * time.Second)
		w.Expect(stopped.conn.ClosedFor()).To(Equal(hub.TooSlow))
	})
}

func TestRepliesThatAreNotReadEndAtTheLimit(t *testing.T) {
	inWorld(t, smallBacklogs, func(w *world) {
		greedy := w.connect(0)
		for _, reply := range padded(kib, numbers(1, 70)) {
			greedy.conn.Send(line(reply))
		}
		greedy.take(unlimited)
		w.Expect(greedy.lines()).To(Equal([]string{"1", "too_slow"}))
	})
}

func TestTheTotalIsKeptAtTheCostOfWhoHasHeldTheMostForLongest(t *testing.T) {
	inWorld(t, smallBacklogs, func(w *world) {
		modest, stopped, busy := w.listen("a", 0), w.listen("b", 0), w.listen("c", 0)
		w.store.commit("a", "1")
		time.Sleep(time.Second)
		w.store.commit("b", padded(100*kib, numbers(1, 1))...)
		time.Sleep(time.Second)
		w.store.commit("c", padded(200*kib, numbers(1, 1))...)
		w.poll()
		w.Expect([]*hub.Reason{modest.conn.ClosedFor(), stopped.conn.ClosedFor(), busy.conn.ClosedFor()}).
			To(Equal([]*hub.Reason{nil, hub.TooSlow, nil}))
	})
}

func TestThoseWhoHoldBacklogsDoNotKeepANewcomerFromItsHistory(t *testing.T) {
	inWorld(t, smallBacklogs, func(w *world) {
		for range 4 {
			w.connect(0).conn.Send(line(strings.Repeat("x", 50*kib)))
		}
		had := w.store.commit("chat", "0")
		w.store.commit("chat", padded(kib, numbers(1, 100))...)
		w.poll()
		w.Expect(w.subscribe(w.connect(unlimited), hub.Request{Channel: "chat", History: from(had)}).lines()).To(Equal(numbers(1, 100)))
	})
}

func TestThoseWhoAskForMuchHistoryDoNotKeepANewcomerWaiting(t *testing.T) {
	inWorld(t, nil, func(w *world) {
		const read = 10 * time.Millisecond
		had := w.store.commit("chat", "0")
		w.store.commit("chat", "1")
		w.poll()
		w.store.setReads(read, nil)
		for _, greedy := range numbers(1, 20) {
			c := w.connect(unlimited)
			for _, channel := range numbers(1, 100) {
				w.subscribe(c, hub.Request{Channel: greedy + "/" + channel, History: from(had)})
			}
		}
		time.Sleep(50 * read)
		newcomer := w.subscribe(w.connect(unlimited), hub.Request{Channel: "chat", History: from(had)})
		// The others have 950 reads' time to go. The newcomer waits for one round of them at most.
		time.Sleep(14 * read)
		w.Expect(newcomer.lines()).To(Equal([]string{"1"}))
	})
}

func TestAReplayThatTheStoreKeepsFailingIsClosedAndReported(t *testing.T) {
	inWorld(t, nil, func(w *world) {
		had := w.store.commit("chat", "0")
		w.store.commit("chat", "1")
		w.poll()
		w.store.setReads(0, errNoConnection)
		waiting := w.subscribe(w.connect(unlimited), hub.Request{Channel: "chat", History: from(had)})
		time.Sleep(14 * time.Second)
		w.Expect(waiting.lines()).To(BeEmpty())
		time.Sleep(3 * time.Second)
		w.Expect(waiting.lines()).To(Equal([]string{"unavailable"}))
		w.Expect(w.Report().Problem).To(MatchError(ContainSubstring("too many connections")))

		w.store.setReads(0, nil)
		w.Expect(w.subscribe(w.connect(unlimited), hub.Request{Channel: "chat", History: from(had)}).lines()).To(Equal([]string{"1"}))
		time.Sleep(30 * time.Second)
		w.Expect(w.Report()).To(HaveField("Problem", BeNil()))
	})
}

func TestAPanicInATurnEndsTheProcessEvenOnAnHTTPGoroutine(t *testing.T) {
	const inChild = "HUB_TEST_PANIC"
	if os.Getenv(inChild) != "" {
		h := hub.New(nil, nil, func() *config.Settings { return &config.Settings{} })
		server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
			h.Do(func(*hub.Turn) { panic("broken") })
		}))
		if response, err := http.Get(server.URL); err == nil {
			_ = response.Body.Close()
		}
		return
	}
	child := exec.Command(os.Args[0], "-test.run="+t.Name())
	child.Env = append(os.Environ(), inChild+"=1")
	output, err := child.CombinedOutput()
	exit, _ := errors.AsType[*exec.ExitError](err)
	g := NewWithT(t)
	g.Expect(exit).To(HaveField("ExitCode()", 2))
	g.Expect(string(output)).To(HavePrefix("panic: broken"))
}
