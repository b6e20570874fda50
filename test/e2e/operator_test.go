package e2e_test

import (
	"bytes"
	"crypto/tls"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tidewire/tidewire/api/v1alpha1"
	"github.com/tidewire/tidewire/test/support/process"
	. "github.com/tidewire/tidewire/test/support/spec"
)

func operatorPod() corev1.Pod {
	GinkgoHelper()
	var pods corev1.PodList
	Eventually(func() ([]corev1.Pod, error) {
		err := kube.List(soon(), &pods, client.InNamespace(operatorNamespace), client.MatchingLabels{"app.kubernetes.io/name": "tidewire-operator"})
		return pods.Items, err
	}).Should(ConsistOf(HaveField("Status.ContainerStatuses", ConsistOf(HaveField("Ready", true)))))
	return pods.Items[0]
}

var _ = Describe("The operator, as a citizen,", onNode, Ordered, func() {
	var app *app

	BeforeAll(func() {
		app = newApp()
		migrator := app.DB.AsSuperuser().At(podsPostgres)
		app.sql("ALTER DEFAULT PRIVILEGES GRANT ALL ON SCHEMAS TO "+app.DB.User, "ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO "+app.DB.User,
			"ALTER DEFAULT PRIVILEGES GRANT ALL ON SEQUENCES TO "+app.DB.User, "ALTER DEFAULT PRIVILEGES GRANT ALL ON FUNCTIONS TO "+app.DB.User)
		app.setSecret("migrator", "uri", migrator.URL())
		app.deploy(allPublic + `
replicas: 1
drain: {window: 1s}
database:
  urlSecretRef: {name: chat-db, key: uri}
  migrationURLSecretRef: {name: migrator, key: uri}
pod:
  extraContainers:
    - name: forever
      image: localhost/pause:1
      securityContext: {runAsUser: 1000, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}`)
	})

	It("migrates with its own login, beside a sidecar that never exits, and mounts no token", func() {
		var owner string
		Expect(app.Pool.QueryRow(soon(), "SELECT nspowner::regrole::text FROM pg_namespace WHERE nspname = 'tidewire'").Scan(&owner)).To(Succeed())
		Expect(owner).To(Equal(app.DB.AsSuperuser().User))
		Expect(app.relays()).To(ConsistOf(HaveField("Spec.Volumes", ConsistOf(HaveField("Name", "tidewire")))))
		Eventually(func() string { return app.kubectl("get", "jobs", "--output=name") }).Should(BeEmpty())
		app.expectDelivery()
	})

	It("follows an autoscaler, and lets only one relay be evicted at a time", func() {
		autoscaler := process.InCheckout("config", "samples", "autoscaler.yaml")
		app.kubectl("apply", "--filename", autoscaler)
		Eventually(app.relays).Should(HaveLen(2))
		app.kubectl("delete", "--filename", autoscaler)

		// No replacement can become ready, so the budget stays spent.
		app.sql("ALTER ROLE " + app.DB.User + " NOLOGIN")
		relays := app.relays()
		evict := func(pod corev1.Pod) error {
			return kube.SubResource("eviction").Create(soon(), &pod, &policyv1.Eviction{})
		}
		Eventually(func() string {
			return app.kubectl("get", "poddisruptionbudget", chat, "--output=jsonpath={.status.currentHealthy}")
		}).Should(Equal("2"))
		Expect(evict(relays[0])).To(Succeed())
		Expect(evict(relays[1])).To(Satisfy(apierrors.IsTooManyRequests))
		app.sql("ALTER ROLE " + app.DB.User + " LOGIN")
	})

	It("scales to zero", func() {
		app.kubectl("scale", "realtimecluster/"+chat, "--replicas=0")
		Eventually(app.condition(v1alpha1.Ready)).Should(HaveField("Reason", v1alpha1.ReasonScaledToZero))
		Eventually(app.pods).Should(BeEmpty())
	})

	It("leaves the data when the RealtimeCluster is deleted", func() {
		app.kubectl("delete", "realtimecluster/"+chat)
		Eventually(func() string {
			return app.kubectl("get", "deployments,services,configmaps,poddisruptionbudgets,jobs,pods", "--selector=tidewire.dev/cluster", "--output=name")
		}).Should(BeEmpty())

		var kept bool
		Expect(app.Pool.QueryRow(soon(), "SELECT EXISTS (SELECT FROM solid_cable_messages) AND EXISTS (SELECT FROM tidewire.log)").Scan(&kept)).To(Succeed())
		Expect(kept).To(BeTrue())
	})

	It("serves its metrics only to those with the role", func() {
		app.kubectl("create", "serviceaccount", "stranger")

		// The operator signs its own certificate.
		scraper := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true}}
		scrapeAs := func(token string) int {
			request := Must(http.NewRequest(http.MethodGet, "https://"+net.JoinHostPort(operatorPod().Status.PodIP, "8443")+"/metrics", nil))
			if token != "" {
				request.Header.Set("Authorization", "Bearer "+token)
			}
			response := Must(scraper.Do(request))
			defer response.Body.Close()
			return response.StatusCode
		}
		Expect(scrapeAs("")).To(Equal(http.StatusUnauthorized))
		Expect(scrapeAs(strings.TrimSpace(app.kubectl("create", "token", "stranger")))).To(Equal(http.StatusForbidden))
		Eventually(scrapeAs).WithArguments(app.scraperToken()).Should(Equal(http.StatusOK))
	})
})

var _ = It("The operator's pod runs with the chart's values", func() {
	pod := operatorPod()
	Expect(pod.Labels).To(HaveKeyWithValue("team", "platform"))
	Expect(pod.Annotations).To(HaveKeyWithValue("note", "mine"))
	Expect(pod.Spec).To(And(
		HaveField("SecurityContext.RunAsUser", HaveValue(BeEquivalentTo(1234))),
		HaveField("NodeSelector", HaveKey(corev1.LabelOSStable)),
		HaveField("Tolerations", ContainElement(HaveField("Key", "spot"))),
		HaveField("TopologySpreadConstraints", ConsistOf(HaveField("TopologyKey", "rack"))),
		HaveField("PriorityClassName", "system-cluster-critical")))
	Expect(pod.Spec.Containers).To(ConsistOf(And(
		HaveField("SecurityContext.RunAsGroup", HaveValue(BeEquivalentTo(5678))),
		HaveField("Env", ContainElement(HaveField("Name", "TZ"))),
		HaveField("VolumeMounts", ContainElement(HaveField("MountPath", "/scratch"))))))
})

var _ = Describe("The operator's chart", onNode, Serial, func() {
	It("upgrades its CRD", func() {
		chart := GinkgoT().TempDir()
		Expect(os.CopyFS(chart, os.DirFS(process.InCheckout("charts", "tidewire")))).To(Succeed())
		crd := filepath.Join(chart, "files", "crd.yaml")
		Expect(os.WriteFile(crd, bytes.Replace(Must(os.ReadFile(crd)), []byte("- rtc"), []byte("- later"), 1), 0o600)).To(Succeed())
		DeferCleanup(func() { installOperator() })

		helm("upgrade", release, chart, "--namespace", operatorNamespace, "--reuse-values")
		Expect(kubectl("get", "crd/realtimeclusters.tidewire.dev", "--output=jsonpath={.spec.names.shortNames}")).To(Equal(`["later"]`))
	})
})

var _ = Describe("The operator, when it is gone,", onNode, Serial, func() {
	It("does no harm in a migration or a rollout, delivery goes on, and an alert says so", func() {
		app := newApp()
		server := startPrometheus(app.operatorJob())
		down := server.fires("TidewireOperatorDown", "")
		app.deploy(twoRelays + allPublic)
		Eventually(server.query).WithArguments("tidewire_operator_leader").Should(ConsistOf("1"))
		Eventually(down).Should(BeFalse())
		old := names(app.pods())
		leader := func() string {
			return kubectl("get", "lease", release+"-operator", "--namespace", operatorNamespace, "--output=jsonpath={.spec.holderIdentity}")
		}
		firstLeader := leader()

		By("killing it while the migration waits for a lock")
		lock := Must(app.Pool.Begin(soon()))
		defer func() { _ = lock.Rollback(soon()) }()
		Must(lock.Exec(soon(), "SELECT pg_advisory_xact_lock(hashtextextended('tidewire migrate', 0))"))
		app.apply(twoRelays + allPublic + "image: " + nextImage)
		Eventually(func() (waiting bool, err error) {
			err = lock.QueryRow(soon(), "SELECT count(*) > 0 FROM pg_locks WHERE pg_backend_pid() = ANY (pg_blocking_pids(pid))").Scan(&waiting)
			return waiting, err
		}).Should(BeTrue())
		sigkill(operatorPod())
		Expect(app.deployment().Spec.Template).To(runImage(image))
		// New pods will find no database, which holds the rollout open.
		app.sql("ALTER ROLE " + app.DB.User + " NOLOGIN")
		Expect(lock.Commit(soon())).To(Succeed())

		Eventually(app.pods).Should(HaveLen(4))
		Expect(leader()).NotTo(Equal(firstLeader))

		By("stopping it in the middle of the rollout")
		scaleOperator := func(replicas string) {
			kubectl("scale", "deployment", release+"-operator", "--namespace", operatorNamespace, "--replicas", replicas)
		}
		DeferCleanup(scaleOperator, "1")
		sigkill(operatorPod())
		scaleOperator("0")
		Eventually(func() string { return kubectl("get", "pods", "--namespace", operatorNamespace, "--output=name") }).Should(BeEmpty())
		app.sql("ALTER ROLE " + app.DB.User + " LOGIN")
		app.awaitReplaced(old, 2)
		app.expectDelivery()
		Eventually(down).Should(BeTrue())

		By("starting it again")
		serving := app.relays()
		Expect(serving).To(HaveEach(runImage(nextImage)))
		scaleOperator("1")
		app.awaitCurrent()
		app.expectUndisturbed(serving)
		Eventually(down).Should(BeFalse())
	})
})
