package e2e_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/tidewire/tidewire/internal/status"
	"github.com/tidewire/tidewire/test/support/process"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

// startTraefik runs Traefik on the node's network with these flags, and returns its URL once it routes to a relay. Only onNode.
func startTraefik(flags ...string) string {
	GinkgoHelper()
	address := Must(process.FreeAddr())
	cmd := exec.Command(process.InCheckout(".tools", "traefik", "bin", "traefik"),
		append(flags, "--entrypoints.web.address="+address, "--global.checknewversion=false", "--global.sendanonymoususage=false",
			"--accesslog.filters.statuscodes=500-599")...)
	cmd.Env = []string{"KUBECONFIG=" + kubeconfig}
	traefik := Must(process.Start(cmd))
	DeferCleanup(func() {
		traefik.Stop(syscall.SIGKILL)
		if CurrentSpecReport().Failed() {
			GinkgoWriter.Printf("Traefik's log:\n%s%s\n", traefik.Stdout(), traefik.Stderr())
		}
	})
	Eventually(connects).WithArguments("http://" + address).Should(Succeed())
	return "http://" + address
}

func connects(url string) error {
	socket, err := wire.DialSocket(soon(), url, wire.Options{})
	if err == nil {
		_ = socket.Close()
	}
	return err
}

// ingressURL serves the sample Ingress with Traefik, on any host name.
func (a *app) ingressURL() string {
	GinkgoHelper()
	a.kubectl("apply", "--filename", process.InCheckout("config", "samples", "ingress.yaml"))
	a.kubectl("patch", "ingress", chat, "--type=json", "--patch", `[{"op": "remove", "path": "/spec/rules/0/host"}]`)
	return startTraefik("--providers.kubernetesingress.namespaces=" + a.Namespace)
}

// staticRouteTo returns the URL of a Traefik that sends everything to one pod, whatever becomes of it.
func (a *app) staticRouteTo(pod corev1.Pod) string {
	GinkgoHelper()
	routes := filepath.Join(GinkgoT().TempDir(), "routes.yaml")
	Expect(os.WriteFile(routes, fmt.Appendf(nil,
		`http: {routers: {all: {rule: "PathPrefix(\"/\")", service: relay}}, services: {relay: {loadBalancer: {servers: [{url: %q}]}}}}`,
		a.podURL(pod, publicPort)), 0o600)).To(Succeed())
	return startTraefik("--providers.file.filename=" + routes)
}

// connections has the count that each relay reports.
func (a *app) connections() (counts []int) {
	GinkgoHelper()
	for _, pod := range a.relays() {
		var report status.Report
		response, err := http.Get(a.podURL(pod, adminPort) + "/status")
		Expect(err).NotTo(HaveOccurred())
		Expect(json.NewDecoder(response.Body).Decode(&report)).To(Succeed())
		Expect(response.Body.Close()).To(Succeed())
		counts = append(counts, report.Connections)
	}
	return counts
}

var _ = Describe("Behind Traefik,", onNode, func() {
	It("scaling from 3 to 5 under 2,000 resuming clients evens out the load, and loses nothing", Serial, func() {
		app := newApp()
		app.deploy("replicas: 3\ndrain: {window: 1s}\n" + allPublic)
		crowd := gatherCrowd(app, app.ingressURL())

		crowd.endure(func() {
			start := time.Now()
			app.kubectl("scale", "realtimecluster/"+chat, "--replicas=5")
			// The relays' own timers set this pace, not the machine's speed.
			Eventually(app.connections).WithTimeout(2*time.Minute - time.Since(start)).WithPolling(time.Second).
				Should(And(HaveLen(5), HaveEach(BeNumerically("~", crowdSize/5, crowdSize/5/4))))
			AddReportEntry("evened out", fmt.Sprintf("%v after %.0f s", app.connections(), time.Since(start).Seconds()))
		})
	})

	It("a proxy that sends every client back makes the relays give up", SpecPriority(1), func() {
		const clients = 40
		app := newApp()
		app.deploy(twoRelays + allPublic)
		url := app.staticRouteTo(app.relays()[0])
		var subscribers []*wire.Subscriber
		for range clients {
			subscriber := Must(wire.Subscribe(soon(), wire.Subscription{
				Protocol: wire.Extended, URL: url, Channels: []string{wire.Public("news")}, RetryDelay: 100 * time.Millisecond,
			}))
			DeferCleanup(subscriber.Close)
			subscribers = append(subscribers, subscriber)
		}
		reconnects := func() (count int) {
			for _, subscriber := range subscribers {
				count += len(subscriber.Reconnects())
			}
			return count
		}

		// An attempt is three rounds of 5 s, each for a tenth of the clients. The next would follow at once.
		const attempt = 3 * clients / 10
		Eventually(reconnects).Should(BeNumerically(">", attempt*2/3))
		Consistently(reconnects).WithTimeout(20 * time.Second).WithPolling(time.Second).Should(BeNumerically("<=", attempt))
	})

	It("an idle relay goes on serving a stale endpoint for drain.delay", func() {
		app := newApp()
		app.deploy("replicas: 1\ndrain: {delay: 25s, window: 1s}\n" + allPublic)
		pod := app.relays()[0]
		url := app.staticRouteTo(pod)

		Expect(kube.Delete(soon(), &pod)).To(Succeed())
		Consistently(connects).WithArguments(url).WithTimeout(15 * time.Second).WithPolling(500 * time.Millisecond).Should(Succeed())
		Eventually(connects).WithArguments(url).Should(MatchError(wire.StatusError(http.StatusBadGateway)))
	})
})
