package controllers

import (
	"os"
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

	It("refuses a mistyped value", func() {
		Expect(template("--set", "image.repositry=x")).Error().To(MatchError(ContainSubstring("repositry")))
	})

	It("grants nothing outside the watched namespaces, and runs under restricted", func() {
		home, watched := newNamespace(), newNamespace()
		manifests := Must(template("--namespace", home, "--set", "crd.install=false,metrics.enabled=false,watchNamespaces={"+watched+"}"))
		Expect(manifests).To(And(ContainSubstring("--namespaces="+watched), Not(ContainSubstring("ClusterRole"))))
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
