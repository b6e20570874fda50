package e2e_test

import (
	"net/http"
	"strconv"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/tidewire/tidewire/test/support/npm"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

var _ = Describe("A RealtimeCluster", Ordered, ContinueOnFailure, func() {
	var (
		app  *app
		node *npm.Driver
	)

	BeforeAll(func() {
		app, node = newApp(), StartNode()
		app.deploy("replicas: 3\ndrain: {window: 1s}\n" + allPublic)
	})

	expectOnceOnEach := func(replicas int) {
		GinkgoHelper()
		Eventually(app.relays).Should(HaveLen(replicas))
		var subscriptions []*npm.Subscription
		for _, pod := range app.relays() {
			_, subscription := subscribe(node, npm.ActionCable, app.podURL(pod, publicPort), "room")
			subscriptions = append(subscriptions, subscription)
		}

		// A duplicate of the first would arrive before the second.
		for _, expected := range [][]string{{`"first"`}, {`"first"`, `"second"`}} {
			app.insert("room", expected[len(expected)-1])
			for _, subscription := range subscriptions {
				Eventually(subscription.Messages).Should(Equal(expected))
			}
		}
	}

	It("delivers a Solid Cable row once to a stock client on each of 3 pods", func() {
		expectOnceOnEach(3)
	})

	It("serves Transmit through the Service, with no affinity", onNode, func() {
		var service corev1.Service
		Expect(kube.Get(soon(), app.key(), &service)).To(Succeed())
		Expect(service.Spec.SessionAffinity).To(Equal(corev1.ServiceAffinityNone))
		url := app.serviceURL()

		replicas := map[string]bool{}
		Eventually(func() map[string]bool {
			stream := Must(wire.OpenStream(soon(), url, wire.Options{}))
			defer stream.Close()
			Expect(stream.Subscribe(soon(), url, "probe")).To(Equal(http.StatusNoContent))
			replicas[stream.Header.Get("X-Tidewire-Replica")] = true
			return replicas
		}).Should(HaveLen(3), "one address should reach every replica")

		// Each client's stream and POSTs are routed separately, so most of these cross replicas.
		for i := range 30 {
			channel := "user/" + strconv.Itoa(i)
			_, subscription := subscribe(node, npm.Transmit, url, channel)
			app.insert(channel, `{"to":"you"}`)
			Expect(subscription.Next(soon())).To(MatchJSON(`{"to":"you"}`))
			Expect(subscription.Unsubscribe(soon())).To(Succeed())
		}
	})

	It("delivers on all 5 pods after kubectl scale", func() {
		app.kubectl("scale", "realtimecluster/"+chat, "--replicas=5")
		expectOnceOnEach(5)
	})
})
