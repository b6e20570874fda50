package resources_test

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"

	"github.com/tidewire/tidewire/api/v1alpha1"
	"github.com/tidewire/tidewire/controllers/resources"
	. "github.com/tidewire/tidewire/test/support/spec"
)

func TestResources(t *testing.T) {
	RegisterFailHandler(Fail)
	RunSpecs(t, "Resources")
}

// cluster returns a RealtimeCluster with this spec in YAML, over the defaults that the builders need.
func cluster(spec string) *v1alpha1.RealtimeCluster {
	GinkgoHelper()
	object := &v1alpha1.RealtimeCluster{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "chat", UID: "uid"}}
	for _, layer := range []string{`{image: tidewire, database: {urlSecretRef: {name: db, key: uri}, schema: tidewire, table: messages}}`, spec} {
		Expect(yaml.UnmarshalStrict([]byte(layer), &object.Spec)).To(Succeed())
	}
	return object
}

func build(spec string, pods ...corev1.Pod) resources.Children {
	GinkgoHelper()
	return Must(resources.Build(cluster(spec), pods, "system"))
}

func configFile(children resources.Children) string {
	return children.ConfigMap.Data[resources.ConfigFile]
}

var _ = Describe("Build", func() {
	It("leaves its input unchanged, and gives the same children each time", func() {
		input := cluster(`pod: {annotations: {a: b}, extraContainers: [{name: proxy}], topologySpreadConstraints: [{topologyKey: rack}]}`)
		before := input.DeepCopy()
		Expect(resources.Build(input, nil, "system")).To(Equal(Must(resources.Build(before.DeepCopy(), nil, "system"))))
		Expect(input).To(Equal(before))
	})

	DescribeTable("changes the pod template only for what running pods cannot take on",
		func(spec string, rolls bool) {
			Expect(reflect.DeepEqual(build(spec).Deployment.Spec.Template, build("").Deployment.Spec.Template)).To(Equal(!rolls))
		},
		Entry(nil, `replicas: 9`, false),
		Entry(nil, `tuning: {retention: 2d}`, false),
		Entry(nil, `auth: {publicChannels: [news]}`, false),
		Entry(nil, `image: next`, true),
		Entry(nil, `drain: {window: 1m}`, true),
		Entry(nil, `auth: {publishKeySecretRef: {name: keys, key: publish}}`, true),
	)

	It("keeps Secret references out of the config file", func() {
		file := configFile(build(`{auth: {jwtKeySecretRef: {name: a, key: b}}, rails: {rpcKeySecretRef: {name: a, key: b}}}`))
		Expect(file).To(And(ContainSubstring("rails:"), Not(ContainSubstring("SecretRef"))))
	})

	It("caps the drain at what the oldest pod has time for", func() {
		old := corev1.Pod{ObjectMeta: build(`drain: {window: 10s}`).Deployment.Spec.Template.ObjectMeta}
		Expect(configFile(build(`drain: {window: 1m}`, old))).To(ContainSubstring("window: 10s"))
		Expect(configFile(build(`drain: {window: 5s}`, old))).To(ContainSubstring("window: 5s"))
	})

	DescribeTable("spends drain.delay in the preStop hook, and not again in the relay",
		func(drain string, preStop, grace int) {
			children := build("drain: " + drain)
			pod, slept := children.Deployment.Spec.Template.Spec, int64(0)
			if hooks := pod.Containers[0].Lifecycle; hooks != nil {
				slept = hooks.PreStop.Sleep.Seconds
				Expect(slept).NotTo(BeZero())
			}
			Expect([]int64{slept, *pod.TerminationGracePeriodSeconds}).To(Equal([]int64{int64(preStop), int64(grace)}))
			Expect(configFile(children)).NotTo(ContainSubstring("delay"))
		},
		Entry(nil, `{window: 20s}`, 5, 35),
		Entry(nil, `{window: 20s, delay: 14500ms}`, 15, 45),
		Entry(nil, `{window: 20s, delay: 0s}`, 0, 30),
	)

	It("names the cluster to its relays, so that a new retention replaces the old one", func() {
		named := cluster("{}")
		Expect(build("{}").Deployment.Spec.Template.Spec.Containers[0].Env).To(ContainElement(
			corev1.EnvVar{Name: "TIDEWIRE_CLUSTER", Value: named.Namespace + "/" + named.Name}))
	})

	It("gives the relay and the migration the user's environment, mounts and security settings, over its own", func() {
		const spec = `
resources: {limits: {memory: 1Gi}}
pod:
  env: [{name: GOMEMLIMIT, value: 100MiB}, {name: PGSSLMODE, value: require}]
  volumeMounts: [{name: socket, mountPath: /socket}]
  securityContext: {fsGroup: 1000}
  containerSecurityContext: {runAsUser: 1000, readOnlyRootFilesystem: false}`
		for _, pod := range []corev1.PodSpec{build(spec).Deployment.Spec.Template.Spec, resources.Job(cluster(spec), "", 1, "", "").Spec.Template.Spec} {
			container := pod.Containers[0]
			var limits []corev1.EnvVar
			Expect(container.Env).To(ContainElement(HaveField("Name", "GOMEMLIMIT"), &limits))
			Expect(limits).To(ConsistOf(HaveField("Value", "100MiB")))
			Expect(container.Env).To(ContainElements(HaveField("Name", "PGSSLMODE"), HaveField("Name", "DATABASE_URL_FILE")))
			Expect(container.VolumeMounts).To(ConsistOf(HaveField("MountPath", "/socket"), HaveField("MountPath", resources.MountPath)))
			Expect(json.Marshal(pod.SecurityContext)).To(MatchYAML(`{fsGroup: 1000, runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}`))
			Expect(json.Marshal(container.SecurityContext)).To(MatchYAML(
				`{runAsUser: 1000, readOnlyRootFilesystem: false, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}`))
		}
	})

	DescribeTable("keeps the admin port out of Istio's proxy, along with the user's ports",
		func(theirs, wanted string) {
			const name = "traffic.sidecar.istio.io/excludeInboundPorts"
			pod := build(fmt.Sprintf("pod: {annotations: {%s: %q}}", name, theirs)).Deployment.Spec.Template
			Expect(pod.Annotations).To(HaveKeyWithValue(name, wanted))
		},
		Entry(nil, "", "9090"), Entry(nil, "19090, 81", "19090,81,9090"), Entry(nil, "9090,81", "9090,81"),
	)

	It("opens the public port to all, and the admin port only to the operator and the named peers", func() {
		Expect(json.Marshal(build(`networkPolicy: {adminFrom: [{ipBlock: {cidr: 10.0.0.0/8}}]}`).NetworkPolicy.Spec)).To(MatchYAML(`
podSelector: {matchLabels: {tidewire.dev/cluster: chat, app.kubernetes.io/component: relay}}
policyTypes: [Ingress]
ingress:
  - ports: [{protocol: TCP, port: 8080}]
  - ports: [{protocol: TCP, port: 9090}]
    from:
      - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: system}}
        podSelector: {matchLabels: {app.kubernetes.io/name: tidewire-operator}}
      - ipBlock: {cidr: 10.0.0.0/8}`))
	})

	DescribeTable("names what is wrong with a spec",
		func(spec, message string) {
			Expect(resources.Build(cluster(spec), nil, "system")).Error().To(MatchError(ContainSubstring(message)))
		},
		Entry(nil, `drain: {window: 2h}`, "drain.window"),
		Entry(nil, `resources: {limits: {memory: 512m}}`, "written Mi"),
	)
})

var _ = Describe("Job", func() {
	It("gives each attempt of a series its own name, which fits a label", func() {
		input := cluster("")
		input.Name = strings.Repeat("a", 63)
		first, second := resources.Job(input, "target", 1, "", ""), resources.Job(input, "target", 2, "MigrationFailed", "disk full")
		Expect(second.Name).To(And(HaveLen(63), Not(Equal(first.Name))))
		Expect(second.Annotations).To(And(
			HaveKeyWithValue(resources.SeriesAnnotation, first.Annotations[resources.SeriesAnnotation]),
			HaveKeyWithValue(resources.LastMessageAnnotation, "disk full")))
	})

	It("is not selected by the Service", func() {
		pod := resources.Job(cluster(""), "target", 1, "", "").Spec.Template
		Expect(labels.SelectorFromSet(build("").Service.Spec.Selector).Matches(labels.Set(pod.Labels))).To(BeFalse())
	})
})
