package controllers

import (
	"encoding/json"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tidewire/tidewire/controllers/resources"
	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/status"
	. "github.com/tidewire/tidewire/test/support/spec"
)

// Envtest runs no pods, so this file plays the built-in controllers, the kubelet and the relays.
// The pods are made from the operator's templates, in a namespace that enforces `restricted`.

var running = corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}

func waiting(reason string) corev1.ContainerState {
	return corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason, Message: "says the kubelet"}}
}

func exited(code int, output string) corev1.ContainerState {
	return corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: int32(code), Message: output, FinishedAt: metav1.Now()}}
}

func (s *subject) newPod(template corev1.PodTemplateSpec, owners ...metav1.OwnerReference) *corev1.Pod {
	GinkgoHelper()
	pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	pod.Namespace, pod.GenerateName, pod.OwnerReferences = s.namespace, s.key.Name+"-", owners
	Expect(kube.Create(ctx, pod)).To(Succeed())
	return pod
}

func setPodStatus(pod *corev1.Pod, status corev1.PodStatus) {
	GinkgoHelper()
	before := pod.DeepCopy()
	status.QOSClass = pod.Status.QOSClass
	pod.Status = status
	Expect(kube.Status().Patch(ctx, pod, client.MergeFrom(before))).To(Succeed())
}

func setContainer(pod *corev1.Pod, container corev1.ContainerStatus) {
	GinkgoHelper()
	container.Name, container.Image = pod.Spec.Containers[0].Name, pod.Spec.Containers[0].Image
	ready := map[bool]corev1.ConditionStatus{true: corev1.ConditionTrue, false: corev1.ConditionFalse}[container.Ready]
	setPodStatus(pod, corev1.PodStatus{
		Phase: corev1.PodRunning, PodIP: "127.0.0.1",
		Conditions:        []corev1.PodCondition{{Type: corev1.PodReady, Status: ready}},
		ContainerStatuses: []corev1.ContainerStatus{container},
	})
}

func (s *subject) jobs() []batchv1.Job {
	GinkgoHelper()
	var list batchv1.JobList
	Expect(kube.List(ctx, &list, client.InNamespace(s.namespace), client.MatchingLabels{resources.ClusterLabel: s.key.Name})).To(Succeed())
	return list.Items
}

// nextJob waits for a Job that has no pod yet.
func (s *subject) nextJob() (job *batchv1.Job) {
	GinkgoHelper()
	Eventually(func() []batchv1.Job {
		var pods corev1.PodList
		Expect(kube.List(ctx, &pods, client.InNamespace(s.namespace))).To(Succeed())
		started := map[types.UID]bool{}
		for _, pod := range pods.Items {
			for _, owner := range pod.OwnerReferences {
				started[owner.UID] = true
			}
		}
		fresh := slices.DeleteFunc(s.jobs(), func(job batchv1.Job) bool { return started[job.UID] })
		if len(fresh) > 0 {
			job = &fresh[0]
		}
		return fresh
	}).Should(HaveLen(1))
	return job
}

func (s *subject) runMigration(state corev1.ContainerState) *corev1.Pod {
	GinkgoHelper()
	job := s.nextJob()
	pod := s.newPod(job.Spec.Template, *metav1.NewControllerRef(job, batchv1.SchemeGroupVersion.WithKind("Job")))
	setContainer(pod, corev1.ContainerStatus{State: state})
	return pod
}

// endMigration leaves the pod Running and the Job unfinished, as a sidecar that never exits would.
func (s *subject) endMigration(code int, output string) {
	GinkgoHelper()
	s.runMigration(exited(code, output))
}

// rollOut replaces all relays with ones of the current template.
func (s *subject) rollOut() {
	GinkgoHelper()
	Eventually(s.deployment).Should(Not(BeNil()))
	deployment, old := Must(s.deployment()), s.relays
	replicas := *deployment.Spec.Replicas
	s.relays = nil
	for range replicas {
		s.relays = append(s.relays, s.startRelay(deployment))
	}
	for _, relay := range old {
		Expect(kube.Delete(ctx, relay.pod)).To(Succeed())
	}
	deployment.Status = appsv1.DeploymentStatus{
		ObservedGeneration: deployment.Generation,
		Replicas:           replicas, UpdatedReplicas: replicas, ReadyReplicas: replicas, AvailableReplicas: replicas,
	}
	Expect(kube.Status().Update(ctx, deployment)).To(Succeed())
}

// fakeRelay reports as a healthy relay whose kubelet is prompt, unless it is told otherwise.
type fakeRelay struct {
	pod *corev1.Pod

	mutex sync.Mutex
	edit  func(*status.Report)
	hangs bool
}

func (s *subject) startRelay(deployment *appsv1.Deployment) *fakeRelay {
	GinkgoHelper()
	relay := &fakeRelay{edit: func(*status.Report) {}}
	server := httptest.NewUnstartedServer(nil)
	template := *deployment.Spec.Template.DeepCopy()
	template.Spec.Containers[0].Ports[1].ContainerPort = int32(server.Listener.Addr().(*net.TCPAddr).Port)
	relay.pod = s.newPod(template)
	key := client.ObjectKeyFromObject(relay.pod)

	server.Config.Handler = http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
		var pod corev1.Pod
		file, err := s.configFile()
		relay.mutex.Lock()
		edit, hangs := relay.edit, relay.hangs
		relay.mutex.Unlock()
		if hangs || err != nil || kube.Get(ctx, key, &pod) != nil {
			<-request.Context().Done()
			return
		}
		report := status.Report{Ready: true, Config: status.Config{Digest: config.Digest([]byte(file)), Revision: pod.Annotations[resources.RevisionAnnotation]}}
		edit(&report)
		_ = json.NewEncoder(response).Encode(report)
	})
	server.Start()
	DeferCleanup(server.Close)
	setContainer(relay.pod, corev1.ContainerStatus{State: running, Ready: true})
	return relay
}

func (r *fakeRelay) says(edit func(*status.Report)) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.edit, r.hangs = edit, false
}

func (r *fakeRelay) recovers() { r.says(func(*status.Report) {}) }

func (r *fakeRelay) hang() {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.hangs = true
}

func (r *fakeRelay) annotation(name string) func() string {
	return func() string {
		var pod corev1.Pod
		Expect(kube.Get(ctx, client.ObjectKeyFromObject(r.pod), &pod)).To(Succeed())
		return pod.Annotations[name]
	}
}
