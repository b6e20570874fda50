package e2e_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/jackc/pgx/v5/pgxpool"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/tidewire/tidewire/test/support/postgres"
	"github.com/tidewire/tidewire/test/support/process"
	. "github.com/tidewire/tidewire/test/support/spec"
)

const (
	// chat names each spec's RealtimeCluster, and so its Deployment and Service.
	chat       = "chat"
	publicPort = "8080"
	adminPort  = "9090"
)

// app is one spec's share of the cluster. It is deleted with the spec.
type app struct {
	Namespace string
	DB        postgres.Database
	Pool      *pgxpool.Pool
}

// newApp has a namespace that enforces `restricted`, and an empty database whose URL is in the Secret chat-db, under uri.
func newApp() *app {
	GinkgoHelper()
	db := Must(server.CreateDatabase(soon()))
	DeferCleanup(func() error { return db.Drop(soon()) })
	pool := Must(pgxpool.New(context.Background(), db.URL()))
	DeferCleanup(pool.Close)

	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{
		GenerateName: "tidewire-e2e-",
		Labels:       map[string]string{"pod-security.kubernetes.io/enforce": "restricted"},
	}}
	Expect(kube.Create(soon(), namespace)).To(Succeed())
	a := &app{Namespace: namespace.Name, DB: db, Pool: pool}
	DeferCleanup(func() error {
		if CurrentSpecReport().Failed() {
			a.describe()
		}
		return kube.Delete(soon(), namespace)
	})
	a.setSecret("chat-db", "uri", db.At(podsPostgres).URL())
	return a
}

// setSecret creates the Secret or replaces its one key.
func (a *app) setSecret(name, key, value string) {
	GinkgoHelper()
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: a.Namespace, Name: name},
		Data:       map[string][]byte{key: []byte(value)},
	}
	if kube.Create(soon(), secret) != nil {
		Expect(kube.Update(soon(), secret)).To(Succeed())
	}
}

// apply applies the RealtimeCluster with a spec in YAML. Its database defaults to the Secret chat-db.
func (a *app) apply(spec string) {
	GinkgoHelper()
	fields := map[string]any{"database": map[string]any{"urlSecretRef": map[string]any{"name": "chat-db", "key": "uri"}}}
	Expect(yaml.Unmarshal([]byte(spec), &fields)).To(Succeed())
	a.applyManifest(fmt.Sprintf(
		`{"apiVersion": "tidewire.dev/v1alpha1", "kind": "RealtimeCluster", "metadata": {"name": %q}, "spec": %s}`,
		chat, Must(json.Marshal(fields))))
}

func (a *app) applyManifest(manifest string) {
	GinkgoHelper()
	cmd := tool("kubectl", "--namespace", a.Namespace, "apply", "--filename", "-")
	cmd.Stdin = strings.NewReader(manifest)
	run(cmd)
}

func (a *app) deploy(spec string) {
	GinkgoHelper()
	a.apply(spec)
	a.awaitReady()
}

func (a *app) awaitReady() {
	GinkgoHelper()
	a.kubectl("wait", "--for=condition=Ready", "realtimecluster/"+chat, "--timeout=170s")
}

func (a *app) kubectl(args ...string) string {
	GinkgoHelper()
	return kubectl(append([]string{"--namespace", a.Namespace}, args...)...)
}

// key names the RealtimeCluster, its Deployment and its Service.
func (a *app) key() client.ObjectKey { return client.ObjectKey{Namespace: a.Namespace, Name: chat} }

func (a *app) deployment() *appsv1.Deployment {
	GinkgoHelper()
	var deployment appsv1.Deployment
	Expect(kube.Get(soon(), a.key(), &deployment)).To(Succeed())
	return &deployment
}

func (a *app) selectRelays() []client.ListOption {
	GinkgoHelper()
	return []client.ListOption{client.InNamespace(a.Namespace), client.MatchingLabels(a.deployment().Spec.Selector.MatchLabels)}
}

// pods are the Deployment's, in any state.
func (a *app) pods() []corev1.Pod {
	GinkgoHelper()
	var list corev1.PodList
	Expect(kube.List(soon(), &list, a.selectRelays()...)).To(Succeed())
	return list.Items
}

// relays are the pods that are ready and not terminating.
func (a *app) relays() []corev1.Pod {
	GinkgoHelper()
	return slices.DeleteFunc(a.pods(), func(pod corev1.Pod) bool {
		return pod.DeletionTimestamp != nil || !slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
		})
	})
}

// podURL is http://host:port for one of a pod's ports.
func (a *app) podURL(pod corev1.Pod, port string) string {
	GinkgoHelper()
	if !isLocal {
		return a.portForward("pod/"+pod.Name, port)
	}
	return "http://" + net.JoinHostPort(pod.Status.PodIP, port)
}

// serviceURL is http://host:port, once the Service leads somewhere. Only onNode does it outlive a pod.
func (a *app) serviceURL() string {
	GinkgoHelper()
	if !isLocal {
		return a.portForward("service/"+chat, "80")
	}
	var service corev1.Service
	Expect(kube.Get(soon(), a.key(), &service)).To(Succeed())
	address := net.JoinHostPort(service.Spec.ClusterIP, "80")
	Eventually(func() error {
		conn, err := new(net.Dialer).DialContext(soon(), "tcp", address)
		if err != nil {
			return err
		}
		return conn.Close()
	}).Should(Succeed())
	return "http://" + address
}

func (a *app) portForward(target, port string) string {
	GinkgoHelper()
	forward := Must(process.Start(tool("kubectl", "--namespace", a.Namespace, "port-forward", target, ":"+port)))
	DeferCleanup(forward.Stop, syscall.SIGTERM)
	address := regexp.MustCompile(`127\.0\.0\.1:\d+`)
	Eventually(forward.Stdout).Should(MatchRegexp(address.String()))
	return "http://" + address.FindString(forward.Stdout())
}

// insert broadcasts as Solid Cable does.
func (a *app) insert(channel, payload string) {
	GinkgoHelper()
	Must(postgres.Insert(soon(), a.Pool, channel, payload))
}

// sigkill ends a pod's first container without warning, which the Kubernetes API cannot do. Only onNode.
func sigkill(pod corev1.Pod) {
	GinkgoHelper()
	id := strings.TrimPrefix(pod.Status.ContainerStatuses[0].ContainerID, "containerd://")
	clusterScript("kill", id)
}

// clusterScript runs hack/cluster.sh. Only onNode.
func clusterScript(args ...string) {
	GinkgoHelper()
	run(exec.Command(process.InCheckout("hack", "cluster.sh"), args...))
}

// describe prints what a failed spec left behind.
func (a *app) describe() {
	for _, args := range [][]string{
		{"--namespace", a.Namespace, "get", "realtimeclusters", "--output=jsonpath={.items[*].status}"},
		{"--namespace", a.Namespace, "get", "pods,jobs,events"},
		{"--namespace", a.Namespace, "logs", "deployment/" + chat, "--all-pods", "--tail=20"},
		{"--namespace", operatorNamespace, "logs", "--selector=app.kubernetes.io/name", "--tail=20"},
	} {
		output, _ := tool("kubectl", args...).CombinedOutput()
		GinkgoWriter.Printf("kubectl %s\n%s\n", strings.Join(args, " "), output)
	}
}
