package controllers

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kstatus "sigs.k8s.io/cli-utils/pkg/kstatus/status"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tidewire/tidewire/api/v1alpha1"
)

var _ = Describe("The admission policy", func() {
	const refusal = "the right to create Deployments"
	var (
		namespace string
		tenant    client.Client
	)
	allow := func(name, verbs, resources string) {
		kubectl("", "create", "role", name, "--namespace", namespace, "--verb", verbs, "--resource", resources)
		kubectl("", "create", "rolebinding", name, "--namespace", namespace, "--role", name, "--user", "tenant")
	}
	create := func() error { return tenant.Create(ctx, manifest(namespace, "new", ""), client.DryRunAll) }
	patch := func(change string) error {
		return tenant.Patch(ctx, manifest(namespace, "chat", ""), mergePatch(change))
	}

	BeforeEach(func() {
		namespace, tenant = newNamespace(), clientOf("tenant")
		Expect(kube.Create(ctx, manifest(namespace, "chat", `auth: {publicChannels: [news]}`))).To(Succeed())
		allow("clusters", "*", "realtimeclusters,realtimeclusters/scale")
		Eventually(create).Should(MatchError(ContainSubstring(refusal)))
	})

	It("refuses any change of a spec by someone who may not create Deployments, until they may", func() {
		changes := []string{
			`spec: {rails: {rpcURL: "http://web/rpc", rpcKeySecretRef: {name: unrelated, key: key}}}`,
			`spec: {pod: {serviceAccountName: other}}`,
			`spec: {database: {urlSecretRef: {name: unrelated}}}`,
			`spec: {replicas: 3, image: mine}`,
			`spec: {auth: null}`,
			`spec: {paused: true}`,
		}
		for _, change := range changes {
			Expect(patch(change)).To(And(Satisfy(apierrors.IsForbidden), MatchError(ContainSubstring(refusal))), change)
		}
		allow("deployments", "create", "deployments")
		Eventually(create).Should(Succeed())
		for _, change := range changes {
			Expect(patch(change)).To(Succeed(), change)
		}
	})

	It("lets them scale, label and delete", func() {
		kubectl("", "scale", "realtimecluster/chat", "--replicas=4", "--namespace", namespace, "--as", "tenant")
		Expect(patch(`spec: {replicas: 5}`)).To(Succeed())
		Expect(patch(`metadata: {labels: {team: a}}`)).To(Succeed())
		Expect(tenant.Delete(ctx, manifest(namespace, "chat", ""))).To(Succeed())
	})
})

var _ = Describe("The NetworkPolicy", func() {
	It("exists only while the spec asks for it, and somebody else's is left alone", func() {
		o := newOperator()
		theirs := &networkingv1.NetworkPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: o.namespace, Name: "chat"}}
		Expect(kube.Create(ctx, theirs)).To(Succeed())
		s := o.deploy("chat", "replicas: 1")
		s.change(`{networkPolicy: {}}`)
		s.await(kstatus.FailedStatus, v1alpha1.ReasonNameTaken)
		Expect(kube.Delete(ctx, theirs, client.Preconditions{ResourceVersion: &theirs.ResourceVersion})).To(Succeed())
		s.await(kstatus.CurrentStatus, v1alpha1.ReasonDelivering)
		Expect(s.get(&networkingv1.NetworkPolicy{})).To(Succeed())

		s.change(`{networkPolicy: null}`)
		Eventually(s.get).WithArguments(&networkingv1.NetworkPolicy{}).Should(Satisfy(apierrors.IsNotFound))
	})
})
