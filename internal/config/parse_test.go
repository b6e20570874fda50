package config_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/internal/auth"
	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/status"
)

func TestConfig(t *testing.T) {
	RegisterFailHandler(Fail)
	RunSpecs(t, "Config")
}

const sample = "tuning:\n  retention: 2d\nauth:\n  publicChannels: [news/*]\nrails: {}\nlimits:\n  connections: 20000\n"

var _ = Describe("A config file", func() {
	DescribeTable("gives the defaults when it says nothing", func(file string) {
		Expect(config.Parse([]byte(file))).To(Equal(config.Default()))
	},
		Entry("empty", ""), Entry("an empty mapping", "{}"), Entry("comments", "# later\n"),
		Entry("keys without values", "tuning:\n  retention:\nlimits:\n"),
	)

	DescribeTable("changes only what it names, however it was saved", func(file string) {
		wanted := config.Default()
		wanted.Tuning.Retention.Duration, wanted.Limits.Connections = 48*time.Hour, 20_000
		wanted.Auth.PublicChannels, wanted.Rails = []string{"news/*"}, &config.Rails{}
		Expect(config.Parse([]byte(file))).To(Equal(wanted))
	},
		Entry("plainly", sample),
		Entry("with CRLF and a byte order mark", "\ufeff"+strings.ReplaceAll(sample, "\n", "\r\n")),
		Entry("between document marks", "---\n"+sample+"---\n"),
		Entry("with other spellings", strings.NewReplacer("2d", "' 1d24h '", "20000", "20_000").Replace(sample)),
		Entry("as JSON", `{"tuning":{"retention":"48h"},"auth":{"publicChannels":["news/*"]},"rails":{},"limits":{"connections":2e4}}`),
	)

	It("keeps access closed until it says otherwise", func() {
		closed, err := config.Parse([]byte("auth: {}\nrails: {}"))
		Expect(err).NotTo(HaveOccurred())
		Expect(closed.Auth).To(Equal(config.Auth{HistoryWindow: config.Duration{Duration: 30 * time.Second}}))
		Expect(closed.Rails).To(Equal(&config.Rails{}))

		opened, err := config.Parse([]byte("auth: {presenceChannels: [rooms/*]}\n" +
			"rails: {rpcURL: 'http://web', rpcChannels: [ChatChannel, Admin::V2Channel], trustSignatures: true}"))
		Expect(err).NotTo(HaveOccurred())
		Expect(opened.Auth.PresenceChannels).To(Equal([]string{"rooms/*"}))
		Expect(opened.Rails).To(Equal(&config.Rails{
			RPCURL: "http://web", RPCChannels: []string{"ChatChannel", "Admin::V2Channel"}, TrustSignatures: true,
		}))
	})

	DescribeTable("sets the history window", func(text string, window time.Duration) {
		Expect(config.Parse([]byte("auth:\n  historyWindow: " + text))).To(HaveField("Auth.HistoryWindow.Duration", window))
	},
		EntryDescription("%q as %v"),
		Entry(nil, "5m", 5*time.Minute), Entry(nil, "1d", 24*time.Hour), Entry(nil, "", 30*time.Second),
		Entry(nil, "0s", time.Duration(0)), Entry(nil, "0", time.Duration(0)), Entry(nil, "'0'", time.Duration(0)),
		Entry(nil, "1.day", 24*time.Hour), Entry(nil, "0.1.seconds", 100*time.Millisecond), Entry(nil, "1.5.hours", 90*time.Minute),
		Entry(nil, "2.weeks", 14*24*time.Hour), Entry(nil, "3_600.seconds", time.Hour), Entry(nil, "30 minutes", 30*time.Minute),
		Entry(nil, "1.month", 2_629_746*time.Second), Entry(nil, "0.seconds", time.Duration(0)),
	)

	DescribeTable("sets a size", func(text string, bytes int) {
		Expect(config.Parse([]byte("limits:\n  totalBacklogBytes: " + text))).To(HaveField("Limits.TotalBacklogBytes", bytes))
	},
		EntryDescription("%q as %d"),
		Entry(nil, "16777216", 16<<20), Entry(nil, "'16777216'", 16<<20), Entry(nil, "16Mi", 16<<20), Entry(nil, "16 MiB", 16<<20),
		Entry(nil, "16384Ki", 16<<10<<10), Entry(nil, "1.5Gi", 3<<29), Entry(nil, "1Ti", 1<<40), Entry(nil, "16M", 16_000_000),
		Entry(nil, "16MB", 16_000_000), Entry(nil, "16.megabytes", 16<<20),
	)

	DescribeTable("is refused in one line that names the place", func(file, line string) {
		_, err := config.Parse([]byte(file))
		Expect(err).To(Equal(status.Problemf(status.InvalidConfig, "config: %s", line)))
	},
		EntryDescription("%[1]q"),
		Entry(nil, "tuning: {polingInterval: 1s}", `unknown field "tuning.polingInterval"`),
		Entry(nil, "auth: {requirejwt: true}", `unknown field "auth.requirejwt"`),
		Entry(nil, "replicas: 3\ndatabase: {url: 'postgres://u:secret@h'}", `unknown field "database.url" unknown field "replicas"`),
		Entry(nil, "tuning: {retention: 1.dya}", `tuning.retention must be a duration such as 25ms, 1h30m or 1d, not "1.dya"`),
		Entry(nil, "tuning: {retention: 999.years}", `tuning.retention must be a duration such as 25ms, 1h30m or 1d, not "999.years"`),
		Entry(nil, "tuning: {pollingInterval: 25}", `tuning.pollingInterval must be a duration such as 25ms, 1h30m or 1d, not 25`),
		Entry(nil, "tuning: {pollingInterval: 0s}", `tuning.pollingInterval must be between 1ms and 1m0s, not 0s`),
		Entry(nil, "tuning: {pollingInterval: 10s, retention: 5s}", `tuning.retention must be between 20s and 87600h0m0s, not 5s`),
		Entry(nil, "drain: {window: -1s}", `drain.window must be between 0s and 1h0m0s, not -1s`),
		Entry(nil, "limits: {backlogBytes: 8Mo}", `limits.backlogBytes must be a size such as 65536, 64Ki or 4Mi, not "8Mo"`),
		Entry(nil, "limits: {backlogBytes: 8ms}", `limits.backlogBytes must be a size such as 65536, 64Ki or 4Mi, not "8ms"`),
		Entry(nil, "limits: {payloadBytes: 1Gi}", `limits.payloadBytes must be between 1024 and 268435456, not 1073741824`),
		Entry(nil, "limits: {connections: 8Ki}", `limits.connections must be a whole number, not text`),
		Entry(nil, "limits: {connections: 1.5}", `limits.connections must be a whole number, not 1.5`),
		Entry(nil, "limits: {connections: 0}", `limits.connections must be between 1 and 10000000, not 0`),
		Entry(nil, "auth: {publicChannels: news}", `auth.publicChannels must be a list, not text`),
		Entry(nil, "auth: {publicChannels: [1]}", `auth.publicChannels must be text, not a number`),
		Entry(nil, "auth: {requireJWT: 'true'}", `auth.requireJWT must be true or false, not text`),
		Entry(nil, "auth: {allowedOrigins: [example.com]}", `auth.allowedOrigins must be origins such as https://app.example.com, file:// or "null" in quotes, not "example.com"`),
		Entry(nil, "auth: {webhook: {url: 'user:secret@web/authorize'}}", `auth.webhook.url must be an http:// or https:// URL`),
		Entry(nil, "rails: {rpcURL: web/_anycable}", `rails.rpcURL must be an http:// or https:// URL`),
		Entry(nil, "auth: {historyWindow: 30}", `auth.historyWindow must be a duration such as 25ms, 1h30m or 1d, not 30`),
		Entry(nil, "auth: {historyWindow: -1s}", `auth.historyWindow must be between 0s and 87600h0m0s, not -1s`),
		Entry(nil, "auth: {presenceChannels: true}", `auth.presenceChannels must be a list, not true or false`),
		Entry(nil, "rails: {trustSignatures: 'true'}", `rails.trustSignatures must be true or false, not text`),
		Entry(nil, "rails: {rpcChannels: ChatChannel}", `rails.rpcChannels must be a list, not text`),
		Entry(nil, "rails: {rpcChannels: [chat_channel]}", `rails.rpcChannels must be class names such as ChatChannel or Admin::AuditChannel, not "chat_channel"`),
		Entry(nil, "rails: {rpcChannels: ['*']}", `rails.rpcChannels must be class names such as ChatChannel or Admin::AuditChannel, not "*"`),
		Entry(nil, "database: {schema: 'a;b'}", `database.schema must be a name of letters, digits and _, not "a;b"`),
		Entry(nil, "- tuning", `the file must be a mapping, not a list`),
		Entry(nil, "auth: {}\nauth: {}", `yaml: unmarshal errors: line 2: key "auth" already set in map`),
		Entry(nil, "tuning: {}\n---\nauth: {requireJWT: true}", `the file holds more than one YAML document: remove the --- between them`),
		Entry(nil, "tuning:\n\tretention: 1d",
			`yaml: line 2: found character that cannot start any token (indent with plain spaces, and quote text that starts with *)`),
	)
})

func FuzzParse(f *testing.F) {
	f.Add(sample)
	f.Add("tuning: {pollingInterval: 0.1.seconds}\nlimits: {payloadBytes: 1.5Mi}")
	f.Add("auth: {allowedOrigins: ['https://*.a.b:443/'], whisperChannels: ['(/:id*'], webhook: {url: 'http://a'}}\n---\n")
	f.Add("tuning: {retention: 1w2d3h4m5.5s, pollingInterval: &a 1ms, lateCommitWindow: *a}")
	f.Fuzz(func(t *testing.T, file string) {
		parsed, err := config.Parse([]byte(file))
		if err == nil {
			// A running relay compiles whatever is accepted.
			auth.NewPolicy(&config.Settings{Config: parsed})
			if parsed.Tuning.PollingInterval.Duration <= 0 || parsed.Tuning.Retention.Duration < time.Second {
				t.Fatalf("accepted %+v", parsed.Tuning)
			}
		} else if problem, ok := errors.AsType[*status.Problem](err); !ok || strings.ContainsAny(problem.Message, "\r\n") {
			t.Fatalf("not a problem of one line: %q", err)
		}
	})
}
