package relay_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/gobwas/ws"
	"github.com/gobwas/ws/wsutil"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"golang.org/x/sys/unix"

	"github.com/tidewire/tidewire/test/support/ledger"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

// limitsSocket is a WebSocket that reads only when asked.
func limitsSocket(r *relay.Relay) *wire.Socket {
	GinkgoHelper()
	socket := Must(wire.DialSocket(soon(), r.URL, wire.Options{}))
	DeferCleanup(func() { socket.Close() })
	return socket
}

// limitsEnding reads a socket to its end, and returns the last message and what ended it.
func limitsEnding(socket *wire.Socket) (last string, err error) {
	deadline, _ := soon().Deadline()
	_ = socket.SetReadDeadline(deadline)
	for {
		message, err := socket.Next()
		if err != nil {
			return last, err
		}
		last = string(message)
	}
}

// limitsTCP opens a bare connection and sends text on it.
func limitsTCP(r *relay.Relay, text string) net.Conn {
	GinkgoHelper()
	conn := Must(net.Dial("tcp", r.Addr))
	DeferCleanup(func() { conn.Close() })
	deadline, _ := soon().Deadline()
	_ = conn.SetDeadline(deadline)
	_, _ = io.WriteString(conn, text)
	return conn
}

// limitsOnSocket runs a system call on a connection's descriptor.
func limitsOnSocket(conn net.Conn, call func(fd int) error) {
	GinkgoHelper()
	Expect(Must(conn.(*net.TCPConn).SyscallConn()).Control(func(fd uintptr) { Expect(call(int(fd))).To(Succeed()) })).To(Succeed())
}

func limitsFrame(frame ws.Frame) []byte { return ws.MustCompileFrame(ws.MaskFrame(frame)) }

// limitsPadded is a public identifier made distinct by n, and long by padding.
func limitsPadded(stream string, n, padding int) string {
	return wire.Identifier("$pubsub", "stream_name", stream, "id", n, "pad", strings.Repeat("x", padding))
}

var _ = Describe("Limits", func() {
	var db *database
	with := func(limits string) *relay.Relay {
		return startRelay(db, relay.Options{Config: allPublic + "limits: {" + limits + "}"})
	}
	expectClosed := func(socket *wire.Socket, code ws.StatusCode, cause string) (last string) {
		GinkgoHelper()
		last, err := limitsEnding(socket)
		Expect(err).To(BeAssignableToTypeOf(wsutil.ClosedError{}))
		Expect(err).To(And(HaveField("Code", code), HaveField("Reason", ContainSubstring(cause))))
		return last
	}
	BeforeEach(func() { db = newDatabase() })

	It("keeps to RFC 6455 on the wire", func() {
		r := with("")
		By("taking a command in fragments that came with the handshake, and answering a ping among them")
		command := `{"command":"subscribe","identifier":` + fmt.Sprintf("%q}", wire.Public("chat"))
		conn := limitsTCP(r, "GET /cable HTTP/1.1\r\nHost: relay\r\nConnection: keep-alive, Upgrade\r\nUpgrade: websocket\r\n"+
			"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\nSec-WebSocket-Extensions: permessage-deflate\r\n\r\n"+
			string(limitsFrame(ws.NewFrame(ws.OpText, false, []byte(command[:9]))))+string(limitsFrame(ws.NewPingFrame([]byte("here?"))))+
			string(limitsFrame(ws.NewFrame(ws.OpContinuation, true, []byte(command[9:])))))
		source := bufio.NewReader(conn)
		response := Must(http.ReadResponse(source, nil))
		Expect(response.Header.Get("Sec-WebSocket-Accept")).To(Equal("s3pPLMBiTxaQ9kYGzzhZRbK+xOo="))
		Expect(response.Header).NotTo(HaveKey("Sec-Websocket-Extensions"))
		nextFrame := func() (ws.Frame, error) { return ws.ReadFrame(source) } //nolint:staticcheck // The peer is our own relay.
		Eventually(nextFrame).Should(Equal(ws.NewPongFrame([]byte("here?"))))
		Eventually(nextFrame).Should(HaveField("Payload", ContainSubstring("confirm_subscription")))

		By("echoing a close, and hanging up first")
		goodbye := ws.NewCloseFrame(ws.NewCloseFrameBody(4000, ""))
		Must(conn.Write(limitsFrame(goodbye)))
		Eventually(nextFrame).Should(Equal(goodbye))
		Expect(source.ReadByte()).Error().To(MatchError(io.EOF))

		By("naming the rule that was broken")
		for frame, code := range map[string]ws.StatusCode{
			"\x81\x02{}": ws.StatusProtocolError,
			string(limitsFrame(ws.NewBinaryFrame([]byte("{}")))): ws.StatusUnsupportedData,
			string(limitsFrame(ws.NewTextFrame([]byte{0xff}))):   ws.StatusInvalidFramePayloadData,
		} {
			socket := limitsSocket(r)
			Must(io.WriteString(socket, frame))
			expectClosed(socket, code, "")
		}
		Expect(http.Get(r.URL + "/cable")).To(HaveHTTPStatus(http.StatusBadRequest))
	})

	It("refuses a large command at its header, with a close frame that survives the rest being sent", func() {
		r := with("")
		socket := limitsSocket(r)
		Expect(ws.WriteHeader(socket, ws.Header{Fin: true, OpCode: ws.OpText, Masked: true, Length: 128<<10 + 1})).To(Succeed())
		Expect(expectClosed(socket, ws.StatusMessageTooBig, "limits.commandBytes")).
			To(MatchJSON(`{"type":"disconnect","reason":"over_limit","reconnect":true}`))

		socket = limitsSocket(r)
		// The relay waits for the rest only so long, which a slow machine may need.
		_ = socket.SendText(strings.Repeat("x", 6<<20))
		expectClosed(socket, ws.StatusMessageTooBig, "limits.commandBytes")
	})

	It("passes over commands that it cannot read, however deeply nested", func() {
		cable := subscribeCable(with("").URL, wire.Options{})
		deep := strings.Repeat("[", 60_000) + strings.Repeat("]", 60_000)
		for _, text := range []string{"", "null", "{", `{"command":7}`, `{"command":"dance"}`, `{"command":"message","data":` + deep + `}`} {
			Expect(cable.SendText(text)).To(Succeed())
		}
		Expect(cable.SendText(strings.Repeat(" ", 128<<10))).To(Succeed())
		Expect(accessVerdict(cable, wire.Public("chat"))).To(Equal("confirm_subscription"))
	})

	It("rejects a long name or identifier and one subscription too many, and keeps the connection", func() {
		r := with("subscriptions: 2")
		cable := subscribeCable(r.URL, wire.Options{}, wire.Public(strings.Repeat("n", 1024)))
		for _, identifier := range []string{wire.Public(strings.Repeat("n", 1025)), limitsPadded("chat", 0, 4096)} {
			Expect(accessVerdict(cable, identifier)).To(Equal("reject_subscription"))
		}
		Expect(accessVerdict(cable, limitsPadded("chat", 0, 4000))).To(Equal("confirm_subscription"))
		Expect(accessVerdict(cable, wire.Public("third"))).To(Equal("reject_subscription"))
		for _, reason := range []string{`reason="bad_request"`, `reason="subscription_limit"`} {
			Expect(r.Metric("tidewire_refusals_total", reason)).To(BeEquivalentTo(1), reason)
		}
		Expect(cable.Unsubscribe(limitsPadded("chat", 0, 4000))).To(Succeed())
		Expect(accessVerdict(cable, wire.Public("third"))).To(Equal("confirm_subscription"))
	})

	It("lets a page make all its 1000 subscriptions at once, and repeat them while it waits as the stock client does", func() {
		link := startProxy(db.Addr)
		r := startRelay(db, relay.Options{Config: allPublic, DatabaseURL: db.At(link.Addr).URL()})
		cable := subscribeCable(r.URL, wire.Options{})
		link.BlackHole()
		for n := range 6000 {
			Expect(cable.Subscribe(limitsPadded(fmt.Sprint("room/", n%1000), n%1000, 200))).To(Succeed())
		}
		Expect(cable.Send(wire.Command{Command: "ping"})).To(Succeed())
		Expect(next(cable.Frames).Type).To(Equal("pong"))
		Expect(link.Restore()).To(Succeed())
		for range 1000 {
			Expect(next(cable.Frames).Type).To(Equal("confirm_subscription"))
		}
	})

	It("closes a connection that floods with commands or pings, and no other from the same address", func() {
		r := with("subscriptions: 5, commandsPerSecond: 10")
		neighbour := subscribeCable(r.URL, wire.Options{})
		for _, frame := range []ws.Frame{ws.NewTextFrame([]byte("{}")), ws.NewPingFrame(nil), ws.NewPongFrame(nil)} {
			socket := limitsSocket(r)
			Must(io.WriteString(socket, strings.Repeat(string(limitsFrame(frame)), 1000)))
			expectClosed(socket, ws.StatusPolicyViolation, "limits.commandsPerSecond")
		}
		Expect(accessVerdict(neighbour, wire.Public("chat"))).To(Equal("confirm_subscription"))
	})

	It("closes a connection whose commands pile up while the database is away", func() {
		link := startProxy(db.Addr)
		socket := limitsSocket(startRelay(db, relay.Options{Config: allPublic, DatabaseURL: db.At(link.Addr).URL()}))
		link.BlackHole()
		for n := range 700 {
			_ = socket.Subscribe(limitsPadded("chat", n, 3000))
		}
		expectClosed(socket, ws.StatusPolicyViolation, "too many commands are waiting")
		Expect(link.Restore()).To(Succeed())
	})

	It("turns connections away while it is full", func() {
		r := with("connections: 2")
		first := subscribeCable(r.URL, wire.Options{})
		openStream(r.URL, wire.Options{})
		Expect(http.Get(r.URL + "/cable")).To(And(HaveHTTPStatus(http.StatusServiceUnavailable),
			HaveHTTPHeaderWithValue("Retry-After", "3"), HaveHTTPBody(ContainSubstring("overloaded"))))
		Eventually(openStream(r.URL, wire.Options{}).Done()).Should(BeClosed())
		first.Close()
		Eventually(r.Status).Should(HaveField("Connections", 1))
		subscribeCable(r.URL, wire.Options{})
	})

	It("has a crowd of requests wait its turn for a slow app, and cuts none short", func() {
		app := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { time.Sleep(200 * time.Millisecond) }))
		DeferCleanup(app.Close)
		// There is room for about 200 requests, which is two seconds' work.
		r := startRelay(db, relay.Options{
			Config: "auth: {webhook: {url: '" + app.URL + "'}}\nlimits: {appCalls: 20}", Env: map[string]string{"GOMEMLIMIT": "48MiB"},
		})
		const body = `{"uid":"u","channel":"chat"}`
		var crowd []net.Conn
		for range 400 {
			crowd = append(crowd, limitsTCP(r, fmt.Sprintf(
				"POST /__transmit/subscribe HTTP/1.1\r\nHost: relay\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%s", len(body), body)))
		}
		for _, conn := range crowd {
			Expect(http.ReadResponse(bufio.NewReader(conn), nil)).To(HaveHTTPStatus(http.StatusNoContent))
		}
	})

	It("refuses large headers and bodies", func() {
		r := with("")
		withCookie := func(size int) wire.Options {
			return wire.Options{Header: http.Header{"Cookie": {strings.Repeat("c", size)}}}
		}
		subscribeCable(r.URL, withCookie(30<<10))
		Expect(wire.DialSocket(soon(), r.URL, withCookie(40<<10))).Error().To(MatchError(wire.StatusError(http.StatusRequestHeaderFieldsTooLarge)))
		Expect(wire.Post(soon(), r.URL, "subscribe", strings.Repeat("c", 9<<10), wire.Options{UID: "u"})).To(Equal(http.StatusRequestEntityTooLarge))
	})

	It("closes a reader who falls too far behind, after an unbroken run of messages", func() {
		const sent = 64
		r := with("backlogBytes: 262144")
		slow := limitsSocket(r)
		Expect(slow.Subscribe(wire.Public("chat"))).To(Succeed())
		quick := subscribeCable(r.URL, wire.Options{}, wire.Public("chat"))
		Eventually(r.Status).Should(HaveField("Subscriptions", 2))
		for n := 1; n <= sent; n++ {
			insert(db.Pool, "chat", ledger.Payload(n, 64<<10))
			Expect(ledger.Number(next(quick.Frames).Message)).To(Equal(n))
			Expect(r.Status()).To(HaveField("BacklogBytes", BeNumerically("<", 400<<10)))
		}
		Expect(r.Metric("tidewire_closes_total", `reason="too_slow"`)).To(BeEquivalentTo(1))

		var book ledger.Ledger
		for message, err := slow.Next(); err == nil; message, err = slow.Next() {
			if n := ledger.Number(message); n > 0 {
				book.Record(n)
			}
		}
		Expect(book.Received()).To(And(BeNumerically(">", 0), BeNumerically("<", sent)))
		Expect(book.Tally(book.Received())).To(BeZero())
		Eventually(r.Status).Should(HaveField("BacklogBytes", BeZero()))
	})

	It("gives a connection all of a poll's messages in one write", func() {
		cable := subscribeCable(with("").URL, wire.Options{}, wire.Public("a"), wire.Public("b"))
		// On loopback each write arrives as one segment.
		writes := func() (segments int) {
			limitsOnSocket(cable.Conn, func(fd int) error {
				info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
				segments = int(info.Data_segs_in)
				return err
			})
			return segments - cable.Pings()
		}
		before, tx := writes(), db.begin()
		for n := range 100 {
			insert(tx, []string{"a", "b"}[n%2], ledger.Payload(n+1, 0))
		}
		Expect(tx.Commit(soon())).To(Succeed())
		for range 100 {
			next(cable.Frames)
		}
		Eventually(writes).WithTimeout(patience / 6).Should(BeNumerically("<=", before+1))
	})

	// One spec, since each of these takes its real timeout.
	It("reaps peers that have died or stalled, and keeps one that is only quiet", func() {
		r := with("")
		quiet := subscribeCable(r.URL, wire.Options{}, wire.Public("chat"))
		quietStream := openStream(r.URL, wire.Options{}, "chat")

		halfHead := limitsTCP(r, "GET /cable HTTP/1.1\r\nHost: re")
		halfBody := limitsTCP(r, "POST /__transmit/subscribe HTTP/1.1\r\nHost: relay\r\nContent-Length: 99\r\n\r\n{")
		halfFrame := limitsSocket(r)
		Must(halfFrame.Write(limitsFrame(ws.NewTextFrame([]byte("{}")))[:7]))
		// Like a proxy whose client has gone, this one's kernel still acknowledges everything.
		behindProxy := limitsSocket(r)
		vanished := limitsTCP(r, "GET /__transmit/events?uid=vanished HTTP/1.1\r\nHost: relay\r\n\r\n")
		Eventually(r.Status).Should(HaveField("Connections", 5))
		limitsOnSocket(vanished, func(fd int) error {
			dropAll := unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K}}
			return unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &dropAll)
		})

		Must(io.ReadAll(halfHead))
		Must(io.ReadAll(halfBody))
		Eventually(r.Status).WithPolling(patience / 100).Should(HaveField("Connections", 2))
		Expect(r.Metric("tidewire_closes_total", `reason="no_pong"`)).To(BeEquivalentTo(1))
		// These sockets' first pong would be answered with a reset.
		for socket, farewell := range map[*wire.Socket]string{halfFrame: "did not arrive in time", behindProxy: `"reason":"no_pong"`} {
			Expect(io.ReadAll(socket.Conn)).To(ContainSubstring(farewell))
		}

		insert(db.Pool, "chat", "1")
		Expect(next(quiet.Frames).Message).To(MatchJSON("1"))
		next(quietStream.Events)
	})
})
