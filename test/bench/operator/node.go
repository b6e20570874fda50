package main

import (
	"context"
	"encoding/json"
	"net"
	"net/http"
	"net/netip"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/status"
)

type mood int

const (
	faulty mood = iota + 1
	silent
)

// node stands in for kubelets: migrations succeed at once, and each relay answers on a loopback address of its own.
type node struct {
	kube client.Client
	// moods maps a RealtimeCluster's name to how its relays misbehave.
	moods sync.Map

	lastAddress netip.Addr
	started     map[client.ObjectKey]bool
}

func startNode(ctx context.Context, config *rest.Config) (n *node, stop func()) {
	mgr := must(manager.New(config, manager.Options{Metrics: server.Options{BindAddress: "0"}}))
	n = &node{kube: mgr.GetClient(), lastAddress: netip.MustParseAddr("127.77.0.0"), started: map[client.ObjectKey]bool{}}
	check(builder.ControllerManagedBy(mgr).For(&corev1.Pod{}).Complete(n))

	ctx, cancel := context.WithCancel(ctx)
	stopped := make(chan error)
	go func() { stopped <- mgr.Start(ctx) }()
	mgr.GetCache().WaitForCacheSync(ctx)
	return n, func() {
		cancel()
		check(<-stopped)
	}
}

func (n *node) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	var pod corev1.Pod
	if err := n.kube.Get(ctx, request.NamespacedName, &pod); err != nil || n.started[request.NamespacedName] {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	patch := client.MergeFrom(pod.DeepCopy())
	container := corev1.ContainerStatus{Name: pod.Spec.Containers[0].Name}
	if container.Name == "migrate" {
		pod.Status.Phase, container.State.Terminated = corev1.PodSucceeded, &corev1.ContainerStateTerminated{}
	} else {
		n.lastAddress = n.lastAddress.Next()
		pod.Status.Phase, pod.Status.PodIP = corev1.PodRunning, n.lastAddress.String()
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
		container.Ready, container.State.Running = true, &corev1.ContainerStateRunning{}
		listener := must(net.Listen("tcp", net.JoinHostPort(pod.Status.PodIP, "9090")))
		go func() { _ = http.Serve(listener, n.relay(request.NamespacedName)) }()
	}
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{container}
	err := n.kube.Status().Patch(ctx, &pod, patch)
	n.started[request.NamespacedName] = err == nil
	return reconcile.Result{}, err
}

func (n *node) relay(key client.ObjectKey) http.HandlerFunc {
	return func(response http.ResponseWriter, request *http.Request) {
		ctx, pod, configMap := request.Context(), &corev1.Pod{}, &corev1.ConfigMap{}
		if n.kube.Get(ctx, key, pod) != nil ||
			n.kube.Get(ctx, client.ObjectKey{Namespace: key.Namespace, Name: pod.Labels["tidewire.dev/cluster"]}, configMap) != nil {
			http.Error(response, "starting", http.StatusServiceUnavailable)
			return
		}
		report := status.Report{Ready: true, Config: status.Config{
			Digest: config.Digest([]byte(configMap.Data["config.yaml"])), Revision: pod.Annotations["tidewire.dev/revision"],
		}}
		switch current, _ := n.moods.Load(configMap.Name); current {
		case faulty:
			report.Problem = status.Problemf(status.DatabaseUnreachable, "simulated")
		case silent:
			<-ctx.Done()
			return
		}
		_ = json.NewEncoder(response).Encode(report)
	}
}
