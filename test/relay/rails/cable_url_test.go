package rails_test

import (
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/examples/rails"
	"github.com/tidewire/tidewire/test/support/railsapp"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

var _ = Describe("A relay with rails.cableURL", func() {
	var (
		site *CableSite
		r    *relay.Relay
	)
	lobby := Room("lobby")
	start := func(options railsapp.PumaOptions, moreConfig string) {
		site = StartCableSite(1, options, moreConfig)
		r = site.Relays[0]
	}

	It("serves a plain stream from the log, late commits included, under the app's own channel prefix", func() {
		start(railsapp.PumaOptions{Prefix: "shop"}, "")
		cable := SubscribeCable(r.URL, InBrowser(r.URL, "1"), lobby)
		late := site.Db.Begin()
		Insert(late, "shop:room:lobby", `"late"`)
		Insert(site.Db.Pool, "room:lobby", `"another app's"`)
		Expect(site.Puma.Broadcast("room:lobby", `"once"`)).To(Succeed())
		Expect(Next(cable.Frames).Message).To(MatchJSON(`"once"`))
		Expect(late.Commit(Soon())).To(Succeed())
		Expect(Next(cable.Frames).Message).To(MatchJSON(`"late"`))

		cable.Close()
		Eventually(site.Puma.Times).WithArguments("disconnect 1").Should(HaveLen(1))
	})

	It("delivers what a subscribe or an action broadcasts to the stream that it opens, and nothing twice", func() {
		start(railsapp.PumaOptions{}, "")
		cable := SubscribeCable(r.URL, InBrowser(r.URL, "1"), lobby, wire.Identifier("GreetingChannel"))
		Expect(Next(cable.Frames).Message).To(MatchJSON(`{"text":"joined"}`))
		for n := range 20 {
			Expect(cable.Perform(lobby, fmt.Sprintf(`{"action":"follow","stream":"news","only":true,"text":"%d"}`, n))).To(Succeed())
			Expect(Next(cable.Frames).Message).To(MatchJSON(fmt.Sprintf(`{"text":"%d"}`, n)))
		}
	})

	It("gives the app the browser's host, query and headers, and its own word that it is a relay", func() {
		start(railsapp.PumaOptions{}, "")
		options := InBrowser(r.URL, "1")
		options.Query = url.Values{"token": {"a b"}}
		for name, value := range map[string]string{"X-Tenant": "acme", "X-Forwarded-For": "192.0.2.1", "Tidewire-Relay": "mine", "Tidewire_Relay": "too"} {
			options.Header.Set(name, value)
		}
		cable := SubscribeCable(r.URL, options, lobby)
		Expect(cable.Perform(lobby, `{"action":"request"}`)).To(Succeed())
		Expect(Next(cable.Frames).Message).To(MatchJSON(fmt.Sprintf(`{"HTTP_HOST":%q, "REQUEST_URI":"/cable?token=a+b",
			"HTTP_X_TENANT":"acme", "HTTP_X_FORWARDED_FOR":"192.0.2.1, 127.0.0.1", "HTTP_TIDEWIRE_RELAY":"1"}`, r.Addr)))
	})

	It("takes no cursor from a client's command, so that an action cannot open a stream's past", func() {
		start(railsapp.PumaOptions{Workers: 1}, "")
		options := InBrowser(r.URL, "1")
		options.Extended = true
		cable := SubscribeCable(r.URL, options, lobby)
		Insert(site.Db.Pool, "room:lobby", "1")
		early := Next(cable.Frames).Position
		Insert(site.Db.Pool, "news", `"past"`)
		Expect(cable.Send(map[string]any{
			"command": "message", "identifier": lobby, "data": `{"action":"follow","stream":"news","text":"now"}`,
			"tidewire": map[string]string{"after": fmt.Sprintf("%.13s.%d", early.Epoch, early.Offset)},
		})).To(Succeed())
		Expect(Next(cable.Frames).Message).To(MatchJSON(`{"text":"now"}`))
	})

	It("keeps a subscribe behind the unsubscribe before it, which Rails' thread pool would not", func() {
		start(railsapp.PumaOptions{}, "")
		slow := wire.Identifier("SlowLeaverChannel")
		cable := SubscribeCable(r.URL, InBrowser(r.URL, "1"), slow)
		Expect(cable.Unsubscribe(slow)).To(Succeed())
		Expect(cable.Subscribe(slow)).To(Succeed())
		Expect(Next(cable.Frames).Type).To(Equal("confirm_subscription"))
		Insert(site.Db.Pool, "room:slow", "1")
		Expect(Next(cable.Frames).Message).To(MatchJSON("1"))
	})

	It("gives a user nothing that was broadcast after their remote disconnect, even if Rails has not heard of it", func() {
		start(railsapp.PumaOptions{}, "")
		cable := SubscribeCable(r.URL, InBrowser(r.URL, "1"), lobby)
		tx := site.Db.Begin()
		Insert(tx, "action_cable/1", `{"type":"disconnect"}`)
		Insert(tx, "room:lobby", `"they have gone"`)
		Expect(tx.Commit(Soon())).To(Succeed())
		var frame wire.Frame
		Eventually(cable.Done()).Should(BeClosed())
		Expect(cable.Frames).NotTo(Receive(&frame), frame.Raw)
	})

	It("counts subscribes that the app never answers against limits.subscriptions", func() {
		start(railsapp.PumaOptions{}, "limits: {subscriptions: 2}")
		cable := SubscribeCable(r.URL, InBrowser(r.URL, "1"), lobby)
		Expect(cable.Subscribe(wire.Identifier("NoSuchChannel"))).To(Succeed())
		Expect(Verdict(cable, Room("study"))).To(Equal("reject_subscription"))
		Expect(cable.Unsubscribe(wire.Identifier("NoSuchChannel"))).To(Succeed())
		Expect(Verdict(cable, Room("study"))).To(Equal("confirm_subscription"))
	})

	It("lets nobody in when the app turns the socket down, raises or is away, and says why", func() {
		start(railsapp.PumaOptions{}, "")
		refused := func(options wire.Options, cause string) {
			GinkgoHelper()
			Expect(Next(DialCable(r.URL, options).Frames)).To(BeFarewell("unavailable", true))
			Expect(r.Status()).To(HaveField("Rails.Error", ContainSubstring(cause)))
		}
		refused(AsUser("1"), "allowed_request_origins")
		refused(InBrowser(r.URL, "broken"), "its connection class raised")
		site.ToApp.SetTargets(r.Addr)
		refused(InBrowser(r.URL, "1"), "leads back to a relay")
		site.ToApp.Refuse()
		refused(InBrowser(r.URL, "1"), "connection refused")
	})

	It("says in its status, its log and doctor what is missed without the initializer", func() {
		start(railsapp.PumaOptions{WithoutInitializer: true}, "")
		doctor := func() string {
			return RunTidewire(Against(site.Db, relay.Options{Config: "rails: {cableURL: 'ws://" + site.ToApp.Addr + "'}"}), "doctor").Stdout
		}
		SubscribeCable(r.URL, InBrowser(r.URL, "1"), lobby)
		Expect(r.Status()).To(HaveField("Rails.InitializerMissing", true))
		Eventually(r.Logs).Should(ContainSubstring("every stream stays in Rails"))
		Expect(doctor()).To(MatchRegexp(`warn +cable +.*every stream stays in Rails.*tidewire init rails`))

		site.StartApp(railsapp.PumaOptions{})
		SubscribeCable(r.URL, InBrowser(r.URL, "1"), lobby)
		Expect(r.Status()).To(HaveField("Rails.InitializerMissing", false))
		Expect(doctor()).To(MatchRegexp(`ok +cable +.*has the initializer`))

		site.ToApp.Refuse()
		Expect(doctor()).To(MatchRegexp(`FIX +cable +.*connection refused`))
	})

	It("wants the app's login as well as a token, where tokens are required", func() {
		db := NewDatabase()
		puma := StartPuma(db, railsapp.PumaOptions{})
		r := StartRelay(db, RailsOptions("auth: {requireJWT: true}\nrails: {cableURL: 'ws://"+puma.Addr+"'}"))
		for user, first := range map[string]string{"": "disconnect", "1": "welcome"} {
			options := InBrowser(r.URL, user)
			Expect(Next(DialCable(r.URL, options).Frames)).To(BeFarewell("unauthorized", false))
			options.Query = url.Values{"jid": {Token(JWTKey, "1", time.Hour)}}
			Expect(Next(DialCable(r.URL, options).Frames).Type).To(Equal(first))
		}
		Expect(wire.Post(Soon(), r.URL, "subscribe", wire.Sign(StreamKey, "board"), wire.Options{UID: "u"})).To(Equal(http.StatusBadRequest))
	})
})

var _ = Describe("tidewire init rails", func() {
	var app string
	initialize := func(args ...string) relay.Result {
		return RunTidewire(relay.Options{}, append([]string{"init", "rails", app}, args...)...)
	}
	BeforeEach(func() {
		app = GinkgoT().TempDir()
		Expect(os.MkdirAll(filepath.Join(app, "config"), 0o755)).To(Succeed())
	})

	It("writes the initializer, prints the tag and the settings, and replaces a changed file only when told to", func() {
		path := filepath.Join(app, rails.InitializerPath)
		Expect(os.WriteFile(filepath.Join(app, "config", "application.rb"), nil, 0o644)).To(Succeed())
		for range 2 {
			Expect(initialize()).To(And(HaveField("ExitCode", 0),
				HaveField("Stdout", And(ContainSubstring(`<script src="/cable/resume.js"></script>`), ContainSubstring("cableURL: ws://")))))
			Expect(os.ReadFile(path)).To(Equal(rails.Initializer))
		}
		Expect(os.WriteFile(path, []byte("# mine"), 0o644)).To(Succeed())
		Expect(initialize()).To(And(HaveField("ExitCode", 1), HaveField("Stderr", ContainSubstring("--force"))))
		Expect(os.ReadFile(path)).To(BeEquivalentTo("# mine"))
		Expect(initialize("--force").ExitCode).To(BeZero())
		Expect(Must(os.ReadFile(path))).To(Equal(rails.Initializer))
	})

	It("writes nothing in a folder that is not a Rails app", func() {
		Expect(initialize()).To(And(HaveField("ExitCode", 1), HaveField("Stderr", ContainSubstring("config/application.rb"))))
		Expect(filepath.Join(app, "config", "initializers")).NotTo(BeAnExistingFile())
	})
})
