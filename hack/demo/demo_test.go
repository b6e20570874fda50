package main

import (
	"context"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/test/support/process"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
)

func TestDemo(t *testing.T) { RunRelaySpecs(t, "Demo") }

// The cluster's specs run the demo whole. This one gives its page a bad network.
var _ = It("The demo's page tells the truth about its connections and its messages", func() {
	db, built := NewDatabase(), GinkgoT().TempDir()
	relays := StartRelays(2, db, relay.Options{Config: AllPublic})
	Must(process.Run(Soon(), exec.Command("npm", "run", "--silent", "build", "--", "--outdir="+built)))
	app := publisher{db.Pool}
	streaming, stop := context.WithCancel(context.Background())
	DeferCleanup(stop)
	go app.streamTokens(streaming)

	demo := routes(built, "", app, func(context.Context) ([]string, error) { return []string{relays[0].Addr, relays[1].Addr}, nil })
	var subscribes, sends atomic.Int64
	sending := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path == "/__transmit/subscribe" && subscribes.Add(1) <= 2:
			w.WriteHeader(http.StatusBadGateway)
			return
		case r.URL.Path == "/messages":
			sends.Add(1)
			<-sending
		}
		demo.ServeHTTP(w, r)
	}))
	DeferCleanup(server.Listener.Close)
	network := StartProxy(server.Listener.Addr().String())
	page := Must(StartChromium().Open(Soon(), network.URL))
	each := func(selector, property string) func() (any, error) {
		return func() (any, error) {
			return page.Eval(Soon(), `[...document.querySelectorAll("`+selector+`")].map((element) => element.`+property+`).join(" ")`)
		}
	}

	By("recovering from a failed first subscribe, with a client on each replica")
	Eventually(each("section.connected:has(.received.nonzero)", "id")).Should(Equal("cable transmit"))
	for _, r := range relays {
		Eventually(r.Status).Should(HaveField("Connections", 1))
	}

	By("sending once for a double click, and keeping what is typed meanwhile")
	Expect(page.Fill(Soon(), "#cable input", "Hello")).To(Succeed())
	Expect(page.DoubleClick(Soon(), "#cable button")).To(Succeed())
	Expect(page.Text(Soon(), "#cable button:disabled")).To(Equal("Sending"))
	Expect(page.Press(Soon(), "#cable input", "x")).To(Succeed())
	close(sending)
	Eventually(each(".messages", "textContent")).Should(Equal("Hello Hello"))
	Expect(page.Text(Soon(), "#cable button:enabled")).To(Equal("Send"))
	Expect(each("#cable input", "value")()).To(Equal("x"))

	By("refusing a line that is too long, and keeping it")
	Expect(page.Fill(Soon(), "#cable input", strings.Repeat("a", 1001))).To(Succeed())
	Expect(page.Press(Soon(), "#cable input", "Enter")).To(Succeed())
	Eventually(each("#cable .problem", "textContent")).Should(ContainSubstring("1,001 characters, and the limit is 1,000"))
	Expect(each("#cable input", "value.length")()).To(Equal("1001"))
	Expect(sends.Load()).To(BeEquivalentTo(1))

	By("fitting a phone")
	Expect(page.Resize(Soon(), 390, 844)).To(Succeed())
	Expect(each("html", "scrollWidth")()).To(Equal("390"))

	By("saying that it is offline")
	Expect(page.SetOffline(Soon(), true)).To(Succeed())
	Eventually(each(".replica", "textContent")).Should(Equal("offline offline"))
	Expect(page.Fill(Soon(), "#transmit input", "Anyone?")).To(Succeed())
	Expect(page.Press(Soon(), "#transmit input", "Enter")).To(Succeed())
	Eventually(each("#transmit .problem", "textContent")).Should(Equal("Not sent: you are offline."))
	Expect(page.SetOffline(Soon(), false)).To(Succeed())
	Eventually(each("section.connected", "id")).Should(Equal("cable transmit"))

	By("noticing a silent cut, and losing nothing by it")
	network.BlackHole()
	Eventually(each(".replica", "textContent")).Should(Equal("reconnecting reconnecting"))
	Expect(app.publish(Soon(), "demo/chat", map[string]any{"text": " again"})).To(Succeed())
	Expect(network.Restore()).To(Succeed())
	Eventually(each("section.connected .messages", "textContent")).Should(Equal("Hello again Hello again"))
	for _, pane := range []string{"#cable", "#transmit"} {
		received := each(pane+" .received", "textContent")
		Eventually(received).ShouldNot(Equal(Must(received())))
	}
	Expect(each(".lost, .duplicated", "textContent")()).To(Equal("0 0 0 0"))
})
