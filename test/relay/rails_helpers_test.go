package relay_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/test/support/npm"
	"github.com/tidewire/tidewire/test/support/postgres"
	"github.com/tidewire/tidewire/test/support/proxy"
	"github.com/tidewire/tidewire/test/support/railsapp"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

const railsStreamKey, railsJWTKey, railsPublishKey = railsapp.StreamKey, "jwt-key-of-the-app", "publish-key-of-the-app"

var railsKinds = []npm.Kind{npm.ActionCable, npm.AnyCable, npm.AnyCableExtended}

// railsSite is an app with the channel prefix "shop", and its relays.
type railsSite struct {
	db  *database
	app *railsapp.App
	// toApp is the relays' way to the app.
	toApp  *proxy.Proxy
	relays []*relay.Relay
	node   *npm.Driver
}

// startRailsSite has the app decide every signed name.
func startRailsSite(relays int, moreConfig string) *railsSite {
	GinkgoHelper()
	return startRailsSiteWith(relays, "", moreConfig)
}

// startTrustingRailsSite has the relays open signed names by themselves, once the app has checked the login.
func startTrustingRailsSite(relays int, moreConfig string) *railsSite {
	GinkgoHelper()
	return startRailsSiteWith(relays, "trustSignatures: true", moreConfig)
}

// startRailsSiteWith lists NoSuchChannel too, so that specs can see the app fail to find a class.
func startRailsSiteWith(relays int, moreRails, moreConfig string) *railsSite {
	GinkgoHelper()
	site := &railsSite{db: newDatabase()}
	site.app = railsapp.Start(func(stream, payload string) {
		defer GinkgoRecover()
		Must(postgres.Insert(context.Background(), site.db.Pool, "shop:"+stream, payload))
	})
	DeferCleanup(site.app.Close)
	site.toApp = startProxy(site.app.Addr)
	site.relays = startRelays(relays, site.db, railsOptions(fmt.Sprintf(
		"rails: {channelPrefix: shop, rpcURL: 'http://%s/_anycable', rpcChannels: [RoomChannel, NoSuchChannel], %s}\n%s",
		site.toApp.Addr, moreRails, moreConfig)))
	return site
}

func railsOptions(yaml string) relay.Options {
	return relay.Options{Config: yaml, Env: map[string]string{
		config.RPCKeyVar: railsapp.Key, config.StreamKeyVar: railsStreamKey,
		config.JWTKeyVar: railsJWTKey, config.PublishKeyVar: railsPublishKey,
	}}
}

func (s *railsSite) broadcast(stream, payload string) {
	GinkgoHelper()
	insert(s.db.Pool, "shop:"+stream, payload)
}

// open starts a real client, logged in unless user is "".
func (s *railsSite) open(kind npm.Kind, url, user string) *npm.Client {
	GinkgoHelper()
	if s.node == nil {
		s.node = StartNode()
	}
	options := npm.Options{Kind: kind, URL: url, RetryDelay: 500 * time.Millisecond}
	if user != "" {
		options.Headers = map[string]string{"Cookie": "theme=dark; user=" + user}
	}
	return Must(s.node.Open(soon(), options))
}

// hold keeps the calls of one method inside the app until release is called.
func (s *railsSite) hold(method string) (arrived <-chan railsapp.Request, release func()) {
	arrivals, released := make(chan railsapp.Request, 1000), make(chan struct{})
	s.app.SetHook(func(request railsapp.Request, _ http.ResponseWriter) bool {
		if request.Method == method {
			arrivals <- request
			<-released
		}
		return false
	})
	release = sync.OnceFunc(func() { close(released) })
	DeferCleanup(release)
	return arrivals, release
}

// calls counts the app's calls of one method.
func (s *railsSite) calls(method string) func() int {
	return func() int {
		return len(slices.DeleteFunc(s.app.Requests(), func(request railsapp.Request) bool { return request.Method != method }))
	}
}

func railsUser(user string) wire.Options {
	return wire.Options{Header: http.Header{"Cookie": {"user=" + user}}}
}

func railsExtendedUser(user string) wire.Options {
	options := railsUser(user)
	options.Extended = true
	return options
}

func railsRoom(name string) string { return wire.Identifier("RoomChannel", "room", name) }

// railsSettle returns once a connection's earlier commands have run, and fails if they were answered.
func railsSettle(cable *wire.Cable) {
	GinkgoHelper()
	forged := wire.Signed("forged")
	Expect(cable.Subscribe(forged)).To(Succeed())
	Expect(next(cable.Frames)).To(And(HaveField("Type", "reject_subscription"), HaveField("Identifier", forged)))
}

func railsFarewell(reason string, reconnect bool) types.GomegaMatcher {
	return HaveField("Raw", MatchJSON(fmt.Sprintf(`{"type":"disconnect","reason":%q,"reconnect":%t}`, reason, reconnect)))
}

// railsToldToStop matches the events of a real client that was sent away for good.
func railsToldToStop(reason string) types.GomegaMatcher {
	return ContainElement(And(HaveField("Name", BeElementOf("told", "closed")), HaveField("Data", `"`+reason+`"`)))
}

// railsDecode reads a JSON object, and gives nil for anything else.
func railsDecode(text string) (object map[string]any) {
	_ = json.Unmarshal([]byte(text), &object)
	return object
}
