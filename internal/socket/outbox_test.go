package socket_test

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"runtime/pprof"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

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
}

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

func open(backlogs *socket.Backlogs) *pipe {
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
	p.Outbox = socket.NewOutbox(socket.NewTCP(p.tcp), backlogs, p)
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
	var backlogs *socket.Backlogs
	BeforeEach(func() {
		backlogs = &socket.Backlogs{}
		DeferCleanup(func() {
			Eventually(backlogs.Bytes).Should(BeZero())
			Eventually(goroutines).ShouldNot(ContainSubstring(ownCode))
		})
	})

	It("writes nothing until the one flush that it asks for", func() {
		p := open(backlogs)
		Expect(p.Stage(&socket.Frame{Head: []byte("a"), Body: []byte("b"), Tail: []byte("c")})).To(BeTrue())
		Expect(p.Stage(filled("d", 2))).To(BeFalse())
		Expect(p.reader.SetReadDeadline(time.Now().Add(50 * time.Millisecond))).To(Succeed())
		Expect(p.reader.Read(make([]byte, 1))).Error().To(MatchError(os.ErrDeadlineExceeded))

		Expect(p.reader.SetReadDeadline(time.Now().Add(time.Minute))).To(Succeed())
		p.Flush()
		Expect(p.read(5)).To(BeEquivalentTo("abcdd"))
		Expect(backlogs.Bytes()).To(BeZero())
	})

	It("keeps every byte in order through backlogs that come and go", func() {
		p, source := open(backlogs), rand.NewChaCha8([32]byte{byte(GinkgoRandomSeed())})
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
	})

	It("leaves its largest frame out of the backlog that it reports", func() {
		p := open(backlogs)
		p.send(filled("a", 5*mib))
		_, backlog := p.Stage(filled("b", 7))
		Expect(backlog).To(Equal(7))
	})

	It("keeps the frame in hand when it discards its backlog, and takes none from after the gap", func() {
		p := open(backlogs)
		p.send(filled("a", mib))
		p.send(slices.Repeat([]*socket.Frame{filled("b", mib)}, 4)...)
		p.Discard()
		Expect(backlogs.Bytes()).To(BeNumerically("~", mib, kib))

		// Another goroutine may stage before the owner has closed.
		p.send(filled("d", 1))
		p.read(mib)
		p.Close(filled("z", 1))
		Expect(io.ReadAll(p.reader)).To(BeEquivalentTo("z"))
	})

	It("sends its backlog and one farewell when closed, and nothing later", func() {
		p := open(backlogs)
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
		p := open(backlogs)
		p.send(filled("a", mib))
		Expect(backlogs.Bytes()).To(BeNumerically(">", mib))
		Eventually(goroutines).Should(ContainSubstring(ownCode))
		end(p)
		Eventually(backlogs.Bytes).Should(BeZero())
		Eventually(func() error { return p.tcp.SetNoDelay(true) }).Should(MatchError(net.ErrClosed))
	},
		Entry("when the peer resets", func(p *pipe) { p.reader.Close() }),
		Entry("when the peer does not read its farewell", func(p *pipe) { p.Close() }),
	)

	It("charges a shared frame once, and a tiny one for what it really holds", func() {
		shared := filled("a", mib)
		for range 4 {
			open(backlogs).send(shared)
		}
		p := open(backlogs)
		p.send(shared)
		Expect(backlogs.Bytes()).To(BeNumerically("~", mib, kib))
		for range 10_000 {
			p.send(filled("b", 2))
		}
		Expect(backlogs.Bytes()).To(BeNumerically(">", mib+10_000*80))
	})

	It("charges a payload once however many frames carry it, and divides it among its readers", func() {
		payload := filled("a", mib).Body
		for range 4 {
			open(backlogs).send(&socket.Frame{Head: []byte("own"), Body: payload})
		}
		Expect(backlogs.Bytes()).To(BeNumerically("~", mib, kib))
		Expect(backlogs.All()).To(And(HaveLen(4), HaveEach(HaveField("Bytes", BeNumerically("~", mib/4, kib)))))
	})

	It("frees its backlog at once when reset, and resets the peer", func() {
		p := open(backlogs)
		p.send(filled("a", 3*mib))
		p.Reset()
		Expect(backlogs.Bytes()).To(BeZero())
		_, err := io.ReadAll(p.reader)
		Expect(err).To(MatchError(syscall.ECONNRESET))
	})
})
