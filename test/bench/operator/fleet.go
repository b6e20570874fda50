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
	"github.com/tidewire/tidewire/test/support/release"
)

const (
	fleetReplicas = 3
	// idleTime covers one round of the operator's slowest periodic work.
	settleTime, idleTime = 15 * time.Second, 30 * time.Second
	// faultSpacing shares no short period with the operator's polls, so that faults fall at every moment of one.
	faultSpacing = 137 * time.Millisecond
)

// measureFleet runs the real operator, API server and controller manager. One node cannot hold the pods, so they are simulated.
func measureFleet(ctx context.Context) {
	tree := process.InCheckout()
	if *lastRelease {
		tree = must(release.Export(ctx))
	}
	dir := must(os.MkdirTemp("", "tidewire-fleet-"))
	defer os.RemoveAll(dir)
	binary, kubeconfig := filepath.Join(dir, "tidewire-operator"), filepath.Join(dir, "kubeconfig")
	build := release.Command(tree, "go", "build", "-trimpath", "-o", binary, "./cmd/tidewire-operator")
	build.Env = append(build.Env, "CGO_ENABLED=0")
	must(process.Run(ctx, build))

	plane := &envtest.Environment{
		BinaryAssetsDirectory: process.InCheckout(".tools", "kubernetes", "bin"),
		CRDDirectoryPaths:     []string{filepath.Join(tree, "config", "crd", "tidewire.dev_realtimeclusters.yaml")},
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

	time.Sleep(settleTime)
	cpu := must(operator.CPU())
	time.Sleep(idleTime)
	fmt.Printf("%-62s %.1f%% of a core\n", "operator CPU while they are idle", 100*float64(must(operator.CPU())-cpu)/float64(idleTime))

	// Each RealtimeCluster in the first half of the fleet gives one sample.
	timeFaults := func() (times []time.Duration) {
		start, faulted, pending := time.Now(), 0, map[string]time.Time{}
		until(ctx, 10*time.Millisecond, func() bool {
			if faulted < *clusters/2 && time.Since(start) > time.Duration(faulted)*faultSpacing {
				node.moods.Store(fleetName(faulted), faulty)
				pending[fleetName(faulted)] = time.Now()
				faulted++
			}
			for name, since := range pending {
				var cluster v1alpha1.RealtimeCluster
				if check(kube.Get(ctx, client.ObjectKey{Namespace: "default", Name: name}, &cluster)); reason(&cluster) == "DatabaseUnreachable" {
					times = append(times, time.Since(since).Round(10*time.Millisecond))
					node.moods.Delete(name)
					delete(pending, name)
				}
			}
			return len(times) == *clusters/2
		})
		awaitCount("DatabaseUnreachable", 0)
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
