package e2e_test

import (
	"net/http"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/tidewire/tidewire/test/support/process"
)

var _ = It("A relay's pod serves the console, runs doctor, and is what the PodMonitor selects", func() {
	app := newApp()
	app.deploy("replicas: 1\nconsole: {enabled: true}\n" + allPublic)

	Expect(http.Get(app.portForward("deployment/"+chat, adminPort))).To(HaveHTTPBody(ContainSubstring("Tidewire console")))
	Expect(app.kubectl("exec", "deployment/"+chat, "--", "/tidewire", "doctor", "--config", "/etc/tidewire/config.yaml")).
		To(MatchRegexp(`(?m)^ok +grants`))

	var monitor struct {
		Spec struct {
			Selector            struct{ MatchLabels client.MatchingLabels }
			PodMetricsEndpoints []struct {
				Port        string
				Relabelings []struct{ SourceLabels []string }
			}
		}
	}
	Expect(yaml.Unmarshal([]byte(helm("template", process.InCheckout("charts", "tidewire"),
		"--set", "monitoring.podMonitor=true", "--show-only", "templates/monitoring.yaml")), &monitor)).To(Succeed())
	var selected corev1.PodList
	Expect(kube.List(soon(), &selected, client.InNamespace(app.Namespace), monitor.Spec.Selector.MatchLabels)).To(Succeed())
	Expect(selected.Items).To(ConsistOf(HaveField("Name", app.relays()[0].Name)))

	pod, endpoint := selected.Items[0], monitor.Spec.PodMetricsEndpoints[0]
	Expect(pod.Spec.Containers[0].Ports).To(ContainElement(HaveField("Name", endpoint.Port)))
	discovered := map[string]string{}
	for name, value := range pod.Labels {
		discovered["__meta_kubernetes_pod_label_"+strings.NewReplacer(".", "_", "/", "_").Replace(name)] = value
	}
	Expect(discovered).To(HaveKeyWithValue(endpoint.Relabelings[0].SourceLabels[0], chat))
})
