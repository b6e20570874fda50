package controllers

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	kstatus "sigs.k8s.io/cli-utils/pkg/kstatus/status"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tidewire/tidewire/api/v1alpha1"
	"github.com/tidewire/tidewire/controllers/resources"
	"github.com/tidewire/tidewire/internal/status"
	. "github.com/tidewire/tidewire/test/support/spec"
)

func haveEnv(name string, value any) OmegaMatcher {
	return HaveField("Env", ContainElement(And(HaveField("Name", name), HaveField("Value", value))))
}

func mountedSecrets(pod corev1.PodSpec) (keys []string) {
	for _, source := range pod.Volumes[0].Projected.Sources {
		if source.Secret != nil {
			keys = append(keys, source.Secret.Name+"/"+source.Secret.Items[0].Key)
		}
	}
	return keys
}

var _ = Describe("The children", func() {
	var o *operator
	BeforeEach(func() { o = newOperator() })

	It("are owned, applied server-side, safe by default, and free of Argo CD's tracking", func() {
		s := o.deploy("chat", "")
		cluster := manifest(o.namespace, "chat", "")
		Expect(kube.Patch(ctx, cluster, mergePatch(
			`metadata: {labels: {app.kubernetes.io/instance: argo}, annotations: {argocd.argoproj.io/tracking-id: argo}}`))).To(Succeed())
		s.change(`{replicas: 3}`)

		deployment, service, budget := &appsv1.Deployment{}, &corev1.Service{}, &policyv1.PodDisruptionBudget{}
		for _, child := range []client.Object{deployment, service, budget, &corev1.ConfigMap{}} {
			Expect(s.get(child)).To(Succeed())
			Expect(metav1.IsControlledBy(child, cluster)).To(BeTrue())
			Expect(metav1.GetControllerOf(child).BlockOwnerDeletion).To(HaveValue(BeTrue()))
			Expect(child.GetLabels()).NotTo(HaveKey("app.kubernetes.io/instance"))
			Expect(child.GetAnnotations()).NotTo(ContainElement("argo"))
			Expect(child.GetManagedFields()).To(ContainElement(And(
				HaveField("Manager", resources.OperatorName), HaveField("Operation", metav1.ManagedFieldsOperationApply))))
		}
		Expect(cluster.GetFinalizers()).To(BeEmpty())

		pod := deployment.Spec.Template.Spec
		Expect(pod.AutomountServiceAccountToken).To(HaveValue(BeFalse()))
		Expect(pod.TopologySpreadConstraints).To(ConsistOf(
			HaveField("TopologyKey", corev1.LabelTopologyZone), HaveField("TopologyKey", corev1.LabelHostname)))
		Expect(pod.Containers).To(ConsistOf(And(HaveField("Image", testImage), haveEnv("GOMEMLIMIT", "805306350"))))
		Expect(pod.Containers[0].Resources.Requests).To(HaveLen(2))
		Expect(deployment.Spec.Strategy.RollingUpdate.MaxUnavailable.IntValue()).To(BeZero())
		Expect(budget.Spec.MaxUnavailable.IntValue()).To(Equal(1))
		Expect(service.Spec.Ports).To(ConsistOf(HaveField("Port", int32(80))))
		Expect(labels.SelectorFromSet(service.Spec.Selector).Matches(labels.Set(deployment.Spec.Template.Labels))).To(BeTrue())
	})

	It("carry what the user sets, and give each pod only its own Secrets", func() {
		for _, name := range []string{"owner", "keys", "ca"} {
			o.setSecret(name, "value", "x")
		}
		Expect(kube.Create(ctx, &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Namespace: o.namespace, Name: "client"},
			StringData: map[string]string{"tls.crt": "x", "tls.key": "x"},
		})).To(Succeed())
		s := o.create(strings.Repeat("a", 63), `
database:
  urlSecretRef: {name: db, key: uri}
  migrationURLSecretRef: {name: owner, key: value}
  tls: {caSecretRef: {name: ca, key: value}, clientCertSecretRef: {name: client}}
auth: {streamKeySecretRef: {name: keys, key: value}, publishKeySecretRef: {name: keys, key: value}, jwtKeySecretRef: {name: keys, key: value}}
rails: {rpcURL: "http://web/_anycable", rpcKeySecretRef: {name: keys, key: value}}
image: registry.example/tidewire:1
imagePullSecrets: [{name: pull}]
resources: {limits: {memory: 100M}}
service: {type: NodePort, labels: {team: a}, annotations: {note: b}}
pod:
  labels: {team: a, app.kubernetes.io/component: mine}
  annotations: {note: b}
  nodeSelector: {pool: web}
  tolerations: [{key: spot, operator: Exists}]
  affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: zone, labelSelector: {matchLabels: {team: a}}}]}}
  topologySpreadConstraints: [{topologyKey: rack, maxSkew: 2, whenUnsatisfiable: DoNotSchedule}]
  extraContainers: [{name: proxy, image: proxy, volumeMounts: [{name: socket, mountPath: /socket}]}]
  extraVolumes: [{name: socket, emptyDir: {}}]`)
		migration := s.nextJob().Spec.Template
		s.endMigration(0, "")
		s.rollOut()
		relay := Must(s.deployment()).Spec.Template

		for _, pod := range []corev1.PodTemplateSpec{migration, relay} {
			Expect(pod.Labels).To(HaveKeyWithValue("team", "a"))
			Expect(pod.Annotations).To(HaveKeyWithValue("note", "b"))
			Expect(pod.Spec).To(And(
				HaveField("ImagePullSecrets", HaveLen(1)), HaveField("NodeSelector", HaveLen(1)), HaveField("Tolerations", HaveLen(1)),
				HaveField("InitContainers", ConsistOf(HaveField("RestartPolicy", HaveValue(Equal(corev1.ContainerRestartPolicyAlways)))))))
			Expect(pod.Spec.Containers[0]).To(And(
				HaveField("Image", "registry.example/tidewire:1"), haveEnv("GOMEMLIMIT", "75000000"),
				haveEnv("PGSSLMODE", "verify-full"), haveEnv("PGSSLROOTCERT", HavePrefix(resources.MountPath)), haveEnv("PGSSLKEY", HavePrefix(resources.MountPath))))
		}
		Expect(mountedSecrets(migration.Spec)).To(ConsistOf("owner/value", "ca/value", "client/tls.crt", "client/tls.key"))
		Expect(mountedSecrets(relay.Spec)).To(And(HaveLen(8), ContainElements("db/uri", "keys/value"), Not(ContainElement("owner/value"))))
		Expect(migration.Spec.Affinity.PodAntiAffinity).To(BeNil())
		Expect(relay.Spec.Affinity.PodAntiAffinity).NotTo(BeNil())
		Expect(relay.Spec.TopologySpreadConstraints).To(ConsistOf(HaveField("LabelSelector.MatchLabels", HaveKey(resources.ClusterLabel))))

		var service corev1.Service
		Expect(s.get(&service)).To(Succeed())
		Expect(service).To(And(HaveField("Spec.Type", corev1.ServiceTypeNodePort), HaveField("Labels", HaveKey("team")), HaveField("Annotations", HaveKey("note"))))
		Expect(labels.SelectorFromSet(service.Spec.Selector).Matches(labels.Set(migration.Labels))).To(BeFalse())

		s.change(`{service: {type: ClusterIP, annotations: null}}`)
		Expect(s.get(&service)).To(Succeed())
		Expect(service).To(And(HaveField("Spec.Type", corev1.ServiceTypeClusterIP), HaveField("Annotations", BeEmpty())))
	})

	It("are repaired after drift, but keep a rollout restart", func() {
		s := o.deploy("chat", "replicas: 1")
		file := Must(s.configFile())
		named := metav1.ObjectMeta{Namespace: o.namespace, Name: "chat"}

		Expect(kube.Delete(ctx, &corev1.Service{ObjectMeta: named})).To(Succeed())
		Expect(kube.Patch(ctx, &corev1.ConfigMap{ObjectMeta: named}, mergePatch(`{metadata: {labels: null}, data: {config.yaml: edited}}`))).To(Succeed())
		Expect(kube.Patch(ctx, &appsv1.Deployment{ObjectMeta: named}, mergePatch(
			`spec: {replicas: 9, template: {metadata: {annotations: {kubectl.kubernetes.io/restartedAt: now}}, spec: {automountServiceAccountToken: true}}}`))).To(Succeed())

		Eventually(func() error { return s.get(&corev1.Service{}) }).Should(Succeed())
		Eventually(s.configFile).Should(Equal(file))
		Eventually(s.deployment).Should(And(
			HaveField("Spec.Replicas", HaveValue(BeEquivalentTo(1))),
			HaveField("Spec.Template.Spec.AutomountServiceAccountToken", HaveValue(BeFalse())),
			HaveField("Spec.Template.Annotations", HaveKey("kubectl.kubernetes.io/restartedAt"))))
	})

	It("are repaired after edits that cannot stand beside our fields, and say so when they cannot be", func() {
		s := o.deploy("chat", "replicas: 1")
		inNamespace := func(input string, args ...string) string {
			return kubectl(input, append(args, "--namespace", o.namespace)...)
		}
		for _, edit := range []struct{ kind, path, value, shown string }{
			{"service", "/spec/ports/0/port", `8080`, "{.spec.ports}"},
			{"pdb", "/spec", `{"minAvailable": 1}`, "{.spec}"},
			{"deployment", "/spec/template/spec/containers/0/livenessProbe", `{"tcpSocket": {"port": 9090}}`, "{.spec.template}"},
			{"deployment", "/spec/template/spec/containers/0/ports/0/containerPort", `8081`, "{.spec.template}"},
		} {
			show := func() string { return inNamespace("", "get", edit.kind, "chat", "--output=jsonpath="+edit.shown) }
			before := show()
			patch := fmt.Sprintf(`[{"op": "replace", "path": %q, "value": %s}]`, edit.path, edit.value)
			inNamespace("", "patch", edit.kind, "chat", "--type=json", "--patch", patch)
			Eventually(show).Should(Equal(before), edit.path)
		}

		o.stop()
		inNamespace("", "patch", "pdb", "chat", "--type=merge", "--patch", `{"spec": {"maxUnavailable": null}}`)
		inNamespace(`{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: chat}, spec: {minAvailable: 1}}`,
			"apply", "--server-side", "--filename", "-")
		o.start()
		Expect(s.await(kstatus.FailedStatus, v1alpha1.ReasonChildEdited)).To(ContainSubstring(`PodDisruptionBudget "chat"`))
		inNamespace("", "delete", "pdb", "chat")
		Eventually(s.conditions).ShouldNot(HaveKey(v1alpha1.Stalled))
	})

	It("keep their Service while a Secret is missing", func() {
		s := o.deploy("chat", "replicas: 1")
		Expect(kube.Delete(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: o.namespace, Name: "db"}})).To(Succeed())
		s.await(kstatus.InProgressStatus, v1alpha1.ReasonSecretMissing)
		Expect(kube.Delete(ctx, &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: o.namespace, Name: "chat"}})).To(Succeed())
		Eventually(s.get).WithArguments(&corev1.Service{}).Should(Succeed())
	})

	It("cost no request while nothing changes, and none changes when the operator restarts", func() {
		s := o.deploy("chat", "replicas: 1")
		Eventually(s.relays[0].annotation(refreshAnnotation)).Should(Equal(s.relays[0].annotation(resources.RevisionAnnotation)()))
		Eventually(s.jobs).Should(BeEmpty())
		Eventually(o.takeRequests).WithPolling(time.Second).Should(BeEmpty())

		s.relays[0].says(func(report *status.Report) { report.Deliveries, report.Position = rand.Int64(), rand.Int64() })
		Consistently(o.takeRequests).WithTimeout(recheckInterval + pollInterval).Should(BeEmpty())

		before := Must(s.deployment()).ResourceVersion
		o.stop()
		o.start()
		Eventually(o.takeRequests).Should(ContainElement(MatchRegexp(`PATCH .*/deployments/chat`)))
		Consistently(s.conditions).Should(HaveKeyWithValue(v1alpha1.Ready, "True Delivering"))
		Expect(Must(s.deployment()).ResourceVersion).To(Equal(before))
		Expect(o.takeRequests()).NotTo(ContainElement(HaveSuffix("/status")))
		Expect(s.jobs()).To(BeEmpty())
	})

	It("are not made while somebody else's object has the name", func() {
		theirs := &corev1.Service{
			ObjectMeta: metav1.ObjectMeta{Namespace: o.namespace, Name: "chat"},
			Spec:       corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 1234}}},
		}
		Expect(kube.Create(ctx, theirs)).To(Succeed())
		s := o.create("chat", "")

		Expect(s.await(kstatus.FailedStatus, v1alpha1.ReasonNameTaken)).To(ContainSubstring(`Service "chat"`))
		Expect(s.get(&corev1.ConfigMap{})).To(Satisfy(apierrors.IsNotFound))
		// The precondition shows that it was not touched.
		Expect(kube.Delete(ctx, theirs, client.Preconditions{ResourceVersion: &theirs.ResourceVersion})).To(Succeed())
		s.await(kstatus.InProgressStatus, v1alpha1.ReasonMigrating)
	})

	It("are adopted, with the same pod template, after their RealtimeCluster has left them as orphans", func() {
		s := o.deploy("chat", "replicas: 1")
		before := Must(s.deployment())
		children := []client.Object{&appsv1.Deployment{}, &corev1.Service{}, &policyv1.PodDisruptionBudget{}, &corev1.ConfigMap{}}
		Expect(kube.Delete(ctx, manifest(o.namespace, "chat", ""))).To(Succeed())
		for _, child := range children {
			Expect(s.get(child)).To(Succeed())
			Expect(kube.Patch(ctx, child, mergePatch(`metadata: {ownerReferences: null}`))).To(Succeed())
		}
		Consistently(s.deployment).Should(HaveField("OwnerReferences", BeEmpty()))

		cluster := manifest(o.namespace, "chat", "replicas: 1")
		Expect(kube.Create(ctx, cluster)).To(Succeed())
		s.endMigration(0, "")
		s.await(kstatus.CurrentStatus, v1alpha1.ReasonDelivering)
		for _, child := range children {
			Expect(s.get(child)).To(Succeed())
			Expect(metav1.IsControlledBy(child, cluster)).To(BeTrue())
		}
		Expect(s.deployment()).To(And(HaveField("UID", before.UID), HaveField("Generation", before.Generation)))
	})

	It("take a database in parts, and migrate again when any part changes", func() {
		o.setSecret("login", "password", password)
		s := o.deploy("chat", "{replicas: 1, database: {host: db, name: app, username: app, passwordSecretRef: {name: login, key: password}}}")
		Expect(mountedSecrets(Must(s.deployment()).Spec.Template.Spec)).To(ConsistOf("login/password"))
		for _, change := range []func(){
			func() { s.change(`{database: {host: other}}`) },
			func() { o.setSecret("login", "password", "rotated") },
		} {
			change()
			s.endMigration(0, "")
			s.await(kstatus.CurrentStatus, v1alpha1.ReasonDelivering)
		}
		Expect(s.configFile()).To(ContainSubstring("host: other"))
		Expect(Must(s.deployment()).Generation).To(BeEquivalentTo(1))
	})

	It("take a rollout strategy, a disruption budget and a load balancer's settings", func() {
		s := o.deploy("chat", "replicas: 1")
		s.change(`{rollout: {maxSurge: 0, maxUnavailable: 25%}, disruptionBudget: {minAvailable: 1},
			service: {type: LoadBalancer, loadBalancerClass: example.com/lb, loadBalancerSourceRanges: [10.0.0.0/8]}}`)
		Expect(kubectl("", "get", "deployment/chat", "pdb/chat", "service/chat", "--namespace", o.namespace, "--output=jsonpath="+
			"{..rollingUpdate.maxSurge} {..rollingUpdate.maxUnavailable} {.items[1].spec.minAvailable}{.items[1].spec.maxUnavailable} "+
			"{.items[2].spec.loadBalancerClass} {.items[2].spec.loadBalancerSourceRanges[0]}")).To(Equal("0 25% 1 example.com/lb 10.0.0.0/8"))
		Expect(kube.Patch(ctx, manifest(o.namespace, "chat", ""), mergePatch(`spec: {service: {loadBalancerClass: null}}`))).
			To(MatchError(ContainSubstring("class cannot be changed")))
	})

	It("follow the scale subresource in mid-rollout, during a fault, and to zero", func() {
		s := o.deploy("chat", "replicas: 1")
		cluster := &v1alpha1.RealtimeCluster{ObjectMeta: metav1.ObjectMeta{Namespace: o.namespace, Name: "chat"}}
		scaleTo := func(replicas int) {
			GinkgoHelper()
			kubectl("", "scale", "--namespace", o.namespace, "realtimecluster/chat", "--replicas", strconv.Itoa(replicas))
			Eventually(s.deployment).Should(HaveField("Spec.Replicas", HaveValue(BeEquivalentTo(replicas))))
		}

		var scale autoscalingv1.Scale
		Expect(kube.SubResource("scale").Get(ctx, cluster, &scale)).To(Succeed())
		Expect(scale.Status.Replicas).To(BeEquivalentTo(1))
		Expect(Must(labels.Parse(scale.Status.Selector)).Matches(labels.Set(s.relays[0].pod.Labels))).To(BeTrue())

		s.change(`{image: next}`)
		scaleTo(4)
		s.endMigration(0, "")
		s.await(kstatus.InProgressStatus, v1alpha1.ReasonRollingOut)
		scaleTo(3)
		s.change(`{auth: {streamKeySecretRef: {name: absent, key: k}}}`)
		scaleTo(0)
		s.change(`{auth: null}`)
		s.rollOut()
		s.await(kstatus.CurrentStatus, v1alpha1.ReasonScaledToZero)
		Expect(s.conditions()).To(HaveKeyWithValue(v1alpha1.Delivering, "False ScaledToZero"))
	})

	It("derive the shutdown from drain.window, and keep a longer one from pods that have no time for it", func() {
		s := o.deploy("chat", "{replicas: 1, drain: {window: 1500ms}}")
		haveShutdown := func(preStop, grace int) OmegaMatcher {
			return HaveField("Spec.Template.Spec", And(
				HaveField("Containers", ConsistOf(HaveField("Lifecycle.PreStop.Sleep.Seconds", BeEquivalentTo(preStop)))),
				HaveField("TerminationGracePeriodSeconds", HaveValue(BeEquivalentTo(grace)))))
		}
		Expect(s.deployment()).To(haveShutdown(2, 14))

		s.change(`{drain: {window: 2m}}`)
		Expect(s.deployment()).To(haveShutdown(5, 135))
		Expect(s.configFile()).To(ContainSubstring("window: 1.5s"))
		s.rollOut()
		Eventually(s.configFile).Should(ContainSubstring("window: 2m"))
	})

	It("of other RealtimeClusters go on when one has a spec that only the schema takes", func() {
		unreadable := o.create("unreadable", `pod: {extraContainers: [{name: a, image: a, startupProbe: {tcpSocket: {port: 99999999999}}}]}`)
		refused := o.create("refused", `service: {labels: {"not a label": x}}`)

		Expect(unreadable.await(kstatus.FailedStatus, v1alpha1.ReasonInvalidSpec)).To(ContainSubstring("99999999999"))
		Expect(refused.await(kstatus.FailedStatus, v1alpha1.ReasonInvalidSpec)).To(ContainSubstring("not a label"))
		o.stop()
		o.start()
		o.deploy("chat", "replicas: 1")

		unreadable.change(`{pod: null}`)
		unreadable.await(kstatus.InProgressStatus, v1alpha1.ReasonMigrating)
	})
})
