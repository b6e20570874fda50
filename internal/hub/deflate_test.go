package hub_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/eventlog"
	"github.com/tidewire/tidewire/internal/hub"
	"github.com/tidewire/tidewire/internal/socket"
)

// deflatedForm shows only whether a message came with a compressed payload.
type deflatedForm struct{}

func (deflatedForm) Encode(message *eventlog.Message) *socket.Frame {
	return line(fmt.Sprint(message.Deflated != nil))
}

func TestOnlyLargeMessagesThatSomeoneCanInflateAreCompressed(t *testing.T) {
	inWorld(t, nil, func(w *world) {
		inflating := w.subscribe(w.connect(unlimited), hub.Request{Channel: "a", Form: deflatedForm{}, Inflates: true})
		plain := w.subscribe(w.connect(unlimited), hub.Request{Channel: "b", Form: deflatedForm{}})
		for _, channel := range []string{"a", "b"} {
			w.store.commit(channel, append(padded(socket.LeastDeflated-1, numbers(1, 1)), padded(socket.LeastDeflated, numbers(2, 2))...)...)
		}
		time.Sleep(time.Second)
		w.Expect(inflating.lines()).To(Equal([]string{"false", "true"}))
		w.Expect(plain.lines()).To(Equal([]string{"false", "false"}))
	})
}

func TestReplaysAreCompressed(t *testing.T) {
	// The longer history does not fit the memory for recent messages, so it is read page after page.
	for _, count := range []int{2, 9} {
		inWorld(t, nil, func(w *world) {
			start := w.store.commit("chat", "0")
			w.store.commit("chat", padded(1<<20, numbers(1, count))...)
			time.Sleep(time.Second)
			c := w.subscribe(w.connect(unlimited), hub.Request{Channel: "chat", Form: deflatedForm{}, Inflates: true, History: from(start)})
			time.Sleep(time.Second)
			w.Expect(c.lines()).To(Equal(slices.Repeat([]string{"true"}, count)))
		})
	}
}
