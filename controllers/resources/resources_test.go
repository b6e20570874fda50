package resources_test

import (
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
	return Must(resources.Build(cluster(spec), pods))
}

func configFile(children resources.Children) string {
	return children.ConfigMap.Data[resources.ConfigFile]
}

var _ = Describe("Build", func() {
	It("leaves its input unchanged, and gives the same children each time", func() {
		input := cluster(`pod: {annotations: {a: b}, extraContainers: [{name: proxy}], topologySpreadConstraints: [{topologyKey: rack}]}`)
		before := input.DeepCopy()
		Expect(resources.Build(input, nil)).To(Equal(Must(resources.Build(before.DeepCopy(), nil))))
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

	DescribeTable("names what is wrong with a spec",
		func(spec, message string) {
			Expect(resources.Build(cluster(spec), nil)).Error().To(MatchError(ContainSubstring(message)))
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
