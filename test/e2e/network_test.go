package e2e_test

import (
	"fmt"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tidewire/tidewire/api/v1alpha1"
	"github.com/tidewire/tidewire/test/support/process"
)

// A peer is a pod from which a spec makes requests.
type peer struct{ namespace, name string }

// startPeer gives the pod hack/get, from the node.
func startPeer(namespace, name string, labels map[string]string) peer {
	GinkgoHelper()
	Eventually(kube.Create).WithArguments(soon(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: labels},
		Spec: corev1.PodSpec{
			AutomountServiceAccountToken: new(false),
			Containers: []corev1.Container{{
				Name: "peer", Image: "localhost/pause:1", VolumeMounts: []corev1.VolumeMount{{Name: "tools", MountPath: "/tools", ReadOnly: true}},
			}},
			Volumes: []corev1.Volume{{Name: "tools", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/run/node/bin"}}}},
		},
	}).Should(Succeed())
	return peer{namespace, name}
}

func (p peer) get(url string) error {
	_, err := process.Run(soon(), tool("kubectl", "--namespace", p.namespace, "exec", p.name, "--", "/tools/get", url))
	return err
}

// beDropped tells a packet filter's silence from any other failure.
func beDropped() OmegaMatcher {
	return MatchError(ContainSubstring("Client.Timeout"))
}

// filter adds a rule to the node's FORWARD chain until the spec ends. Only onNode.
func filter(action string, rule ...string) {
	GinkgoHelper()
	clusterScript(append([]string{"iptables", action, "FORWARD"}, rule...)...)
	DeferCleanup(func() { clusterScript(append([]string{"iptables", "--delete", "FORWARD"}, rule...)...) })
}

var _ = Describe("A relay's network", onNode, Ordered, ContinueOnFailure, func() {
	const spec = "replicas: 1\ndrain: {window: 1s}\npod: {annotations: {traffic.sidecar.istio.io/excludeInboundPorts: '7000'}}\n" + allPublic
	var (
		app                *app
		relay              corev1.Pod
		monitor, lookalike peer
	)

	BeforeAll(func() {
		app = newApp()
		app.apply(spec)
		others := app.Namespace + "-others"
		kubectl("create", "namespace", others)
		DeferCleanup(func() { kubectl("delete", "namespace", others, "--wait=false") })
		kubectl("create", "clusterrolebinding", others, "--clusterrole=view", "--serviceaccount", others+":default")
		DeferCleanup(func() { kubectl("delete", "clusterrolebinding", others) })

		monitor = startPeer(others, "monitor", map[string]string{"role": "monitor"})
		lookalike = startPeer(others, "lookalike", map[string]string{"app.kubernetes.io/name": "tidewire-operator"})
		kubectl("--namespace", others, "create", "--filename", process.InCheckout("test", "e2e", "testdata", "enforcer.yaml"))
		kubectl("--namespace", others, "wait", "--for=condition=Ready", "pods", "--all", "--timeout=170s")
		app.awaitReady()
		relay = app.relays()[0]
	})

	It("has the admin port excluded from Istio's proxy, beside the team's own", func() {
		Expect(relay.Annotations).To(HaveKeyWithValue("traffic.sidecar.istio.io/excludeInboundPorts", "7000,"+adminPort))
	})

	It("has the admin port closed by spec.networkPolicy to all but the operator and the peers that it names", func() {
		// The enforcer decides on each new connection. Its own rule for getting them needs NFT_QUEUE, which not every kernel has.
		filter("--append", "--destination", relay.Status.PodIP, "--match", "conntrack", "--ctstate", "NEW", "--jump", "NFQUEUE", "--queue-num", "100")
		admin, public := app.podURL(relay, adminPort)+"/status", app.podURL(relay, publicPort)+"/up"
		Eventually(lookalike.get).WithArguments(admin).Should(Succeed())

		app.apply(spec + "networkPolicy: {adminFrom: [{namespaceSelector: {}, podSelector: {matchLabels: {role: monitor}}}]}")
		Eventually(lookalike.get).WithArguments(admin).Should(beDropped())
		Eventually(monitor.get).WithArguments(admin).Should(Succeed())
		Eventually(lookalike.get).WithArguments(public).Should(Succeed())
		Expect(lookalike.get(admin)).To(beDropped())

		By("restarting the relay, so that the operator must connect anew to learn of new settings")
		sigkill(relay)
		Eventually(app.relays).Should(ConsistOf(HaveField("Status.ContainerStatuses", ConsistOf(HaveField("RestartCount", BeEquivalentTo(1))))))
		app.apply(spec + "networkPolicy: {}\ntuning: {retention: 2d}")
		app.awaitCurrent()
		Expect(app.condition(v1alpha1.ConfigCurrent)()).To(HaveField("Status", metav1.ConditionTrue))
		Eventually(monitor.get).WithArguments(admin).Should(beDropped())

		app.apply(spec)
		Eventually(lookalike.get).WithArguments(admin).Should(Succeed())
	})

	It("has a load balancer of the class given, which admits only the source ranges", func() {
		// Kubernetes assigns the lowest Service addresses last.
		const balancer = "10.96.0.2"
		allowed := strings.TrimSpace(kubectl("--namespace", monitor.namespace, "get", "pod", monitor.name, "--output=jsonpath={.status.podIP}"))
		app.apply(spec + fmt.Sprintf("service: {type: LoadBalancer, loadBalancerClass: example.com/internal, loadBalancerSourceRanges: [%s/32]}", allowed))
		app.kubectl("wait", "service/"+chat, "--for=jsonpath={.spec.loadBalancerClass}=example.com/internal", "--timeout=170s")

		By("giving it an address as that class's controller would, which kube-proxy then serves")
		app.kubectl("patch", "service/"+chat, "--subresource=status", "--type=merge",
			"--patch", fmt.Sprintf(`{"status": {"loadBalancer": {"ingress": [{"ip": %q}]}}}`, balancer))
		Eventually(monitor.get).WithArguments("http://" + balancer + "/up").Should(Succeed())
		Expect(lookalike.get("http://" + balancer + "/up")).To(beDropped())
	})
})
