package controllers

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	kstatus "sigs.k8s.io/cli-utils/pkg/kstatus/status"

	"github.com/tidewire/tidewire/api/v1alpha1"
	"github.com/tidewire/tidewire/internal/status"
	. "github.com/tidewire/tidewire/test/support/spec"
)

func runImage(image string) OmegaMatcher {
	return HaveField("Spec.Template.Spec.Containers", ConsistOf(HaveField("Image", image)))
}

func exitCode(reason status.Reason) int { return status.ExitCode(status.Problemf(reason, "")) }

var _ = Describe("The migration", func() {
	var o *operator
	BeforeEach(func() { o = newOperator() })

	It("comes before the first pod, survives the operator, and is not hung by a sidecar", func() {
		s := o.create("chat", "")
		pod := s.runMigration(running)
		s.await(kstatus.InProgressStatus, v1alpha1.ReasonMigrating)
		job := s.jobs()[0]

		o.stop()
		o.start()
		Consistently(s.jobs).Should(ConsistOf(HaveField("UID", job.UID)))
		Expect(s.get(&appsv1.Deployment{})).To(Satisfy(apierrors.IsNotFound))

		setContainer(pod, corev1.ContainerStatus{State: exited(0, "")})
		Eventually(s.deployment).Should(runImage(testImage))
		Eventually(s.jobs).Should(BeEmpty())
		Consistently(s.jobs).Should(BeEmpty())
	})

	It("holds a new image back while it fails, lets tuning through, and is tried again", func() {
		s := o.deploy("chat", "replicas: 1")
		s.change(`{image: next}`)
		Expect(s.nextJob()).To(runImage("next"))
		s.endMigration(exitCode(status.MigrationFailed), "noise with "+password+"\ntidewire: the database answered: disk full\n")

		Expect(s.await(kstatus.FailedStatus, "MigrationFailed")).To(HaveSuffix("the database answered: disk full"))
		Expect(s.conditions()).To(And(
			HaveKeyWithValue(v1alpha1.SchemaReady, "False MigrationFailed"), HaveKeyWithValue(v1alpha1.Delivering, "True Delivering")))
		s.change(`{tuning: {retention: 2d}}`)
		Expect(s.configFile()).To(ContainSubstring("retention: 2d"))

		retry := s.runMigration(running)
		Eventually(s.jobs).Should(HaveLen(1))
		Consistently(s.conditions).Should(HaveKeyWithValue(v1alpha1.Stalled, "True MigrationFailed"))
		Expect(s.deployment()).To(runImage(testImage))

		setContainer(retry, corev1.ContainerStatus{State: exited(0, "")})
		Eventually(s.deployment).Should(runImage("next"))
		s.rollOut()
		s.await(kstatus.CurrentStatus, v1alpha1.ReasonDelivering)
	})

	It("gives each failure its reason, and starts afresh when the Secret changes", func() {
		s := o.create("chat", "")
		for reason, reading := range map[status.Reason]kstatus.Status{
			status.AuthenticationFailed: kstatus.FailedStatus,
			status.DatabaseUnreachable:  kstatus.InProgressStatus,
			status.DatabaseNotFound:     kstatus.FailedStatus,
			status.MessagesTableMissing: kstatus.FailedStatus,
		} {
			s.endMigration(exitCode(reason), "tidewire: because")
			s.await(reading, string(reason))
			o.setSecret("db", "uri", "postgres:///"+string(reason))
			s.await(kstatus.InProgressStatus, v1alpha1.ReasonMigrating)
		}
		s.endMigration(2, "panic: "+password)
		Expect(s.await(kstatus.FailedStatus, "MigrationFailed")).To(ContainSubstring("kubectl logs"))
	})

	It("reports a bad image, and is replaced when a pull secret is added or dropped when the image is put back", func() {
		s := o.deploy("chat", "replicas: 1")
		s.change(`{image: typo}`)
		s.runMigration(waiting("ErrImagePull"))
		Expect(s.await(kstatus.FailedStatus, v1alpha1.ReasonImagePullFailed)).To(ContainSubstring(`"typo"`))

		s.change(`{imagePullSecrets: [{name: pull}]}`)
		Expect(s.nextJob().Spec.Template.Spec.ImagePullSecrets).To(HaveLen(1))

		s.change(`{image: null, imagePullSecrets: null}`)
		s.await(kstatus.CurrentStatus, v1alpha1.ReasonDelivering)
		Eventually(s.jobs).Should(BeEmpty())
		Expect(Must(s.deployment()).Generation).To(BeEquivalentTo(1))
	})

	It("runs again when relays keep missing the schema, and says when it gets no pod", func() {
		podless := o.create("podless", "")
		s := o.deploy("chat", "replicas: 1")
		s.relays[0].says(func(report *status.Report) { report.Problem = status.Problemf(status.SchemaMissing, "gone") })
		s.await(kstatus.FailedStatus, "SchemaMissing")

		s.endMigration(0, "")
		s.relays[0].recovers()
		s.await(kstatus.CurrentStatus, v1alpha1.ReasonDelivering)
		podless.await(kstatus.InProgressStatus, v1alpha1.ReasonPodsNotCreated)
	})
})
