package controllers

import (
	"fmt"
	"slices"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	kstatus "sigs.k8s.io/cli-utils/pkg/kstatus/status"

	"github.com/tidewire/tidewire/api/v1alpha1"
	"github.com/tidewire/tidewire/internal/status"
)

var _ = Describe("Hand edits", func() {
	const undone = "Warning EditUndone"
	var s *subject
	BeforeEach(func() { s = newOperator().deploy("chat", "replicas: 1") })
	inNamespace := func(args ...string) { kubectl("", append(args, "--namespace", s.namespace)...) }

	DescribeTable("leave an event when they are undone",
		func(edit string) {
			inNamespace(strings.Fields(edit)...)
			Eventually(s.events).Should(ContainElement(undone))
		},
		Entry(nil, `set image deployment/chat relay=other`),
		Entry(nil, `patch deployment/chat --patch {"spec":{"template":{"spec":{"securityContext":null}}}}`),
		Entry(nil, `delete service/chat`),
	)

	It("are not seen in a restart, a status update, a change of spec, or scaling during a fault", func() {
		inNamespace("rollout", "restart", "deployment/chat")
		s.rollOut()
		s.change(`{replicas: 2, auth: {streamKeySecretRef: {name: absent, key: k}}}`)
		s.change(`{replicas: 1}`)
		s.change(`{auth: null}`)
		s.rollOut()
		s.await(kstatus.CurrentStatus, v1alpha1.ReasonDelivering)
		Consistently(s.events).ShouldNot(ContainElement(undone))
	})

	It("last while the spec is paused, as does every difference from the spec", func() {
		s.change(`{paused: true}`)
		s.await(kstatus.InProgressStatus, v1alpha1.ReasonPaused)
		Expect(s.conditions()).To(Equal(map[string]string{
			"Ready": "False Paused", "Paused": "True Paused", "ConfigCurrent": "Unknown Paused",
			"Delivering": "True Delivering", "DatabaseReady": "True Connected", "SchemaReady": "True Migrated",
		}))
		s.takeRequests()
		inNamespace("set", "image", "deployment/chat", "relay=other")
		s.change(`{replicas: 3, image: next, tuning: {retention: 2d}}`)
		Expect(s.takeRequests()).To(HaveEach(Or(HavePrefix("GET"), HaveSuffix("/status"), ContainSubstring("/events"))))
		Expect(s.deployment()).To(runImage("other"))

		s.change(`{paused: false, replicas: 1, image: null}`)
		Expect(s.deployment()).To(runImage(testImage))
		Eventually(s.events).Should(ContainElements("Normal Paused", undone))
	})

	It("that pause the Deployment are reported", func() {
		inNamespace("rollout", "pause", "deployment/chat")
		Expect(s.await(kstatus.FailedStatus, v1alpha1.ReasonDeploymentPaused)).To(ContainSubstring("kubectl rollout resume"))
		inNamespace("rollout", "resume", "deployment/chat")
		s.rollOut()
		s.await(kstatus.CurrentStatus, v1alpha1.ReasonDelivering)
	})
})

var _ = Describe("Scaling down", func() {
	It("ranks the pods by their connections, which nothing else does", func() {
		s := newOperator().deploy("chat", "replicas: 3")
		for i, connections := range []int{0, 40, 7} {
			s.relays[i].says(func(report *status.Report) { report.Connections = connections })
		}
		Eventually(s.status).Should(HaveField("Connections", BeEquivalentTo(47)))
		costs := func() (costs []string) {
			for _, relay := range s.relays {
				costs = append(costs, relay.annotation(corev1.PodDeletionCost)())
			}
			return costs
		}
		s.change(`{replicas: 4}`)
		Expect(costs()).To(HaveEach(BeEmpty()))
		s.change(`{replicas: 2}`)
		Expect(costs()).To(Equal([]string{"0", "40", "7"}))
	})
})

var _ = Describe("A new operator", func() {
	var (
		o     *operator
		fleet []*subject
	)
	// with returns the clusters that have a condition in this state.
	with := func(conditionType, state string) func() []*subject {
		return func() []*subject {
			return slices.DeleteFunc(slices.Clone(fleet), func(s *subject) bool { return s.conditions()[conditionType] != state })
		}
	}
	started, queued, halted := with(v1alpha1.Upgrading, "True UpgradeStarted"),
		with(v1alpha1.UpgradePending, "True UpgradeQueued"), with(v1alpha1.UpgradePending, "True UpgradeHalted")
	restartAs := func(image string) {
		o.stop()
		o.image = image
		o.start()
	}
	finish := func(s *subject) {
		GinkgoHelper()
		s.endMigration(0, "")
		Eventually(s.deployment).Should(runImage(o.image))
		s.rollOut()
		s.await(kstatus.CurrentStatus, v1alpha1.ReasonDelivering)
	}

	BeforeEach(func() {
		o, fleet = newOperator(), nil
		for i := range 4 {
			fleet = append(fleet, o.deploy(fmt.Sprint("chat-", i), "replicas: 1"))
		}
		for _, s := range fleet {
			Eventually(s.jobs).Should(BeEmpty())
		}
	})

	It("upgrades two clusters at a time, while the others stay ready and can be scaled or changed", func() {
		restartAs("next")
		Eventually(started).Should(HaveLen(2))
		Eventually(queued).Should(HaveLen(2))
		first, waiting := started(), queued()
		for _, s := range waiting {
			s.await(kstatus.CurrentStatus, v1alpha1.ReasonDelivering)
			Expect(s.jobs()).To(BeEmpty())
		}

		waiting[0].change(`{replicas: 2}`)
		Expect(waiting[0].deployment()).To(And(runImage(testImage), HaveField("Spec.Replicas", HaveValue(BeEquivalentTo(2)))))
		waiting[0].rollOut()
		waiting[0].await(kstatus.CurrentStatus, v1alpha1.ReasonDelivering)
		waiting[1].change(`{tuning: {retention: 2d}}`)
		finish(waiting[1])
		Eventually(queued).Should(HaveLen(1))

		finish(first[0])
		Eventually(started).Should(ConsistOf(BeIdenticalTo(first[1]), BeIdenticalTo(waiting[0])))
	})

	It("halts at a failure, also across a restart, until the failing cluster is paused", func() {
		restartAs("next")
		Eventually(started).Should(HaveLen(2))
		first := started()
		first[0].endMigration(exitCode(status.MigrationFailed), "tidewire: no")
		first[0].await(kstatus.FailedStatus, "MigrationFailed")
		finish(first[1])
		Eventually(halted).Should(HaveLen(2))

		restartAs("next")
		Consistently(halted).WithTimeout(recheckInterval + time.Second).Should(HaveLen(2))
		first[0].change(`{paused: true}`)
		Eventually(started).Should(And(HaveLen(2), Not(ContainElement(BeIdenticalTo(first[0])))))
	})

	It("is not held back by clusters that were failing before", func() {
		for _, s := range fleet[:2] {
			s.relays[0].says(func(report *status.Report) { report.Problem = status.Problemf(status.PermissionDenied, "no") })
			s.await(kstatus.FailedStatus, "PermissionDenied")
		}
		restartAs("next")
		Eventually(started).Should(ConsistOf(BeIdenticalTo(fleet[2]), BeIdenticalTo(fleet[3])))
	})
})
