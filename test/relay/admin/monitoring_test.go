package admin_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"sigs.k8s.io/yaml"

	"github.com/tidewire/tidewire/test/support/process"
	"github.com/tidewire/tidewire/test/support/relay"
	. "github.com/tidewire/tidewire/test/support/relayspec"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

// chartObject has the fields that matter of a PodMonitor, a PrometheusRule and a ConfigMap.
type chartObject struct {
	Kind string
	Data map[string]string
	Spec struct {
		PodMetricsEndpoints []struct {
			Relabelings []struct {
				SourceLabels []string
				TargetLabel  string
			}
		}
		Groups []struct {
			Rules []struct {
				Alert, Expr string
				Annotations map[string]string
			}
		}
	}
}

// renderChart renders the chart, and returns its objects by kind.
func renderChart(values ...string) map[string]chartObject {
	GinkgoHelper()
	rendered := Must(process.Run(Soon(), exec.Command(process.InCheckout(".tools", "kubernetes", "bin", "helm"),
		"template", "tidewire", process.InCheckout("charts", "tidewire"), "--set", strings.Join(append(values, "crd.install=false"), ","))))
	objects := map[string]chartObject{}
	for document := range strings.SplitSeq(rendered, "\n---\n") {
		var object chartObject
		Expect(yaml.Unmarshal([]byte(document), &object)).To(Succeed())
		objects[object.Kind] = object
	}
	return objects
}

func prometheusTool(name string, args ...string) *exec.Cmd {
	return exec.Command(process.InCheckout(".tools", "prometheus", "usr", "bin", name), args...)
}

// scrape has a Prometheus scrape r as the PodMonitor says. The result gives the labels of each series that a query finds.
func scrape(r *relay.Relay, podMonitor chartObject) func(query string) ([]map[string]string, error) {
	GinkgoHelper()
	relabeling := podMonitor.Spec.PodMetricsEndpoints[0].Relabelings[0]
	dir, addr := GinkgoT().TempDir(), Must(process.FreeAddr())
	// The Prometheus Operator adds namespace and pod itself.
	Expect(os.WriteFile(filepath.Join(dir, "config"), fmt.Appendf(nil, `
scrape_configs:
  - job_name: relays
    scrape_interval: 1s
    static_configs:
      - targets: [%s]
        labels: {namespace: shop, pod: chat-1, __meta_kubernetes_pod_label_tidewire_dev_cluster: chat}
    relabel_configs: [{source_labels: %s, target_label: %s}]`,
		strings.TrimPrefix(r.AdminURL, "http://"), relabeling.SourceLabels, relabeling.TargetLabel), 0o600)).To(Succeed())
	server := Must(process.Start(prometheusTool("prometheus",
		"--config.file", filepath.Join(dir, "config"), "--storage.tsdb.path", dir, "--web.listen-address", addr)))
	DeferCleanup(server.Stop, syscall.SIGKILL)

	return func(query string) (found []map[string]string, err error) {
		response, err := http.PostForm("http://"+addr+"/api/v1/query", url.Values{"query": {query}})
		if err != nil {
			return nil, err
		}
		defer response.Body.Close()
		var answer struct {
			Error string
			Data  struct {
				Result []struct{ Metric map[string]string }
			}
		}
		if err := json.NewDecoder(response.Body).Decode(&answer); err != nil || answer.Error != "" {
			return nil, errors.Join(err, errors.New(answer.Error))
		}
		for _, series := range answer.Data.Result {
			found = append(found, series.Metric)
		}
		return found, nil
	}
}

// matches lists the first group of each match.
func matches(pattern, text string) (groups []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		groups = append(groups, match[1])
	}
	return groups
}

var _ = Describe("Monitoring", func() {
	It("is not installed unless asked for", func() {
		Expect(renderChart()).To(And(HaveKey("Deployment"), Not(HaveKey(BeElementOf("PodMonitor", "PrometheusRule", "ConfigMap")))))
	})

	It("names only metrics and labels that Prometheus gets from a relay that has just started", func() {
		chart := renderChart("monitoring.podMonitor=true", "monitoring.alerts=true", "monitoring.dashboard=true")
		ask := scrape(StartRelay(NewDatabase(), relay.Options{}), chart["PodMonitor"])
		fillIn := strings.NewReplacer("$namespace", "shop", "$realtimecluster", "chat", "$__rate_interval", "1m").Replace

		// Grouping by a label that does not exist is no error, so each must be seen in the answer.
		check := func(query string, labels []string) {
			GinkgoHelper()
			var found []map[string]string
			// A scrape that times out hides every series until the next.
			Eventually(func() ([]map[string]string, error) {
				var err error
				found, err = ask(fillIn(query))
				return found, err
			}).WithPolling(200*time.Millisecond).ShouldNot(BeEmpty(), query)
			for _, grouping := range matches(`by \(([^)]+)\)`, query) {
				labels = append(labels, strings.Split(strings.TrimSuffix(grouping, ", le"), ", ")...)
			}
			for _, label := range labels {
				Expect(found).To(HaveEach(HaveKey(label)), query)
			}
		}

		rules := chart["PrometheusRule"].Spec.Groups[0].Rules
		Expect(rules).NotTo(BeEmpty())
		for _, rule := range rules {
			withoutThreshold := regexp.MustCompile(` (>|==) [\d.]+$`).ReplaceAllString(rule.Expr, "")
			check(withoutThreshold, matches(`\$labels\.(\w+)`, fmt.Sprint(rule.Annotations)))
		}

		var dashboard struct {
			Templating struct {
				List []struct{ Type, Query string }
			}
			Panels []struct {
				Targets []struct{ Expr, LegendFormat string }
			}
		}
		Expect(json.Unmarshal([]byte(chart["ConfigMap"].Data["tidewire.json"]), &dashboard)).To(Succeed())
		Expect(dashboard.Panels).To(HaveEach(HaveField("Targets", Not(BeEmpty()))))
		for _, panel := range dashboard.Panels {
			for _, target := range panel.Targets {
				check(target.Expr, matches(`\{\{(\w+)\}\}`, target.LegendFormat))
			}
		}
		for _, variable := range dashboard.Templating.List {
			if variable.Type == "query" {
				parts := regexp.MustCompile(`^label_values\((.+), (\w+)\)$`).FindStringSubmatch(variable.Query)
				check(parts[1], parts[2:])
			}
		}
	})

	It("raises each alert on its fault, and none on a healthy relay", func() {
		cases := process.InCheckout("test", "relay", "admin", "testdata", "alerts.yaml")
		Must(process.Run(Soon(), prometheusTool("promtool", "test", "rules", cases)))
		alerts := matches(`alert: (\w+)`, string(Must(os.ReadFile(process.InCheckout("charts", "tidewire", "files", "alerts.yaml")))))
		Expect(matches(`alertname="(\w+)"`, string(Must(os.ReadFile(cases))))).To(ConsistOf(alerts))
		Expect(matches("(?m)^\\| `(Tidewire\\w+)`", manual())).To(ConsistOf(alerts))
	})

	It("counts what happens in series that were there from the start, and logs it as JSON", func() {
		db := NewDatabase()
		r := StartRelay(db, relay.Options{Config: AllPublic})
		series := func() []string { return matches(`(?m)^(tidewire_.*) \S+$`, Must(r.Metrics())) }
		atStart := series()
		Expect(matches("(?m)^\\| `(tidewire_\\w+)`", manual())).
			To(ConsistOf(matches(`# TYPE (tidewire_\w+)`, Must(r.Metrics()))))

		SubscribeCable(r.URL, wire.Options{}, wire.Public("chat"), wire.Public("news"))
		SubscribeCable(r.URL, wire.Options{}).Close()
		OpenStream(r.URL, wire.Options{}, "chat")
		Must(http.Post(r.URL+"/__transmit/subscribe", "application/json", strings.NewReader("{"))).Body.Close()
		db.MustExec(`select from tidewire.consume('mailer', 1)`)
		Insert(db.Begin(), "chat", `"open"`)
		Insert(db.Pool, "chat", `not JSON`)
		Insert(db.Pool, "chat", `"hello"`)
		Expect(r.WriteConfig("tuning: 1")).To(Succeed())

		positive := BeNumerically(">", 0)
		expected := map[string]any{
			`connections protocol="action_cable"`: 1.0, `connections protocol="transmit"`: 1.0, `subscriptions`: 3.0,
			`deliveries_total`: 2.0, `undeliverable_total cause="not_json"`: 1.0, `closes_total reason="gone"`: 1.0,
			`refusals_total reason="bad_request"`: 1.0, `open_gaps`: 1.0, `late_publishers`: 1.0, `database_up`: 1.0, `config_refused`: 1.0,
			`oldest_gap_age_seconds`: positive, `oldest_publisher_age_seconds`: positive, `consumer_lag_seconds`: positive,
			`log_position`: positive, `poll_duration_seconds_count`: positive, `upkeep_failing`: 0.0, `invalid_consumers`: 0.0,
		}
		for _, name := range slices.Sorted(maps.Keys(expected)) {
			words := strings.Fields("tidewire_" + name)
			Eventually(func() ([]float64, error) {
				value, err := r.Metric(words[0], words[1:]...)
				return []float64{value}, err
			}).WithPolling(100*time.Millisecond).Should(HaveExactElements(expected[name]), name)
		}

		Expect(db.Drop(Soon())).To(Succeed())
		Eventually(r.Metric).WithArguments("tidewire_database_up").Should(BeZero())
		Expect(series()).To(Equal(atStart))

		Expect(r.Close()).To(Succeed())
		Expect(r.Logs()).To(And(ContainSubstring("a row cannot be delivered"), Not(ContainSubstring(db.Password))))
		for line := range strings.Lines(r.Logs()) {
			var entry map[string]any
			Expect(json.Unmarshal([]byte(line), &entry)).To(Succeed())
			Expect(entry).To(And(HaveKey("time"), HaveKey("level"), HaveKey("msg")))
		}
	})
})

func manual() string {
	GinkgoHelper()
	return string(Must(os.ReadFile(process.InCheckout("docs", "observability.md"))))
}
