package controllers

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	kstatus "sigs.k8s.io/cli-utils/pkg/kstatus/status"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/tidewire/tidewire/controllers/resources"
	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/test/support/process"
	. "github.com/tidewire/tidewire/test/support/spec"
)

var _ = Describe("The schema", func() {
	admit := func(spec string) error { return kube.Create(ctx, manifest("default", "chat", spec), client.DryRunAll) }
	render := func(spec string) config.Config {
		object := manifest("default", "chat", spec)
		Expect(kube.Create(ctx, object, client.DryRunAll)).To(Succeed())
		_, parsed, err := resources.RenderConfig(Must(decode(object)).Spec)
		Expect(err).NotTo(HaveOccurred())
		return parsed
	}

	It("has the relay's own defaults", func() {
		object := manifest("default", "chat", "")
		Expect(kube.Create(ctx, object, client.DryRunAll)).To(Succeed())
		spec := Must(decode(object)).Spec
		// Read over zeros, so that a default missing from the schema cannot be filled in by the relay's.
		var defaults config.Config
		file, _, err := resources.RenderConfig(spec)
		Expect(err).NotTo(HaveOccurred())
		Expect(yaml.Unmarshal(file, &defaults)).To(Succeed())
		wanted := config.Default()
		wanted.Auth.HistoryWindow = config.Duration{}
		Expect(defaults).To(Equal(wanted))
		Expect(render("")).To(Equal(config.Default()))
	})

	It("writes no key that a 0.1.0 relay would refuse, unless the spec uses it", func() {
		object := manifest("default", "chat", `{auth: {publicChannels: [news]}, rails: {rpcURL: "http://web/_anycable", trustSignatures: false}}`)
		Expect(kube.Create(ctx, object, client.DryRunAll)).To(Succeed())
		file, _, err := resources.RenderConfig(Must(decode(object)).Spec)
		Expect(err).NotTo(HaveOccurred())
		Expect(string(file)).NotTo(MatchRegexp(`host|port|name|delay|historyWindow|presenceChannels|rpcChannels|trustSignatures|watch`))
	})

	It("does not read as Current before the operator has seen the object", func() {
		object := manifest(newNamespace(), "chat", "")
		Expect(kube.Create(ctx, object)).To(Succeed())
		Expect(kube.Get(ctx, client.ObjectKeyFromObject(object), object)).To(Succeed())
		Expect(kstatus.Compute(object)).To(HaveField("Status", kstatus.InProgressStatus))
	})

	It("passes every setting on to the relay", func() {
		const settings = `
tuning: {pollingInterval: 100ms, retention: 1d12h, lateCommitWindow: 1.5s}
drain: {window: 0s}
auth: {publicChannels: ["news/*", "no"], whisperChannels: ["1e3"], allowedOrigins: ["https://a.example"], webhook: {url: "http://web/a"},
  presenceChannels: ["rooms/*"], historyWindow: 0s}
rails: {rpcURL: "http://web/_anycable", channelPrefix: "a: #b", rpcChannels: [ChatChannel, "Admin::AuditChannel"], trustSignatures: true}
limits: {connections: 1, subscriptions: 2, commandsPerSecond: 3, commandBytes: 2000, payloadBytes: 3000,
  backlogBytes: 4000, totalBacklogBytes: 5000000000, replayMessages: 6, appCalls: 7}
watch: {channels: ["rooms/*"], connections: true}
console: {enabled: true}`
		Expect(render(settings)).To(Equal(Must(config.Parse([]byte(settings)))))
		Expect(render(settings).Tuning.Retention.Duration).To(Equal(36 * time.Hour))
		Expect(render(`auth: {requireJWT: true, jwtKeySecretRef: {name: a, key: b}}`).Auth.RequireJWT).To(BeTrue())
		Expect(render(`rails: {cableURL: "ws://web/cable"}`).Rails.CableURL).To(Equal("ws://web/cable"))
		for _, url := range []string{"https://id.example/keys", "http://localhost:8000/keys", "http://[::1]"} {
			provider := render(`auth: {requireJWT: true, jwks: {url: "` + url + `", issuer: id, audience: "42"}}`).Auth.JWKS
			Expect(provider).To(Equal(&config.JWKS{URL: url, Issuer: "id", Audience: "42"}))
		}
		Expect(render(`rails: {}`).Rails).NotTo(BeNil())
		Expect(render(`rails: {rpcKeySecretRef: {name: a, key: b}}`).Rails).NotTo(BeNil())
	})

	It("takes durations as cable.yml has them, sizes with units, and the origins of hybrid apps", func() {
		parsed := render(`
tuning: {pollingInterval: 0.1.seconds, retention: 1.day}
drain: {window: 1.minute}
limits: {payloadBytes: 4Mi, commandBytes: 64.kilobytes, backlogBytes: 1.5Mi, totalBacklogBytes: 5GB}
auth: {allowedOrigins: ["file://", "null"]}`)
		Expect(parsed).To(Equal(Must(config.Parse([]byte(`
tuning: {pollingInterval: 100ms, retention: 24h}
drain: {window: 60s}
limits: {payloadBytes: 4194304, commandBytes: 65536, backlogBytes: 1572864, totalBacklogBytes: 5000000000}
auth: {allowedOrigins: ["file://", "null"]}`)))))
	})

	It("writes a size that was given as a number as one, which a 0.1.0 relay needs", func() {
		object := manifest("default", "chat", `limits: {totalBacklogBytes: 5000000000}`)
		Expect(kube.Create(ctx, object, client.DryRunAll)).To(Succeed())
		file, _, err := resources.RenderConfig(Must(decode(object)).Spec)
		Expect(string(file), err).To(And(ContainSubstring(" totalBacklogBytes: 5000000000\n"), ContainSubstring(" payloadBytes: 2097152\n")))
	})

	It("gives the app's CA to relays, and not to the migration", func() {
		object := manifest("default", "chat", `app: {caSecretRef: {name: web, key: ca.crt}}`)
		Expect(kube.Create(ctx, object, client.DryRunAll)).To(Succeed())
		cluster := Must(decode(object))
		authority := And(HaveField("Name", "web"), HaveField("Key", "ca.crt"), HaveField("Variable", "TIDEWIRE_APP_CA_FILE"))
		Expect(resources.RelaySecrets(cluster)).To(ContainElement(authority))
		Expect(resources.MigrationSecrets(cluster)).NotTo(ContainElement(authority))
	})

	It("takes and refuses the same durations, limits and class names as the relay", func() {
		var specs []string
		for _, value := range []string{
			"", "0s", "0d", "-1s", "999us", "1ms", "999ms", "1s", "1m", "61s", "1h", "61m", "24h", "25h", "1d", "2d", "1.5d",
			"3650d", "3651d", "87601h", "99999999999999999999h", "25", "soon",
		} {
			for _, field := range []string{
				"tuning: {pollingInterval", "tuning: {retention", "tuning: {lateCommitWindow", "drain: {window", "drain: {delay", "auth: {historyWindow",
			} {
				specs = append(specs, fmt.Sprintf("%s: %q}", field, value))
			}
		}
		for _, field := range strings.Fields(`connections subscriptions commandsPerSecond commandBytes payloadBytes
			backlogBytes totalBacklogBytes replayMessages appCalls`) {
			for _, value := range []int{0, 1, 1023, 1024, 10_001, 1_000_001, 10_000_001, 64<<20 + 1, 1<<30 + 1, 1<<40 + 1} {
				specs = append(specs, fmt.Sprintf("limits: {%s: %d}", field, value))
			}
		}
		for _, name := range []string{"ChatChannel", "A::B2_c", "ÉtéChannel", "", "*", "chat_channel", "::A", "A::", "A::b", "A B", "A\n"} {
			specs = append(specs, fmt.Sprintf("rails: {rpcChannels: [%q]}", name))
		}
		for _, rails := range []string{
			`"ws://web/cable"`, `"wss://web:3000"`, `"http://web/cable"`, `"web/cable"`, `"ws:///cable"`, `"ws://a:b@web"`, `"ws://web/cable?a=b"`,
			`"ws://web", rpcURL: "http://web"`, `"ws://web", rpcChannels: [A]`, `"ws://web", rpcChannels: []`,
		} {
			specs = append(specs, "rails: {cableURL: "+rails+"}")
		}
		for _, spec := range append(specs, "tuning: {pollingInterval: 1m, retention: 119s}") {
			_, relayErr := config.Parse([]byte(spec))
			schemaErr := admit(spec)
			Expect(schemaErr == nil).To(Equal(relayErr == nil), "%s\nschema: %v\nrelay: %v", spec, schemaErr, relayErr)
		}
	})

	DescribeTable("refuses at apply time",
		func(spec, message string) { Expect(admit(spec)).To(MatchError(ContainSubstring(message))) },
		Entry(nil, `database: {}`, "either urlSecretRef or host"),
		Entry(nil, `database: {urlSecretRef: {name: db, key: uri}, host: db, name: app, username: app}`, "either urlSecretRef or host"),
		Entry(nil, `database: {urlSecretRef: {name: db, key: uri}, passwordSecretRef: {name: a, key: b}}`, "need host"),
		Entry(nil, `database: {host: db, username: app}`, "host needs name"),
		Entry(nil, `database: {host: db, name: app}`, "username or usernameSecretRef"),
		Entry(nil, `rollout: {maxSurge: 0}`, "maxUnavailable must be at least 1"),
		Entry(nil, `rollout: {maxSurge: "0%", maxUnavailable: 0}`, "maxUnavailable must be at least 1"),
		Entry(nil, `rollout: {maxSurge: half}`, "a percentage such as"),
		Entry(nil, `rollout: {maxUnavailable: -1}`, "a percentage such as"),
		Entry(nil, `disruptionBudget: {minAvailable: 1, maxUnavailable: 1}`, "not both"),
		Entry(nil, `service: {loadBalancerSourceRanges: [10.0.0.0/8]}`, "need type LoadBalancer"),
		Entry(nil, `pod: {volumeMounts: [{name: a, mountPath: /etc/tidewire}]}`, "is taken"),
		Entry(nil, `replicas: -1`, "spec.replicas"),
		Entry(nil, `limits: {payloadBytes: 4m}`, "spec.limits.payloadBytes"),
		Entry(nil, `limits: {payloadBytes: 1.5}`, "spec.limits.payloadBytes"),
		Entry(nil, `tuning: {retention: 1 day}`, "must be a duration such as"),
		Entry(nil, `database: {urlSecretRef: {name: db, key: uri}, table: "a;b"}`, "spec.database.table"),
		Entry(nil, `auth: {allowedOrigins: [app.example.com]}`, "allowedOrigins"),
		Entry(nil, `auth: {webhook: {url: "web/authorize"}}`, "must be an http:// or https:// URL"),
		Entry(nil, `auth: {requireJWT: true}`, "needs jwtKeySecretRef or jwks"),
		Entry(nil, `auth: {jwks: {url: "http://localhost.example/keys", issuer: a, audience: b}}`, "must be an https:// URL"),
		Entry(nil, `auth: {jwks: {url: "https://id.example/keys", issuer: a}}`, "spec.auth.jwks.audience"),
		Entry(nil, `resources: {limits: {memory: "1e-999999999"}}`, "spec.resources.limits.memory"),
		Entry(nil, `pod: {extraContainers: [{name: a, resources: {limits: {cpu: "1e1.5"}}}]}`, "limits.cpu"),
		Entry(nil, `pod: {extraContainers: [{name: relay}]}`, "are taken"),
	)

	It("says only what is wrong with a duration in an unknown unit", func() {
		Expect(admit(`tuning: {retention: 1w}`)).To(MatchError(And(ContainSubstring("must be a duration such as"), Not(ContainSubstring("evaluating rule")))))
	})

	It("takes quantities as people write them", func() {
		for _, quantity := range []string{`1`, `"1"`, `"0.5"`, `".5"`, `500m`, `1.5Gi`, `129M`, `"129e6"`, `4294967296`} {
			Expect(admit(`resources: {limits: {memory: `+quantity+`}}`)).To(Succeed(), quantity)
		}
	})

	It("refuses a name that a Service cannot have", func() {
		for _, name := range []string{"1chat", "chat.example", strings.Repeat("a", 64)} {
			Expect(kube.Create(ctx, manifest("default", name, ""), client.DryRunAll)).To(MatchError(ContainSubstring("must suit a Service")))
		}
	})

	It("refuses a change of schema or table", func() {
		object := manifest(newNamespace(), "chat", "")
		Expect(kube.Create(ctx, object)).To(Succeed())
		for _, field := range []string{"schema", "table"} {
			Expect(kube.Patch(ctx, object, mergePatch("spec: {database: {"+field+": other}}"))).To(MatchError(ContainSubstring("cannot be changed")))
		}
	})

	It("describes every field of its own, with its default", func() {
		var crd apiextensionsv1.CustomResourceDefinition
		Expect(yaml.Unmarshal(Must(os.ReadFile(process.InCheckout("config", "crd", "tidewire.dev_realtimeclusters.yaml"))), &crd)).To(Succeed())
		var check func(path string, object apiextensionsv1.JSONSchemaProps)
		check = func(path string, object apiextensionsv1.JSONSchemaProps) {
			for name, field := range object.Properties {
				Expect(field.Description).NotTo(BeEmpty(), path+"."+name)
				if field.Default != nil && field.Type != "object" {
					Expect(strings.Join(strings.Fields(field.Description), " ")).To(ContainSubstring("Default: " + strings.Trim(string(field.Default.Raw), `"`)))
				}
				if !slices.Contains([]string{"affinity", "securityContext", "containerSecurityContext"}, name) {
					check(path+"."+name, field)
				}
			}
		}
		for _, part := range []string{"spec", "status"} {
			check(part, crd.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties[part])
		}
		Eventually(func() (string, error) {
			return tool("kubectl", "", "explain", "realtimecluster.spec.tuning.pollingInterval")
		}).Should(MatchRegexp(`Default:\s+25ms`))
	})
})
