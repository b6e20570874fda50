package e2e_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/watch"

	. "github.com/tidewire/tidewire/test/support/spec"
)

var _ = Describe("2,000 resuming clients, at 100 messages a second through the Service,", onNode, Ordered, SpecPriority(2), func() {
	const window = 8 * time.Second
	var (
		app   *app
		crowd *crowd
		exits func() map[string]int32
	)

	BeforeAll(func() {
		app = newApp()
		// A short window implies a delay of 2 s, and on a busy machine kube-proxy can take longer to drop a pod.
		app.deploy(fmt.Sprintf("replicas: 3\ndrain: {delay: 8s, window: %s}\n%s", window, allPublic))
		Eventually(app.relays).Should(HaveLen(3))
		exits = app.watchExits()
		crowd = gatherCrowd(app, app.serviceURL())
	})

	// replace runs change, and waits until that many new pods are all that is left.
	replace := func(replicas int, change func()) {
		GinkgoHelper()
		old := names(app.pods())
		crowd.endure(func() {
			change()
			app.awaitReplaced(old, replicas)
		})
		for _, name := range old {
			Eventually(exits).Should(HaveKey(name))
		}
		Expect(exits()).To(HaveEach(BeZero()), "each relay should exit by itself, before its grace period ends")
	}

	It("lose nothing in a rollout restart, and reconnect all through the drain window", func() {
		start := time.Now()
		replace(3, func() { app.kubectl("rollout", "restart", "deployment/"+chat) })

		// Pods that dropped their clients at once would fill only a slot or two each.
		const slot = window / 20
		slots := map[time.Duration]int{}
		reconnects := crowd.reconnectsSince(start)
		for _, at := range reconnects {
			slots[at.Sub(start)/slot]++
		}
		AddReportEntry("reconnects", fmt.Sprintf("%d in %d slots of %s, at most %d in one",
			len(reconnects), len(slots), slot, slices.Max(slices.Collect(maps.Values(slots)))))
		Expect(reconnects).To(HaveLen(len(crowd.cables)))
		Expect(len(slots)).To(BeNumerically(">=", 12))
	})

	It("lose nothing in an image change", func() {
		replace(3, func() {
			app.kubectl("patch", "realtimecluster/"+chat, "--type=merge", "--patch", fmt.Sprintf(`{"spec": {"image": %q}}`, nextImage))
		})
		Expect(app.relays()).To(HaveEach(runImage(nextImage)))
	})

	It("lose nothing when a pod is SIGKILLed", func() {
		start, victim := time.Now(), app.relays()[0]
		crowd.endure(func() {
			sigkill(victim)
			Eventually(app.relays).Should(ContainElement(HaveField("Status.ContainerStatuses", ContainElement(HaveField("RestartCount", BeEquivalentTo(1))))))
		})
		Expect(crowd.reconnectsSince(start)).NotTo(BeEmpty())
	})

	It("lose nothing when scaled from 3 to 6 to 2 in the middle of a rollout", Label("slow"), func() {
		old := names(app.pods())
		scale := func(replicas int32) {
			GinkgoHelper()
			app.kubectl("scale", "realtimecluster/"+chat, fmt.Sprint("--replicas=", replicas))
			Eventually(app.deployment).Should(HaveField("Spec.Replicas", HaveValue(Equal(replicas))))
		}
		replace(2, func() {
			app.kubectl("rollout", "restart", "deployment/"+chat)
			scale(6)
			// Clients are moving to the new pods when four of those go too.
			start := time.Now()
			Eventually(func() []time.Time { return crowd.reconnectsSince(start) }).ShouldNot(BeEmpty())
			Expect(names(app.pods())).To(ContainElement(BeElementOf(old)), "the rollout should still be under way")
			scale(2)
		})
	})
})

func names(pods []corev1.Pod) (names []string) {
	for _, pod := range pods {
		names = append(names, pod.Name)
	}
	return names
}

func runImage(image string) OmegaMatcher {
	return HaveField("Spec.Containers", ContainElement(HaveField("Image", image)))
}

// awaitReplaced waits until the old pods are gone, and exactly that many others are ready.
func (a *app) awaitReplaced(old []string, replicas int) {
	GinkgoHelper()
	Eventually(func(g Gomega) {
		g.Expect(names(a.pods())).To(And(HaveLen(replicas), Not(ContainElement(BeElementOf(old)))))
		g.Expect(names(a.relays())).To(HaveLen(replicas))
	}).Should(Succeed())
}

// watchExits records the exit code of each deleted pod that had been ready. The kubelet's SIGKILL gives 137.
func (a *app) watchExits() func() map[string]int32 {
	GinkgoHelper()
	watcher := Must(kube.Watch(context.Background(), &corev1.PodList{}, a.selectRelays()...))
	DeferCleanup(watcher.Stop)
	var mu sync.Mutex
	codes, served := map[string]int32{}, map[string]bool{}
	go func() {
		for event := range watcher.ResultChan() {
			pod, ok := event.Object.(*corev1.Pod)
			if !ok || len(pod.Status.ContainerStatuses) == 0 {
				continue
			}
			relay := pod.Status.ContainerStatuses[0]
			served[pod.Name] = served[pod.Name] || relay.Ready
			if event.Type == watch.Deleted && served[pod.Name] && relay.State.Terminated != nil {
				mu.Lock()
				codes[pod.Name] = relay.State.Terminated.ExitCode
				mu.Unlock()
			}
		}
	}()
	return func() map[string]int32 {
		mu.Lock()
		defer mu.Unlock()
		return maps.Clone(codes)
	}
}
