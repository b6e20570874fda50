package browser_test

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

var _ = Describe("The tag", func() {
	It("and its siblings are small, and cacheable", func() {
		r := StartRelay(NewDatabase(), relay.Options{})
		get := func(path string, header http.Header) (*http.Response, []byte) {
			request := Must(http.NewRequestWithContext(Soon(), http.MethodGet, r.URL+path, nil))
			request.Header = header
			response := Must(http.DefaultClient.Do(request))
			defer response.Body.Close()
			return response, Must(io.ReadAll(response.Body))
		}
		for _, path := range []string{"/cable/resume.js", "/cable/resume.mjs", "/__transmit/resume.mjs", "/shop/websocket/resume.js", "/shop/__transmit/resume.mjs"} {
			response, zipped := get(path, http.Header{"Accept-Encoding": {"gzip"}})
			Expect(response).To(HaveHTTPHeaderWithValue("Content-Type", HavePrefix("text/javascript")), path)
			Expect(response).To(HaveHTTPHeaderWithValue("Cache-Control", HavePrefix("public, max-age=3600")))
			Expect(len(zipped)).To(BeNumerically("<", 4000))
			_, plain := get(path, http.Header{"Accept-Encoding": {"identity"}})
			Expect(io.ReadAll(Must(gzip.NewReader(bytes.NewReader(zipped))))).To(Equal(plain))
			unchanged, _ := get(path, http.Header{"If-None-Match": {response.Header.Get("ETag")}})
			Expect(unchanged.StatusCode).To(Equal(http.StatusNotModified))
		}
	})

	It("raises tidewire:gap for what cannot be replayed, and refreshes a Turbo page that asks for it", func() {
		s := startSite(1, "limits: {replayMessages: 5}")
		news := s.tokens("news")
		const refreshing = `<script src="/cable/resume.js" data-tidewire-gap="refresh"></script>`
		open := func(head string) (p page, renders *atomic.Int64) {
			renders = new(atomic.Int64)
			p = s.openRendering(func() string {
				renders.Add(1)
				return layout(turbo, head, "news")
			})
			Eventually(p.confirmed).Should(Equal("1"))
			return p, renders
		}
		plain, plainRenders := open(tag)
		prevented, preventedRenders := open(refreshing)
		prevented.run(`addEventListener("tidewire:gap", (event) => event.preventDefault())`)
		refreshed, refreshedRenders := open(refreshing)

		s.away(func() { news.send(6) })
		for _, p := range []page{plain, prevented, refreshed} {
			Eventually(p.value("events")).Should(Equal("gap:history_lost"))
		}
		Eventually(refreshedRenders.Load).Should(BeEquivalentTo(2))
		Consistently(func() int64 { return plainRenders.Load() + preventedRenders.Load() }, 2500*time.Millisecond).Should(BeEquivalentTo(2))

		By("resuming from the gap afterwards")
		s.away(func() { news.send(1) })
		Eventually(plain.shows("news")).Should(Equal("7,"))
		Expect(plain.value("events")()).To(Equal("gap:history_lost"))
	})

	It("covers the time between rendering and subscribing, on a first load and on a Turbo visit", func() {
		s := startSite(1, "")
		var visits atomic.Int64
		streams := []*tokens{s.tokens("first"), s.tokens("second")}
		p := s.openRendering(func() string {
			defer GinkgoRecover()
			rendered, news := time.Now(), streams[visits.Add(1)-1]
			news.send(2)
			return layout(turbo, fmt.Sprintf(`<script src="/cable/resume.js" data-tidewire-since="%.3f"></script>`, float64(rendered.UnixMilli())/1000), news.stream)
		})
		Eventually(p.shows("first")).Should(Equal("1,2,"))
		p.run(`Turbo.visit(location.pathname + "?again")`)
		Eventually(p.shows("second")).Should(Equal("1,2,"))

		By("not repeating them when the page subscribes anew")
		subscribes := s.Calls("subscribe")()
		p.run(`document.body.append(document.querySelector("turbo-cable-stream-source"))`)
		Eventually(s.Calls("subscribe")).Should(BeNumerically(">", subscribes))
		Eventually(p.confirmed).Should(Equal("1"))
		streams[1].send(1)
		Eventually(p.shows("second")).Should(Equal("1,2,3,"))
		Expect(p.value("events")()).To(BeEmpty())
	})

	It("names a time that it cannot read, and subscribes all the same", func() {
		p := startSite(1, "").open(layout(turbo, `<script src="/cable/resume.js" data-tidewire-since="2027-01-02 10:00:00 UTC"></script>`, "news"))
		Eventually(p.confirmed).Should(Equal("1"))
		Expect(p.Errors(Soon())).To(ContainElement(ContainSubstring("data-tidewire-since must be Unix seconds")))
	})
})

type resumingFrame struct {
	Type, Stream, Cursor, Reached, Reason string
	Message                               json.RawMessage
}

// resume subscribes to a public stream as the script does, and returns the frames that follow the confirmation.
func resume(r *relay.Relay, stream string, request any) (next func() resumingFrame) {
	GinkgoHelper()
	socket := Must(wire.DialSocket(Soon(), r.URL, wire.Options{Subprotocols: []string{"actioncable-v1-json", "tidewire-v1-json"}}))
	DeferCleanup(socket.Close)
	Expect(socket.SetDeadline(time.Now().Add(Patience))).To(Succeed())
	next = func() (frame resumingFrame) {
		Expect(json.Unmarshal(Must(socket.Next()), &frame)).To(Succeed())
		return frame
	}
	Expect(socket.Send(map[string]any{"command": "subscribe", "identifier": wire.Public(stream), "resume": request})).To(Succeed())
	Eventually(next).Should(HaveField("Type", "confirm_subscription"))
	return next
}

func skipPings(next func() resumingFrame) resumingFrame {
	for {
		if frame := next(); frame.Type != "ping" {
			return frame
		}
	}
}

func having(stream, cursor, reached string) any {
	return map[string]any{"streams": map[string]any{stream: map[string]string{"cursor": cursor, "reached": reached}}}
}

var _ = Describe("The script's cursors", func() {
	It("are kept fresh on a quiet stream, so that they outlast what the log has trimmed", func() {
		db := NewDatabase()
		r := StartRelay(db, relay.Options{Config: AllPublic + "tuning: {retention: 5s}"})
		Insert(db.Pool, "other", "0")
		next := resume(r, "quiet", nil)
		first := skipPings(next)
		Expect(first.Type).To(Equal("cursor"))

		repeatedly(100*time.Millisecond, func() { Insert(db.Pool, "other", "1") })
		Eventually(func() string { return skipPings(resume(r, "quiet", having(first.Stream, first.Cursor, ""))).Type }).
			WithPolling(time.Second).Should(Equal("gap"))

		var reached string
		Eventually(func() int64 {
			ping := next()
			reached = ping.Reached
			return time.Now().Unix() - Must(json.Number(ping.Message).Int64())
		}).Should(BeNumerically("<=", 1))
		Insert(db.Pool, "quiet", "2")
		Expect(skipPings(resume(r, "quiet", having(first.Stream, first.Cursor, reached))).Message).To(MatchJSON("2"))
	})

	It("open no history but that of their own stream, from where they were given", func() {
		db := NewDatabase()
		r := StartRelay(db, relay.Options{Config: "auth: {publicChannels: ['*'], historyWindow: 0s}"})
		early := skipPings(resume(r, "mine", nil))
		earlyPlace := early.Cursor[:len(early.Cursor)-len("~123456789012")]
		Insert(db.Pool, "theirs", `"old"`)
		late := skipPings(resume(r, "theirs", nil))

		for name, request := range map[string]any{
			"another stream's cursor": having(late.Stream, early.Cursor, ""),
			"no seal":                 having(late.Stream, earlyPlace, ""),
			"a later seal":            having(late.Stream, earlyPlace+late.Cursor[len(late.Cursor)-len("~123456789012"):], ""),
			"nonsense":                having(late.Stream, "\"\n", "?"),
			"a long wait":             map[string]any{"waited": 1e300},
		} {
			Expect(skipPings(resume(r, "theirs", request))).To(HaveField("Reason", "history_lost"), name)
		}
		for name, request := range map[string]any{
			"reaching backwards": having(late.Stream, late.Cursor, earlyPlace),
			"an old rendering":   map[string]any{"since": 1},
			"the wrong types":    map[string]any{"streams": 7, "since": "now", "waited": -5},
		} {
			Expect(skipPings(resume(r, "theirs", request))).To(HaveField("Type", "cursor"), name)
		}
	})
})
