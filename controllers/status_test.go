package controllers

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	kstatus "sigs.k8s.io/cli-utils/pkg/kstatus/status"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/tidewire/tidewire/api/v1alpha1"
	"github.com/tidewire/tidewire/controllers/resources"
	"github.com/tidewire/tidewire/internal/status"
	. "github.com/tidewire/tidewire/test/support/spec"
)

var _ = Describe("Status", func() {
	var o *operator
	BeforeEach(func() { o = newOperator() })

	It("names a missing Secret or key, caches no contents, and marks each step with an event", func() {
		s := o.create("chat", "{replicas: 1, auth: {streamKeySecretRef: {name: keys, key: streams}}}")
		Expect(s.await(kstatus.InProgressStatus, v1alpha1.ReasonSecretMissing)).To(ContainSubstring(`Secret "keys" does not exist`))
		o.setSecret("keys", "streams", "\n")
		Eventually(func() string { return s.await(kstatus.InProgressStatus, v1alpha1.ReasonSecretMissing) }).
			Should(ContainSubstring(`no value for the key "streams"`))

		o.setSecret("keys", "streams", password)
		s.endMigration(0, "")
		s.rollOut()
		s.await(kstatus.CurrentStatus, v1alpha1.ReasonDelivering)
		Expect(s.conditions()).To(Equal(map[string]string{
			"Ready": "True Delivering", "DatabaseReady": "True Connected", "SchemaReady": "True Migrated",
			"Delivering": "True Delivering", "ConfigCurrent": "True Loaded",
		}))
		Eventually(s.events).Should(ContainElements("Warning SecretMissing", "Normal Migrating", "Normal RollingOut", "Normal Delivering"))

		cached := secretMetadata()
		Expect(o.manager.GetCache().Get(ctx, client.ObjectKey{Namespace: o.namespace, Name: "keys"}, cached)).To(Succeed())
		Expect(fmt.Sprintf("%#v", cached)).NotTo(ContainSubstring(password))
	})

	It("refuses a SQLite URL with the reason, and runs nothing until it is replaced", func() {
		o.setSecret("cable", "uri", "\"sqlite3:storage/production_cable.sqlite3\"\n")
		s := o.create("chat", "database: {urlSecretRef: {name: cable, key: uri}}")
		Expect(s.await(kstatus.FailedStatus, "DatabaseUnsupported")).To(ContainSubstring("a SQLite file, which pods cannot share"))
		Expect(s.jobs()).To(BeEmpty())
		o.setSecret("cable", "uri", "trilogy://app@db/cable")
		s.await(kstatus.InProgressStatus, v1alpha1.ReasonMigrating)
	})

	It("says what relays report, though their pods are ready", func() {
		s := o.deploy("chat", "replicas: 2")
		s.relays[0].says(func(report *status.Report) { report.Problem = status.Problemf(status.DatabaseUnreachable, "refused") })
		Expect(s.await(kstatus.InProgressStatus, "DatabaseUnreachable")).To(HaveSuffix(s.relays[0].pod.Name + ": refused"))
		Expect(s.status().DeliveringReplicas).To(BeEquivalentTo(1))

		for _, relay := range s.relays {
			relay.says(func(report *status.Report) {
				report.Problem = status.Problemf(status.PermissionDenied, "%s", strings.Repeat("é", 40_000))
			})
		}
		Eventually(s.conditions).Should(And(
			HaveKeyWithValue(v1alpha1.Stalled, "True PermissionDenied"),
			HaveKeyWithValue(v1alpha1.DatabaseReady, "False PermissionDenied"),
			HaveKeyWithValue(v1alpha1.Delivering, "False PermissionDenied")))
		Eventually(s.events).Should(ContainElement("Warning PermissionDenied"))

		s.relays[0].recovers()
		s.relays[1].says(func(report *status.Report) { report.LagSeconds = 60 })
		s.await(kstatus.InProgressStatus, v1alpha1.ReasonRelayLagging)
		s.relays[1].recovers()
		s.await(kstatus.CurrentStatus, v1alpha1.ReasonDelivering)
	})

	It("names what keeps a pod from running, until that pod is being replaced", func() {
		s := o.deploy("chat", "replicas: 1")
		pod := s.newPod(Must(s.deployment()).Spec.Template)
		crash := func(exit corev1.ContainerState) {
			setContainer(pod, corev1.ContainerStatus{State: waiting("CrashLoopBackOff"), LastTerminationState: exit, RestartCount: 1})
		}

		setPodStatus(pod, corev1.PodStatus{Conditions: []corev1.PodCondition{
			{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable},
		}})
		s.await(kstatus.InProgressStatus, v1alpha1.ReasonUnschedulable)
		setContainer(pod, corev1.ContainerStatus{State: waiting("ImagePullBackOff")})
		s.await(kstatus.FailedStatus, v1alpha1.ReasonImagePullFailed)
		setContainer(pod, corev1.ContainerStatus{State: waiting("CreateContainerConfigError")})
		s.await(kstatus.FailedStatus, v1alpha1.ReasonContainerFailed)
		crash(exited(exitCode(status.InvalidConfig), "tidewire: key 1 is not Base64"))
		Expect(s.await(kstatus.FailedStatus, "InvalidConfig")).To(HaveSuffix("key 1 is not Base64"))
		crash(corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 137, Reason: "OOMKilled"}})
		Expect(s.await(kstatus.FailedStatus, v1alpha1.ReasonCrashLoop)).To(ContainSubstring("raise its memory limit"))

		s.change(`{resources: {limits: {memory: 2Gi}}}`)
		Expect(s.conditions()).To(HaveKeyWithValue(v1alpha1.Reconciling, "True RollingOut"))

		for reason, condition := range map[string]appsv1.DeploymentCondition{
			v1alpha1.ReasonPodsNotCreated: {Type: appsv1.DeploymentReplicaFailure, Status: corev1.ConditionTrue},
			v1alpha1.ReasonRolloutStuck:   {Type: appsv1.DeploymentProgressing, Status: corev1.ConditionFalse},
		} {
			deployment := Must(s.deployment())
			deployment.Status.ObservedGeneration, deployment.Status.Conditions = deployment.Generation, []appsv1.DeploymentCondition{condition}
			Expect(kube.Status().Update(ctx, deployment)).To(Succeed())
			Eventually(s.conditions).Should(HaveKeyWithValue(v1alpha1.Ready, "False "+reason))
		}
	})

	It("names what would leave a pod waiting in silence, and a pod that does", func() {
		s := o.create("chat", "resources: {limits: {memory: 512m}}")
		Expect(s.await(kstatus.FailedStatus, v1alpha1.ReasonInvalidSpec)).To(ContainSubstring("written Mi"))
		s.change(`{resources: null, pod: {extraVolumes: [{name: a, secret: {secretName: spare, optional: true}}, {name: b, secret: {secretName: creds}}]}}`)
		Expect(s.await(kstatus.InProgressStatus, v1alpha1.ReasonSecretMissing)).To(ContainSubstring(`"creds"`))
		o.setSecret("creds", "key", "value")
		s.await(kstatus.InProgressStatus, v1alpha1.ReasonMigrating)

		// The API server would not take a pod's age from us.
		pod := &corev1.Pod{Status: corev1.PodStatus{Phase: corev1.PodPending}}
		pod.CreationTimestamp.Time = time.Now()
		Expect(podFault(pod)).To(BeZero())
		pod.CreationTimestamp.Time = time.Now().Add(-2 * startTimeout)
		Expect(podFault(pod)).To(MatchError(ContainSubstring("kubectl describe pod")))
	})

	It("shows what needs attention without leaving Ready", func() {
		s := o.deploy("chat", "replicas: 1")
		s.relays[0].says(func(report *status.Report) {
			report.Undeliverable = map[string]status.Undeliverable{"not_json": {Count: 1, LastID: 7, LastAt: time.Now()}}
			report.Rails = &status.Rails{InitializerMissing: true}
			report.Log = status.Log{
				Publishers:  []status.Publisher{{PID: 4242}},
				Consumers:   []status.Consumer{{Name: "prompt", Valid: true}, {Name: "mailer", Valid: true, LagSeconds: 600}},
				UpkeepError: "permission denied",
			}
		})
		Eventually(s.conditions).Should(And(
			HaveKey(v1alpha1.PublisherOpen), HaveKey(v1alpha1.RowsUndeliverable), HaveKey(v1alpha1.ConsumerLagging), HaveKey(v1alpha1.UpkeepFailing),
			HaveKeyWithValue(v1alpha1.InitializerMissing, "True StreamsInRails"), HaveKeyWithValue(v1alpha1.Ready, "True Delivering")))
		Expect(fmt.Sprint(s.status())).To(And(ContainSubstring("4242"), ContainSubstring("not_json"), ContainSubstring("mailer")))

		s.relays[0].says(func(report *status.Report) {
			report.Undeliverable = map[string]status.Undeliverable{"not_json": {Count: 1, LastAt: time.Now().Add(-time.Hour)}}
			report.Rails = &status.Rails{}
		})
		Eventually(s.conditions).Should(HaveLen(5))
		Eventually(s.events).Should(ContainElements("Warning LongTransaction", "Normal Cleared"))
	})

	It("is exported as the metrics that the alerts read, until the RealtimeCluster is deleted", func() {
		gauges := func() map[string]float64 {
			values := map[string]float64{}
			for _, family := range Must(metrics.Registry.Gather()) {
				for _, series := range family.Metric {
					if strings.Contains(fmt.Sprint(series.Label), o.namespace) && series.Gauge != nil {
						values[family.GetName()] = series.Gauge.GetValue()
					}
				}
			}
			return values
		}
		s := o.deploy("chat", "replicas: 2")
		Expect(gauges()).To(Equal(map[string]float64{"tidewire_cluster_stalled": 0, "tidewire_cluster_wanted_relays": 2, "tidewire_cluster_ready_relays": 2}))
		s.change(`{resources: {limits: {memory: 512m}}}`)
		Expect(gauges()).To(HaveKeyWithValue("tidewire_cluster_stalled", 1.0))
		Expect(kube.Delete(ctx, manifest(o.namespace, "chat", ""))).To(Succeed())
		Eventually(gauges).Should(BeEmpty())
	})

	It("sums connections for kubectl get, and does not write each change of them", func() {
		s := o.deploy("chat", "replicas: 2")
		o.takeRequests()
		s.relays[0].says(func(report *status.Report) { report.Connections = 2000 })
		s.relays[1].says(func(report *status.Report) { report.Connections = 1000 + rand.IntN(1000) })
		Eventually(s.status).Should(HaveField("Connections", BeNumerically(">=", 3000)))
		Expect(kubectl("", "get", "rtc", "--namespace", o.namespace)).To(MatchRegexp(
			`NAME +READY +REASON +REPLICAS +DELIVERING +CONNECTIONS +AGE\nchat +True +Delivering +2 +2 +3\d{3} +\d`))

		writes := slices.DeleteFunc(o.takeRequests(), func(request string) bool { return !strings.HasSuffix(request, "/status") })
		Expect(len(writes)).To(BeNumerically("<=", 2))
	})

	It("of one RealtimeCluster goes on while more of the others than there are workers have silent relays", func() {
		var silent []*subject
		for i := range workers + 1 {
			s := o.create(fmt.Sprint("silent-", i), "replicas: 1")
			s.endMigration(0, "")
			s.rollOut()
			s.relays[0].hang()
			silent = append(silent, s)
		}
		o.deploy("chat", "replicas: 1")
		silent[0].await(kstatus.InProgressStatus, v1alpha1.ReasonRelayUnreachable)
		Expect(silent[0].conditions()).To(And(
			HaveKeyWithValue(v1alpha1.Delivering, "Unknown RelayUnreachable"),
			HaveKeyWithValue(v1alpha1.DatabaseReady, "Unknown NoReports"), HaveKeyWithValue(v1alpha1.ConfigCurrent, "Unknown NoReports")))
		silent[0].relays[0].recovers()
		silent[0].await(kstatus.CurrentStatus, v1alpha1.ReasonDelivering)
	})
})

var _ = Describe("New settings", func() {
	var (
		o *operator
		s *subject
	)
	BeforeEach(func() {
		o = newOperator()
		o.setSecret("keys", "streams", "old")
		s = o.deploy("chat", "{replicas: 1, auth: {streamKeySecretRef: {name: keys, key: streams}}}")
	})

	It("go to the running pods, which are touched until they have them", func() {
		relay := s.relays[0]
		revision := relay.annotation(resources.RevisionAnnotation)()
		relay.says(func(report *status.Report) { report.Config.Digest = "stale" })

		s.change(`{tuning: {pollingInterval: 1s}, auth: {publicChannels: [news]}}`)
		Expect(s.conditions()).To(HaveKeyWithValue(v1alpha1.ConfigCurrent, "False ConfigPropagating"))
		Expect(relay.annotation(resources.RevisionAnnotation)()).NotTo(Equal(revision))
		Eventually(relay.annotation(refreshAnnotation)).ShouldNot(Equal(relay.annotation(refreshAnnotation)()))
		relay.recovers()
		s.await(kstatus.CurrentStatus, v1alpha1.ReasonDelivering)

		revision = relay.annotation(resources.RevisionAnnotation)()
		o.setSecret("keys", "streams", "new\nold")
		Eventually(relay.annotation(resources.RevisionAnnotation)).ShouldNot(Equal(revision))
		Expect(Must(s.deployment()).Generation).To(BeEquivalentTo(1))
		Expect(s.jobs()).To(BeEmpty())
	})

	It("do not follow from a Secret's labels or unused keys", func() {
		revision := s.relays[0].annotation(resources.RevisionAnnotation)()
		kubectl("", "patch", "secret", "db", "--namespace", o.namespace, "--patch", `{"metadata": {"labels": {"a": "b"}}, "stringData": {"other": "c"}}`)
		Consistently(s.conditions).Should(HaveKeyWithValue(v1alpha1.Ready, "True Delivering"))
		Expect(s.relays[0].annotation(resources.RevisionAnnotation)()).To(Equal(revision))
	})

	It("raise a condition when a relay refuses them", func() {
		s.relays[0].says(func(report *status.Report) { report.Config.Error = "key 1 is not Base64" })
		Expect(s.await(kstatus.FailedStatus, "InvalidConfig")).To(HaveSuffix("key 1 is not Base64"))
		Expect(s.conditions()).To(And(
			HaveKeyWithValue(v1alpha1.ConfigCurrent, "False InvalidConfig"), HaveKeyWithValue(v1alpha1.Delivering, "True Delivering")))

		s.relays[0].says(func(report *status.Report) {
			report.Config.Error, report.Config.Reason = "no", status.AuthenticationFailed
		})
		s.await(kstatus.FailedStatus, "AuthenticationFailed")
	})

	It("do not read as failed while a new database waits for its migration", func() {
		o.setSecret("db", "uri", "postgres:///other")
		s.await(kstatus.InProgressStatus, v1alpha1.ReasonMigrating)
		s.relays[0].says(func(report *status.Report) { report.Config.Error, report.Config.Reason = "no", status.SchemaMissing })
		Eventually(func() string { return fmt.Sprint(s.status()) }).Should(ContainSubstring("will move to the new database"))
		Expect(s.conditions()).NotTo(HaveKey(v1alpha1.Stalled))
	})

	It("are not current until the pods mount a newly named Secret", func() {
		s.change(`{auth: {publishKeySecretRef: {name: keys, key: streams}}}`)
		Eventually(s.relays[0].annotation(refreshAnnotation)).Should(Equal(s.relays[0].annotation(resources.RevisionAnnotation)()))
		Expect(s.conditions()).To(HaveKeyWithValue(v1alpha1.ConfigCurrent, "False ConfigPropagating"))
		s.rollOut()
		s.await(kstatus.CurrentStatus, v1alpha1.ReasonDelivering)
	})
})
