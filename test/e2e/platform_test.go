package e2e_test

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tidewire/tidewire/api/v1alpha1"
	"github.com/tidewire/tidewire/test/support/process"
	. "github.com/tidewire/tidewire/test/support/spec"
	"github.com/tidewire/tidewire/test/support/wire"
)

// events has the reasons of the RealtimeCluster's events.
func (a *app) events() []string {
	GinkgoHelper()
	return strings.Fields(a.kubectl("get", "events", "--field-selector=involvedObject.kind=RealtimeCluster", "--output=jsonpath={.items[*].reason}"))
}

var _ = Describe("A tenant", func() {
	It("may do what their role lets them do with Deployments, and gains nothing from RealtimeClusters alone", func() {
		app := newApp()
		app.apply("replicas: 0")
		app.kubectl("create", "role", "clusters", "--verb=*", "--resource=realtimeclusters,realtimeclusters/scale")
		app.kubectl("create", "rolebinding", "clusters", "--role=clusters", "--user=clusters")
		for _, role := range []string{"view", "edit", "admin"} {
			app.kubectl("create", "rolebinding", role, "--clusterrole="+role, "--user="+role)
		}
		as := func(user string, args ...string) error {
			_, err := process.Run(soon(), tool("kubectl", append(args, "realtimecluster/"+chat, "--namespace", app.Namespace, "--as", user)...))
			return err
		}
		change := func(user string) error {
			return as(user, "patch", "--dry-run=server", "--type=merge", "--patch", `{"spec": {"pod": {"serviceAccountName": "other"}}}`)
		}

		for _, user := range []string{"view", "edit", "admin", "clusters"} {
			Eventually(as).WithArguments(user, "get").Should(Succeed())
		}
		Expect(change("view")).To(MatchError(ContainSubstring("cannot patch")))
		Expect(change("edit")).To(Succeed())
		Expect(change("admin")).To(Succeed())
		Expect(change("clusters")).To(MatchError(ContainSubstring("the right to create Deployments")))
		Expect(as("clusters", "scale", "--replicas=1")).To(Succeed())
		Expect(as("edit", "scale", "--replicas=0")).To(Succeed())
	})
})

var _ = Describe("A database in parts", func() {
	It("delivers from a pod with the team's own settings, and follows a new password", func() {
		app := newApp()
		app.Pool = Must(pgxpool.New(context.Background(), app.DB.AsSuperuser().URL()))
		DeferCleanup(app.Pool.Close)
		host, port, _ := net.SplitHostPort(podsPostgres)
		app.setSecret("user", "username", app.DB.User)
		app.setSecret("login", "password", app.DB.Password+"\n")
		const mountedKey = "a-key-from-a-mounted-file"
		app.setSecret("mounted", "key", mountedKey)
		app.deploy(allPublic + fmt.Sprintf(`
replicas: 1
drain: {window: 1s}
database: {host: %s, port: %s, name: %s, usernameSecretRef: {name: user, key: username}, passwordSecretRef: {name: login, key: password}}
pod:
  securityContext: {runAsUser: 1234, fsGroup: 1234}
  containerSecurityContext: {runAsGroup: 1234}
  env: [{name: TIDEWIRE_STREAM_KEY_FILE, value: /mounted/key}]
  volumeMounts: [{name: mounted, mountPath: /mounted}]
  extraVolumes: [{name: mounted, secret: {secretName: mounted, defaultMode: 0440}}]`, host, port, app.DB.Name))
		serving := app.relays()
		Expect(app.kubectl("exec", "deployment/"+chat, "--", "/tidewire", "sign", "room")).To(ContainSubstring(wire.Sign(mountedKey, "room")))

		const rotated = "p@ss/w:rd?#%"
		app.sql(fmt.Sprintf("ALTER ROLE %s PASSWORD '%s'", app.DB.User, rotated))
		app.reload(func() { app.setSecret("login", "password", rotated) })
		// From here on, only the new password can deliver.
		app.sql(endRelaySessions)
		app.expectDelivery()
		app.expectUndisturbed(serving)
	})
})

var _ = Describe("Two relays", onNode, Ordered, SpecPriority(1), func() {
	const spec = twoRelays + allPublic + "pod: {annotations: {release: second}}\n"
	var app *app
	template := func() map[string]string { return app.deployment().Spec.Template.Annotations }

	BeforeAll(func() {
		app = newApp()
		app.deploy(twoRelays + allPublic)
	})

	It("are replaced within a full quota, once rollout is set as the message says", func() {
		old := names(app.pods())
		Eventually(func() string { return app.kubectl("get", "pods", "--output=name") }).ShouldNot(ContainSubstring("migrate"))
		app.kubectl("create", "quota", "full", "--hard=pods=2")
		app.kubectl("wait", "quota/full", "--for=jsonpath={.status.used.pods}=2", "--timeout=170s")
		app.apply(spec)
		app.expectFault(v1alpha1.ReasonPodsNotCreated, "rollout.maxSurge and raise rollout.maxUnavailable")

		app.apply(spec + "rollout: {maxSurge: 0, maxUnavailable: 1}")
		// A ReplicaSet doubles its pause after each refused pod, soon to minutes. Any change to it ends the pause.
		Eventually(func() []string {
			app.kubectl("annotate", "replicasets", "--all", "--overwrite", "retried="+time.Now().String())
			return names(app.relays())
		}).WithPolling(time.Second).Should(And(HaveLen(2), Not(ContainElement(BeElementOf(old)))))
		app.awaitReplaced(old, 2)
		app.awaitCurrent()
		app.kubectl("delete", "quota", "full")
		app.apply(spec)
		Expect(app.events()).NotTo(ContainElement("EditUndone"))
	})

	It("report a paused Deployment", func() {
		app.kubectl("rollout", "pause", "deployment/"+chat)
		app.expectFault(v1alpha1.ReasonDeploymentPaused, "kubectl rollout resume")
		app.kubectl("rollout", "resume", "deployment/"+chat)
		app.awaitCurrent()
	})

	It("keep a rollout undo only while the spec is paused", func() {
		app.kubectl("rollout", "undo", "deployment/"+chat)
		Eventually(app.events).Should(ContainElement("EditUndone"))
		Expect(template()).To(HaveKey("release"))
		app.awaitCurrent()

		app.apply(spec + "paused: true")
		app.expectFault(v1alpha1.ReasonPaused, "spec.paused")
		app.kubectl("rollout", "undo", "deployment/"+chat)
		app.kubectl("rollout", "status", "deployment/"+chat)
		Expect(template()).NotTo(HaveKey("release"))

		app.apply(spec)
		Eventually(template).Should(HaveKey("release"))
		app.awaitCurrent()
	})

	It("are not said to have stopped delivering when the operator is cut off from them", func() {
		for _, pod := range app.relays() {
			filter("--insert", "--destination", pod.Status.PodIP, "--protocol", "tcp", "--dport", adminPort, "--jump", "DROP")
		}

		Eventually(app.condition(v1alpha1.Delivering)).Should(And(
			HaveField("Status", metav1.ConditionUnknown), HaveField("Reason", v1alpha1.ReasonRelayUnreachable)))
		app.expectDelivery()
	})

	It("are adopted without a restart after being orphaned", func() {
		app.awaitCurrent()
		serving := app.relays()
		app.kubectl("delete", "realtimecluster/"+chat, "--cascade=orphan")
		Expect(app.deployment().OwnerReferences).To(BeEmpty())
		app.apply(spec)
		app.awaitCurrent()
		Expect(app.deployment().OwnerReferences).To(HaveLen(1))
		app.expectUndisturbed(serving)
	})

	It("are gone when a foreground deletion returns", func() {
		app.kubectl("delete", "realtimecluster/"+chat, "--cascade=foreground")
		Expect(app.kubectl("get", "pods,deployments,services", "--selector=app.kubernetes.io/component=relay", "--output=name")).To(BeEmpty())
	})
})

var _ = Describe("Scaling down", onNode, func() {
	It("keeps the relay with the clients, and a budget can then keep it from being evicted", func() {
		app := newApp()
		app.deploy("replicas: 3\ndrain: {window: 1s}\ndisruptionBudget: {minAvailable: 1}\n" + allPublic)
		Eventually(app.relays).Should(HaveLen(3))
		// Left to itself, a ReplicaSet removes the newest pod first.
		first := app.relays()[0]
		Expect(kube.Delete(soon(), &first)).To(Succeed())
		app.awaitReplaced([]string{first.Name}, 3)
		busy := slices.MaxFunc(app.relays(), func(a, b corev1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
		for range 40 {
			DeferCleanup(Must(wire.DialCable(soon(), app.podURL(busy, publicPort), wire.Options{})).Close)
		}
		app.kubectl("wait", "realtimecluster/"+chat, "--for=jsonpath={.status.connections}=40", "--timeout=170s")
		Expect(app.relays()).To(HaveEach(HaveField("Annotations", Not(HaveKey(corev1.PodDeletionCost)))))

		app.kubectl("scale", "realtimecluster/"+chat, "--replicas=1")
		Eventually(func() []string { return names(app.pods()) }).Should(ConsistOf(busy.Name))

		app.kubectl("wait", "poddisruptionbudget/"+chat, "--for=jsonpath={.status.currentHealthy}=1", "--timeout=170s")
		Expect(kube.SubResource("eviction").Create(soon(), &busy, &policyv1.Eviction{})).To(Satisfy(apierrors.IsTooManyRequests))
	})
})
