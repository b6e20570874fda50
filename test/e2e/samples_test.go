package e2e_test

import (
	"os"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/test/support/process"
)

var _ = Describe("The samples", onNode, func() {
	It("all apply, and the first one delivers", func() {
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

		By("checking against their schemas those whose controllers are not installed")
		app.kubectl("apply", "--filename", sample("ingress.yaml"))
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
