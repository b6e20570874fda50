package e2e_test

import (
	"fmt"
	"net"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	kstatus "sigs.k8s.io/cli-utils/pkg/kstatus/status"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tidewire/tidewire/api/v1alpha1"
	"github.com/tidewire/tidewire/test/support/npm"
	"github.com/tidewire/tidewire/test/support/process"
	"github.com/tidewire/tidewire/test/support/proxy"
	. "github.com/tidewire/tidewire/test/support/spec"
)

// twoRelays is part of a spec.
const twoRelays = "replicas: 2\ndrain: {window: 1s}\n"

// conditions returns the RealtimeCluster's conditions, and what kstatus makes of the same object.
func (a *app) conditions() ([]metav1.Condition, kstatus.Status) {
	GinkgoHelper()
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(v1alpha1.Kind)
	Expect(kube.Get(soon(), a.key(), object)).To(Succeed())
	var cluster v1alpha1.RealtimeCluster
	Expect(runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &cluster)).To(Succeed())
	Expect(fmt.Sprint(cluster.Status)).NotTo(ContainSubstring(a.DB.Password))
	return cluster.Status.Conditions, Must(kstatus.Compute(object)).Status
}

func (a *app) condition(name string) func() *metav1.Condition {
	return func() *metav1.Condition {
		conditions, _ := a.conditions()
		return meta.FindStatusCondition(conditions, name)
	}
}

func (a *app) reading() kstatus.Status {
	GinkgoHelper()
	_, reading := a.conditions()
	return reading
}

// expectFault waits for a reason, notes how long it took, and sees that kstatus is not fooled.
func (a *app) expectFault(reason, message string) {
	GinkgoHelper()
	start := time.Now()
	Eventually(a.condition(v1alpha1.Ready)).Should(And(
		HaveField("Status", metav1.ConditionFalse), HaveField("Reason", reason), HaveField("Message", ContainSubstring(message))))
	AddReportEntry(reason, time.Since(start).Round(100*time.Millisecond), ReportEntryVisibilityFailureOrVerbose)
	Consistently(a.reading).ShouldNot(Equal(kstatus.CurrentStatus))
}

func (a *app) awaitCurrent() {
	GinkgoHelper()
	Eventually(a.reading).Should(Equal(kstatus.CurrentStatus))
}

// sql runs statements as the superuser.
func (a *app) sql(statements ...string) {
	GinkgoHelper()
	Expect(a.DB.AsSuperuser().Exec(soon(), statements...)).To(Succeed())
}

// endpoints names the pods to which the Service sends new connections.
func (a *app) endpoints() (pods []string) {
	GinkgoHelper()
	var list discoveryv1.EndpointSliceList
	Expect(kube.List(soon(), &list, client.InNamespace(a.Namespace), client.MatchingLabels{discoveryv1.LabelServiceName: chat})).To(Succeed())
	for _, slice := range list.Items {
		for _, endpoint := range slice.Endpoints {
			if *endpoint.Conditions.Ready {
				pods = append(pods, endpoint.TargetRef.Name)
			}
		}
	}
	return pods
}

// expectUndisturbed sees that exactly these pods serve, and that none was ever restarted or unready.
func (a *app) expectUndisturbed(pods []corev1.Pod) {
	GinkgoHelper()
	var same []any
	for _, pod := range pods {
		same = append(same, And(
			HaveField("UID", pod.UID), HaveField("Status.Conditions", pod.Status.Conditions),
			HaveField("Status.ContainerStatuses", HaveEach(HaveField("RestartCount", BeZero())))))
	}
	Expect(a.relays()).To(ConsistOf(same...))
	Eventually(a.endpoints).Should(ConsistOf(names(pods)))
}

// exposeToPods puts a breakable proxy between the pods and an address. Only onNode.
func exposeToPods(address string) *proxy.Proxy {
	GinkgoHelper()
	_, port, _ := net.SplitHostPort(Must(process.FreeAddr()))
	link := Must(proxy.StartAt(net.JoinHostPort(nodeIP, port), address))
	DeferCleanup(link.Close)
	return link
}

var _ = Describe("The operator, on a first install", func() {
	It("names each fault in turn, and is Ready once the last is mended", func() {
		app := newApp()
		database := app.DB.At(podsPostgres)
		spec := twoRelays + allPublic + "database: {urlSecretRef: {name: later, key: uri}}\n"

		app.apply(spec + "rails: {}")
		app.expectFault(v1alpha1.ReasonSecretMissing, `"later"`)

		wrong := database
		wrong.Password = "mistyped"
		app.setSecret("later", "uri", wrong.URL())
		app.expectFault("AuthenticationFailed", "password authentication failed")

		wrong = database
		wrong.Name = "elsewhere"
		app.setSecret("later", "uri", wrong.URL())
		app.expectFault("DatabaseNotFound", `"elsewhere"`)

		app.setSecret("later", "uri", database.URL()+"\n")
		app.expectFault("MessagesTableMissing", "solid_cable_messages")

		Expect(app.DB.Exec(soon(), "CREATE SCHEMA tidewire", "CREATE TABLE tidewire.log ()")).To(Succeed())
		app.apply(spec)
		app.expectFault("MigrationFailed", `relation "log" already exists`)
		Expect(app.kubectl("get", "deployments", "--output=name")).To(BeEmpty())

		// Nothing in Kubernetes tells the operator of this.
		app.sql("DROP TABLE tidewire.log")
		app.awaitCurrent()
		app.expectDelivery()
	})
})

var _ = Describe("The operator, with relays serving,", onNode, Ordered, SpecPriority(1), func() {
	const spec = twoRelays + allPublic
	var (
		app          *app
		link         *proxy.Proxy
		serving      []corev1.Pod
		subscription *npm.Subscription
	)

	BeforeAll(func() {
		app, link = newApp(), exposeToPods(podsPostgres)
		app.setSecret("chat-db", "uri", app.DB.At(link.Addr).URL())
		app.deploy(spec)
		serving = app.relays()
		_, subscription = subscribe(StartNode(), npm.ActionCable, app.serviceURL(), "room")
	})

	// The stock client cannot resume, so each message shows that its one connection has lasted.
	expectServing := func() {
		GinkgoHelper()
		app.expectUndisturbed(serving)
		app.insert("room", `"still here"`)
		Expect(subscription.Next(soon())).To(MatchJSON(`"still here"`))
	}

	AfterEach(func() {
		app.awaitCurrent()
		expectServing()
	})

	It("keeps them in the Service through an outage, and lets no pod without a database replace them", func() {
		link.Refuse()
		link.Cut()
		app.expectFault("DatabaseUnreachable", "cannot reach the database")
		Expect(app.condition(v1alpha1.DatabaseReady)()).To(HaveField("Status", metav1.ConditionFalse))

		app.apply(spec + "pod: {annotations: {roll: now}}")
		Eventually(app.pods).Should(And(HaveLen(4), HaveEach(HaveField("Status.Phase", corev1.PodRunning))))
		// For longer than the readiness probe's patience.
		Consistently(app.endpoints).WithTimeout(7 * time.Second).WithPolling(250 * time.Millisecond).Should(ConsistOf(names(serving)))

		app.apply(spec)
		Eventually(app.pods).Should(HaveLen(2))
		app.insert("room", `"during"`)
		Expect(link.Restore()).To(Succeed())
		Expect(subscription.Next(soon())).To(MatchJSON(`"during"`))
	})

	It("reports a revoked grant", func() {
		app.sql("REVOKE USAGE ON SCHEMA tidewire FROM " + app.DB.User)
		app.expectFault("PermissionDenied", "permission denied for schema tidewire")
		app.sql("GRANT USAGE ON SCHEMA tidewire TO " + app.DB.User)
	})

	It("reports a wrong password, and keeps the one that works", func() {
		wrong := app.DB.At(link.Addr)
		wrong.Password = "mistyped"
		app.setSecret("chat-db", "uri", wrong.URL())
		app.expectFault("AuthenticationFailed", "password authentication failed")
		Eventually(app.condition(v1alpha1.ConfigCurrent)).Should(HaveField("Reason", "AuthenticationFailed"))
		expectServing()
		app.setSecret("chat-db", "uri", app.DB.At(link.Addr).URL())
	})

	It("reports a deleted Secret", func() {
		app.kubectl("delete", "secret", "chat-db")
		app.expectFault(v1alpha1.ReasonSecretMissing, `"chat-db"`)
		app.setSecret("chat-db", "uri", app.DB.At(link.Addr).URL())
	})

	It("reports a bad image before any pod changes", func() {
		app.apply(spec + "image: localhost/mistyped:1\nimagePullPolicy: Never")
		app.expectFault(v1alpha1.ReasonImagePullFailed, "localhost/mistyped:1")
		Expect(app.pods()).To(HaveLen(2))
		app.apply(spec)
	})

	It("holds a new image back when its migration fails", func() {
		app.sql(`CREATE FUNCTION refuse() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'schema changes are frozen'; END $$`,
			`CREATE EVENT TRIGGER frozen ON ddl_command_start EXECUTE FUNCTION refuse()`)
		app.apply(spec + "image: " + nextImage)
		app.expectFault("MigrationFailed", "schema changes are frozen")
		Expect(app.deployment().Spec.Template).To(runImage(image))
		expectServing()
		app.apply(spec)
	})

	It("reports a crash loop", func() {
		// The probe keeps the relay from starting in the moment that the sidecar runs.
		app.apply(spec + fmt.Sprintf(
			"pod: {extraContainers: [{name: broken, image: %q, args: [nonsense], startupProbe: {tcpSocket: {port: 5432}}}]}", image))
		app.expectFault(v1alpha1.ReasonCrashLoop, "container broken")
		app.apply(spec)
	})
})
