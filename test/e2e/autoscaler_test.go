package e2e_test

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tidewire/tidewire/test/support/process"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

func readSample(name string) string {
	GinkgoHelper()
	return string(Must(os.ReadFile(process.InCheckout("config", "samples", name))))
}

// inSample returns the text after a marker, to the end of its line.
func inSample(name, marker string) string {
	GinkgoHelper()
	_, rest, found := strings.Cut(readSample(name), marker)
	Expect(found).To(BeTrue(), "%s has no %q", name, marker)
	line, _, _ := strings.Cut(rest, "\n")
	return line
}

// serveCustomMetrics stands in for prometheus-adapter: it serves the cluster's custom metrics API from Prometheus,
// with the rule in the autoscaler's sample. Only onNode.
func (a *app) serveCustomMetrics(server prometheus) {
	GinkgoHelper()
	const group, version = "custom.metrics.k8s.io", "v1beta2"
	rule, routes := inSample("autoscaler.yaml", "metricsQuery: "), http.NewServeMux()
	reply := func(response http.ResponseWriter, body map[string]any) {
		response.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(response).Encode(body)
	}
	routes.HandleFunc("GET /apis/"+group+"/"+version, func(response http.ResponseWriter, _ *http.Request) {
		reply(response, map[string]any{"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": group + "/" + version,
			"resources": []metav1.APIResource{{Name: "pods/tidewire_connections", Kind: "MetricValueList", Namespaced: true, Verbs: []string{"get"}}}})
	})
	routes.HandleFunc("GET /apis/"+group+"/"+version+"/namespaces/"+a.Namespace+"/pods/*/{metric}", func(response http.ResponseWriter, request *http.Request) {
		var pods corev1.PodList
		selector := &client.ListOptions{Namespace: a.Namespace, Raw: &metav1.ListOptions{LabelSelector: request.FormValue("labelSelector")}}
		if err := kube.List(request.Context(), &pods, selector); err != nil {
			http.Error(response, err.Error(), http.StatusBadGateway)
			return
		}
		metric, items := request.PathValue("metric"), []any{}
		for _, pod := range pods.Items {
			// A pod without an answer has no item, and the autoscaler asks again.
			values, _ := server.query(strings.NewReplacer("<<.GroupBy>>", "pod", "<<.Series>>", metric,
				"<<.LabelMatchers>>", fmt.Sprintf("namespace=%q,pod=%q", pod.Namespace, pod.Name)).Replace(rule))
			for _, value := range values {
				items = append(items, map[string]any{
					"describedObject": corev1.ObjectReference{Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name},
					"metric":          map[string]string{"name": metric}, "timestamp": metav1.Now(), "value": value,
				})
			}
		}
		reply(response, map[string]any{"apiVersion": group + "/" + version, "kind": "MetricValueList", "items": items})
	})
	adapter := httptest.NewTLSServer(routes)
	DeferCleanup(adapter.Close)

	a.kubectl("create", "service", "externalname", "adapter", "--external-name=localhost")
	a.applyManifest(fmt.Sprintf(`
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: %[2]s.%[1]s}
spec:
  group: %[1]s
  version: %[2]s
  groupPriorityMinimum: 100
  versionPriority: 100
  insecureSkipTLSVerify: true
  service: {namespace: %[3]s, name: adapter, port: %[4]d}`, group, version, a.Namespace, adapter.Listener.Addr().(*net.TCPAddr).Port))
	DeferCleanup(func() { kubectl("delete", "apiservice", version+"."+group) })
}

var _ = Describe("The autoscalers' samples", onNode, func() {
	It("count the connections that the PodMonitor has scraped, and the HPA adds a relay for them", func() {
		app := newApp()
		app.deploy(twoRelays + allPublic)
		server := startPrometheus(app.relaysJob())
		app.serveCustomMetrics(server)
		for _, relay := range app.relays() {
			url := app.podURL(relay, publicPort)
			DeferCleanup(Must(wire.DialCable(soon(), url, wire.Options{})).Close)
			DeferCleanup(Must(wire.OpenStream(soon(), url, wire.Options{})).Close)
			DeferCleanup(Must(wire.OpenEvents(soon(), url, wire.Options{}, "news")).Close)
		}
		Eventually(server.query).WithArguments(strings.Replace(inSample("keda.yaml", "query: "), "default", app.Namespace, 1)).Should(ConsistOf("6"))
		Expect(server.query(inSample("autoscaler.yaml", "seriesQuery: "))).NotTo(BeEmpty())

		By("aiming at 2 connections for each relay")
		app.applyManifest(strings.Replace(readSample("autoscaler.yaml"), `averageValue: "10000"`, `averageValue: "2"`, 1))
		Eventually(app.relays).Should(HaveLen(3))
		Expect(app.deployment().Spec.Replicas).To(HaveValue(BeEquivalentTo(3)))
	})
})
