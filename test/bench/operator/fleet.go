package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"syscall"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/tidewire/tidewire/api/v1alpha1"
	"github.com/tidewire/tidewire/test/support/process"
)

const (
	fleetReplicas = 3
	idleTime      = 30 * time.Second
)

// measureFleet runs the real operator, API server and controller manager. One node cannot hold the pods, so they are simulated.
func measureFleet(ctx context.Context) {
	dir := must(os.MkdirTemp("", "tidewire-fleet-"))
	defer os.RemoveAll(dir)
	binary, kubeconfig := filepath.Join(dir, "tidewire-operator"), filepath.Join(dir, "kubeconfig")
	build := exec.Command("go", "build", "-trimpath", "-o", binary, process.InCheckout("cmd", "tidewire-operator"))
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	must(process.Run(ctx, build))

	plane := &envtest.Environment{
		BinaryAssetsDirectory: process.InCheckout(".tools", "kubernetes", "bin"),
		CRDDirectoryPaths:     []string{process.InCheckout("config", "crd", "tidewire.dev_realtimeclusters.yaml")},
		UseExistingCluster:    new(false),
	}
	plane.ControlPlane.GetAPIServer().Configure().Set("advertise-address", "127.0.0.1").Set("service-cluster-ip-range", "10.96.0.0/16")
	must(plane.Start())
	defer func() { _ = plane.Stop() }()
	check(os.WriteFile(kubeconfig, plane.KubeConfig, 0o600))

	controllers := must(process.Start(tool("kube-controller-manager", "--kubeconfig", kubeconfig, "--leader-elect=false", "--secure-port=0",
		"--controllers=deployment,replicaset,job,garbagecollector,disruption", "--kube-api-qps=500", "--kube-api-burst=500")))
	defer controllers.Stop(syscall.SIGTERM)
	command := exec.Command(binary, "--relay-image=localhost/tidewire", "--leader-elect=false")
	command.Env = []string{"KUBECONFIG=" + kubeconfig}
	operator := must(process.Start(command))
	defer operator.Stop(syscall.SIGTERM)
	node, stopNode := startNode(ctx, plane.Config)
	defer stopNode()

	kube := node.kube
	fleet := func() []v1alpha1.RealtimeCluster {
		var list v1alpha1.RealtimeClusterList
		check(kube.List(ctx, &list))
		return list.Items
	}
	awaitCount := func(wanted string, count int) {
		until(ctx, 250*time.Millisecond, func() bool {
			return len(slices.DeleteFunc(fleet(), func(c v1alpha1.RealtimeCluster) bool { return reason(&c) != wanted })) == count
		})
	}

	converged := timed(func() {
		for i := range *clusters {
			create(ctx, kube, "default", fleetName(i), "postgres://simulated", fleetReplicas)
		}
		awaitCount(v1alpha1.ReasonDelivering, *clusters)
	})
	fmt.Printf("%-62s %v\n", fmt.Sprintf("%d RealtimeClusters of %d simulated pods, all Ready", *clusters, fleetReplicas), converged)

	time.Sleep(idleTime)
	cpu := must(operator.CPU())
	time.Sleep(idleTime)
	fmt.Printf("%-62s %.1f%% of a core\n", "operator CPU while they are idle", 100*float64(must(operator.CPU())-cpu)/float64(idleTime))

	// Each round faults another RealtimeCluster, so that the rounds fall at different moments of a poll.
	timeFaults := func() (times []time.Duration) {
		for i := range *rounds {
			cluster := &v1alpha1.RealtimeCluster{}
			check(kube.Get(ctx, client.ObjectKey{Namespace: "default", Name: fleetName(i % (*clusters / 2))}, cluster))
			times = append(times, timed(func() {
				node.moods.Store(cluster.Name, faulty)
				awaitReason(ctx, kube, cluster, "DatabaseUnreachable")
			}))
			node.moods.Delete(cluster.Name)
			awaitReason(ctx, kube, cluster, v1alpha1.ReasonDelivering)
		}
		return times
	}
	printTimes("a relay's fault to its reason", timeFaults())
	for i := *clusters / 2; i < *clusters; i++ {
		node.moods.Store(fleetName(i), silent)
	}
	awaitCount(v1alpha1.ReasonRelayUnreachable, *clusters-*clusters/2)
	printTimes("the same, while the relays of half the fleet never answer", timeFaults())

	peak := regexp.MustCompile(`VmHWM:\s+(\d+)`).FindSubmatch(must(os.ReadFile(fmt.Sprintf("/proc/%d/status", operator.PID()))))
	fmt.Printf("%-62s %d MiB\n", "operator's peak RSS over all of this", must(strconv.Atoi(string(peak[1])))>>10)
}

func fleetName(i int) string { return "chat-" + strconv.Itoa(i) }
