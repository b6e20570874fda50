package load

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/gobwas/ws"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/socket"
)

func TestLoad(t *testing.T) {
	RegisterFailHandler(Fail)
	RunSpecs(t, "Load generator")
}

var _ = DescribeTable("The decoder finds every mark, wherever frames and reads divide it",
	func(head string, frame func([]byte) []byte) {
		stream := []byte(head + "\r\n\r\n")
		// 94 bytes make a WebSocket header that looks like the start of a mark.
		for n, size := range []int{94, 200, 70_000} {
			payload := []byte(Payload(n+11, epoch.Add(time.Second), size))
			Expect(payload).To(HaveLen(size))
			stream = slices.Concat(stream, frame(payload), frame(payload[:11]), frame(payload[11:]))
		}
		for _, readSize := range []int{1, 7, len(stream)} {
			var numbers []int
			d := decoder{scanner: scanner{found: func(n int, sent time.Duration) {
				Expect(sent).To(Equal(time.Second))
				numbers = append(numbers, n)
			}}}
			for read := range slices.Chunk(stream, readSize) {
				d.feed(read)
			}
			Expect(numbers).To(Equal([]int{11, 11, 12, 12, 13, 13}))
		}
	},
	Entry("WebSocket", "HTTP/1.1 101 Switching Protocols", func(text []byte) []byte { return ws.MustCompileFrame(ws.NewTextFrame(text)) }),
	Entry("chunked", "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked", func(text []byte) []byte { return fmt.Appendf(nil, "%x\r\n%s\r\n", len(text), text) }),
	Entry("unframed", "HTTP/1.1 200 OK", slices.Clone[[]byte]),
)

var _ = It("finds the mark in compressed Turbo HTML, wherever reads divide it", func() {
	payload := []byte(TurboPayload(7, epoch, 4000))
	Expect(payload).To(And(HaveLen(4000), Satisfy(json.Valid)))
	frame := socket.DeflatedFrame("", socket.Deflate(payload), nil)
	stream := slices.Concat([]byte("HTTP/1.1 101 Switching Protocols\r\n\r\n"), frame.Head, frame.Body, frame.Tail, frame.Head, frame.Body, frame.Tail)
	for _, readSize := range []int{1, 7, len(stream)} {
		var numbers []int
		d := decoder{inflater: inflater{}, scanner: scanner{found: func(n int, _ time.Duration) { numbers = append(numbers, n) }}}
		for read := range slices.Chunk(stream, readSize) {
			d.feed(read)
		}
		Expect(numbers).To(Equal([]int{7, 7}))
	}
})

var _ = It("gives percentiles by nearest rank", func() {
	var h histogram
	Expect(h.percentile(50)).To(BeZero())
	for i := range 99 {
		h.add(time.Duration(i+1)*time.Millisecond - time.Microsecond)
	}
	h.add(time.Hour)
	Expect([]time.Duration{h.percentile(50), h.percentile(99), h.percentile(100)}).
		To(Equal([]time.Duration{50 * time.Millisecond, 99 * time.Millisecond, longest}))
})

var _ = It("sends a slow server every message, in order", func(ctx context.Context) {
	var numbers []int
	Expect(NewFeed(1, 0).Pace(ctx, func(_ context.Context, batch []Message) error {
		for _, message := range batch {
			numbers = append(numbers, Number([]byte(message.Payload)))
		}
		time.Sleep(5 * time.Millisecond)
		return nil
	}, 1000, 8*time.Millisecond)).To(Succeed())
	Expect(numbers).To(Equal([]int{1, 2, 3, 4, 5, 6, 7, 8}))
})
