package e2e_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/tidewire/tidewire/test/support/process"
	. "github.com/tidewire/tidewire/test/support/spec"
)

// monitoring has what the specs use of a PodMonitor, a ServiceMonitor and a PrometheusRule.
type monitoring struct {
	Metadata struct{ Namespace string }
	Spec     struct {
		Selector                       struct{ MatchLabels client.MatchingLabels }
		Endpoints, PodMetricsEndpoints []struct {
			Port, Scheme string
			HonorLabels  bool
			TLSConfig    struct{ InsecureSkipVerify bool }
			Relabelings  []struct {
				SourceLabels []string
				TargetLabel  string
			}
		}
		Groups []struct {
			Name  string           `json:"name"`
			Rules []map[string]any `json:"rules"`
		}
	}
}

func chartMonitoring(kind string) (object monitoring) {
	GinkgoHelper()
	rendered := helm("template", release, process.InCheckout("charts", "tidewire"), "--namespace", operatorNamespace,
		"--set", "monitoring.podMonitor=true,monitoring.serviceMonitor=true,monitoring.alerts=true", "--show-only", "templates/monitoring.yaml")
	for document := range strings.SplitSeq(rendered, "\n---\n") {
		if strings.Contains(document, "\nkind: "+kind+"\n") {
			Expect(yaml.Unmarshal([]byte(document), &object)).To(Succeed())
			return object
		}
	}
	Fail("the chart has no " + kind)
	return object
}

// prometheus is the address of a real one, which has the chart's alerts without their waiting times.
type prometheus string

// startPrometheus takes scrape configs, which the specs write from the chart's monitors as the Prometheus Operator would.
func startPrometheus(jobs ...map[string]any) prometheus {
	GinkgoHelper()
	groups := chartMonitoring("PrometheusRule").Spec.Groups
	for _, group := range groups {
		for _, rule := range group.Rules {
			delete(rule, "for")
		}
	}
	dir, address := GinkgoT().TempDir(), Must(process.FreeAddr())
	for name, contents := range map[string]any{"rules": map[string]any{"groups": groups}, "config": map[string]any{
		"global": map[string]any{"scrape_interval": "2s", "evaluation_interval": "1s"}, "rule_files": []string{"rules"}, "scrape_configs": jobs,
	}} {
		Expect(os.WriteFile(filepath.Join(dir, name), Must(yaml.Marshal(contents)), 0o600)).To(Succeed())
	}
	server := Must(process.Start(exec.Command(process.InCheckout(".tools", "prometheus", "usr", "bin", "prometheus"),
		"--config.file", filepath.Join(dir, "config"), "--storage.tsdb.path", dir, "--web.listen-address", address)))
	DeferCleanup(server.Stop, syscall.SIGKILL)
	return prometheus(address)
}

// query returns the value of each series.
func (p prometheus) query(query string) (values []any, _ error) {
	response, err := http.PostForm("http://"+string(p)+"/api/v1/query", url.Values{"query": {query}})
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	var answer struct {
		Error string
		Data  struct{ Result []struct{ Value [2]any } }
	}
	if err := json.NewDecoder(response.Body).Decode(&answer); err != nil || answer.Error != "" {
		return nil, errors.Join(err, errors.New(answer.Error))
	}
	for _, series := range answer.Data.Result {
		values = append(values, series.Value[1])
	}
	return values, nil
}

// fires polls an alert about a namespace, or with "" one about the operator.
func (p prometheus) fires(alert, namespace string) func() (bool, error) {
	return func() (bool, error) {
		values, err := p.query(fmt.Sprintf(`ALERTS{alertstate="firing", alertname=%q, namespace=%q}`, alert, namespace))
		return len(values) > 0, err
	}
}

// scraperToken belongs to a new ServiceAccount that may read the operator's metrics.
func (a *app) scraperToken() string {
	GinkgoHelper()
	a.kubectl("create", "serviceaccount", "scraper")
	kubectl("create", "clusterrolebinding", a.Namespace, "--clusterrole", release+"-operator-metrics-reader", "--serviceaccount", a.Namespace+":scraper")
	DeferCleanup(func() { kubectl("delete", "clusterrolebinding", a.Namespace) })
	return strings.TrimSpace(a.kubectl("create", "token", "scraper"))
}

// operatorJob follows the ServiceMonitor. Only onNode.
func (a *app) operatorJob() map[string]any {
	GinkgoHelper()
	monitor := chartMonitoring("ServiceMonitor")
	var services corev1.ServiceList
	Expect(kube.List(soon(), &services, client.InNamespace(monitor.Metadata.Namespace), monitor.Spec.Selector.MatchLabels)).To(Succeed())
	endpoint := monitor.Spec.Endpoints[0]
	Expect(services.Items).To(ConsistOf(HaveField("Spec.Ports", ConsistOf(HaveField("Name", endpoint.Port)))))
	service := services.Items[0].Spec
	return map[string]any{
		"job_name": "operator", "scheme": endpoint.Scheme, "honor_labels": endpoint.HonorLabels, "bearer_token": a.scraperToken(),
		"tls_config": map[string]any{"insecure_skip_verify": endpoint.TLSConfig.InsecureSkipVerify},
		"static_configs": []map[string]any{{
			"targets": []string{net.JoinHostPort(service.ClusterIP, fmt.Sprint(service.Ports[0].Port))},
			"labels":  map[string]string{"namespace": monitor.Metadata.Namespace},
		}},
	}
}

// relaysJob follows the PodMonitor, for this app's pods.
func (a *app) relaysJob() map[string]any {
	GinkgoHelper()
	monitor := chartMonitoring("PodMonitor").Spec
	var selected corev1.PodList
	Expect(kube.List(soon(), &selected, client.InNamespace(a.Namespace), monitor.Selector.MatchLabels)).To(Succeed())
	Expect(names(selected.Items)).To(ConsistOf(names(a.relays())))

	endpoint, targets := monitor.PodMetricsEndpoints[0], []map[string]any{}
	for _, pod := range selected.Items {
		var port corev1.ContainerPort
		Expect(pod.Spec.Containers[0].Ports).To(ContainElement(HaveField("Name", endpoint.Port), &port))
		labels := map[string]string{"namespace": pod.Namespace, "pod": pod.Name}
		for name, value := range pod.Labels {
			labels["__meta_kubernetes_pod_label_"+strings.NewReplacer(".", "_", "/", "_", "-", "_").Replace(name)] = value
		}
		address := strings.TrimPrefix(a.podURL(pod, fmt.Sprint(port.ContainerPort)), "http://")
		targets = append(targets, map[string]any{"targets": []string{address}, "labels": labels})
	}
	relabeling := endpoint.Relabelings[0]
	return map[string]any{
		"job_name": "relays", "static_configs": targets,
		"relabel_configs": []map[string]any{{"source_labels": relabeling.SourceLabels, "target_label": relabeling.TargetLabel}},
	}
}

var _ = Describe("A relay's pod", Ordered, ContinueOnFailure, func() {
	var app *app

	BeforeAll(func() {
		app = newApp()
		app.deploy("replicas: 1\ndrain: {window: 1s}\nconsole: {enabled: true}\n" + allPublic)
	})

	It("serves the console and runs doctor", func() {
		Expect(http.Get(app.portForward("deployment/"+chat, adminPort))).To(HaveHTTPBody(ContainSubstring("Tidewire console")))
		Expect(app.kubectl("exec", "deployment/"+chat, "--", "/tidewire", "doctor", "--config", "/etc/tidewire/config.yaml")).
			To(MatchRegexp(`(?m)^ok +grants`))
	})

	It("raises the operator's alerts when it cannot be replaced, until it can", onNode, func() {
		server := startPrometheus(app.operatorJob())
		stalled, noRelays := server.fires("TidewireStalled", app.Namespace), server.fires("TidewireNoRelays", app.Namespace)
		Eventually(server.query).WithArguments(fmt.Sprintf("tidewire_cluster_ready_relays{namespace=%q}", app.Namespace)).Should(ConsistOf("1"))
		Expect(stalled()).To(BeFalse())
		Expect(noRelays()).To(BeFalse())

		app.sql("ALTER ROLE " + app.DB.User + " NOLOGIN")
		Expect(kube.Delete(soon(), &app.relays()[0])).To(Succeed())
		Eventually(stalled).Should(BeTrue())
		Eventually(noRelays).Should(BeTrue())

		app.sql("ALTER ROLE " + app.DB.User + " LOGIN")
		Eventually(stalled).Should(BeFalse())
		Eventually(noRelays).Should(BeFalse())
	})
})
