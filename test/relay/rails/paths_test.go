package rails_test

import (
	"net/http"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	"github.com/tidewire/tidewire/test/support/wire"
)

var _ = It("A WebSocket is served on any path, and the app is given the path as it came", func() {
	site := StartRailsSite(1, "")
	addr := site.Relays[0].Addr
	for _, path := range []string{"/shop/cable", "/1234567/cable?a=b", "/websocket", "/", "/cable/", "//cable", "/caf%C3%A9%2Fbar/cable"} {
		SubscribeCable("ws://"+addr+path, AsUser("ann")).Close()
		Expect(site.App.Requests()).To(ContainElement(And(HaveField("Method", "connect"), HaveField("Env.URL", "http://"+addr+path))))
	}
})

var _ = It("A native or hybrid app connects with the relay's own host as its Origin, or with one that is listed", func() {
	r := StartRelay(NewDatabase(), relay.Options{Config: `auth: {allowedOrigins: ["file://", "null", "capacitor://localhost"]}`})
	from := func(origin string) wire.Options {
		return wire.Options{Header: http.Header{"Origin": {origin}, "X-Forwarded-Proto": {"https"}, "X-Forwarded-Host": {"app.test"}}}
	}
	for _, origin := range []string{
		"wss://app.test", "wss://app.test:443/cable", "ws://app.test", "https://app.test/", "app.test", "file://", "null", "capacitor://localhost",
	} {
		By(origin)
		SubscribeCable(r.URL, from(origin))
	}
	for _, origin := range []string{"http://app.test", "wss://app.test:8443", "wss://other.test/app.test", "ionic://localhost", "file://other"} {
		Expect(wire.DialSocket(Soon(), r.URL, from(origin))).Error().To(MatchError(wire.StatusError(http.StatusForbidden)), origin)
	}
})
