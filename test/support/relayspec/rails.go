package relayspec

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/golang-jwt/jwt/v5"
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

const StreamKey, JWTKey, PublishKey = railsapp.StreamKey, "jwt-key-of-the-app", "publish-key-of-the-app"

// RailsSite is an app with the channel prefix "shop", and its relays.
type RailsSite struct {
	Db  *Database
	App *railsapp.App
	// toApp is the relays' way to the app.
	ToApp  *proxy.Proxy
	Relays []*relay.Relay
	node   *npm.Driver
}

// StartRailsSite has the app decide every signed name.
func StartRailsSite(relays int, moreConfig string) *RailsSite {
	GinkgoHelper()
	return StartRailsSiteWith(relays, "", moreConfig)
}

// StartRailsSiteWith lists NoSuchChannel too, so that specs can see the app fail to find a class.
func StartRailsSiteWith(relays int, moreRails, moreConfig string) *RailsSite {
	GinkgoHelper()
	site := &RailsSite{Db: NewDatabase()}
	site.App = railsapp.Start(func(stream, payload string) {
		defer GinkgoRecover()
		Must(postgres.Insert(context.Background(), site.Db.Pool, "shop:"+stream, payload))
	})
	DeferCleanup(site.App.Close)
	site.ToApp = StartProxy(site.App.Addr)
	site.Relays = StartRelays(relays, site.Db, RailsOptions(fmt.Sprintf(
		"rails: {channelPrefix: shop, rpcURL: 'http://%s/_anycable', rpcChannels: [RoomChannel, NoSuchChannel], %s}\n%s",
		site.ToApp.Addr, moreRails, moreConfig)))
	return site
}

func RailsOptions(yaml string) relay.Options {
	return relay.Options{Config: yaml, Env: map[string]string{
		config.RPCKeyVar: railsapp.Key, config.StreamKeyVar: StreamKey,
		config.JWTKeyVar: JWTKey, config.PublishKeyVar: PublishKey,
	}}
}

func (s *RailsSite) Broadcast(stream, payload string) {
	GinkgoHelper()
	Insert(s.Db.Pool, "shop:"+stream, payload)
}

// Open starts a real client, logged in unless user is "".
func (s *RailsSite) Open(kind npm.Kind, url, user string) *npm.Client {
	GinkgoHelper()
	if s.node == nil {
		s.node = StartNode()
	}
	options := npm.Options{Kind: kind, URL: url, RetryDelay: 500 * time.Millisecond}
	if user != "" {
		options.Headers = map[string]string{"Cookie": "theme=dark; user=" + user}
	}
	return Must(s.node.Open(Soon(), options))
}

// Hold keeps the calls of one method inside the app until release is called.
func (s *RailsSite) Hold(method string) (arrived <-chan railsapp.Request, release func()) {
	arrivals, released := make(chan railsapp.Request, 1000), make(chan struct{})
	s.App.SetHook(func(request railsapp.Request, _ http.ResponseWriter) bool {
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

// Calls counts the app's calls of one method.
func (s *RailsSite) Calls(method string) func() int {
	return func() int {
		return len(slices.DeleteFunc(s.App.Requests(), func(request railsapp.Request) bool { return request.Method != method }))
	}
}

func AsUser(user string) wire.Options {
	return wire.Options{Header: http.Header{"Cookie": {"user=" + user}}}
}

func Room(name string) string { return wire.Identifier("RoomChannel", "room", name) }

func BeFarewell(reason string, reconnect bool) types.GomegaMatcher {
	return HaveField("Raw", MatchJSON(fmt.Sprintf(`{"type":"disconnect","reason":%q,"reconnect":%t}`, reason, reconnect)))
}

// DecodeObject reads a JSON object, and gives nil for anything else.
func DecodeObject(text string) (object map[string]any) {
	_ = json.Unmarshal([]byte(text), &object)
	return object
}

func Token(key, user string, lifetime time.Duration) string {
	claims := jwt.MapClaims{"ext": railsapp.Identifiers(user), "exp": time.Now().Add(lifetime).Unix()}
	return Must(jwt.NewWithClaims(jwt.SigningMethodHS256, claims).SignedString([]byte(key)))
}
