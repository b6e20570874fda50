package e2e_test

import (
	"net/http"
	"os"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/test/support/process"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

var _ = Describe("The samples", onNode, func() {
	It("all apply, the first one delivers, and the Ingress routes the paths of clients and no others", func() {
		var used []string
		sample := func(name string) string {
			used = append(used, name)
			return process.InCheckout("config", "samples", name)
		}
		app := newApp()
		app.setSecret("chat-db-app", "uri", app.DB.At(podsPostgres).URL())

		app.kubectl("apply", "--filename", sample("realtimecluster.yaml"))
		app.awaitReady()
		app.expectDelivery()

		app.kubectl("apply", "--filename", sample("autoscaler.yaml"))
		app.kubectl("wait", "--for=condition=AbleToScale", "hpa/"+chat, "--timeout=170s")

		used = append(used, "ingress.yaml")
		url := app.ingressURL()
		for _, path := range []string{"/cable/resume.js", "/__transmit/resume.mjs"} {
			Expect(http.Get(url + path)).To(HaveHTTPStatus(http.StatusOK))
		}
		for _, base := range []string{url, url + "/cable"} {
			DeferCleanup(Must(wire.OpenEvents(soon(), base, wire.Options{}, "news/today")).Close)
			for _, path := range []string{"/_broadcast", "/_connections", "/_subscribers"} {
				// A relay would say which key it lacks.
				Expect(http.Get(base + path)).To(HaveHTTPBody("404 page not found\n"))
			}
		}

		By("checking against their schemas those whose controllers are not installed")
		kubectl("apply", "--server-side", "--filename", process.InCheckout(".tools", "gateway-api"))
		awaitCRD("httproutes.gateway.networking.k8s.io")
		app.kubectl("apply", "--filename", sample("httproute.yaml"))
		app.kubectl("apply", "--dry-run=server", "--filename", sample("cloudnativepg.yaml"))
		app.kubectl("apply", "--dry-run=server", "--filename", sample("database-parts.yaml"))
		kubectl("apply", "--server-side", "--filename", process.InCheckout(".tools", "keda"))
		awaitCRD("scaledobjects.keda.sh")
		app.kubectl("apply", "--filename", sample("keda.yaml"))
		app.kubectl("create", "configmap", "argocd-cm")
		app.kubectl("patch", "configmap", "argocd-cm", "--patch-file", sample("argocd-health.yaml"))

		Expect(os.ReadDir(process.InCheckout("config", "samples"))).To(HaveEach(HaveField("Name()", BeElementOf(used))))
	})
})

// awaitCRD does not use kubectl wait, which fails on a CRD that has no conditions yet.
func awaitCRD(name string) {
	GinkgoHelper()
	Eventually(func() error { return tool("kubectl", "get", name).Run() }).Should(Succeed())
}
