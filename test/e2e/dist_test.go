package e2e_test

import (
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/test/support/process"
)

// It has a cluster's operator to itself.
var _ = Describe("What make dist writes", onNode, Label("slow"), Serial, Ordered, func() {
	const (
		version   = "9.9.9-dist"
		distImage = "localhost/tidewire-dist"
		spec      = "replicas: 1\ndrain: {window: 1s}\n" + allPublic
	)
	var (
		dist  string
		app   *app
		chart = "tidewire-" + version + ".tgz"
	)

	inDist := func(cmd *exec.Cmd) string {
		GinkgoHelper()
		cmd.Dir = dist
		return run(cmd)
	}

	BeforeAll(func() {
		dist = GinkgoT().TempDir()
		run(exec.Command("make", "--directory", process.InCheckout(), "dist",
			"DIST="+dist, "VERSION="+version, "IMAGE="+distImage, "PLATFORMS=linux/"+runtime.GOARCH))
		inDist(exec.Command(process.InCheckout("hack", "cluster.sh"), "load", "tidewire-image.tar"))
		DeferCleanup(func() { installOperator() })
		app = newApp()
	})

	It("has checksums, and a binary with the version", func() {
		Expect(inDist(exec.Command("sha256sum", "--check", "SHA256SUMS"))).To(ContainSubstring(chart))
		binary := filepath.Join(dist, "tidewire-"+version+"-linux-"+runtime.GOARCH)
		Expect(run(exec.Command(binary, "--version"))).To(ContainSubstring(version))
	})

	It("has an image with the two programs and root certificates, and nothing else", func() {
		files := inDist(exec.Command("bash", "-c",
			`tar -xOf tidewire-image.tar "$(tar -xOf tidewire-image.tar manifest.json | cut -d'"' -f12)" | tar -tz | grep -v '/$'`))
		Expect(strings.Fields(files)).To(ConsistOf("tidewire", "tidewire-operator", "etc/ssl/certs/ca-certificates.crt"))
	})

	It("has an SBOM that names Go and the modules of both programs", func() {
		Expect(inDist(exec.Command("cat", "tidewire-"+version+".spdx.json"))).To(And(ContainSubstring(`"spdxVersion"`),
			ContainSubstring("pkg:golang/stdlib@"), ContainSubstring("pkg:golang/github.com/jackc/pgx"),
			ContainSubstring("pkg:golang/sigs.k8s.io/controller-runtime@"), Not(ContainSubstring("go-containerregistry"))))
	})

	It("upgrades the operator and its relays with helm upgrade", func() {
		app.deploy(spec)
		old := names(app.pods())

		inDist(tool("helm", "upgrade", release, chart, "--namespace", operatorNamespace, "--reset-values", "--wait"))

		app.awaitReplaced(old, 1)
		Expect(app.relays()).To(HaveEach(runImage(distImage + ":" + version)))
		Expect(app.kubectl("exec", "deployment/"+chat, "--", "/tidewire", "--version")).To(ContainSubstring(version))
		app.expectDelivery()
	})

	It("leaves the relays delivering after helm uninstall", func() {
		helm("uninstall", release, "--namespace", operatorNamespace, "--wait", "--cascade=foreground")

		Expect(kubectl("get", "deployments,pods", "--namespace", operatorNamespace, "--output=name")).To(BeEmpty())
		app.kubectl("get", "realtimecluster/"+chat)
		app.expectDelivery()
	})

	It("installs on a bare cluster from install.yaml", func() {
		kubectl("delete", "crd/realtimeclusters.tidewire.dev")
		inDist(tool("kubectl", "apply", "--filename", "install.yaml"))
		DeferCleanup(func() { inDist(tool("kubectl", "delete", "--ignore-not-found", "--filename", "install.yaml")) })
		awaitCRD("realtimeclusters.tidewire.dev")

		fresh := newApp()
		fresh.deploy(spec)
		fresh.expectDelivery()

		By("removing the operator alone, as the manual says")
		inDist(tool("kubectl", "delete", "--filename", "install.yaml", "--selector", "app.kubernetes.io/name=tidewire-operator"))
		Expect(kubectl("get", "deployments", "--namespace", operatorNamespace, "--output=name")).To(BeEmpty())
		fresh.kubectl("get", "realtimecluster/"+chat)
		fresh.expectDelivery()
	})
})
