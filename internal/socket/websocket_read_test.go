package socket_test

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf8"

	"github.com/gobwas/ws"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/socket"
)

const limit = 100_000

type peer struct {
	reserved int
	pings    []string
	deflates bool
}

func (p *peer) Reserve(n, total int) error {
	if total > limit {
		return &socket.CloseError{Code: ws.StatusMessageTooBig, Cause: "too large"}
	}
	p.reserved += n
	return nil
}

func (p *peer) Pinged(payload []byte) { p.pings = append(p.pings, string(payload)) }

func (p *peer) Ponged() {}

func frame(op ws.OpCode, fin bool, payload string) []byte {
	return ws.MustCompileFrame(ws.MaskFrame(ws.NewFrame(op, fin, []byte(payload))))
}

func closeFrame(code ws.StatusCode, reason string) []byte {
	return frame(ws.OpClose, true, string(ws.NewCloseFrameBody(code, reason)))
}

// claim is the header of a masked text frame with a 64-bit length.
func claim(length ...byte) []byte { return slices.Concat([]byte{0x81, 0xff}, length, []byte("mask")) }

func read(from *peer, frames ...[]byte) (string, error) {
	message, err := socket.ReadMessage(iotest.OneByteReader(bytes.NewReader(slices.Concat(frames...))), from, from.deflates)
	return string(message), err
}

var _ = Describe("Reading by RFC 6455", func() {
	It("reads the RFC's own example", func() {
		Expect(read(&peer{}, []byte("\x81\x85\x37\xfa\x21\x3d\x7f\x9f\x4d\x51\x58"))).To(Equal("Hello"))
	})

	It("reads each form of length, up to the limit", func() {
		for _, size := range []int{0, 125, 126, 4097, 65_535, 65_536, limit} {
			text := strings.Repeat("abcdefg", size)[:size]
			Expect(read(&peer{}, frame(ws.OpText, true, text))).To(Equal(text))
		}
	})

	It("joins fragments, even inside a character, and answers pings among them", func() {
		from := &peer{}
		Expect(read(from, frame(ws.OpText, false, "caf\xc3"), frame(ws.OpPing, true, "here?"), frame(ws.OpContinuation, false, ""),
			frame(ws.OpPong, true, "unasked"), frame(ws.OpContinuation, true, "\xa9"))).To(Equal("café"))
		Expect(from.pings).To(Equal([]string{"here?"}))
	})

	It("sets aside little for a length that is only claimed", func() {
		from := &peer{}
		Expect(read(from, frame(ws.OpText, true, strings.Repeat("x", limit))[:20])).Error().To(MatchError(io.ErrUnexpectedEOF))
		Expect(from.reserved).To(BeNumerically("<=", 4096))
	})

	DescribeTable("fails the connection", func(code ws.StatusCode, frames ...[]byte) {
		_, err := read(&peer{}, frames...)
		Expect(err).To(And(HaveField("Code", code), HaveField("Cause", Not(BeEmpty()))))
	},
		Entry("without a mask", ws.StatusProtocolError, []byte("\x81\x01a")),
		Entry("with a reserved bit", ws.StatusProtocolError, []byte("\xc1\x80mask")),
		Entry("with a reserved data opcode", ws.StatusProtocolError, frame(3, true, "")),
		Entry("with a reserved control opcode", ws.StatusProtocolError, frame(11, true, "")),
		Entry("with a fragmented ping", ws.StatusProtocolError, frame(ws.OpPing, false, "")),
		Entry("with a long ping", ws.StatusProtocolError, frame(ws.OpPing, true, strings.Repeat("x", 126))),
		Entry("with a continuation of nothing", ws.StatusProtocolError, frame(ws.OpContinuation, true, "a")),
		Entry("with a message inside another", ws.StatusProtocolError, frame(ws.OpText, false, "a"), frame(ws.OpText, true, "b")),
		Entry("with a length's top bit set", ws.StatusProtocolError, claim(0x80, 0, 0, 0, 0, 0, 0, 0)),
		Entry("with half a close code", ws.StatusProtocolError, frame(ws.OpClose, true, "\x03")),
		Entry("with binary data", ws.StatusUnsupportedData, frame(ws.OpBinary, true, "{}")),
		Entry("with a surrogate", ws.StatusInvalidFramePayloadData, frame(ws.OpText, true, "\xed\xa0\x80")),
		Entry("with an overlong character", ws.StatusInvalidFramePayloadData, frame(ws.OpText, true, "\xc0\xaf")),
		Entry("with half a character", ws.StatusInvalidFramePayloadData, frame(ws.OpText, true, "caf\xc3")),
		Entry("with a close reason that is not UTF-8", ws.StatusInvalidFramePayloadData, closeFrame(1000, "\xff")),
		Entry("at the header of a huge frame", ws.StatusMessageTooBig, claim(0x7f, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff)),
		Entry("with fragments that add up to too much", ws.StatusMessageTooBig,
			frame(ws.OpText, false, strings.Repeat("x", limit)), frame(ws.OpContinuation, true, "x")),
		Entry("with endless empty fragments", ws.StatusMessageTooBig,
			frame(ws.OpText, false, ""), bytes.Repeat(frame(ws.OpContinuation, false, ""), 5000)),
		Entry("with a flood of pings hidden in one message", ws.StatusMessageTooBig,
			frame(ws.OpText, false, ""), bytes.Repeat(frame(ws.OpPing, true, ""), 100)),
	)

	It("echoes the close codes that may be sent, and refuses the rest", func() {
		for _, code := range []ws.StatusCode{1000, 1001, 1002, 1003, 1007, 1008, 1009, 1010, 1011, 1012, 1013, 1014, 3000, 4999} {
			Expect(read(&peer{}, closeFrame(code, "bye"))).Error().To(MatchError(&socket.CloseError{Code: code}))
		}
		for _, code := range []ws.StatusCode{0, 999, 1004, 1005, 1006, 1015, 1016, 2999, 5000, 65_535} {
			Expect(read(&peer{}, closeFrame(code, ""))).Error().To(MatchError(&socket.CloseError{Code: 1002, Cause: "bad close code"}))
		}
		Expect(read(&peer{}, frame(ws.OpClose, true, ""))).Error().To(MatchError(&socket.CloseError{Code: 1000}))
	})
})

func FuzzReadMessage(f *testing.F) {
	f.Add(slices.Concat(frame(ws.OpText, false, "caf\xc3"), frame(ws.OpPing, true, "?"), frame(ws.OpContinuation, true, "\xa9")))
	f.Add(slices.Concat(frame(ws.OpText, true, strings.Repeat("x", 200)), closeFrame(1001, "bye")))
	f.Add(claim(0, 0, 0, 0, 0, 1, 0, 0))
	f.Fuzz(func(t *testing.T, input []byte) {
		for source := bytes.NewReader(input); ; {
			from := &peer{}
			message, err := socket.ReadMessage(source, from, false)
			if from.reserved > 2*len(input)+4096 || len(message) > from.reserved || !utf8.Valid(message) {
				t.Fatalf("reserved %d bytes for %q", from.reserved, message)
			}
			if closed, ok := errors.AsType[*socket.CloseError](err); ok && len(closed.Cause) > ws.MaxControlFramePayloadSize-2 {
				t.Fatalf("%q does not fit in a close frame", closed.Cause)
			}
			if err != nil {
				return
			}
		}
	})
}
