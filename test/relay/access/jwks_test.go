package access_test

import (
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/url"
	"time"

	"github.com/golang-jwt/jwt/v5"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	"github.com/tidewire/tidewire/test/support/wire"
)

func withToken(token string) wire.Options { return wire.Options{Query: url.Values{"jid": {token}}} }

var _ = Describe("With an identity provider, a relay", func() {
	chat := wire.Sign(StreamKey, "chat")
	welcome := HaveField("Type", "welcome")
	var (
		db  *Database
		idp *provider
		r   *relay.Relay
	)
	BeforeEach(func() { db, idp = NewDatabase(), startProvider(ecKey) })
	start := func() {
		r = StartRelay(db, RailsOptions(idp.config()))
		Eventually(r.Status).Should(HaveField("JWKS.Keys", 1))
	}
	greeting := func(token string) wire.Frame { return Next(DialCable(r.URL, withToken(token)).Frames) }
	failing := func(response http.ResponseWriter, _ *http.Request) { response.WriteHeader(http.StatusBadGateway) }

	It("checks each claim, and names the one at fault", func() {
		start()
		now := time.Now().Unix()
		for _, valid := range []jwt.MapClaims{{"aud": []string{"other", audience}}, {"nbf": now + 30}, {"ext": nil}, {"ext": map[string]int{"own": 1}}} {
			Expect(greeting(ecKey.token(valid))).To(welcome, "%v", valid)
		}
		Expect(greeting(signToken(ecKey.method, "", ecKey.private, nil))).To(welcome, "with no key id")
		Expect(greeting(Token(JWTKey, "1", time.Hour))).To(welcome, "the app's own")
		Expect(greeting(ecKey.token(jwt.MapClaims{"exp": now - 1}))).To(BeFarewell("token_expired", false))

		for token, cause := range map[string]string{
			ecKey.token(jwt.MapClaims{"exp": now - 1}):                 "has expired",
			ecKey.token(jwt.MapClaims{"nbf": now + 600}):               "not valid yet",
			ecKey.token(jwt.MapClaims{"exp": nil}):                     "iss, aud and exp",
			ecKey.token(jwt.MapClaims{"iss": nil}):                     "iss, aud and exp",
			ecKey.token(jwt.MapClaims{"aud": nil}):                     "iss, aud and exp",
			ecKey.token(jwt.MapClaims{"iss": issuer + "other"}):        "auth.jwks.issuer",
			ecKey.token(jwt.MapClaims{"aud": "other", "exp": now - 1}): "auth.jwks.audience",
			newECKey(ecKey.id, "sig").token(nil):                       "was not signed with a key",
			newECKey("other", "sig").token(nil):                        "has no signing key",
			"not.a.token":                                              "malformed",
		} {
			response, body := RoundTrip(http.MethodGet, r.URL+"/events?stream="+url.QueryEscape(chat), "", "Authorization", "Bearer "+token)
			Expect(response).To(HaveHTTPStatus(http.StatusUnauthorized))
			Expect(body).To(ContainSubstring(cause))
		}
		Expect(r.Logs()).NotTo(ContainSubstring("eyJ"))
	})

	It("takes a new key at its first use, and then no longer the one that was removed", func() {
		start()
		open := SubscribeCable(r.URL, withToken(ecKey.token(nil)), wire.Signed(chat))
		idp.publish(edKey)
		Expect(greeting(edKey.token(nil))).To(welcome)
		Expect(greeting(ecKey.token(nil))).To(BeFarewell("unauthorized", false))

		Insert(db.Pool, "chat", "1")
		Expect(Next(open.Frames).Message).To(MatchJSON("1"))
	})

	It("serves the keys that it has through an outage, and has a client with another come back", func() {
		start()
		open := OpenEvents(r.URL, withToken(ecKey.token(nil)), chat)
		idp.answerWith(failing)
		Expect(greeting(edKey.token(nil))).To(BeFarewell("unavailable", true))
		turnedAway := OpenEvents(r.URL, withToken(edKey.token(nil)), chat)
		Expect(r.Status()).To(And(HaveField("Ready", true), HaveField("JWKS.Keys", 1), HaveField("JWKS.Error", "the provider answers HTTP 502")))
		Expect(greeting(ecKey.token(nil))).To(welcome)

		Insert(db.Pool, "chat", "1")
		Expect(Next(open.Events).Data).To(Equal("1"))
		Eventually(turnedAway.Done()).Should(BeClosed())
		Expect(turnedAway.Events).NotTo(Receive())
		// It was not let in, so its id cannot give it what came meanwhile.
		back := withToken(ecKey.token(nil))
		back.LastEventID = turnedAway.First.ID
		Expect(OpenEvents(r.URL, back, chat).First.Name).To(Equal("tidewire:gap"))
	})

	It("lets others in while tokens with unknown keys wait for one fetch", func() {
		start()
		idp.answerWith(func(_ http.ResponseWriter, request *http.Request) { <-request.Context().Done() })
		began := time.Now()
		var waiting []*wire.Cable
		for i := range 50 {
			waiting = append(waiting, DialCable(r.URL, withToken(signToken(edKey.method, fmt.Sprint(i), edKey.private, nil))))
		}
		Expect(greeting(ecKey.token(nil))).To(welcome)
		Expect(waiting[len(waiting)-1].Frames).NotTo(Receive())
		Expect(idp.fetches.Load()).To(BeNumerically("<=", 2+time.Since(began)/(5*time.Second)))
	})

	It("follows its settings to another provider, and to none", func() {
		start()
		next := startProvider(edKey, rsaKey())
		Expect(r.WriteConfig(next.config())).To(Succeed())
		Eventually(r.Status).Should(HaveField("JWKS.Keys", 2))
		Expect(greeting(edKey.token(nil))).To(welcome)
		Expect(greeting(ecKey.token(nil))).To(BeFarewell("unauthorized", false))

		Expect(r.WriteConfig("auth: {requireJWT: true}")).To(Succeed())
		Eventually(r.Status).Should(HaveField("JWKS", BeNil()))
		Expect(greeting(edKey.token(nil))).To(BeFarewell("unauthorized", false))
	})

	It("ends a user's sockets and streams by their subject, and tells an EventSource to stay away", func() {
		start()
		ann, bob := withToken(ecKey.token(jwt.MapClaims{"ext": nil})), withToken(ecKey.token(jwt.MapClaims{"ext": nil, "sub": "bob"}))
		cable, stream, bystander := SubscribeCable(r.URL, ann), OpenEvents(r.URL, ann, chat), OpenEvents(r.URL, bob, chat)
		response, _ := RoundTrip(http.MethodPost, r.URL+"/_broadcast",
			`{"command":"disconnect","payload":{"identifier":"{\"sub\":\"ann\"}","reconnect":false}}`, "Authorization", "Bearer "+PublishKey)
		Expect(response).To(HaveHTTPStatus(http.StatusCreated))
		Insert(db.Pool, "chat", "1")

		Expect(Next(cable.Frames)).To(BeFarewell("remote", false))
		Expect(Next(bystander.Events).Data).To(Equal("1"))
		last := Next(stream.Events)
		Expect(last.Name).To(Equal("tidewire:disconnect"))
		Eventually(stream.Events).Should(BeClosed())
		ann.LastEventID = last.ID
		Expect(wire.OpenEvents(Soon(), r.URL, ann, chat)).Error().To(MatchError(wire.StatusError(http.StatusNoContent)))
	})

	It("has doctor read the keys over TLS, and name a CA that is missing", func() {
		server := httptest.NewUnstartedServer(idp)
		server.Config.ErrorLog = log.New(io.Discard, "", 0)
		server.StartTLS()
		DeferCleanup(server.Close)
		idp.url = server.URL + "/keys?secret=swordfish"
		options := Against(db, RailsOptions(idp.config()))

		refused := RunTidewire(options, "doctor")
		Expect(refused.Stdout).To(And(MatchRegexp(`FIX +jwks .*`+config.AppCAVar), Not(ContainSubstring("swordfish"))))
		options.Env[config.AppCAVar] = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
		Expect(RunTidewire(options, "doctor")).To(And(HaveField("ExitCode", 0), HaveField("Stdout", MatchRegexp(`ok +jwks .*can use 1 of them`))))
	})
})
