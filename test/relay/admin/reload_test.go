package admin_test

import (
	"fmt"
	"net/http"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/status"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

var _ = Describe("Settings that change under a running relay", func() {
	const oldKey, newKey = "the-old-stream-key", "the-new-stream-key"
	const first = "auth: {publicChannels: [old]}\ntuning: {retention: 7d}\n"
	var (
		db       *Database
		r        *relay.Relay
		veteran  *wire.Cable
		revision int
	)
	// change writes a secret as the operator does, and waits until the relay has read it.
	change := func(variable, value string) status.Config {
		GinkgoHelper()
		revision++
		Expect(r.WriteSecret(variable, value)).To(Succeed())
		Expect(r.WriteSecret(config.RevisionVar, fmt.Sprint(revision))).To(Succeed())
		Eventually(r.Status).Should(HaveField("Config.Revision", fmt.Sprint(revision)))
		return Must(r.Status()).Config
	}
	verdict := func(identifier string) string {
		GinkgoHelper()
		return Verdict(SubscribeCable(r.URL, wire.Options{}), identifier)
	}
	signedBy := func(key string) string { return wire.Turbo(wire.Sign(key, "private")) }

	BeforeEach(func() {
		db = NewDatabase()
		r = StartRelay(db, relay.Options{Config: first, Files: map[string]string{
			config.DatabaseURLVar: db.URL(), config.StreamKeyVar: oldKey + "\n", config.RevisionVar: "0",
		}})
		veteran = SubscribeCable(r.URL, wire.Options{}, wire.Public("old"), signedBy(oldKey))
	})
	// Whatever has changed, the first socket is open and has both its subscriptions.
	JustAfterEach(func() {
		for _, channel := range []string{"old", "private"} {
			Insert(db.Pool, channel, `"still here"`)
			Expect(Next(veteran.Frames).Message).To(MatchJSON(`"still here"`))
		}
	})

	It("applies tuning, limits and auth rules to what comes next", func() {
		const second = "auth: {publicChannels: [new], allowedOrigins: ['https://app.test']}\n" +
			"tuning: {pollingInterval: 40ms, retention: 2d, lateCommitWindow: 3s}\nlimits: {subscriptions: 2}\n"
		Expect(r.WriteConfig(second)).To(Succeed())
		Eventually(r.Status).Should(HaveField("Config", status.Config{
			Digest: config.Digest([]byte(second)), Revision: "0", PollingInterval: "40ms", Retention: "48h0m0s", LateCommitWindow: "3s",
		}))
		Expect(verdict(wire.Public("old"))).To(Equal("reject_subscription"))
		SubscribeCable(r.URL, wire.Options{Header: http.Header{"Origin": {"https://app.test"}}}, wire.Public("new"))
		Expect(Verdict(veteran, wire.Public("new"))).To(Equal("reject_subscription"))
	})

	It("rotates stream keys with an overlap", func() {
		Expect(verdict(signedBy(newKey))).To(Equal("reject_subscription"))
		change(config.StreamKeyVar, newKey+"\r\n"+oldKey+"\r\n")
		Expect([]string{verdict(signedBy(newKey)), verdict(signedBy(oldKey))}).To(HaveEach("confirm_subscription"))
		change(config.StreamKeyVar, newKey+"\n# "+oldKey)
		Expect(verdict(signedBy(oldKey))).To(Equal("reject_subscription"))
		Expect(verdict(signedBy(newKey))).To(Equal("confirm_subscription"))
	})

	It("takes a new database password, even one that reaches it before the server", func() {
		rotated := db.Database
		rotated.Password = "rotated-password"
		Expect(change(config.DatabaseURLVar, rotated.URL()+"\n").Error).To(HavePrefix("the new DATABASE_URL is not in use"))
		Expect(verdict(wire.Public("old"))).To(Equal("confirm_subscription"))

		db.MustExec("alter role " + db.User + " password 'rotated-password'")
		Eventually(r.Status).Should(HaveField("Config.Error", BeEmpty()))
		db.MustExec("select pg_terminate_backend(pid) from pg_stat_activity where datname = current_database() and application_name = 'tidewire'")
		Expect(verdict(wire.Public("old"))).To(Equal("confirm_subscription"))
		Expect(r.Logs()).NotTo(Or(ContainSubstring(rotated.Password), ContainSubstring(db.Password)))
		db = Connect(rotated)
	})

	It("keeps the last good settings, and says in /status what is wrong", func() {
		for file, cause := range map[string]string{
			"tuning: {retention: soon}": "tuning.retention must be a duration",
			"auth: {publicChanels: []}": `unknown field "auth.publicChanels"`,
			"database: {schema: other}": "only with a restart",
			"":                          "the file has become empty",
		} {
			Expect(r.WriteConfig(file)).To(Succeed())
			Eventually(r.Status).Should(HaveField("Config.Error", ContainSubstring(cause)))
			Expect(r.Status()).To(And(HaveField("Ready", true), HaveField("Config.Retention", "168h0m0s"),
				HaveField("Config.Digest", config.Digest([]byte(first)))))
		}
		Expect(r.WriteConfig(first)).To(Succeed())
		Expect(change(config.StreamKeyVar, "base64:!").Error).To(ContainSubstring("TIDEWIRE_STREAM_KEY: line 1 is not Base64"))
		Expect([]string{verdict(signedBy(oldKey)), verdict(wire.Public("old"))}).To(HaveEach("confirm_subscription"))
		Expect(change(config.StreamKeyVar, oldKey).Error).To(BeEmpty())
	})
})

var _ = It("A mistyped setting stops a relay from starting, with one line", func() {
	Expect(RunTidewire(relay.Options{Config: "tuning:\n  polingInterval: 1s\n"}, "serve")).To(Equal(relay.Result{
		ExitCode: 10, Stderr: "tidewire: config: unknown field \"tuning.polingInterval\"\n",
	}))
})
