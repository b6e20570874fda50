package controllers

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kstatus "sigs.k8s.io/cli-utils/pkg/kstatus/status"

	"github.com/tidewire/tidewire/api/v1alpha1"
	"github.com/tidewire/tidewire/controllers/resources"
	"github.com/tidewire/tidewire/internal/status"
	. "github.com/tidewire/tidewire/test/support/spec"
)

var _ = Describe("Settings that only older relays take", func() {
	const withKey = "replicas: 1, auth: {streamKeySecretRef: {name: keys, key: streams}}"
	var o *operator
	BeforeEach(func() {
		o = newOperator()
		o.setSecret("keys", "streams", password)
	})
	awaitRefusal := func(s *subject) {
		GinkgoHelper()
		Expect(s.await(kstatus.FailedStatus, v1alpha1.ReasonInvalidSpec)).To(And(
			ContainSubstring("rails.rpcURL"), ContainSubstring("rails.trustSignatures: true")))
	}

	DescribeTable("start nothing when they are a stream key under Rails with no way to ask the app",
		func(remedy string) {
			s := o.create("chat", "{rails: {}, "+withKey+"}")
			awaitRefusal(s)
			Expect(s.get(&corev1.ConfigMap{})).To(Satisfy(apierrors.IsNotFound))
			Expect(s.jobs()).To(BeEmpty())

			s.change(remedy)
			s.await(kstatus.InProgressStatus, v1alpha1.ReasonMigrating)
		},
		Entry(nil, `{rails: {rpcURL: "http://web/_anycable"}}`),
		Entry(nil, `{rails: {trustSignatures: true}}`),
		Entry(nil, `{auth: null}`),
	)

	It("leave the relays that a new operator finds serving, scalable and reported on, until the spec is mended", func() {
		s := o.deploy("chat", "{rails: {trustSignatures: true}, "+withKey+"}")
		old := s.relays[0]
		Eventually(s.jobs).Should(BeEmpty())
		file, template, revision := Must(s.configFile()), Must(s.deployment()).Spec.Template, old.annotation(resources.RevisionAnnotation)()

		o.stop()
		Expect(kube.Patch(ctx, manifest(o.namespace, "chat", ""), mergePatch(`spec: {image: next, rails: {trustSignatures: null}}`))).To(Succeed())
		o.setSecret("keys", "streams", "another-"+password)
		Expect(kube.Delete(ctx, &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: o.namespace, Name: "chat"}})).To(Succeed())
		o.start()
		awaitRefusal(s)
		Expect(s.get(&corev1.Service{})).To(Succeed())

		kubectl("", "scale", "--namespace", o.namespace, "realtimecluster/chat", "--replicas=2")
		Eventually(s.deployment).Should(HaveField("Spec.Replicas", HaveValue(BeEquivalentTo(2))))
		s.relays = append(s.relays, s.startRelay(Must(s.deployment())))
		Eventually(s.status).Should(HaveField("DeliveringReplicas", BeEquivalentTo(2)))
		Expect(s.conditions()).To(Equal(map[string]string{
			v1alpha1.Ready: "False InvalidSpec", v1alpha1.Stalled: "True InvalidSpec", v1alpha1.ConfigCurrent: "False InvalidSpec",
			v1alpha1.Delivering: "True Delivering", v1alpha1.DatabaseReady: "True Connected", v1alpha1.SchemaReady: "True Migrated",
		}))
		Expect(s.configFile()).To(Equal(file))
		Expect(s.deployment()).To(HaveField("Spec.Template", template))
		Expect(old.annotation(resources.RevisionAnnotation)()).To(Equal(revision))
		Expect(s.jobs()).To(BeEmpty())

		By("not reading as failed while the old relays refuse the remedy, which they do not know")
		old.says(func(report *status.Report) { report.Config.Error = `unknown field "rails.trustSignatures"` })
		s.change(`{rails: {trustSignatures: true}}`)
		migration := s.runMigration(running)
		Eventually(s.status).Should(HaveField("Conditions", ContainElement(And(
			HaveField("Type", v1alpha1.ConfigCurrent), HaveField("Message", ContainSubstring("unknown field"))))))
		Expect(s.conditions()).To(HaveKeyWithValue(v1alpha1.Reconciling, "True Migrating"))
		setContainer(migration, corev1.ContainerStatus{State: exited(0, "")})
		Eventually(s.deployment).Should(HaveField("Spec.Template.Spec.Containers", ConsistOf(HaveField("Image", "next"))))
		s.rollOut()
		s.await(kstatus.CurrentStatus, v1alpha1.ReasonDelivering)
	})

	It("stall the rollout, and name the cause, when they are a key that the new relays refuse", func() {
		s := o.deploy("chat", "{"+withKey+"}")
		s.change(`{image: next}`)
		s.endMigration(0, "")
		Eventually(s.deployment).Should(HaveField("Spec.Template.Spec.Containers", ConsistOf(HaveField("Image", "next"))))

		const cause = "TIDEWIRE_STREAM_KEY: key 1 is too short"
		setContainer(s.newPod(Must(s.deployment()).Spec.Template), corev1.ContainerStatus{
			State: waiting("CrashLoopBackOff"), RestartCount: 1, LastTerminationState: exited(exitCode(status.InvalidConfig), "tidewire: "+cause),
		})
		Expect(s.await(kstatus.FailedStatus, "InvalidConfig")).To(HaveSuffix(cause))
		Expect(s.conditions()).To(HaveKeyWithValue(v1alpha1.Delivering, "True Delivering"))
	})
})
