package main

import (
	"context"
	"net/url"
	"os"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tidewire/tidewire/api/v1alpha1"
	"github.com/tidewire/tidewire/test/support/postgres"
	"github.com/tidewire/tidewire/test/support/process"
	"github.com/tidewire/tidewire/test/support/release"
)

// measureRealPods uses the cluster and the image that hack/e2e.sh has prepared.
func measureRealPods(ctx context.Context) {
	kubeconfig := os.Getenv("E2E_KUBECONFIG")
	chart, image := process.InCheckout("charts", "tidewire"), os.Getenv("E2E_IMAGE")
	if *lastRelease {
		chart, image = must(release.LoadImage(ctx)), release.Image
	}
	repository, tag, _ := strings.Cut(image, ":")
	must(process.Run(ctx, tool("helm", "--kubeconfig", kubeconfig, "upgrade", "--install", "tidewire", chart, "--reset-values", "--take-ownership",
		"--namespace", "tidewire-system", "--create-namespace", "--wait", "--set-string", "image.repository="+repository+",image.tag="+tag)))
	config := must(clientcmd.BuildConfigFromFlags("", kubeconfig))
	config.QPS = -1
	kube := must(client.New(config, client.Options{}))

	address := must(url.Parse(os.Getenv("E2E_DATABASE_URL")))
	password, _ := address.User.Password()
	server := postgres.Endpoint{Addr: address.Host, Password: password}

	var ready, tuned, refused []time.Duration
	for range *rounds {
		db := must(server.CreateDatabase(ctx))
		namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "tidewire-bench-"}}
		check(kube.Create(ctx, namespace))
		until(ctx, 50*time.Millisecond, func() bool {
			return kube.Get(ctx, client.ObjectKey{Namespace: namespace.Name, Name: "default"}, &corev1.ServiceAccount{}) == nil
		})

		var cluster *v1alpha1.RealtimeCluster
		ready = append(ready, timed(func() {
			cluster = create(ctx, kube, namespace.Name, "chat", db.URL(), 3)
			awaitReason(ctx, kube, cluster, v1alpha1.ReasonDelivering)
		}))
		tuned = append(tuned, timed(func() {
			check(kube.Patch(ctx, cluster, client.RawPatch(types.MergePatchType, []byte(`{"spec":{"tuning":{"pollingInterval":"50ms"}}}`))))
			awaitReason(ctx, kube, cluster, v1alpha1.ReasonDelivering)
		}))
		refused = append(refused, timed(func() {
			check(db.Exec(ctx, "REVOKE USAGE ON SCHEMA tidewire FROM "+db.User))
			awaitReason(ctx, kube, cluster, "PermissionDenied")
		}))

		check(kube.Delete(ctx, cluster))
		until(ctx, 250*time.Millisecond, func() bool {
			var pods corev1.PodList
			check(kube.List(ctx, &pods, client.InNamespace(namespace.Name)))
			return len(pods.Items) == 0
		})
		check(kube.Delete(ctx, namespace))
		check(db.Drop(ctx))
	}
	printTimes("apply to Ready, 3 real pods, empty database", ready)
	printTimes("tuning change to ConfigCurrent on all 3", tuned)
	printTimes("revoked grant to its reason", refused)
}
