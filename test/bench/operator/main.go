// Command operator measures the operator: apply to Ready on the local cluster, and a fleet of
// RealtimeClusters on a control plane whose pods are simulated.
//
//	hack/e2e.sh go run ./test/bench/operator    both
//	go run ./test/bench/operator                the fleet alone
//
// With -release, it measures the last release instead.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/tidewire/tidewire/api/v1alpha1"
	"github.com/tidewire/tidewire/test/support/process"
)

var (
	rounds      = flag.Int("rounds", 5, "repetitions of each timing with real pods")
	clusters    = flag.Int("clusters", 200, "RealtimeClusters in the fleet")
	lastRelease = flag.Bool("release", false, "measure the last release's operator and relays")
)

func main() {
	flag.Parse()
	log.SetLogger(logr.Discard())
	check(v1alpha1.AddToScheme(scheme.Scheme))
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, 15*time.Minute)
	defer cancel()

	if os.Getenv("E2E_LOCAL") != "" {
		measureRealPods(ctx)
	}
	measureFleet(ctx)
}

// check panics, so that deferred calls stop what was started.
func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func tool(name string, args ...string) *exec.Cmd {
	return exec.Command(process.InCheckout(".tools", "kubernetes", "bin", name), args...)
}

func until(ctx context.Context, interval time.Duration, done func() bool) {
	check(wait.PollUntilContextCancel(ctx, interval, true, func(context.Context) (bool, error) { return done(), nil }))
}

func timed(work func()) time.Duration {
	start := time.Now()
	work()
	return time.Since(start).Round(10 * time.Millisecond)
}

func printTimes(name string, times []time.Duration) {
	slices.Sort(times)
	fmt.Printf("%-62s median %v, 90th percentile %v (%v to %v, n=%d)\n",
		name, times[len(times)/2], times[len(times)*9/10], times[0], times[len(times)-1], len(times))
}

func create(ctx context.Context, kube client.Client, namespace, name, url string, replicas int32) *v1alpha1.RealtimeCluster {
	named := metav1.ObjectMeta{Namespace: namespace, Name: name}
	check(kube.Create(ctx, &corev1.Secret{ObjectMeta: named, StringData: map[string]string{"uri": url}}))
	cluster := &v1alpha1.RealtimeCluster{ObjectMeta: named, Spec: v1alpha1.RealtimeClusterSpec{
		Replicas: &replicas,
		Database: v1alpha1.Database{URLSecretRef: &v1alpha1.SecretKeyRef{Name: name, Key: "uri"}},
	}}
	check(kube.Create(ctx, cluster))
	return cluster
}

// reason is that of Ready, once status describes the current spec.
func reason(cluster *v1alpha1.RealtimeCluster) string {
	if ready := meta.FindStatusCondition(cluster.Status.Conditions, v1alpha1.Ready); ready != nil && ready.ObservedGeneration == cluster.Generation {
		return ready.Reason
	}
	return ""
}

func awaitReason(ctx context.Context, kube client.Client, cluster *v1alpha1.RealtimeCluster, wanted string) {
	until(ctx, 50*time.Millisecond, func() bool {
		check(kube.Get(ctx, client.ObjectKeyFromObject(cluster), cluster))
		return reason(cluster) == wanted
	})
}
