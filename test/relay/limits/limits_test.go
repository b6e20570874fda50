package limits_test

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
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

// dialSocket is a WebSocket that reads only when asked.
func dialSocket(r *relay.Relay) *wire.Socket {
	GinkgoHelper()
	socket := Must(wire.DialSocket(Soon(), r.URL, wire.Options{}))
	DeferCleanup(func() { socket.Close() })
	return socket
}

// ending reads a socket to its end, and returns the last message and what ended it.
func ending(socket *wire.Socket) (last string, err error) {
	deadline, _ := Soon().Deadline()
	_ = socket.SetReadDeadline(deadline)
	for {
		message, err := socket.Next()
		if err != nil {
			return last, err
		}
		last = string(message)
	}
}

// dialTCP opens a bare connection and sends text on it.
func dialTCP(r *relay.Relay, text string) net.Conn {
	GinkgoHelper()
	conn := Must(net.Dial("tcp", r.Addr))
	DeferCleanup(func() { conn.Close() })
	deadline, _ := Soon().Deadline()
	_ = conn.SetDeadline(deadline)
	_, _ = io.WriteString(conn, text)
	return conn
}

// onSocket runs a system call on a connection's descriptor.
func onSocket(conn net.Conn, call func(fd int) error) {
	GinkgoHelper()
	Expect(Must(conn.(*net.TCPConn).SyscallConn()).Control(func(fd uintptr) { Expect(call(int(fd))).To(Succeed()) })).To(Succeed())
}

func maskedFrame(frame ws.Frame) []byte { return ws.MustCompileFrame(ws.MaskFrame(frame)) }

// padded is a public identifier made distinct by n, and long by padding.
func padded(stream string, n, padding int) string {
	return wire.Identifier("$pubsub", "stream_name", stream, "id", n, "pad", strings.Repeat("x", padding))
}

var _ = Describe("Limits", func() {
	var db *Database
	with := func(limits string) *relay.Relay {
		return StartRelay(db, relay.Options{Config: AllPublic + "limits: {" + limits + "}"})
	}
	expectClosed := func(socket *wire.Socket, code ws.StatusCode, cause string) (last string) {
		GinkgoHelper()
		last, err := ending(socket)
		Expect(err).To(BeAssignableToTypeOf(wsutil.ClosedError{}))
		Expect(err).To(And(HaveField("Code", code), HaveField("Reason", ContainSubstring(cause))))
		return last
	}
	BeforeEach(func() { db = NewDatabase() })

	It("keeps to RFC 6455 on the wire", func() {
		r := with("")
		By("taking a command in fragments that came with the handshake, and answering a ping among them")
		command := `{"command":"subscribe","identifier":` + fmt.Sprintf("%q}", wire.Public("chat"))
		conn := dialTCP(r, "GET /cable HTTP/1.1\r\nHost: relay\r\nConnection: keep-alive, Upgrade\r\nUpgrade: websocket\r\n"+
			"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\nSec-WebSocket-Extensions: x-webkit-deflate-frame\r\n\r\n"+
			string(maskedFrame(ws.NewFrame(ws.OpText, false, []byte(command[:9]))))+string(maskedFrame(ws.NewPingFrame([]byte("here?"))))+
			string(maskedFrame(ws.NewFrame(ws.OpContinuation, true, []byte(command[9:])))))
		source := bufio.NewReader(conn)
		response := Must(http.ReadResponse(source, nil))
		Expect(response.Header.Get("Sec-WebSocket-Accept")).To(Equal("s3pPLMBiTxaQ9kYGzzhZRbK+xOo="))
		Expect(response.Header).NotTo(HaveKey("Sec-Websocket-Extensions"))
		nextFrame := func() (ws.Frame, error) { return ws.ReadFrame(source) } //nolint:staticcheck // The peer is our own relay.
		Eventually(nextFrame).Should(Equal(ws.NewPongFrame([]byte("here?"))))
		Eventually(nextFrame).Should(HaveField("Payload", ContainSubstring("confirm_subscription")))

		By("echoing a close, and hanging up first")
		goodbye := ws.NewCloseFrame(ws.NewCloseFrameBody(4000, ""))
		Must(conn.Write(maskedFrame(goodbye)))
		Eventually(nextFrame).Should(Equal(goodbye))
		Expect(source.ReadByte()).Error().To(MatchError(io.EOF))

		By("naming the rule that was broken")
		for frame, code := range map[string]ws.StatusCode{
			"\x81\x02{}": ws.StatusProtocolError,
			string(maskedFrame(ws.NewBinaryFrame([]byte("{}")))): ws.StatusUnsupportedData,
			string(maskedFrame(ws.NewTextFrame([]byte{0xff}))):   ws.StatusInvalidFramePayloadData,
		} {
			socket := dialSocket(r)
			Must(io.WriteString(socket, frame))
			expectClosed(socket, code, "")
		}
		Expect(http.Get(r.URL + "/cable")).To(HaveHTTPStatus(http.StatusBadRequest))
	})

	It("refuses a large command at its header, with a close frame that survives the rest being sent", func() {
		r := with("")
		socket := dialSocket(r)
		Expect(ws.WriteHeader(socket, ws.Header{Fin: true, OpCode: ws.OpText, Masked: true, Length: 128<<10 + 1})).To(Succeed())
		Expect(expectClosed(socket, ws.StatusMessageTooBig, "limits.commandBytes")).
			To(MatchJSON(`{"type":"disconnect","reason":"over_limit","reconnect":true}`))

		socket = dialSocket(r)
		// The relay waits for the rest only so long, which a slow machine may need.
		_ = socket.SendText(strings.Repeat("x", 6<<20))
		expectClosed(socket, ws.StatusMessageTooBig, "limits.commandBytes")
	})

	It("passes over commands that it cannot read, however deeply nested", func() {
		cable := SubscribeCable(with("").URL, wire.Options{})
		deep := strings.Repeat("[", 60_000) + strings.Repeat("]", 60_000)
		for _, text := range []string{"", "null", "{", `{"command":7}`, `{"command":"dance"}`, `{"command":"message","data":` + deep + `}`} {
			Expect(cable.SendText(text)).To(Succeed())
		}
		Expect(cable.SendText(strings.Repeat(" ", 128<<10))).To(Succeed())
		Expect(Verdict(cable, wire.Public("chat"))).To(Equal("confirm_subscription"))
	})

	It("rejects a long name and one subscription too many, passes over a long identifier, and keeps the connection", func() {
		r := with("subscriptions: 2")
		cable := SubscribeCable(r.URL, wire.Options{}, wire.Public(strings.Repeat("n", 1024)))
		Expect(cable.Subscribe(padded("chat", 0, 4096))).To(Succeed())
		Expect(Verdict(cable, wire.Public(strings.Repeat("n", 1025)))).To(Equal("reject_subscription"))
		Expect(Verdict(cable, padded("chat", 0, 4000))).To(Equal("confirm_subscription"))
		Expect(Verdict(cable, wire.Public("third"))).To(Equal("reject_subscription"))
		for _, reason := range []string{`reason="bad_request"`, `reason="subscription_limit"`} {
			Expect(r.Metric("tidewire_refusals_total", reason)).To(BeEquivalentTo(1), reason)
		}
		Expect(cable.Unsubscribe(padded("chat", 0, 4000))).To(Succeed())
		Expect(Verdict(cable, wire.Public("third"))).To(Equal("confirm_subscription"))
	})

	It("lets a page make all its 1000 subscriptions at once, and repeat them while it waits as the stock client does", func() {
		link := StartProxy(db.Addr)
		r := StartRelay(db, relay.Options{Config: AllPublic, DatabaseURL: db.At(link.Addr).URL()})
		cable := SubscribeCable(r.URL, wire.Options{})
		link.BlackHole()
		for n := range 6000 {
			Expect(cable.Subscribe(padded(fmt.Sprint("room/", n%1000), n%1000, 200))).To(Succeed())
		}
		Expect(cable.Send(wire.Command{Command: "ping"})).To(Succeed())
		Eventually(cable.Pongs).Should(Equal(1))
		Expect(link.Restore()).To(Succeed())
		for range 1000 {
			Expect(Next(cable.Frames).Type).To(Equal("confirm_subscription"))
		}
	})

	It("closes a connection that floods with commands or pings, and no other from the same address", func() {
		r := with("subscriptions: 5, commandsPerSecond: 10")
		neighbour := SubscribeCable(r.URL, wire.Options{})
		for _, frame := range []ws.Frame{ws.NewTextFrame([]byte("{}")), ws.NewPingFrame(nil), ws.NewPongFrame(nil)} {
			socket := dialSocket(r)
			Must(io.WriteString(socket, strings.Repeat(string(maskedFrame(frame)), 1000)))
			expectClosed(socket, ws.StatusPolicyViolation, "limits.commandsPerSecond")
		}
		Expect(Verdict(neighbour, wire.Public("chat"))).To(Equal("confirm_subscription"))
	})

	It("closes a connection whose commands pile up while the database is away", func() {
		link := StartProxy(db.Addr)
		socket := dialSocket(StartRelay(db, relay.Options{Config: AllPublic, DatabaseURL: db.At(link.Addr).URL()}))
		link.BlackHole()
		for n := range 700 {
			_ = socket.Subscribe(padded("chat", n, 3000))
		}
		expectClosed(socket, ws.StatusPolicyViolation, "too many commands are waiting")
		Expect(link.Restore()).To(Succeed())
	})

	It("turns connections away while it is full", func() {
		r := with("connections: 2")
		first := SubscribeCable(r.URL, wire.Options{})
		OpenStream(r.URL, wire.Options{})
		Expect(http.Get(r.URL + "/cable")).To(And(HaveHTTPStatus(http.StatusServiceUnavailable),
			HaveHTTPHeaderWithValue("Retry-After", "3"), HaveHTTPBody(ContainSubstring("overloaded"))))
		Eventually(OpenStream(r.URL, wire.Options{}).Done()).Should(BeClosed())
		first.Close()
		Eventually(r.Status).Should(HaveField("Connections", 1))
		SubscribeCable(r.URL, wire.Options{})
	})

	It("has a crowd of requests wait its turn for a slow app, and cuts none short", func() {
		app := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { time.Sleep(200 * time.Millisecond) }))
		DeferCleanup(app.Close)
		// There is room for about 200 requests, which is two seconds' work.
		r := StartRelay(db, relay.Options{
			Config: "auth: {webhook: {url: '" + app.URL + "'}}\nlimits: {appCalls: 20}", Env: map[string]string{"GOMEMLIMIT": "48MiB"},
		})
		const body = `{"uid":"u","channel":"chat"}`
		var crowd []net.Conn
		for range 400 {
			crowd = append(crowd, dialTCP(r, fmt.Sprintf(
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
		SubscribeCable(r.URL, withCookie(30<<10))
		Expect(wire.DialSocket(Soon(), r.URL, withCookie(40<<10))).Error().To(MatchError(wire.StatusError(http.StatusRequestHeaderFieldsTooLarge)))
		Expect(wire.Post(Soon(), r.URL, "subscribe", strings.Repeat("c", 9<<10), wire.Options{UID: "u"})).To(Equal(http.StatusRequestEntityTooLarge))
	})

	It("closes a reader who has stopped, after an unbroken run of messages", func() {
		const sent = 64
		r := with("backlogBytes: 262144")
		slow := dialSocket(r)
		Expect(slow.Subscribe(wire.Public("chat"))).To(Succeed())
		quick := SubscribeCable(r.URL, wire.Options{}, wire.Public("chat"))
		Eventually(r.Status).Should(HaveField("Subscriptions", 2))
		for n := 1; n <= sent; n++ {
			Insert(db.Pool, "chat", ledger.Payload(n, 64<<10))
			Expect(ledger.Number(Next(quick.Frames).Message)).To(Equal(n))
			Expect(r.Status()).To(HaveField("BacklogBytes", BeNumerically("<", 400<<10)))
		}
		Eventually(r.Metric).WithArguments("tidewire_closes_total", `reason="too_slow"`).Should(BeEquivalentTo(1))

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
		cable := SubscribeCable(with("").URL, wire.Options{}, wire.Public("a"), wire.Public("b"))
		// On loopback each write arrives as one segment.
		writes := func() (segments int) {
			onSocket(cable.Conn, func(fd int) error {
				info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
				segments = int(info.Data_segs_in)
				return err
			})
			return segments - cable.Pings()
		}
		before, tx := writes(), db.Begin()
		for n := range 100 {
			Insert(tx, []string{"a", "b"}[n%2], ledger.Payload(n+1, 0))
		}
		Expect(tx.Commit(Soon())).To(Succeed())
		for range 100 {
			Next(cable.Frames)
		}
		Eventually(writes).WithTimeout(Patience / 6).Should(BeNumerically("<=", before+1))
	})

	// One spec, since each of these takes its real timeout.
	It("reaps peers that have died or stalled, and keeps those that are only quiet or never answer ping frames", func() {
		r := with("")
		quiet := SubscribeCable(r.URL, wire.Options{}, wire.Public("chat"))
		quietStream := OpenStream(r.URL, wire.Options{}, "chat")

		halfHead := dialTCP(r, "GET /cable HTTP/1.1\r\nHost: re")
		halfBody := dialTCP(r, "POST /__transmit/subscribe HTTP/1.1\r\nHost: relay\r\nContent-Length: 99\r\n\r\n{")
		halfFrame := dialSocket(r)
		Must(halfFrame.Write(maskedFrame(ws.NewTextFrame([]byte("{}")))[:7]))
		// Like a proxy whose client has gone, this one's kernel still acknowledges everything.
		behindProxy := dialSocket(r)
		neverAnswers := dialSocket(r)
		vanished := dialTCP(r, "GET /__transmit/events?uid=vanished HTTP/1.1\r\nHost: relay\r\n\r\n")
		Eventually(r.Status).Should(HaveField("Connections", 6))
		onSocket(vanished, func(fd int) error {
			dropAll := unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K}}
			return unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &dropAll)
		})

		// The ping frame comes with the fifth ping after the welcome, and reading answers it.
		for range 6 {
			Must(behindProxy.Next())
		}
		Must(io.ReadAll(halfHead))
		Must(io.ReadAll(halfBody))
		Eventually(r.Status).WithPolling(Patience / 100).Should(HaveField("Connections", 3))
		Expect(r.Metric("tidewire_closes_total", `reason="no_pong"`)).To(BeEquivalentTo(1))
		// These sockets' first pong would be answered with a reset.
		for socket, farewell := range map[*wire.Socket]string{halfFrame: "did not arrive in time", behindProxy: `"reason":"no_pong"`} {
			Expect(io.ReadAll(socket.Conn)).To(ContainSubstring(farewell))
		}

		Expect(neverAnswers.Subscribe(wire.Public("chat"))).To(Succeed())
		Eventually(neverAnswers.Next).Should(ContainSubstring("confirm_subscription"))
		Insert(db.Pool, "chat", "1")
		Expect(Next(quiet.Frames).Message).To(MatchJSON("1"))
		Next(quietStream.Events)
	})
})
