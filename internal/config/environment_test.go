package config_test

import (
	"os"
	"path/filepath"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/status"
)

var _ = Describe("A setting's variable", func() {
	write := func(contents string) string {
		path := filepath.Join(GinkgoT().TempDir(), "file")
		Expect(os.WriteFile(path, []byte(contents), 0o600)).To(Succeed())
		return path
	}

	DescribeTable("does what the file would", func(name, value, file string) {
		wanted, err := config.Parse([]byte(file))
		Expect(err).NotTo(HaveOccurred())
		GinkgoT().Setenv("TIDEWIRE_"+name, value)
		Expect(config.Load("")).To(HaveField("Config", wanted))
	},
		EntryDescription("%s=%q as %s"),
		Entry(nil, "TUNING_POLLING_INTERVAL", "0.1.seconds\r\n", "tuning: {pollingInterval: 100ms}"),
		Entry(nil, "DRAIN_WINDOW", "0", "drain: {window: 0s}"),
		Entry(nil, "LIMITS_PAYLOAD_BYTES", "4Mi", "limits: {payloadBytes: 4194304}"),
		Entry(nil, "LIMITS_CONNECTIONS", "2000000", "limits: {connections: 2000000}"),
		Entry(nil, "AUTH_PUBLIC_CHANNELS", "*", "auth: {publicChannels: ['*']}"),
		Entry(nil, "AUTH_PUBLIC_CHANNELS", "news/*, 7,\nroom: a,", "auth: {publicChannels: [news/*, '7', 'room: a']}"),
		Entry(nil, "AUTH_PUBLIC_CHANNELS", `["a,b", c]`, "auth: {publicChannels: ['a,b', c]}"),
		Entry(nil, "AUTH_ALLOWED_ORIGINS", "null,file://", "auth: {allowedOrigins: ['null', 'file://']}"),
		Entry(nil, "AUTH_REQUIRE_JWT", "true", "auth: {requireJWT: true}"),
		Entry(nil, "AUTH_WEBHOOK_URL", "http://web/a#b", "auth: {webhook: {url: 'http://web/a#b'}}"),
		Entry(nil, "CONSOLE_ENABLED", "1", "console: {enabled: true}"),
		Entry(nil, "RAILS_RPC_URL", "http://web/_anycable", "rails: {rpcURL: 'http://web/_anycable'}"),
		Entry(nil, "RAILS_CHANNEL_PREFIX", "007", "rails: {channelPrefix: '007'}"),
		Entry(nil, "RAILS", "{}", "rails: {}"),
		Entry(nil, "RAILS_RPC_URL", "", "{}"),
		Entry(nil, "CONSOLE_SERVICE_HOST", "10.0.0.1", "{}"),
		Entry(nil, "URL", "the app's own", "{}"),
	)

	It("overrides the file, leaves the rest of its section, and can itself come from a file", func() {
		GinkgoT().Setenv("TIDEWIRE_TUNING_RETENTION_FILE", write("2.days\n"))
		GinkgoT().Setenv("TIDEWIRE_AUTH", "{historyWindow: 1m}")
		settings, err := config.Load(write("tuning: {retention: 1h, pollingInterval: 1s}\nauth: {requireJWT: true}"))
		Expect(err).NotTo(HaveOccurred())
		Expect(settings.Tuning).To(And(HaveField("Retention.Duration", 48*time.Hour), HaveField("PollingInterval.Duration", time.Second)))
		Expect(settings.Auth).To(And(HaveField("HistoryWindow.Duration", time.Minute), HaveField("RequireJWT", true)))
	})

	It("does not reach the operator's check of a spec", func() {
		GinkgoT().Setenv("TIDEWIRE_CONSOLE_ENABLED", "true")
		Expect(config.Parse(nil)).To(Equal(config.Default()))
	})

	DescribeTable("is refused by its name", func(name, value, words string) {
		GinkgoT().Setenv("TIDEWIRE_"+name, value)
		Expect(config.Load("")).Error().To(And(HaveField("Reason", status.InvalidConfig),
			MatchError(ContainSubstring("TIDEWIRE_"+name)), MatchError(ContainSubstring(words))))
	},
		EntryDescription("%s=%q: %s"),
		Entry(nil, "TUNING_RETENTION", "soon", `must be a duration such as 25ms, 1h30m or 1d, not "soon"`),
		Entry(nil, "LIMITS_CONNECTIONS", "0", "must be between 1 and"),
		Entry(nil, "AUTH_REQUIRE_JWT", "sure", "must be true or false"),
		Entry(nil, "AUTH_PUBLIC_CHANNELS", "[*]", "cannot be read"),
		Entry(nil, "RAILS", "true", "must be a mapping"),
		Entry(nil, "AUTH_REQUIREJWT", "true", "the section auth has no such setting"),
		Entry(nil, "REQUIRE_JWT", "true", "write TIDEWIRE_AUTH_REQUIRE_JWT"),
		Entry(nil, "APP_CA", "/etc/ca.crt", "name its file in TIDEWIRE_APP_CA_FILE"),
	)
})
