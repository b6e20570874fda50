package relayspec

import (
	"context"
	"fmt"

	. "github.com/onsi/ginkgo/v2"

	"github.com/tidewire/tidewire/test/support/postgres"
	"github.com/tidewire/tidewire/test/support/proxy"
	"github.com/tidewire/tidewire/test/support/railsapp"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

// StartPuma runs a real Action Cable server, whose broadcasts go into db unless that is nil.
func StartPuma(db *Database, options railsapp.PumaOptions) *railsapp.Puma {
	GinkgoHelper()
	if db != nil {
		options.Insert = func(channel, payload string) error {
			_, err := postgres.Insert(context.Background(), db.Pool, channel, payload)
			return err
		}
	}
	puma := Must(railsapp.StartPuma(Soon(), options))
	DeferCleanup(func() {
		puma.Kill()
		GinkgoWriter.Printf("Puma's log starts:\n%.4000s\n", puma.Stderr())
	})
	return puma
}

// CableSite is a real Action Cable server, and relays that reach it through rails.cableURL.
type CableSite struct {
	Db     *Database
	Puma   *railsapp.Puma
	ToApp  *proxy.Proxy
	Relays []*relay.Relay
}

func StartCableSite(relays int, options railsapp.PumaOptions, moreConfig string) *CableSite {
	GinkgoHelper()
	site := &CableSite{Db: NewDatabase()}
	site.Puma = StartPuma(site.Db, options)
	site.ToApp = StartProxy(site.Puma.Addr)
	site.Relays = StartRelays(relays, site.Db, relay.Options{Config: fmt.Sprintf("rails: {cableURL: 'ws://%s/cable'}\n%s", site.ToApp.Addr, moreConfig)})
	return site
}

// StartApp starts another Puma, and sends the relays' new sockets there.
func (s *CableSite) StartApp(options railsapp.PumaOptions) {
	GinkgoHelper()
	s.Puma = StartPuma(s.Db, options)
	s.ToApp.SetTargets(s.Puma.Addr)
}

// InBrowser is a user on a page of the site at url. Rails refuses a socket that has no Origin.
func InBrowser(url, user string) wire.Options {
	options := AsUser(user)
	if options.Header.Set("Origin", url); user == "" {
		options.Header.Del("Cookie")
	}
	return options
}
