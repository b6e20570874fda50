package controllers

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	kstatus "sigs.k8s.io/cli-utils/pkg/kstatus/status"
	"sigs.k8s.io/controller-runtime/pkg/client"
	controllerconfig "sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/yaml"

	"github.com/tidewire/tidewire/api/v1alpha1"
	"github.com/tidewire/tidewire/controllers/resources"
	. "github.com/tidewire/tidewire/test/support/spec"
)

const (
	testImage = "localhost/tidewire:test"
	password  = "hunter2-very-secret"
)

// operator runs in a namespace of its own, with the chart's rules in that namespace and no other rights.
type operator struct {
	namespace string
	// image is the default for relays, which stands for the operator's release.
	image   string
	manager manager.Manager
	stop    func()
	// ended has the manager's result.
	ended chan error

	mutex    sync.Mutex
	requests []string
}

func newNamespace() string {
	GinkgoHelper()
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{
		GenerateName: "spec-",
		Labels:       map[string]string{"pod-security.kubernetes.io/enforce": "restricted"},
	}}
	Expect(kube.Create(ctx, namespace)).To(Succeed())
	return namespace.Name
}

func newOperator() *operator {
	GinkgoHelper()
	o := &operator{namespace: newNamespace(), image: testImage}
	o.grant(o.namespace)
	o.setSecret("db", "uri", "postgres://app:"+password+"@db/app")
	o.start()
	return o
}

// grant returns once the API server's authorizer has seen the binding.
func (o *operator) grant(namespace string) {
	GinkgoHelper()
	Expect(kube.Create(ctx, &rbacv1.RoleBinding{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "operator"},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "tidewire-operator"},
		Subjects:   []rbacv1.Subject{{Kind: "User", Name: o.namespace}},
	})).To(Succeed())
	Eventually(clientOf(o.namespace).List).WithArguments(ctx, &v1alpha1.RealtimeClusterList{}, client.InNamespace(namespace)).Should(Succeed())
}

func clientOf(user string) client.Client {
	GinkgoHelper()
	config := rest.CopyConfig(adminConfig)
	config.Impersonate.UserName = user
	return Must(client.New(config, client.Options{}))
}

type roundTripper func(*http.Request) (*http.Response, error)

func (r roundTripper) RoundTrip(request *http.Request) (*http.Response, error) { return r(request) }

func (o *operator) start(otherNamespaces ...string) {
	GinkgoHelper()
	config := rest.CopyConfig(adminConfig)
	config.Impersonate.UserName = o.namespace
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(request *http.Request) (*http.Response, error) {
			o.mutex.Lock()
			o.requests = append(o.requests, request.Method+" "+request.URL.Path)
			o.mutex.Unlock()
			return next.RoundTrip(request)
		})
	})
	running, cancel := context.WithCancel(ctx)
	o.manager = Must(NewManager(running, config,
		manager.Options{Metrics: server.Options{BindAddress: "0"}, Controller: controllerconfig.Controller{SkipNameValidation: new(true)}},
		Options{RelayImage: o.image, Namespace: "tidewire-system", ConcurrentUpgrades: 2, Namespaces: append(otherNamespaces, o.namespace)}))
	stopped := make(chan error, 1)
	o.ended = stopped
	go func(mgr manager.Manager) {
		stopped <- mgr.Start(running)
		close(stopped)
	}(o.manager)
	o.stop = sync.OnceFunc(func() {
		cancel()
		Expect(<-stopped).To(Succeed())
	})
	DeferCleanup(o.stop)
}

// takeRequests returns what the operator has sent since the last call.
func (o *operator) takeRequests() (requests []string) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	requests, o.requests = o.requests, nil
	return requests
}

func (o *operator) setSecret(name, key, value string) {
	GinkgoHelper()
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: o.namespace, Name: name,
			Annotations: map[string]string{corev1.LastAppliedConfigAnnotation: value},
		},
		StringData: map[string]string{key: value},
	}
	if kube.Create(ctx, secret) != nil {
		Expect(kube.Update(ctx, secret)).To(Succeed())
	}
}

// manifest is a RealtimeCluster with this spec in YAML, whose database defaults to the Secret db.
func manifest(namespace, name, spec string) *unstructured.Unstructured {
	GinkgoHelper()
	fields := map[string]any{"database": map[string]any{"urlSecretRef": map[string]any{"name": "db", "key": "uri"}}}
	Expect(yaml.Unmarshal([]byte(spec), &fields)).To(Succeed())
	object := rawCluster()
	object.SetNamespace(namespace)
	object.SetName(name)
	object.Object["spec"] = fields
	return object
}

// subject is a RealtimeCluster under test.
type subject struct {
	*operator
	key    client.ObjectKey
	relays []*fakeRelay
}

func (o *operator) create(name, spec string) *subject {
	GinkgoHelper()
	object := manifest(o.namespace, name, spec)
	Expect(kube.Create(ctx, object)).To(Succeed())
	return &subject{operator: o, key: client.ObjectKeyFromObject(object)}
}

// deploy plays the rest of Kubernetes until the RealtimeCluster is Ready.
func (o *operator) deploy(name, spec string) *subject {
	GinkgoHelper()
	s := o.create(name, spec)
	s.endMigration(0, "")
	s.rollOut()
	s.await(kstatus.CurrentStatus, v1alpha1.ReasonDelivering)
	return s
}

func mergePatch(patch string) client.Patch {
	return client.RawPatch(types.MergePatchType, Must(yaml.YAMLToJSON([]byte(patch))))
}

// change patches the spec, and waits for the operator to have seen it.
func (s *subject) change(spec string) {
	GinkgoHelper()
	object := manifest(s.namespace, s.key.Name, "")
	Expect(kube.Patch(ctx, object, mergePatch("spec: "+spec))).To(Succeed())
	Eventually(s.status).Should(HaveField("ObservedGeneration", object.GetGeneration()))
}

func (s *subject) get(object client.Object) error { return kube.Get(ctx, s.key, object) }

func (s *subject) deployment() (*appsv1.Deployment, error) {
	deployment := &appsv1.Deployment{}
	return deployment, s.get(deployment)
}

func (s *subject) configFile() (string, error) {
	var configMap corev1.ConfigMap
	err := s.get(&configMap)
	return configMap.Data[resources.ConfigFile], err
}

// read returns the status and its reading by kstatus. Every call checks what must always hold.
func (s *subject) read() (v1alpha1.RealtimeClusterStatus, kstatus.Status) {
	GinkgoHelper()
	object := rawCluster()
	Expect(s.get(object)).To(Succeed())
	cluster, _ := decode(object)
	status, reading := cluster.Status, Must(kstatus.Compute(object)).Status

	Expect(fmt.Sprint(status)).NotTo(ContainSubstring(password))
	if len(status.Conditions) > 0 {
		Expect(status.Conditions).To(HaveEach(HaveField("ObservedGeneration", status.ObservedGeneration)))
		Expect(slices.DeleteFunc([]string{v1alpha1.Ready, v1alpha1.Reconciling, v1alpha1.Stalled, v1alpha1.Paused}, func(name string) bool {
			return !meta.IsStatusConditionTrue(status.Conditions, name)
		})).To(HaveLen(1))
	}
	current := status.ObservedGeneration == cluster.Generation && meta.IsStatusConditionTrue(status.Conditions, v1alpha1.Ready)
	readsAsCurrent := reading == kstatus.CurrentStatus
	Expect(readsAsCurrent).To(Equal(current))
	return status, reading
}

func (s *subject) status() v1alpha1.RealtimeClusterStatus {
	GinkgoHelper()
	status, _ := s.read()
	return status
}

// await waits for a reading and a reason of Ready, and returns its message.
func (s *subject) await(reading kstatus.Status, reason string) (message string) {
	GinkgoHelper()
	Eventually(func(g Gomega) {
		status, actual := s.read()
		ready := meta.FindStatusCondition(status.Conditions, v1alpha1.Ready)
		g.Expect(ready).To(HaveField("Reason", reason))
		g.Expect(actual).To(Equal(reading))
		message = ready.Message
	}).Should(Succeed())
	return message
}

// conditions maps each type to "Status Reason".
func (s *subject) conditions() map[string]string {
	GinkgoHelper()
	conditions := map[string]string{}
	for _, condition := range s.status().Conditions {
		conditions[condition.Type] = string(condition.Status) + " " + condition.Reason
	}
	return conditions
}

func (s *subject) events() (events []string) {
	GinkgoHelper()
	var list eventsv1.EventList
	Expect(kube.List(ctx, &list, client.InNamespace(s.namespace))).To(Succeed())
	for _, event := range list.Items {
		events = append(events, event.Type+" "+event.Reason)
	}
	return events
}
