package hub_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/hub"
)

// numbers returns the words first to last.
func numbers(first, last int) (words []string) {
	for n := first; n <= last; n++ {
		words = append(words, strconv.Itoa(n))
	}
	return words
}

// padded makes payloads of that size, which a client's lines show as the words alone.
func padded(size int, words []string) (payloads []string) {
	for _, word := range words {
		payloads = append(payloads, word+strings.Repeat(" ", size-len(word)))
	}
	return payloads
}

func TestSubscribersGetTheirChannelInOneOrder(t *testing.T) {
	inWorld(t, nil, func(w *world) {
		w.store.commit("a", "before")
		w.poll()
		onA, onB := w.listen("a", unlimited), w.listen("b", unlimited)
		onBoth := w.subscribe(w.listen("a", unlimited), hub.Request{Channel: "b", Form: lineForm{padding: 3}})
		w.store.commit("a", "1", "2")
		w.store.commit("b", "3")
		w.poll()
		w.store.commit("c", "other")
		w.store.commit("a", "4")
		w.poll()
		w.Expect(onA.lines()).To(Equal([]string{"1", "2", "4"}))
		w.Expect(onB.lines()).To(Equal([]string{"3"}))
		w.Expect(onBoth.lines()).To(Equal(numbers(1, 4)))
	})
}

func TestAReplayJoinsTheLiveFlowWithNoGapAndNoRepeat(t *testing.T) {
	// The larger size does not fit the memory for recent messages, so those replays read page after page.
	for seed, size := range []int{8, 8, 8, 50 << 10} {
		inWorld(t, nil, func(w *world) {
			const total = 200
			dice := rand.New(rand.NewPCG(uint64(seed), 0))
			expected := map[*client][]string{}
			var cursors []eventlog.Cursor
			for _, payload := range padded(size, numbers(1, total)) {
				cursors = append(cursors, w.store.commit("chat", payload))
				w.store.commit("other", "0")
				w.store.setReads(time.Duration(dice.IntN(40))*time.Millisecond, nil)
				time.Sleep(time.Duration(dice.IntN(20)) * time.Millisecond)
				if dice.IntN(25) == 0 {
					w.poll()
					had := dice.IntN(len(cursors))
					expected[w.subscribe(w.connect(unlimited), hub.Request{Channel: "chat", History: from(cursors[had])})] = numbers(had+2, total)
				}
			}
			time.Sleep(time.Minute)
			w.Expect(expected).NotTo(BeEmpty())
			for c, words := range expected {
				w.Expect(c.lines()).To(Equal(words), "seed %d", seed)
			}
		})
	}
}

func TestHistoryReachesNoFurtherThanItMay(t *testing.T) {
	inWorld(t, nil, func(w *world) {
		start := time.Now()
		time.Sleep(time.Second)
		w.store.commit("chat", "old")
		time.Sleep(time.Minute)
		w.store.commit("chat", "recent")
		w.store.commit("quiet", "recent")
		w.poll()
		ask := func(channel string, start eventlog.Start, reach time.Duration) []string {
			return w.subscribe(w.connect(unlimited), hub.Request{Channel: channel, History: &hub.History{Start: start, Reach: reach}}).lines()
		}
		w.Expect(ask("chat", eventlog.Start{Since: start}, time.Hour)).To(Equal([]string{"old", "recent"}))
		w.Expect(ask("chat", eventlog.Start{Since: start}, 30*time.Second)).To(Equal([]string{"lost", "recent"}))
		w.Expect(ask("quiet", eventlog.Start{Since: start}, 30*time.Second)).To(Equal([]string{"recent"}))
		w.Expect(ask("chat", eventlog.Start{Cursor: cursorAt(1)}, 0)).To(Equal([]string{"lost"}))
		w.Expect(ask("silent", eventlog.Start{Cursor: cursorAt(1)}, 0)).To(BeEmpty())
		w.Expect(ask("chat", eventlog.Start{Cursor: eventlog.Cursor{Epoch: 8, Position: 1}}, time.Hour)).To(Equal([]string{"lost"}))
	})
}

func TestADrainClosesEvenlyAndOldestFirstWhileItDelivers(t *testing.T) {
	inWorld(t, nil, func(w *world) {
		for range 10 {
			w.listen("chat", unlimited)
			time.Sleep(time.Millisecond)
		}
		drained := make(chan time.Time, 1)
		began := time.Now()
		go func() {
			w.Drain(context.Background(), 10*time.Second)
			drained <- time.Now()
		}()
		time.Sleep(time.Second)
		w.Expect(w.Report().Ready).To(BeFalse())
		w.Expect(w.Refusal()).To(BeNil(), "a load balancer has not heard of the drain yet")

		time.Sleep(3 * time.Second)
		w.Expect(w.Refusal()).To(Equal(hub.Restarting))
		w.store.commit("chat", "1")
		w.Expect((<-drained).Sub(began)).To(BeNumerically("~", 10*time.Second, time.Second))
		var got [][]string
		for _, c := range w.clients {
			got = append(got, c.lines())
		}
		early, late := [][]string{{"server_restart"}}, [][]string{{"1", "server_restart"}}
		w.Expect(got).To(Equal(append(slices.Repeat(early, 4), slices.Repeat(late, 6)...)))
	})
}
