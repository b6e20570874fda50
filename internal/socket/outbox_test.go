package socket_test

import (
	"bytes"
	"context"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"runtime/pprof"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/socket"
)

func TestSocket(t *testing.T) {
	RegisterFailHandler(Fail)
	SetDefaultEventuallyTimeout(time.Minute)
	RunSpecs(t, "Socket")
}

const kib, mib = 1 << 10, 1 << 20

// pipe is an outbox on a loopback socket with small buffers, and the other end.
type pipe struct {
	*socket.Outbox
	tcp, reader *net.TCPConn
	tooSlow     atomic.Int64
}

func (p *pipe) TooSlow() { p.tooSlow.Add(1) }

func (p *pipe) send(frames ...*socket.Frame) {
	for _, frame := range frames {
		p.Stage(frame)
	}
	p.Flush()
}

func (p *pipe) read(n int) []byte {
	GinkgoHelper()
	received := make([]byte, n)
	Expect(io.ReadFull(p.reader, received)).To(Equal(n))
	return received
}

func open(budget *socket.Budget) *pipe {
	GinkgoHelper()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	Expect(err).NotTo(HaveOccurred())
	defer listener.Close()
	p := &pipe{}
	p.reader, err = net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr))
	Expect(err).NotTo(HaveOccurred())
	p.tcp, err = listener.AcceptTCP()
	Expect(err).NotTo(HaveOccurred())
	Expect(p.tcp.SetWriteBuffer(64 * kib)).To(Succeed())
	Expect(p.reader.SetReadBuffer(64 * kib)).To(Succeed())
	Expect(p.reader.SetDeadline(time.Now().Add(time.Minute))).To(Succeed())
	p.Outbox = socket.NewOutbox(socket.NewTCP(p.tcp), budget, p)
	DeferCleanup(func() {
		p.tcp.Close()
		p.reader.Close()
	})
	return p
}

// ownCode tells the package's goroutines from Ginkgo's, which come and go.
const ownCode = "internal/socket.(*"

func goroutines() (string, error) {
	var stacks strings.Builder
	err := pprof.Lookup("goroutine").WriteTo(&stacks, 1)
	return stacks.String(), err
}

func filled(letter string, size int) *socket.Frame {
	return &socket.Frame{Body: bytes.Repeat([]byte(letter), size)}
}

var _ = Describe("An outbox", func() {
	var (
		settings *config.Settings
		budget   *socket.Budget
	)
	BeforeEach(func() {
		settings = &config.Settings{}
		settings.Limits = config.Limits{BacklogBytes: 4 * mib, TotalBacklogBytes: 8 * mib}
		budget = socket.NewBudget(func() *config.Settings { return settings })
		DeferCleanup(func() {
			Eventually(budget.Bytes).Should(BeZero())
			Eventually(goroutines).ShouldNot(ContainSubstring(ownCode))
		})
	})

	It("writes nothing until the one flush that it asks for", func() {
		p := open(budget)
		Expect(p.Stage(&socket.Frame{Head: []byte("a"), Body: []byte("b"), Tail: []byte("c")})).To(BeTrue())
		Expect(p.Stage(filled("d", 2))).To(BeFalse())
		Expect(p.reader.SetReadDeadline(time.Now().Add(50 * time.Millisecond))).To(Succeed())
		Expect(p.reader.Read(make([]byte, 1))).Error().To(MatchError(os.ErrDeadlineExceeded))

		Expect(p.reader.SetReadDeadline(time.Now().Add(time.Minute))).To(Succeed())
		p.Flush()
		Expect(p.read(5)).To(BeEquivalentTo("abcdd"))
		Expect(budget.Bytes()).To(BeZero())
	})

	It("keeps every byte in order through backlogs that come and go", func() {
		p, source := open(budget), rand.NewChaCha8([32]byte{byte(GinkgoRandomSeed())})
		random := rand.New(source)
		var unread []byte
		part := func() []byte {
			data := make([]byte, random.IntN(2)*random.IntN(1<<random.IntN(18)))
			_, _ = source.Read(data)
			unread = append(unread, data...)
			return data
		}
		for round := range 200 {
			for range random.IntN(20) {
				p.Stage(&socket.Frame{Head: part(), Body: part(), Tail: part()})
			}
			p.Flush()
			if n := random.IntN(len(unread) + 1); round%4 == 0 || len(unread) > mib {
				Expect(bytes.Equal(p.read(n), unread[:n])).To(BeTrue())
				unread = unread[n:]
			}
		}
		Expect(bytes.Equal(p.read(len(unread)), unread)).To(BeTrue())
		Expect(p.tooSlow.Load()).To(BeZero())
	})

	It("sends a frame larger than the limit to a reader who keeps up", func(ctx context.Context) {
		p := open(budget)
		p.send(filled("a", 5*mib))
		p.read(5 * mib)
		Expect(p.Drained(ctx)).To(Succeed())
		p.send(filled("b", 1))
		Expect(p.read(1)).To(BeEquivalentTo("b"))
	})

	It("ends an overflow with the frame in hand and the farewell, never with a frame from after the gap", func() {
		p := open(budget)
		p.send(filled("a", mib))
		p.send(slices.Repeat([]*socket.Frame{filled("b", mib)}, 4)...)
		Expect(p.tooSlow.Load()).To(BeZero())
		p.send(filled("c", 1))
		Expect(p.tooSlow.Load()).To(BeEquivalentTo(1))
		Expect(budget.Bytes()).To(BeNumerically("~", mib, kib))

		// Another goroutine may stage before the owner has closed.
		p.send(filled("d", 1))
		p.read(mib)
		p.Close(filled("z", 1))
		Expect(io.ReadAll(p.reader)).To(BeEquivalentTo("z"))
	})

	It("sends its backlog and one farewell when closed, and nothing later", func() {
		p := open(budget)
		p.send(filled("a", mib/2))
		p.Close(filled("z", 1))
		p.Close(filled("y", 1))
		p.send(filled("b", 1))
		received, err := io.ReadAll(p.reader)
		Expect(err).NotTo(HaveOccurred())
		Expect(strings.TrimLeft(string(received), "a")).To(Equal("z"))
		Expect(received).To(HaveLen(mib/2 + 1))
	})

	DescribeTable("frees its backlog and closes the socket", func(end func(*pipe)) {
		p := open(budget)
		p.send(filled("a", mib))
		Expect(budget.Bytes()).To(BeNumerically(">", mib))
		Eventually(goroutines).Should(ContainSubstring(ownCode))
		end(p)
		Eventually(budget.Bytes).Should(BeZero())
		Eventually(func() error { return p.tcp.SetNoDelay(true) }).Should(MatchError(net.ErrClosed))
	},
		Entry("when the peer resets", func(p *pipe) { p.reader.Close() }),
		Entry("when the peer does not read its farewell", func(p *pipe) { p.Close() }),
	)

	It("charges a shared frame once, and a tiny one for what it really holds", func() {
		shared := filled("a", mib)
		for range 4 {
			open(budget).send(shared)
		}
		p := open(budget)
		p.send(shared)
		Expect(budget.Bytes()).To(BeNumerically("~", mib, kib))
		for range 10_000 {
			p.send(filled("b", 2))
		}
		Expect(budget.Bytes()).To(BeNumerically(">", mib+10_000*80))
	})

	It("meets the total by cutting off who has stopped reading, not who has the most to read", func() {
		stopped, busy := open(budget), open(budget)
		stopped.send(filled("a", 3*mib))
		budget.Enforce()
		Consistently(stopped.tooSlow.Load, "1500ms").Should(BeZero())
		busy.send(filled("b", 6*mib))
		budget.Enforce()
		Expect([]int64{stopped.tooSlow.Load(), busy.tooSlow.Load()}).To(Equal([]int64{1, 0}))
		_, err := io.ReadAll(stopped.reader)
		Expect(err).To(MatchError(syscall.ECONNRESET))
		busy.read(6 * mib)
	})

	It("has a smaller total while memory is short", func() {
		p := open(budget)
		p.send(filled("a", 3*mib))
		budget.SetShortOfMemory(true)
		budget.Enforce()
		Expect(p.tooSlow.Load()).To(BeEquivalentTo(1))
		Expect(budget.Bytes()).To(BeZero())
	})
})
