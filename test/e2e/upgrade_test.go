package e2e_test

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/tidewire/tidewire/api/v1alpha1"
	lastrelease "github.com/tidewire/tidewire/test/support/release"
	. "github.com/tidewire/tidewire/test/support/spec"
)

var _ = Describe("An upgrade from the last release's chart", onNode, Serial, Ordered, func() {
	const (
		oneAtATime = "--set=concurrentUpgrades=1"
		// This sets something in every part of that release's spec. That release has no drain.delay, so only its window
		// keeps a pod there until Traefik has dropped it, which takes a Traefik that is short of CPU over 10 s.
		storedSpec = `
replicas: 3
database: {urlSecretRef: {name: chat-db, key: uri}, migrationURLSecretRef: {name: chat-db, key: uri}}
tuning: {pollingInterval: 30ms, retention: 1d12h}
drain: {window: 20s}
auth: {publicChannels: ["*"], allowedOrigins: ["https://app.example.com"], publishKeySecretRef: {name: keys, key: publish}}
limits: {connections: 20000}
console: {enabled: true}
resources: {requests: {cpu: 10m}, limits: {memory: 512Mi}}
pod: {labels: {team: a}, tolerations: [{key: spot, operator: Exists}], extraVolumes: [{name: scratch, emptyDir: {}}]}
service: {type: NodePort, annotations: {note: b}}`
	)
	var loaded, idle *app
	reasons := func(conditionType string) func() []string {
		return func() (reasons []string) {
			for _, a := range []*app{loaded, idle} {
				if condition := a.condition(conditionType)(); condition != nil {
					reasons = append(reasons, condition.Reason)
				}
			}
			return reasons
		}
	}

	BeforeAll(func() {
		chart := Must(lastrelease.LoadImage(soon()))

		DeferCleanup(func() { installOperator() })
		helm("uninstall", release, "--namespace", operatorNamespace, "--wait", "--cascade=foreground")
		kubectl("delete", "crd/realtimeclusters.tidewire.dev")
		installChart(chart, lastrelease.Image)

		loaded, idle = newApp(), newApp()
		loaded.setSecret("keys", "publish", "a-publish-key-of-enough-bytes")
		idle.apply("replicas: 1\ndrain: {window: 1s}\n" + allPublic)
		loaded.deploy(storedSpec)
		idle.awaitReady()
	})

	It("goes one RealtimeCluster at a time, keeps each object whole, and loses nothing under load through Traefik", func() {
		stored := func() string {
			return loaded.kubectl("get", "realtimecluster/"+chat, "service/"+chat,
				"--output=jsonpath={.items[*].metadata.uid} {.items[0].metadata.generation} {.items[*].spec}")
		}
		before, old, oldIdle := stored(), names(loaded.pods()), names(idle.pods())
		Expect(loaded.relays()).To(HaveEach(runImage(lastrelease.Image)))

		gatherCrowd(loaded, loaded.ingressURL()).endure(func() {
			installOperator(oneAtATime)
			loaded.awaitReplaced(old, 3)
			idle.awaitReplaced(oldIdle, 1)
		})

		for _, a := range []*app{loaded, idle} {
			a.awaitCurrent()
			Expect(a.relays()).To(HaveEach(runImage(image)))
		}
		Expect(stored()).To(Equal(before))
		Expect(append(loaded.events(), idle.events()...)).To(ContainElement(v1alpha1.ReasonUpgradeQueued))
	})

	It("halts when the next one fails, and recovers when that is rolled back", func() {
		serving := map[*app][]corev1.Pod{loaded: loaded.relays(), idle: idle.relays()}
		installOperator(oneAtATime, "--set=extraArgs={--relay-image=localhost/mistyped:1}")
		Eventually(reasons(v1alpha1.UpgradePending)).Should(ConsistOf(v1alpha1.ReasonUpgradeHalted))
		Expect(reasons(v1alpha1.Ready)()).To(ConsistOf(v1alpha1.ReasonImagePullFailed, v1alpha1.ReasonDelivering))

		installOperator(oneAtATime)
		Eventually(reasons(v1alpha1.UpgradePending)).Should(BeEmpty())
		for a, pods := range serving {
			a.awaitCurrent()
			a.expectUndisturbed(pods)
		}
	})
})
