package controllers

import (
	"os"
	"os/exec"
	"regexp"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	authorizationv1 "k8s.io/api/authorization/v1"
	"sigs.k8s.io/yaml"

	"github.com/tidewire/tidewire/test/support/process"
	. "github.com/tidewire/tidewire/test/support/spec"
)

// objects reads a stream of manifests, in any order and style.
func objects(stream string) (objects []map[string]any) {
	for document := range strings.SplitSeq(stream, "\n---\n") {
		var object map[string]any
		Expect(yaml.Unmarshal([]byte(document), &object)).To(Succeed())
		if object != nil && object["kind"] != "Namespace" {
			objects = append(objects, object)
		}
	}
	return objects
}

var _ = Describe("The chart", func() {
	chart := process.InCheckout("charts", "tidewire")
	template := func(args ...string) (string, error) {
		return tool("helm", "", append([]string{"template", "tidewire", chart, "--namespace", "tidewire-system"}, args...)...)
	}

	It("installs the same objects as kustomize, the CRD among them and marked to be kept", func() {
		rendered := objects(Must(template()))
		Expect(rendered).To(ConsistOf(objects(kubectl("", "kustomize", process.InCheckout("config", "default")))))
		Expect(rendered).To(ContainElement(And(
			HaveKeyWithValue("kind", "CustomResourceDefinition"),
			HaveKeyWithValue("metadata", HaveKeyWithValue("annotations", HaveKeyWithValue("helm.sh/resource-policy", "keep"))))))
	})

	It("passes the usual values to the operator's pod", func() {
		values := `
replicas: 2
image: {digest: "sha256:` + strings.Repeat("a", 64) + `"}
serviceAccount: {annotations: {note: mine}}
podSecurityContext: {runAsUser: 1234}
securityContext: {runAsGroup: 5678}
extraArgs: [--relay-image=other]
extraEnv: [{name: HTTPS_PROXY, value: proxy}]
extraVolumes: [{name: scratch, emptyDir: {}}]
extraVolumeMounts: [{name: scratch, mountPath: /scratch}]
topologySpreadConstraints: [{topologyKey: rack, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}]`
		manifests := Must(tool("helm", values, "template", "usual", chart, "--namespace", newNamespace(), "--set", "crd.install=false", "--values", "-"))
		accepted := kubectl(manifests, "create", "--dry-run=server", "--output=yaml", "--filename", "-")
		for _, text := range []string{
			"kind: PodDisruptionBudget", "@sha256:aaaa", "note: mine", "runAsUser: 1234", "runAsNonRoot: true", "runAsGroup: 5678",
			"readOnlyRootFilesystem: true", "--relay-image=other", "HTTPS_PROXY", "mountPath: /scratch", "topologyKey: rack",
		} {
			Expect(accepted).To(ContainSubstring(text))
		}
	})

	It("alerts on the operator only when it also has it scraped", func() {
		Expect(template("--set", "monitoring.alerts=true")).To(And(ContainSubstring("TidewireRelayDown"), Not(ContainSubstring("TidewireOperatorDown"))))
		Expect(template("--set", "monitoring.alerts=true,monitoring.serviceMonitor=true")).To(And(
			ContainSubstring("kind: ServiceMonitor"), ContainSubstring("TidewireRelayDown"), ContainSubstring("TidewireOperatorDown")))
		Expect(template("--set", "monitoring.serviceMonitor=true,metrics.enabled=false")).Error().To(MatchError(ContainSubstring("needs metrics.enabled")))
	})

	It("raises each of the operator's alerts on its fault", func() {
		Must(process.Run(ctx, exec.Command(process.InCheckout(".tools", "prometheus", "usr", "bin", "promtool"),
			"test", "rules", process.InCheckout("controllers", "testdata", "alerts.yaml"))))
	})

	It("refuses a mistyped value", func() {
		Expect(template("--set", "image.repositry=x")).Error().To(MatchError(ContainSubstring("repositry")))
	})

	It("grants nothing outside the watched namespaces, and runs under restricted", func() {
		home, watched := newNamespace(), newNamespace()
		manifests := Must(template("--namespace", home, "--set",
			"crd.install=false,metrics.enabled=false,admissionPolicy.enabled=false,aggregateRoles.enabled=false,watchNamespaces={"+watched+"}"))
		Expect(manifests).To(And(ContainSubstring("--namespaces="+watched), Not(MatchRegexp("ClusterRole|AdmissionPolicy"))))
		kubectl("", "label", "namespace", home, "pod-security.kubernetes.io/warn=restricted", "--overwrite")
		kubectl(manifests, "apply", "--warnings-as-errors", "--filename", "-")

		may := func(verb, resource, namespace string) bool {
			review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
				User:               "system:serviceaccount:" + home + ":tidewire-operator",
				ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: verb, Resource: resource, Namespace: namespace},
			}}
			Expect(kube.Create(ctx, review)).To(Succeed())
			return review.Status.Allowed
		}
		Eventually(may).WithArguments("get", "secrets", watched).Should(BeTrue())
		Expect([]bool{
			may("get", "secrets", home), may("list", "secrets", ""), may("create", "secrets", watched), may("delete", "pods", watched),
		}).To(HaveEach(BeFalse()))
	})
})

var _ = Describe("An operator with no rights in one of its namespaces", func() {
	It("serves the others, and restarts once it has them", func() {
		o, lost := newOperator(), newNamespace()
		o.stop()
		o.start(lost)
		o.deploy("chat", "replicas: 1")
		Expect(o.ended).NotTo(Receive())
		o.grant(lost)
		Eventually(o.ended).Should(Receive(MatchError(ContainSubstring(lost))))
	})
})

var _ = Describe("The manual", func() {
	It("explains every condition and reason", func() {
		read := func(path ...string) string { return string(Must(os.ReadFile(process.InCheckout(path...)))) }
		manual := read("docs", "operating.md")
		constants := regexp.MustCompile(`= "(\w+)"`).FindAllStringSubmatch(read("api", "v1alpha1", "conditions.go")+read("internal", "status", "problem.go"), -1)
		Expect(constants).NotTo(BeEmpty())
		for _, constant := range constants {
			Expect(strings.Contains(manual, "`"+constant[1]+"`")).To(BeTrue(), constant[1])
		}
	})
})
